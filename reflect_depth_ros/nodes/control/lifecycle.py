"""A node with the managed lifecycle of ROS 2, and the services `pause` and `resume`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.lifecycle import LifecycleNodeMixin, LifecycleState, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from ..runtime.pipeline_host import PipelineHost


class ManagedNode(LifecycleNodeMixin, Node):
    """A node that processes frames and publishes its outputs only in the state `active`.

    The process loads its models at start-up, so that invalid settings end it at once. A transition
    waits for that. No transition discards the map.
    """

    _host: PipelineHost  # set by `attach_host`

    def __init__(self, name: str, **options: Any) -> None:
        Node.__init__(self, name, **options)
        # A pending request holds its callback group. The default group would block diagnostics.
        LifecycleNodeMixin.__init__(self, callback_group=ReentrantCallbackGroup())

    def attach_host(self, host: PipelineHost) -> None:
        """Put this node's part of `host` under its control. Call this before the executor spins."""
        self._host = host
        host.run_state.inactive_nodes.add(self)
        service: Any = next(item for item in self.services if item.srv_type is ChangeState)
        service.callback = partial(self._handle_transition, service.callback)
        self.create_service(Trigger, "~/pause", partial(self._handle_pause, True))
        self.create_service(Trigger, "~/resume", partial(self._handle_pause, False))

    async def activate_when_ready(self) -> None:
        """Configure and activate this node once the pipeline exists."""
        if await self._wait_for_pipeline():
            self.trigger_configure()
            self.trigger_activate()

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Start this node's processing and outputs."""
        self._host.run_state.inactive_nodes.discard(self)
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Stop this node's processing and outputs."""
        self._host.run_state.inactive_nodes.add(self)
        return super().on_deactivate(state)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Stop this node permanently. The process runs until it receives a signal."""
        self._host.run_state.inactive_nodes.add(self)
        return super().on_shutdown(state)

    async def _wait_for_pipeline(self) -> bool:
        """Return whether the pipeline was created. That is the worker's first job."""
        result: Any = Future(executor=self.executor)
        self._host.worker.post_job(result, lambda: result.set_result(self._host.ready.is_set()))
        return bool(await result)

    async def _handle_transition(
        self,
        change_state: Callable[..., ChangeState.Response],
        request: ChangeState.Request,
        response: ChangeState.Response,
    ) -> ChangeState.Response:
        if await self._wait_for_pipeline():
            try:
                return change_state(request, response)
            except RuntimeError as error:  # before Kilted, for a transition that is unavailable
                self.get_logger().error(str(error))
        return ChangeState.Response(success=False)

    def _handle_pause(
        self, is_paused: bool, _: Trigger.Request, response: Trigger.Response
    ) -> Trigger.Response:
        self._host.run_state.is_paused = is_paused
        response.success, response.message = True, "Paused" if is_paused else "Resumed"
        self.get_logger().info(response.message)
        return response
