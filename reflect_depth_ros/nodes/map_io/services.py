"""The ROS services that save, load and reset the map."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from ...errors import InputError
from ..runtime.pipeline_host import PipelineHost
from .autosave import Autosave
from .files import MapFiles


class MapServices:
    """Provides the map's Trigger services on `node`, and owns its `Autosave`."""

    def __init__(self, node: Node, host: PipelineHost, on_replaced: Callable[[], None]) -> None:
        self._node, self._files = node, (files := MapFiles(host, on_replaced))
        self._config = host.config.node
        self.post_job = files.post_job
        self._autosave = Autosave(node, host, files)
        self.create_service("save_map", lambda: files.save_map(self._get_path(".tsdf")))
        self.create_service("save_mesh", lambda: files.save_mesh(self._get_path(".ply")))
        self.create_service("save_nav2_map", lambda: files.save_nav2_map(self._get_path(".yaml")))
        self.create_service("load_map", lambda: files.load_map(self._get_path(".tsdf")))
        self.create_service("reset", files.reset_map)
        host.shutdown_callbacks.append(self._close)

    def iterate_statuses(self) -> Iterator[DiagnosticStatus]:
        """Yield the status `autosave`."""
        yield self._autosave.build_status()

    def create_service(self, name: str, action: Callable[[], str]) -> None:
        """Offer `~/<name>`, which runs `action` on the file thread and responds with its result."""

        def run_action(result: Future) -> None:
            try:
                result.set_result((True, action()))
            except (InputError, OSError) as error:
                result.set_result((False, str(error)))
            except Exception as error:
                result.set_result((False, repr(error)))
                raise

        async def handle_request(
            _: Trigger.Request, response: Trigger.Response
        ) -> Trigger.Response:
            result: Any = Future(executor=self._node.executor)
            self._files.post_job(result, lambda: run_action(result))
            response.success, response.message = await result
            self._node.get_logger().info(f"{name}: {response.message}")
            return response

        # A pending request holds its callback group. The default group would block subscriptions.
        self._node.create_service(
            Trigger, f"~/{name}", handle_request, callback_group=ReentrantCallbackGroup()
        )

    def _get_path(self, suffix: str) -> Path:
        return self._files.output_directory / (self._config.map_name + suffix)

    def _close(self) -> None:
        self._autosave.request_save()
        self._files.close()
        self._autosave.log_outcome()
