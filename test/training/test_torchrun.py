import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

SCRIPT = Path(__file__).parents[1] / "helpers" / "line_fit.py"
TWO_PROCESS_LAUNCHER = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
]


def test_two_processes_produce_the_same_weights_as_one(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    for name, launcher in ("one", []), ("two", TWO_PROCESS_LAUNCHER):
        command = [sys.executable, *launcher, SCRIPT, tmp_path / name]
        subprocess.run(command, env=env, check=True, timeout=200)
    one, two = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(two, one)  # fails if the gradients are not reduced across processes
    assert len(list((tmp_path / "two" / "curves").iterdir())) == 1
