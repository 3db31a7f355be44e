"""Loads and exports networks with the architecture of `starter`.

After changing that architecture, regenerate the shipped skeletons (graphs without weights) and
manifests: `python -m reflect_depth_ros.export.starter [MODEL...]`.
"""

import sys
from pathlib import Path

import onnx
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from .. import networks
from ..config.pretrained import BACKBONES
from ..errors import InputError
from ..inference import Manifest
from ..inference.bundle import MANIFEST_FILE
from ..inference.onnx_graph import fold_constants
from ..inference.shipped_bundles import (
    SHIPPED_DIRECTORY,
    SHIPPED_MODELS,
    SKELETON_FILE,
    download_backbone,
    get_weights_path,
)
from ..networks.person_head import NetworkWithPersonHead
from ..networks.starter import (
    ARCHITECTURES,
    CANONICAL_FOCAL_RATIO,
    WEIGHTS_VERSION,
    MonocularNetwork,
)
from ..networks.starter import OUTPUTS as OUTPUTS
from ..semantic_classes import NYU_NAMES
from ..storage.atomic import write_file
from ..storage.validation import check_version
from .trace import trace_network

WEIGHTS_PATHS = {
    **{name: get_weights_path(name) for name in SHIPPED_MODELS},
    "student": Path(networks.__file__).with_name("student.safetensors"),
}


def build_manifest(network: str) -> Manifest:
    """Return the manifest of the architecture named `network`."""
    input_size = ARCHITECTURES[network].input_size
    return Manifest(
        name=network,
        licence="Apache-2.0",
        source=f"{BACKBONES[network].name} (Apache-2.0), adapted to rendered rooms furnished with "
        "Sweet Home 3D's models (CC0 and CC BY 3.0)",
        input_size=input_size,
        convention="depth",
        focal_px=round(CANONICAL_FOCAL_RATIO * input_size[0], 3),
        classes=NYU_NAMES,
    )


def load_checkpoint(path: Path) -> tuple[MonocularNetwork, Manifest]:
    """Return the network and manifest of a checkpoint from `train starter`.

    The file holds every weight except the backbone's pretrained ones.
    """
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
        name, version = header["network"], int(header["version"])
        check_version(path, version, WEIGHTS_VERSION)
        network = MonocularNetwork(ARCHITECTURES[name])
        missing_keys, unexpected_keys = network.load_state_dict(load_file(path), strict=False)
        if invalid_keys := [
            *unexpected_keys,
            *(key for key in missing_keys if not key.startswith("backbone.")),
        ]:
            raise KeyError(invalid_keys[0])
    except InputError:
        raise
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{path} does not hold weights of starter's architecture: {error!r}\n"
            "Pass the starter.safetensors that `reflect-depth train starter` wrote."
        ) from error
    return network, build_manifest(name)


def build_skeleton(name: str) -> onnx.ModelProto:
    """Return the ONNX graph of the model `name`, with a named input in place of each weight."""
    network, outputs = NetworkWithPersonHead(ARCHITECTURES[name]), (*OUTPUTS, "person")
    # The exporter merges equal tensors, such as those of untrained normalisation layers.
    for value in (*network.decoder.state_dict().values(), *network.changes.state_dict().values()):
        if value.is_floating_point():
            value.uniform_(0.01, 0.02)
    model = fold_constants(
        trace_network(network, build_manifest(name), outputs, include_weights=False)
    )
    # transformers renames tensors as it loads them, so match the file's keys by value.
    keys_by_value = {
        value.numpy().tobytes(): key for key, value in load_file(download_backbone(name)).items()
    }
    input_names = {
        key: f"backbone.{keys_by_value[value.detach().numpy().tobytes()]}"
        for key, value in network.named_parameters()
        if key.startswith("backbone.")
    }
    for value in model.graph.input:
        value.name = input_names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [input_names.get(key, key) for key in node.input]
    return model


if __name__ == "__main__":
    for model in sys.argv[1:] or SHIPPED_MODELS:
        write_file(
            SHIPPED_DIRECTORY / model / SKELETON_FILE, build_skeleton(model).SerializeToString()
        )
        manifest = build_manifest(model).model_dump_json(indent=2)
        write_file(SHIPPED_DIRECTORY / model / MANIFEST_FILE, manifest + "\n")
