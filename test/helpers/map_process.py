"""The `map_node` process of the node tests, and functions that wait for its diagnostics."""

from diagnostic_msgs.msg import DiagnosticStatus as Status
from rclpy.qos import DurabilityPolicy, QoSProfile

from reflect_depth_ros import FaultCode
from reflect_depth_ros.nodes.launch_plans.process_spec import ProcessSpec
from reflect_depth_ros.nodes.testing import get_status_values

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FAST_OUTPUT_PARAMETERS = {
    "node.mesh_period_s": 0.1,
    "node.grid_period_s": 0.2,
    "node.mesh_mbit_s": 100,
}


def build_map_node_spec(**parameters):
    """Return a `map_node` process. In a parameter's name, `__` stands for a dot."""
    overrides = {name.replace("__", "."): value for name, value in parameters.items()}
    return ProcessSpec("map_node", parameters=FAST_OUTPUT_PARAMETERS | overrides)


def wait_for_diagnostic(ros, name, level, code=None, node="map_node"):
    """Wait for a new report of this level and, if given, this fault code. Return it."""
    ros.diagnostics.clear()

    def find_matching_status():
        entry = ros.diagnostics.get(f"{node}: {name}")
        is_match = (
            entry and entry.level == level and code in (None, get_status_values(entry).get("code"))
        )
        return is_match and entry

    return ros.wait_until(find_matching_status)


def stop_camera_and_drain(ros, camera, name="/obstacles", node="map_node"):
    """Stop `camera`, and return once the node has processed all its frames.

    The camera is covered first. The node reports that fault only after all earlier frames.
    """
    wait_for_diagnostic(ros, name, Status.OK, node=node)
    camera.is_covered = True
    wait_for_diagnostic(ros, name, Status.ERROR, FaultCode.DEPTH_INVALID, node)
    camera.is_enabled = camera.is_covered = False


def get_grid_cell(grid, x_m, y_m):
    """Return the occupancy at (`x_m`, `y_m`), or -1 outside the grid."""
    info, origin = grid.info, grid.info.origin.position
    row, column = int((y_m - origin.y) // info.resolution), int((x_m - origin.x) // info.resolution)
    is_inside = 0 <= row < info.height and 0 <= column < info.width
    return grid.data[row * info.width + column] if is_inside else -1
