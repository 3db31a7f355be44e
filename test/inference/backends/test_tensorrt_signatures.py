"""Checks the back end's calls against the signatures of NVIDIA's real Python bindings.

With placeholder libraries, the bindings import and expose their enums and signatures. They cannot
build an engine, so the calls are recorded from the fake. `make test` installs the bindings.
"""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from reflect_depth_ros.inference import load_model

from helpers.fake_tensorrt import ENUMS, FakeGpu

SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""

DESCRIBE_SCRIPT = """
import json, sys, tensorrt_bindings as trt
from reflect_depth_ros.inference.backends import tensorrt_engine as engine

# Through the base class, so that C++ has to find our override.
trt.ILogger.log(engine._get_logger(trt), trt.ILogger.Severity.ERROR, "from C++")
classes = {n: c for n, c in vars(trt).items() if isinstance(c, type)}
classes["Severity"] = trt.ILogger.Severity
doc = lambda member: None if isinstance(member, property) else member.__doc__ or ""
json.dump({
    "version": trt.__version__,
    "logged": list(engine._recent_errors),
    "float32": trt.float32 == trt.DataType.FLOAT,
    "shape": tuple(trt.Dims([1, 3, 24, 32])),
    "enums": {n: {k: int(v) for k, v in c.__members__.items()}
              for n, c in classes.items() if hasattr(c, "__members__")},
    "classes": {n: {k: doc(getattr(c, k)) for k in dir(c)} for n, c in classes.items()},
}, sys.stdout)
"""


@pytest.fixture(scope="module")
def real_bindings(tmp_path_factory):
    """Describe the bindings: 10.3 in the oldest environment, the latest 11.x in the main one."""
    directories = sorted(Path(sys.prefix, "tensorrt-bindings").glob("1*"))
    if not directories:
        assert not (os.environ.get("CI") and platform.machine() == "x86_64")
        pytest.skip("needs tensorrt-cu12-bindings, which `make test` installs on x86")
    libraries = tmp_path_factory.mktemp("placeholders")
    source = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in SYMBOLS.split())
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library = libraries / f"lib{name}.so.{directories[-1].name[:2]}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
    env = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
    output = subprocess.check_output(
        [sys.executable, "-c", DESCRIBE_SCRIPT], env=env, cwd=directories[-1]
    )
    return json.loads(output)


def has_matching_overload(docstring, name, args):
    """Return whether a pybind11 overload in `docstring` accepts the positional `args`."""
    for listed in re.findall(rf"^(?:\d+\. )?{name}\(self: [\w.]+(.*)\) -> ", docstring, re.M):
        parameters = re.findall(r", \w+: ([^,=]+)(=)?", listed)
        required = sum(not default for _, default in parameters)
        pairs = zip(args, parameters, strict=False)
        if required <= len(args) <= len(parameters) and all(
            is_compatible(a, p[0]) for a, p in pairs
        ):
            return True
    return False


def is_compatible(value, annotation):
    names = {kind.__name__ for kind in type(value).__mro__}
    names |= {"buffer", "Buffer"} if isinstance(value, bytes) else set()
    names |= {"SupportsInt"} if isinstance(value, int) else set()
    return bool(names & set(re.findall(r"\w+", annotation)))


def test_every_call_matches_real_signature(real_bindings, bundle, monkeypatch):
    gpu = FakeGpu(
        monkeypatch,
        real_bindings["version"],
        {name: real_bindings["enums"][name] for name in ENUMS},
    )
    assert load_model(bundle).backend.name == "tensorrt-fp16"
    gpu.corrupt["fp16"] = lambda name, values: values * 2
    gpu.failing["parse"] = {"fp32"}
    assert "parse" in load_model(bundle).backend.error
    gpu.failing.clear()
    assert load_model(bundle).backend.name == "tensorrt-fp32"

    assert {"get_error", "clear_flag", "execute_async_v3"} < {name for _, name, _ in gpu.calls}
    for class_name, name, args in gpu.calls:
        docstring = real_bindings["classes"][class_name][name]
        is_property = name.startswith("num_")
        assert docstring is None if is_property else has_matching_overload(docstring, name, args), (
            docstring
        )


def test_signature_check_rejects_wrong_arguments(real_bindings):
    docstring = real_bindings["classes"]["IExecutionContext"]["set_tensor_address"]
    assert has_matching_overload(docstring, "set_tensor_address", ("image", 256))
    for args in (("image",), (256, "image"), ("image", 256, 0)):
        assert not has_matching_overload(docstring, "set_tensor_address", args)


def test_logger_and_constants_work_with_real_classes(real_bindings):
    assert real_bindings["logged"] == ["from C++"]
    assert real_bindings["float32"] and real_bindings["shape"] == [1, 3, 24, 32]
