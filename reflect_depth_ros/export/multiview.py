"""Exports the multi-view network's trained weights as a bundle."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from ..errors import InputError
from ..inference.manifest import MultiViewManifest
from ..networks.multiview import INPUT_SIZE, OUTPUTS, SOURCE_COUNT, MultiViewNetwork
from .trace import export_bundle

WEIGHTS_FILE = "multiview.safetensors"
MANIFEST = MultiViewManifest(
    name="multiview",
    licence="Apache-2.0",
    source="Trained on rendered rooms furnished with Sweet Home 3D's models (CC0 and CC BY 3.0)",
    input_size=INPUT_SIZE,
    source_count=SOURCE_COUNT,
)


def export_multiview(weights_path: Path, output_directory: Path) -> None:
    """Write a bundle of the weights that `train accurate` saved as `WEIGHTS_FILE`."""
    network = MultiViewNetwork()
    try:
        network.load_state_dict(load_file(weights_path))
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights_path} does not hold the multi-view network's weights: {error}\n"
            "Run `reflect-depth train accurate` again, or remove the file."
        ) from error
    export_bundle(network, MANIFEST, output_directory, OUTPUTS)
