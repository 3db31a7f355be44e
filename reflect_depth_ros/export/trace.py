"""Traces a network to ONNX for both back ends: opset 17, fixed shapes, unfused attention."""

import io
import warnings
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path

import onnx
import torch

from ..errors import InputError
from ..inference import Bundle
from ..inference.backends.onnx_runtime import CpuRunner
from ..inference.backends.validation import compute_relative_error, is_degenerate
from ..inference.bundle import MAX_GRAPH_BYTES
from ..inference.manifest import AnyManifest
from ..inference.onnx_graph import fold_constants
from ..inference.probes import make_probe_inputs
from ..storage.atomic import require_empty_directory, write_atomically

OPSET = 17  # the first that keeps LayerNormalization whole
TOLERANCE = 1e-3  # maximum relative RMS difference between the ONNX graph and torch


def trace_network(
    network: torch.nn.Module,
    manifest: AnyManifest,
    output_names: Sequence[str],
    include_weights: bool = True,
) -> bytes:
    """Return `network` as a serialised ONNX graph.

    With `include_weights` false, the weights become additional inputs with their state-dict names.
    """
    with torch.no_grad(), warnings.catch_warnings():
        # The warnings say that shapes are fixed, as intended. The dynamo exporter needs opset 18.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            tuple(map(torch.from_numpy, make_probe_inputs(manifest)[0])),
            buffer := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(manifest.input_shapes),
            output_names=list(output_names),
            opset_version=OPSET,
            export_params=include_weights,
            do_constant_folding=False,
            dynamo=False,
        )
    return buffer.getvalue()


def export_bundle(
    network: torch.nn.Module,
    manifest: AnyManifest,
    output_directory: Path,
    output_names: Sequence[str] = ("depth",),
    should_fold_constants: bool = True,
) -> float:
    """Write `network` as a bundle, and return the graph's relative RMS difference from torch.

    `network` takes the manifest's inputs, and returns a tuple in the order of `output_names`.
    Nothing is written if the difference exceeds `TOLERANCE`. With `should_fold_constants` false,
    the weights keep their names, so that training can start from the bundle.
    """
    require_empty_directory(output_directory)
    if sum(4 * weight.numel() for weight in network.parameters()) > MAX_GRAPH_BYTES:
        raise InputError(
            f"{manifest.name} exceeds the 2 GiB limit of a bundle. Use a smaller model."
        )
    probes = make_probe_inputs(manifest)
    try:
        with torch.no_grad():
            results = [network.eval()(*map(torch.from_numpy, inputs)) for inputs in probes]
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{manifest.name} does not run on {manifest.input_shapes}: {error}. "
            "Choose another size with --size."
        ) from error
    expected = [
        {name: tensor.numpy() for name, tensor in zip(output_names, result, strict=True)}
        for result in results
    ]
    if any(map(is_degenerate, expected)):
        raise InputError(
            f"{manifest.name} gives constant or non-finite output for the probe input. "
            "Check its weights."
        )
    try:
        graph = trace_network(network, manifest, output_names)
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"{manifest.name} cannot be exported to ONNX: {error}. Use another model."
        ) from error
    model = fold_constants(graph) if should_fold_constants else onnx.load_model_from_string(graph)
    for value, values in zip(model.graph.output, expected[0].values(), strict=True):
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, values.shape)
        )
    onnx.checker.check_model(model, full_check=True)

    with write_atomically(output_directory) as temporary_directory:
        bundle: Bundle = Bundle.write_directory(
            temporary_directory, manifest, model.SerializeToString()
        )
        bundle.read_graph()
        runner = CpuRunner(bundle.graph_path, threads=0)
        difference = max(map(compute_relative_error, starmap(runner, probes), expected))
        if not difference <= TOLERANCE:
            raise InputError(
                f"The ONNX graph of {manifest.name} differs from torch by {difference:.1%}, so no "
                "bundle was written. Tracing cannot follow branches that depend on the image."
            )
    return difference
