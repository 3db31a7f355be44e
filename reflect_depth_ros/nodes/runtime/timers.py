"""ROS timers that are independent of simulated time."""

from collections.abc import Callable

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.timer import Timer


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """Call `callback` every `period_s` of steady time, even while `/clock` is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def set_timer_period(timer: Timer, period_s: float) -> None:
    """Restart `timer` with `period_s`, unless that is its period already."""
    if abs(timer.timer_period_ns - period_s * 1e9) > 1:
        timer.timer_period_ns = int(period_s * 1e9)
        timer.reset()
