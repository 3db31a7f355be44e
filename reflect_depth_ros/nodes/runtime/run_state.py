"""Which nodes of a process are running: the lifecycle states, and the pause."""

from dataclasses import dataclass, field

from rclpy.node import Node

from ...faults import Fault, FaultCode


@dataclass
class RunState:
    """The executor thread writes this state, and any thread may read it."""

    is_paused: bool = False
    inactive_nodes: set[Node] = field(default_factory=set)

    def is_active(self, node: Node | None) -> bool:
        """Return whether `node` may publish its outputs."""
        return node not in self.inactive_nodes

    def find_fault(self, node: Node) -> Fault | None:
        """Return why `node` processes no frames, or None if it does."""
        name = node.get_fully_qualified_name()
        if not self.is_active(node):
            return Fault(
                FaultCode.NODE_INACTIVE,
                f"{name} is not active. Configure and activate it with `ros2 lifecycle set`.",
            )
        if self.is_paused:
            return Fault(FaultCode.PAUSED, f"Processing is paused. Call {name}/resume.")
        return None
