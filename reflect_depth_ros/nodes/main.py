"""Entry points of the executables. Each function is named after its console script."""

import os

from ..errors import describe_missing_package

try:
    from rclpy.executors import SingleThreadedExecutor

    from .completion_node import CompletionNode
    from .control.lifecycle import ManagedNode
    from .control.live_parameters import LiveParameters
    from .depth_node import DepthNode
    from .map_node import MapNode
    from .runtime.diagnostics import DiagnosticsPublisher
    from .runtime.log_bridge import install_log_bridge
    from .runtime.parameters import (
        create_node,
        declare_config_parameters,
        read_config,
        validate_parameter_files,
    )
    from .runtime.pipeline_host import PipelineHost
    from .runtime.process import open_ros_context
except ModuleNotFoundError as error:
    raise SystemExit(f"error: {describe_missing_package(error)}") from None

_COMPLETION_NICENESS = 15  # each thread then gets 3% of a core that another thread saturates


def depth_node() -> None:
    """Run `depth_node` in its own process."""
    _run_nodes(DepthNode)


def map_node() -> None:
    """Run `map_node` in its own process."""
    _run_nodes(MapNode)


def completion_node() -> None:
    """Run `completion_node` in its own process, with its own map."""
    # `completion.time_share` does not apply here, so a low priority protects a depth node.
    os.nice(_COMPLETION_NICENESS)
    _run_nodes(CompletionNode)


def label_node() -> None:
    """Run `label_node`."""
    from .label_node import main  # the other nodes do not import the labeller

    main()


def pipeline_host() -> None:
    """Run `depth_node`, `map_node` and `completion_node` on one pipeline."""
    _run_nodes(DepthNode, MapNode, CompletionNode)


def map_host() -> None:
    """Run `map_node` and `completion_node` on one pipeline, for a depth camera."""
    _run_nodes(MapNode, CompletionNode)


def _run_nodes(*node_classes: type[DepthNode] | type[MapNode] | type[CompletionNode]) -> None:
    with open_ros_context(validate_parameter_files) as stop_event:
        nodes = [create_node(node_class.NAME, ManagedNode) for node_class in node_classes]
        config = read_config(nodes)
        if CompletionNode in node_classes[1:] and not config.completion.enabled:
            node_classes = node_classes[:-1]
            nodes.pop().destroy_node()
        install_log_bridge(nodes[0])

        executor = SingleThreadedExecutor()
        host = PipelineHost(
            nodes[0],
            config,
            DepthNode in node_classes,
            MapNode in node_classes,
            CompletionNode in node_classes,
        )
        for node_class, node in zip(node_classes, nodes, strict=True):
            declare_config_parameters(node, config, node_class.PARAMETERS)
            sources = (
                [node_class(node, host), host] if node is nodes[0] else [node_class(node, host)]
            )
            DiagnosticsPublisher(node, [source.iterate_statuses for source in sources])
            node.attach_host(host)
            executor.add_node(node)
        LiveParameters(nodes, host)

        host.start()
        if config.node.autostart:
            for node in reversed(nodes):  # the consumers first, so that they miss no frame
                executor.create_task(node.activate_when_ready)
        try:
            while not (stop_event.is_set() or host.startup_error):
                executor.spin_once()
        finally:
            if is_ready := host.ready.is_set():
                host.close()  # saves the map, also after an exception in a callback
        if host.startup_error:
            raise host.startup_error
        if not is_ready:
            os._exit(0)  # an engine build can take minutes, and there is no map to save yet
