"""The processes of reflect_depth.launch.py, as plain data that tests can also start.

`ros2 launch` runs on the system's Python, so this module imports only the standard library.
"""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from .process_spec import (
    BOOLEAN_VALUES,
    DEFAULT_IMAGE,
    ProcessSpec,
    expand_home,
    get_camera_info_topic,
    get_model_parameters,
    parse_boolean,
    resolve_arguments,
    resolve_existing_path,
)

ARGUMENTS = {  # name: (default, description)
    "image": (
        "",
        f"The camera's topic, raw or compressed. Default: {DEFAULT_IMAGE}, or the bag's.",
    ),
    "camera_info": ("", "Its CameraInfo topic. Default: camera_info in the image's namespace."),
    "depth": ("", "A depth camera's topic, to map with instead of the network."),
    "scan": ("", "A 2D lidar's LaserScan topic, to constrain depth with."),
    "dynamic_mask": ("", "A detector's mask of people and moving objects."),
    "model": ("", "A model's name or directory. Default: the parameter `model`."),
    "completion": ("", "false, or a completion bundle's directory. Default: the shipped model."),
    "bag": ("", "A recording to play once the nodes are ready."),
    "rviz": ("false", "Open RViz."),
    "fixed_frame": ("", "RViz's fixed frame; map with SLAM. Default: odom, or the bag's."),
    "namespace": ("", "The namespace of the nodes and their topics."),
    "tf": ("", "The robot's TF topic. Default: tf in the camera's namespace, else /tf."),
    "params_file": ("", "A parameter file."),
    "use_sim_time": ("", "Follow /clock. Default: true with a bag, else the parameter's value."),
    "autostart": ("", "false leaves activation to a lifecycle manager. Default: true."),
    "localization_only": ("", "true loads the saved map, and never adds to it. Default: false."),
    "respawn": ("false", "Restart the nodes' process whenever it exits."),
}


def plan_processes(arguments: Mapping[str, str], share_directory: Path) -> list[ProcessSpec]:
    """Return the nodes' process, then the player and RViz if they are requested.

    `share_directory` contains the `config` directory.
    """
    values = resolve_arguments(arguments, ARGUMENTS)
    parameter_files = (
        [resolve_existing_path(values["params_file"], "params_file")]
        if values["params_file"]
        else []
    )
    base_spec = ProcessSpec("", namespace=values["namespace"], parameter_files=parameter_files)
    # If this stays empty, the parameter file or a parent launch file sets use_sim_time.
    clock_parameters: dict[str, object] = {}
    if values["use_sim_time"] or values["bag"]:
        clock_parameters["use_sim_time"] = (
            parse_boolean(values, "use_sim_time") if values["use_sim_time"] else True
        )
    input_parameters: dict[str, object] = {"input.tf_topic": values["tf"]} if values["tf"] else {}
    for name in ("scan", "dynamic_mask"):
        if values[name]:
            input_parameters[f"input.{name}_topic"] = values[name]
    parameters = clock_parameters | input_parameters | get_model_parameters(values)
    for name in ("autostart", "localization_only"):
        if values[name]:
            parameters[f"node.{name}"] = parse_boolean(values, name)
    if values["completion"].lower() in BOOLEAN_VALUES:
        parameters["completion.enabled"] = parse_boolean(values, "completion")
    elif values["completion"]:
        parameters["completion.model"] = expand_home(values["completion"])
    topics = {name: values[name] for name in ("image", "camera_info", "depth") if values[name]}

    other_processes = []
    if values["bag"]:
        flags = [f"--{name}={topic}" for name, topic in topics.items()]
        bag = resolve_existing_path(values["bag"], "bag")
        player = replace(base_spec, executable="play_node", arguments=[bag, *flags])
        other_processes.append(replace(player, parameters=input_parameters))
        description = _describe_recording(other_processes[0])
        topics, parameters = description["topics"], parameters | description["parameters"]
    if parse_boolean(values, "rviz"):
        frame = values["fixed_frame"] or str(parameters.get("input.odom_frame", "odom"))
        flags = ["-d", str(share_directory / "config" / "reflect_depth.rviz"), "-f", frame]
        tf_topic = str(parameters.get("input.tf_topic", "/tf"))
        remaps = {"/tf": tf_topic, "/tf_static": f"{tf_topic}_static"} if tf_topic != "/tf" else {}
        other_processes.append(
            ProcessSpec(
                "rviz2",
                "rviz2",
                flags,
                values["namespace"],
                parameter_files,
                clock_parameters,
                remaps,
            )
        )

    executable = "map_host" if "depth" in topics else "pipeline_host"
    nodes = replace(
        base_spec, executable=executable, parameters=parameters, remaps=_build_remaps(topics)
    )
    return [replace(nodes, respawn=parse_boolean(values, "respawn")), *other_processes]


def _build_remaps(topics: Mapping[str, str]) -> dict[str, str]:
    main_topic = topics.get("depth") or topics.get("image") or DEFAULT_IMAGE
    info_topic = topics.get("camera_info") or get_camera_info_topic(main_topic)
    if "depth" not in topics:
        return {"image": main_topic, "camera_info": info_topic}
    remaps = {
        "depth/image": main_topic,
        "depth/camera_info": info_topic,
        "depth/color": topics.get("image"),
    }
    remaps |= {f"depth/{name}": topics.get(name) for name in ("confidence", "origin")}
    return {name: topic for name, topic in remaps.items() if topic}


def _describe_recording(player: ProcessSpec) -> dict:
    """Run `player` with `--describe`, and return the topics and parameters that it prints."""
    command = replace(player, arguments=[*player.arguments, "--describe"]).build_command()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(result.stderr.strip())
    return json.loads(result.stdout.splitlines()[-1])
