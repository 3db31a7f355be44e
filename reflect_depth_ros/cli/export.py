"""`reflect-depth export`: converts a checkpoint or a hub model to a bundle."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat
from tyro.conf import Positional

from ..config import InferenceConfig
from ..config.base import Settings
from ..errors import InputError
from ..storage.atomic import require_empty_directory, write_atomically

if TYPE_CHECKING:
    from torch.nn import Module

    from ..inference import Bundle


class Command(Settings):
    """Convert a checkpoint or a hub model to a bundle, and build its engine for this machine."""

    source: Positional[str] = Field(
        description="A `transformers` depth model's hub name or directory, or the weights that "
        "`train starter` or `train accurate` wrote. A shipped model or a bundle needs no "
        "conversion or torch."
    )
    out: Annotated[Path, AfterValidator(Path.expanduser)] | None = Field(
        None, description="The new bundle's directory."
    )
    size: tuple[int, int] | None = Field(
        None,
        description="A `transformers` model's input size. Default: about 320×240, unless fixed.",
    )
    convention: Literal["depth", "relative_inverse_depth"] | None = Field(
        None, description="The output of a `transformers` model, if its config does not state it."
    )
    focal_px: PositiveFloat | None = Field(
        None, description="The focal length, at the input size, that a metric model's depth is for."
    )
    licence: str | None = Field(
        None, description="The weights' licence. Default: the model card's."
    )
    inference: InferenceConfig = InferenceConfig()

    def run_command(self) -> None:
        """Write the bundle if `out` is given, and load it once to build its engine."""
        from ..inference import CompletionModel, DepthModel, Manifest, is_bundle, open_any_bundle

        if self.out is not None:
            require_empty_directory(self.out)
        if is_bundle(self.source):
            bundle = self._copy_bundle(open_any_bundle(self.source))
        else:
            bundle = self._convert_model(Path(self.source).expanduser())
        model_class = DepthModel if isinstance(bundle.manifest, Manifest) else CompletionModel
        backend = model_class(bundle, self.inference).backend
        if backend.error:
            raise InputError(f"The bundle runs, but only on the CPU. {backend.error}")
        print(f"{self.out or self.source} is ready to run on {backend.name}.")

    def _copy_bundle(self, bundle: "Bundle") -> "Bundle":
        self._reject_flags("a bundle", "size", "convention", "focal_px", "licence")
        if self.out is not None:
            with write_atomically(self.out) as temporary_path:
                bundle.copy_to(temporary_path)
        return bundle

    def _convert_model(self, path: Path) -> "Bundle":
        from ..inference import Bundle
        from ..inference.bundle import MULTIVIEW_DIRECTORY
        from ..inference.manifest import MAX_SIDE_PX

        if self.out is None:
            raise InputError(f"{self.source} is not a bundle. Give --out DIR to convert it to one.")
        if self.size and not 1 <= min(self.size) <= max(self.size) <= MAX_SIDE_PX:
            raise InputError(f"--size takes sides from 1 to {MAX_SIDE_PX}, not {self.size}.")
        try:
            from ..export import export_bundle, load_hub_model, multiview, starter
        except ModuleNotFoundError as error:
            raise InputError(
                f"Converting a model needs {error.name}. Run `pip install torch transformers`, or "
                "export on another machine and copy the bundle here."
            ) from error

        network: Module
        output_names: tuple[str, ...] = ("depth",)
        if path.is_file():
            self._reject_flags("a checkpoint", "size", "convention")
            network, manifest = starter.load_checkpoint(path)
            output_names = starter.OUTPUTS
        else:
            source = str(path) if path.is_dir() else self.source
            network, manifest = load_hub_model(source, self.size, self.convention)
        if manifest.convention != "depth":
            self._reject_flags("a relative model", "focal_px")
        overrides = self.model_dump(include={"focal_px", "licence"}, exclude_none=True)
        manifest = manifest.model_copy(update=overrides)
        with write_atomically(self.out) as directory:
            difference = export_bundle(network, manifest, directory, output_names)
            if path.is_file() and (weights_path := path.with_name(multiview.WEIGHTS_FILE)).exists():
                multiview.export_multiview(weights_path, directory / MULTIVIEW_DIRECTORY)
        width, height = manifest.input_size
        print(
            f"Wrote {self.out}: {manifest.convention} at {width}×{height}, "
            f"licence {manifest.licence}, within {difference:.0e} of torch."
        )
        return Bundle.open_directory(self.out)

    def _reject_flags(self, source_type: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(
                    f"--{name.replace('_', '-')} does not apply to {source_type}. Remove it."
                )
