"""The processes of label.launch.py. This module imports only the standard library."""

from collections.abc import Mapping
from pathlib import Path

from ...errors import InputError
from .process_spec import (
    ProcessSpec,
    get_model_parameters,
    parse_boolean,
    resolve_arguments,
    resolve_existing_path,
)

ARGUMENTS = {  # name: (default, description)
    "bag": ("", "The recording to label, or several separated by commas."),
    "out": ("labels", "A new directory, or a label set to update."),
    "model": ("", "The teacher's bundle. Default: the parameter `model`."),
    "image": ("", "The camera's topic, if a bag has several."),
    "camera_info": ("", "Its CameraInfo topic, if that is not in the image's namespace."),
    "scheduler": ("", "A Dask scheduler's address, to use its workers."),
    "rviz": ("false", "Open RViz on the previews."),
    "namespace": ("", "The namespace of the node and its previews."),
    "params_file": ("", "A parameter file."),
}


def plan_processes(arguments: Mapping[str, str], share_directory: Path) -> list[ProcessSpec]:
    """Return `label_node`, followed by RViz if it is requested."""
    values = resolve_arguments(arguments, ARGUMENTS)
    if not values["bag"]:
        raise InputError("The argument bag is required. Give bag:=RECORDING.")
    is_single_path = Path(values["bag"]).expanduser().exists()  # its name may have a comma
    bags = [values["bag"]] if is_single_path else list(filter(None, values["bag"].split(",")))
    options = ("out", "image", "camera_info", "scheduler")
    labeller = ProcessSpec(
        "label_node",
        arguments=[
            *(resolve_existing_path(bag.strip(), "bag") for bag in bags),
            *(f"--{name}={values[name]}" for name in options if values[name]),
        ],
        namespace=values["namespace"],
        parameter_files=[
            resolve_existing_path(path, "params_file") for path in [values["params_file"]] if path
        ],
        parameters=get_model_parameters(values),
    )
    rviz_arguments = ["-d", str(share_directory / "config" / "label.rviz")]
    rviz = ProcessSpec("rviz2", "rviz2", rviz_arguments, values["namespace"])
    return [labeller, rviz] if parse_boolean(values, "rviz") else [labeller]
