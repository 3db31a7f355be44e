"""Opens the shipped models. A depth model is assembled on first use, without torch.

The package holds its skeleton (a graph without weights) and its trained weights. The backbone's
weights come from the Hugging Face hub. Each skeleton input after the first has the name of the
weight that replaces it.
"""

import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from ..config.pretrained import BACKBONES
from ..errors import InputError
from ..storage import cache
from ..storage.cache import get_cache_directory
from .bundle import GRAPH_FILE, MANIFEST_FILE, MULTIVIEW_DIRECTORY, Bundle
from .manifest import CompletionManifest, Manifest, MultiViewManifest

log = logging.getLogger(__name__)

SHIPPED_MODELS = ("starter",)  # the depth models
SHIPPED_COMPLETION_MODEL = "rooms"
SHIPPED_DIRECTORY = Path(__file__).parent  # has a subdirectory for each model
SKELETON_FILE = "skeleton.onnx"


def get_weights_path(name: str) -> Path:
    """Return the file with the trained tensors of a shipped model's monocular network."""
    return SHIPPED_DIRECTORY / name / f"{name}.safetensors"


def get_person_head_path(name: str) -> Path:
    """Return the file with the tensors of a shipped model's person head."""
    return SHIPPED_DIRECTORY / name / "person.safetensors"


def open_shipped_bundle(name: str) -> Bundle:
    """Open the shipped depth model `name`. The backbone is downloaded unless it is cached."""
    directory = SHIPPED_DIRECTORY / name
    paths = directory / SKELETON_FILE, get_weights_path(name), get_person_head_path(name)
    digests = map(cache.compute_file_digest, paths)
    entry = cache.get_entry_directory(name, BACKBONES[name].sha256, *digests)
    graph_path = cache.get_or_create_cached_file(entry, ".onnx", partial(_assemble_graph, name))
    multiview, multiview_directory = None, directory / MULTIVIEW_DIRECTORY
    if multiview_directory.is_dir():  # its files may be installed as links
        multiview = Bundle(
            MultiViewManifest.read_file(multiview_directory / MANIFEST_FILE),
            multiview_directory / GRAPH_FILE,
        )
    return Bundle(Manifest.read_file(directory / MANIFEST_FILE), graph_path, multiview)


def open_shipped_completion_bundle() -> Bundle[CompletionManifest]:
    """Open `SHIPPED_COMPLETION_MODEL`, whose whole graph is in the package."""
    # An installer may link to the files, and `Bundle.open_directory` rejects external links.
    directory = SHIPPED_DIRECTORY / SHIPPED_COMPLETION_MODEL
    return Bundle(CompletionManifest.read_file(directory / MANIFEST_FILE), directory / GRAPH_FILE)


def download_backbone(name: str) -> Path:
    """Return the path of the backbone weights of the model `name`, after checking their hash."""
    from huggingface_hub import hf_hub_download

    backbone = BACKBONES[name]
    try:
        path = Path(hf_hub_download(backbone.name, "model.safetensors", revision=backbone.revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise InputError(
            f"{name} needs {backbone.name} ({backbone.size_mb} MB) once, and the download failed: "
            f"{error}\nConnect to the internet, or run `reflect-depth export {name}` on another "
            f"machine and copy its cache to {get_cache_directory()}."
        ) from error
    if cache.compute_file_digest(path) != backbone.sha256:
        raise InputError(f"{path.resolve()} is damaged. Remove it to download it again.")
    return path


def _assemble_graph(name: str) -> bytes:
    from .onnx_graph import fold_constants

    backbone = BACKBONES[name]
    message = "First use of %s: downloading %s (%d MB) and assembling the model"
    log.info(message, name, backbone.name, backbone.size_mb)
    # Write one tensor at a time to a file: each copy of the weights takes 100 MB or more.
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        _write_graph_with_weights(name, download_backbone(name), file)
        file.flush()
        return fold_constants(file.name).SerializeToString()


def _write_graph_with_weights(name: str, backbone_path: Path, file: IO[bytes]) -> None:
    """Write the skeleton of `name` to `file`, with each weight input replaced by its tensor."""
    import onnx
    from safetensors import safe_open

    from .onnx_graph import get_tensor_shape

    model = onnx.load(SHIPPED_DIRECTORY / name / SKELETON_FILE)
    paths = {"backbone": backbone_path, "person": get_person_head_path(name)}
    for graph_input in model.graph.input[1:]:
        key = graph_input.name.removeprefix("backbone.")
        path = paths.get(graph_input.name.partition(".")[0], get_weights_path(name))
        with safe_open(path, "numpy") as weights:
            values = weights.get_tensor(key) if key in set(weights.keys()) else None
        if values is None or values.shape != get_tensor_shape(graph_input):
            raise InputError(
                f"{name}'s weights have no {graph_input.name} of shape "
                f"{get_tensor_shape(graph_input)}. Reinstall, or after changing the decoder run "
                "`python -m reflect_depth_ros.export.starter`."
            )
        weight = onnx.numpy_helper.from_array(values.astype(np.float32), graph_input.name)
        # Protobuf merges messages that are written one after another.
        file.write(onnx.ModelProto(graph=onnx.GraphProto(initializer=[weight])).SerializeToString())
    del model.graph.input[1:]
    file.write(model.SerializeToString())
