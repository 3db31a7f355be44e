"""Time every command, node and public Python call, on a small input and on a 10x one.

    python benchmarks/everything.py [commands] [training] [nodes] [calls] > my_machine.md

It prints Markdown tables. It renders its own input, for which it needs Open3D. A part that
needs torch or ROS is skipped if they are not installed. DDS stays on this machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CLI = [sys.executable, "-m", "reflect_depth_ros.cli"]
REQUIRED_MODULES = {"commands": None, "training": "torch", "nodes": "rclpy", "calls": None}
SIZES = {"small": 1, "large": 10}
ROOM = "--seed 7 --camera-height-m 0.8 --width 320 --height 240 --rate-hz 15"
SMALL_S = 1.4  # duration of the small recording
SMALL_STEPS = 1  # training steps on the small input

# Each command reads the output of earlier ones. Each size runs in its own directory.
RENDER = f"simulate {ROOM} --duration-s {{seconds}} --out room"
LABEL = "label room --out labels --labels.keyframe-hz 8"  # so that the small set can be trained on
COMMANDS = {
    "convert": "convert room --out bag",
    "doctor": "doctor bag",
    "map": "map bag --out map",
    "map --bag": "map bag --out viewed --bag",
    **{
        f"export-map {suffix}": f"export-map map --out exported{suffix}"
        for suffix in (".ply", ".obj", ".glb", ".stl", ".pcd", ".yaml", ".png", ".json")
    },
    "export-map, simplified": "export-map map --out simplified.glb --max-triangles 5000 "
    "--min-fragment-area-m2 0.05",
    "eval depth": "eval depth map room --warm-up-s 0",
    "eval mesh": "eval mesh map --recording room",
}
TRAINING = {
    "train depth": "train depth labels --out depth --steps {steps} --batch-size 4",
    "train completion": "train completion labels --out voxels --steps {steps} --batch-size 2",
    "eval completion": "eval completion labels",
    "train teachers": "train teachers room --out teachers --networks monodepth2 --width 128 "
    "--height 96 --steps {steps} --batch-size 2",
}
# These have no input that could be made larger.
FIXED_SIZE_COMMANDS = {
    "commands": {
        "--help": "--help",
        "map --help": "map --help",
        "export starter": "export starter",
    },
    "training": {
        "train starter": "train starter --out stills --network student --rooms 1 --furniture light "
        "--steps 1 --batch-size 4",
        "export CHECKPOINT": "export stills/student.safetensors --out exported",
    },
}


def measure_command(command: list[str], directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in MB.

    A child process inherits its parent's peak, so this module imports no large package.
    """
    with tempfile.TemporaryFile("w+") as log:
        started_s = time.perf_counter()
        child = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        elapsed_s, child.returncode = time.perf_counter() - started_s, status
        if status:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
    return elapsed_s, usage.ru_maxrss * 1024 / 1e6


def read_peak_mb(pid: int | str) -> float:
    """Return a process's peak resident memory."""
    fields = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(fields[0]) * 1024 / 1e6 if fields else 0.0


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table_header(caption: str, *headings: str) -> None:
    print(f"\n{caption}\n")
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_comparison(name: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    """Print (seconds, MB) at both sizes, and the start-up time extrapolated to size 0."""
    (small_s, small_mb), (large_s, large_mb) = small, large
    fixed_s = min(max(small_s - (large_s - small_s) / 9, 0), small_s)
    print_row(
        f"`{name}`",
        *(f"{s:.1f}" for s in (fixed_s, small_s, large_s)),
        *map(round, (small_mb, large_mb)),
    )


def measure_both_sizes(name: str, template: str, root: Path) -> None:
    lines = {
        size: template.format(seconds=SMALL_S * factor, steps=SMALL_STEPS * factor)
        for size, factor in SIZES.items()
    }
    print_comparison(
        name, *(measure_command(CLI + line.split(), root / size) for size, line in lines.items())
    )


def warm_up_caches(directory: Path) -> None:
    """Compile the kernels and build the model and its engine, so that this is not timed."""
    for line in (RENDER.format(seconds=0.7), "map room --out map", LABEL):
        measure_command(CLI + line.split(), directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(REQUIRED_MODULES)}"
    )
    parts = parser.parse_args().parts or list(REQUIRED_MODULES)
    if unknown := set(parts) - REQUIRED_MODULES.keys():
        parser.error(f"there is no part {unknown.pop()}")
    if not find_spec("open3d"):
        raise SystemExit("The input is rendered: pip install -r requirements/simulator.txt")
    for part in [
        part for part in parts if REQUIRED_MODULES[part] and not find_spec(REQUIRED_MODULES[part])
    ]:
        print(f"Without {REQUIRED_MODULES[part]}, the part `{part}` is skipped.\n")
        parts.remove(part)

    started_s = time.monotonic()
    machine = subprocess.run([*CLI, "doctor"], capture_output=True, text=True, check=True).stdout
    private_texts = ("Cache:", sys.executable)  # paths contain the user name
    lines = [
        line for line in machine.splitlines() if not any(word in line for word in private_texts)
    ]
    print("```text", *lines, f"  Python {sys.version.split()[0]}", "```", sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for directory in (*SIZES, "warm"):
            (root / directory).mkdir()
        warm_up_caches(root / "warm")
        caption = (
            f"Commands, on {SMALL_S:g} s and {SMALL_S * 10:g} s of 320×240 at 15 Hz. Training "
            f"takes {SMALL_STEPS} and {SMALL_STEPS * 10} steps. Start-up is the time that does not "
            "grow with the input; memory is the peak."
        )
        print_table_header(
            caption, "Command", "Start-up, s", "Small, s", "Large, s", "Small, MB", "Large, MB"
        )
        for name, line in (
            item for part in parts for item in FIXED_SIZE_COMMANDS.get(part, {}).items()
        ):
            elapsed_s, memory_mb = measure_command(CLI + line.split(), root)
            print_row(f"`{name}`", "", f"{elapsed_s:.2f}", "", round(memory_mb), "")
        commands = {"simulate": RENDER} | (COMMANDS if "commands" in parts else {})
        commands |= {"label": LABEL} if {"commands", "training"} & {*parts} else {}
        for name, template in (commands | (TRAINING if "training" in parts else {})).items():
            measure_both_sizes(name, template, root)
        for part in ("nodes", "calls"):
            if part in parts:
                search_path = os.pathsep.join(
                    filter(None, [str(BENCHMARK_DIRECTORY), os.getenv("PYTHONPATH")])
                )
                subprocess.run(
                    [sys.executable, "-m", f"everything_parts.{part}"],
                    env=os.environ | {"PYTHONPATH": search_path},
                    cwd=root,
                    check=True,
                )
    print(f"\nThe whole run took {time.monotonic() - started_s:.0f} s.")


if __name__ == "__main__":
    main()
