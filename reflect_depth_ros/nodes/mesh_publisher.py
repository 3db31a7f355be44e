"""Publishes incremental mesh updates within a bandwidth limit."""

import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import islice

from rclpy.duration import Duration
from rclpy.node import Node
from visualization_msgs.msg import MarkerArray

from ..config import NodeConfig
from ..mapping import TsdfMap
from ..outputs.markers import BYTES_PER_TRIANGLE, build_delete_markers, serialize_chunks
from .runtime.message_builder import LIVE
from .runtime.stopwatch import Stopwatch

HISTORY_DEPTH = 20  # updates that DDS keeps for a slow subscriber
_MAX_DISCONNECTED_GIDS = 100  # bounds the memory used to detect reconnections
_MAX_UPDATE_BYTES = 1_000_000  # larger buffers need new memory pages, at five times the cost
RESEND_AGE_S = 10.0  # an unchanged chunk is sent at most this often
_RESEND_COUNT = 8  # chunks per update on an idle link, which bounds the cost of meshing them
_RESEND_FRACTION = 0.2  # of the queue on a busy link, so that constant changes cannot starve them


class MeshPublisher:
    """Sends changed chunks, and all chunks when a subscriber is new or has lost updates.

    A token bucket limits the bandwidth to `node.mesh_mbit_s`. Unchanged chunks are resent
    round-robin, because a publisher cannot detect every loss: RViz clears its markers on a reset,
    and Zenoh acknowledges messages that it drops.
    """

    def __init__(
        self,
        node: Node,
        config: NodeConfig,
        stopwatch: Stopwatch,
        get_time_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._get_time_s = get_time_s
        self._sent_s: OrderedDict[int, float] = OrderedDict()  # by chunk id, oldest first
        self.pending_count = 0
        self._node, self._stopwatch = node, stopwatch
        self._publisher = node.create_publisher(MarkerArray, "mesh", HISTORY_DEPTH)
        self._config = config  # its values can change at run time
        self._token_bytes, self._refilled_s = 0.0, 0.0
        self._subscriber_gids: set[bytes] = set()
        self._disconnected_gids: deque[bytes] = deque(maxlen=_MAX_DISCONNECTED_GIDS)
        self._matched_count = 0
        self._unacknowledged_count = 0
        self._should_delete_all = False

    def publish_update(self, tsdf: TsdfMap, frame_id: str) -> bool:
        """Publish one update. Return whether the queue and the bandwidth allow another now."""
        self._track_subscribers(tsdf)
        now_s = self._get_time_s()
        bytes_per_s = self._config.mesh_mbit_s * 1e6 / 8
        refill_bytes = (now_s - self._refilled_s) * bytes_per_s
        burst_bytes = bytes_per_s * self._config.mesh_period_s
        self._token_bytes = min(self._token_bytes + refill_bytes, burst_bytes)
        self._refilled_s = now_s
        if not self._matched_count or self._token_bytes < BYTES_PER_TRIANGLE:
            return False
        allowed_bytes = min(self._token_bytes, _MAX_UPDATE_BYTES)
        with self._stopwatch.time_stage("mesh"):
            self._queue_old_chunks(tsdf, now_s)
            changes = tsdf.mesh_changes(int(allowed_bytes / BYTES_PER_TRIANGLE))
        self.pending_count = changes.pending
        for chunk_id in changes.removed:
            self._sent_s.pop(chunk_id, None)
        for chunk in changes.chunks:
            self._sent_s[chunk.id] = now_s
            self._sent_s.move_to_end(chunk.id)
        with self._stopwatch.time_stage("mesh_message"):
            if changes.removed or self._should_delete_all:
                self._publish_message(
                    build_delete_markers(
                        LIVE, frame_id, changes.removed, delete_all=self._should_delete_all
                    )
                )
                self._should_delete_all = False
            if changes.chunks:
                data = serialize_chunks(LIVE, frame_id, changes.chunks)
                self._token_bytes -= len(data)
                self._publish_message(data)
        return self.pending_count > 0 and self._token_bytes >= _MAX_UPDATE_BYTES

    def _queue_old_chunks(self, tsdf: TsdfMap, now_s: float) -> None:
        """A chunk that is already queued keeps its position, so requests do not accumulate."""
        count = math.ceil(self.pending_count * _RESEND_FRACTION) or _RESEND_COUNT
        oldest = islice(self._sent_s.items(), count)
        if chunk_ids := [id_ for id_, sent_s in oldest if now_s - sent_s >= RESEND_AGE_S]:
            tsdf.resend_mesh(chunk_ids)

    def _publish_message(self, message: MarkerArray | bytes) -> None:
        self._publisher.publish(message)
        self._unacknowledged_count += 1

    def _track_subscribers(self, tsdf: TsdfMap) -> None:
        # The GIDs reveal a subscription that was replaced between two updates. The matched count
        # reveals when DDS has connected it, which can be later.
        infos = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        subscriber_gids = {bytes(info.endpoint_gid) for info in infos}
        matched_count = self._publisher.get_subscription_count()
        has_new_subscriber = (
            bool(subscriber_gids - self._subscriber_gids) or matched_count > self._matched_count
        )
        # DDS removes a subscriber whose lease expires, and may rediscover it with the same GID.
        has_lost_updates = not (subscriber_gids - self._subscriber_gids).isdisjoint(
            self._disconnected_gids
        )
        self._disconnected_gids.extend(self._subscriber_gids - subscriber_gids)
        if self._unacknowledged_count and self._publisher.wait_for_all_acked(
            Duration(nanoseconds=0)
        ):
            has_lost_updates |= self._unacknowledged_count > HISTORY_DEPTH
            self._unacknowledged_count = 0
        if has_new_subscriber or has_lost_updates:
            tsdf.resend_mesh()
            # Such a subscriber may still display deleted chunks, or those of an earlier run.
            self._should_delete_all |= has_lost_updates or not self._matched_count
        self._subscriber_gids, self._matched_count = subscriber_gids, matched_count
