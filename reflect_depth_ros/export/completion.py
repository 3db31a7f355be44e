"""Exports a completion network to a bundle, and loads its weights back for training."""

import copy
from pathlib import Path

import torch
from onnx import numpy_helper

from ..errors import InputError
from ..inference import Bundle, CompletionManifest
from ..networks.completion.cleaners import CleanerS
from .trace import export_bundle

_HEAD_PREFIX = "ssc_net.2."  # state-dict prefix of the classification head


def export_completion(
    network: CleanerS, manifest: CompletionManifest, output_directory: Path
) -> float:
    """Write `network` as a bundle, and return its relative difference from torch.

    The weights are rounded to FP16 precision, which halves the compressed file.
    """
    rounded = copy.deepcopy(network).cpu()
    for weight in rounded.parameters():
        weight.data = weight.data.half().float()
    return export_bundle(
        rounded, manifest, output_directory, ["logits"], should_fold_constants=False
    )


def load_weights(network: CleanerS, bundle: Bundle, manifest: CompletionManifest) -> None:
    """Load the weights of `bundle` into `network`, except the head if the classes differ."""
    has_other_classes = bundle.manifest.classes != manifest.classes
    graph = bundle.read_graph().graph
    stored = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    # The exporter stores equal tensors once.
    aliases = (
        node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored
    )
    stored |= {node.output[0]: stored[node.input[0]] for node in aliases}
    for name, value in network.state_dict().items():
        if not value.is_floating_point() or (has_other_classes and name.startswith(_HEAD_PREFIX)):
            continue
        if name not in stored or stored[name].shape != value.shape:
            raise InputError(
                f"{bundle.manifest.name} has a different architecture: it has no {name} of shape "
                f"{tuple(value.shape)}. Pass the --size that it was trained with, or --start none."
            )
        value.copy_(torch.tensor(stored[name]))
