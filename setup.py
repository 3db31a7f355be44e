"""Package metadata. It lives here because colcon cannot read a `[project]` table."""

from pathlib import Path

from setuptools import find_namespace_packages, setup

NAME = "reflect_depth_ros"
ROOT = Path(__file__).resolve().parent


def read_requirements(*names: str) -> list[str]:
    """Return the requirements in `requirements/NAME.txt` for each of `names`."""
    text = "\n".join((ROOT / "requirements" / f"{name}.txt").read_text() for name in names)
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def list_shared_files(pattern: str) -> list[str]:
    """Return the relative paths that match `pattern`."""
    return sorted(str(path.relative_to(ROOT)) for path in ROOT.glob(pattern))


setup(
    name=NAME,
    version="0.1.0",
    description="Metric depth and a live mesh from one camera and a pose source",
    license="Apache-2.0",
    # Humble and JetPack 6 have 3.10. ONNX Runtime, Open3D and lz4 have no build for 3.15 yet.
    python_requires=">=3.10,<3.15",
    install_requires=read_requirements("platform", "robot", "simulator", "training"),
    extras_require={name: read_requirements(name) for name in ("cluster", "test")},
    # Directories of weights and templates count as packages, so that their files are installed.
    packages=find_namespace_packages(include=[NAME, f"{NAME}.*"], exclude=["*.__pycache__"]),
    package_data={"": ["*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", list_shared_files("launch/*.launch.py")),
        (f"share/{NAME}/config", list_shared_files("config/*")),
    ],
    entry_points={
        "console_scripts": [
            f"reflect-depth = {NAME}.cli:main",
            f"depth_node = {NAME}.nodes.main:depth_node",
            f"label_node = {NAME}.nodes.main:label_node",
            f"completion_node = {NAME}.nodes.main:completion_node",
            f"map_host = {NAME}.nodes.main:map_host",
            f"map_node = {NAME}.nodes.main:map_node",
            f"pipeline_host = {NAME}.nodes.main:pipeline_host",
            f"play_node = {NAME}.nodes.play_node:main",
        ]
    },
)
