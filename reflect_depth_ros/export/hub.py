"""Loads a depth model in `transformers` format, by hub name or from a directory."""

import math
from pathlib import Path
from typing import Any, Literal

import torch

from ..config.pretrained import IMAGENET_MEAN, IMAGENET_STD
from ..errors import InputError, get_first_line
from ..inference import Manifest

Convention = Literal["depth", "relative_inverse_depth"]

DEFAULT_WIDTH_PX = 320  # input width of a model that accepts any size
CONVENTIONS: dict[str, Convention] = {
    "dpt": "relative_inverse_depth",
    "glpn": "depth",
    "zoedepth": "depth",
}
# The preprocessing of every Depth Anything model, for one saved without its image processor.
DEPTH_ANYTHING_PREPROCESSING = {
    "image_mean": IMAGENET_MEAN,
    "image_std": IMAGENET_STD,
    "keep_aspect_ratio": True,
    "ensure_multiple_of": 14,
}


class _DepthOnly(torch.nn.Module):
    """Adapts a `transformers` depth model to the input and output of a bundle."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor]:
        depth = self.model(pixel_values=image).predicted_depth
        return (depth.reshape(1, 1, *depth.shape[-2:]),)


def load_hub_model(
    source: str, size: tuple[int, int] | None = None, convention: Convention | None = None
) -> tuple[torch.nn.Module, Manifest]:
    """Return the model `source`, ready to export, and its manifest.

    `size` (width, height) and `convention` override the values from its configuration. Only
    safetensors weights are read, and no code from the model's repository is run.
    """
    from transformers import AutoModelForDepthEstimation

    try:
        model, loading_info = AutoModelForDepthEstimation.from_pretrained(
            source,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="eager",  # fused attention has given wrong depth in TensorRT 10
            output_loading_info=True,
        )
    except Exception as error:  # transformers passes on the errors of several libraries
        raise InputError(
            f"{source} did not load as a depth model: {get_first_line(error)}\n"
            "Pass the hub name or directory of a `transformers` depth model with safetensors "
            "weights."
        ) from error
    if missing := sorted(loading_info["missing_keys"]):
        # transformers would initialise them randomly.
        raise InputError(
            f"{source} lacks weights such as {missing[0]}. Pass a trained depth model."
        )

    preprocessing = _read_preprocessing(source, model.config.model_type)
    is_normalised = "image_mean" in preprocessing and preprocessing.get("do_normalize", True)
    is_directory = Path(source).is_dir()
    manifest = Manifest(
        name=Path(source).resolve().name,
        licence=_read_licence(source),
        source="" if is_directory else source,
        input_size=_choose_input_size(preprocessing, size),
        mean=preprocessing["image_mean"] if is_normalised else (0, 0, 0),
        std=preprocessing["image_std"] if is_normalised else (1, 1, 1),
        convention=convention or _detect_convention(model.config),
    )
    return _DepthOnly(model.float()), manifest


def _read_preprocessing(source: str, model_type: str) -> dict[str, Any]:
    from transformers import ImageProcessingMixin

    try:
        return ImageProcessingMixin.get_image_processor_dict(source)[0]
    except OSError as error:
        if model_type == "depth_anything":
            return DEPTH_ANYTHING_PREPROCESSING
        raise InputError(
            f"{source} has no preprocessor_config.json, which defines its input normalisation. "
            "Save the model's image processor in the same directory."
        ) from error


def _choose_input_size(
    preprocessing: dict[str, Any], size: tuple[int, int] | None
) -> tuple[int, int]:
    multiple_px = preprocessing.get("size_divisor") or preprocessing.get("ensure_multiple_of") or 1
    if size is not None:
        if size[0] % multiple_px or size[1] % multiple_px:
            # The model would crop the remainder, which misaligns its depth with the image.
            raise InputError(
                f"This model needs a --size in multiples of {multiple_px}, not {size}."
            )
        return size
    native_size = preprocessing.get("size")
    if not preprocessing.get("keep_aspect_ratio"):
        if isinstance(native_size, int):
            return native_size, native_size
        if native_size and "width" in native_size:
            return native_size["width"], native_size["height"]
    patch_columns = DEFAULT_WIDTH_PX // multiple_px
    return patch_columns * multiple_px, math.ceil(patch_columns * 3 / 4) * multiple_px


def _detect_convention(config: Any) -> Convention:
    if config.model_type == "depth_anything":
        return "depth" if config.depth_estimation_type == "metric" else "relative_inverse_depth"
    if config.model_type not in CONVENTIONS:
        raise InputError(
            f"The output convention of model_type={config.model_type!r} is unknown. Pass "
            "--convention depth or --convention relative_inverse_depth."
        )
    return CONVENTIONS[config.model_type]


def _read_licence(source: str) -> str:
    from huggingface_hub import hf_hub_download, metadata_load

    try:
        directory = Path(source)
        card_path = (
            directory / "README.md" if directory.is_dir() else hf_hub_download(source, "README.md")
        )
        return str((metadata_load(card_path) or {}).get("license", "unknown"))
    except Exception:  # a model card is optional and has no fixed format
        return "unknown"
