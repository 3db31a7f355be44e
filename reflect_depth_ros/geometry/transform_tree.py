"""A TF tree that does not depend on ROS."""

from collections import deque

import numpy as np

from ..errors import InputError
from .trajectory import SECOND_NS, Pose, PoseLookupError, Trajectory, make_conflict_error
from .transforms import invert_transform

_STATIC_HISTORY_NS = 5 * SECOND_NS  # an image is looked up at most this long after its stamp
# Bounds the history of a static transform that is republished in a loop.
_STATIC_HISTORY_LENGTH = 64


def has_other_prefix(frame: str, other_frame: str) -> bool:
    """Return whether the names differ only in their prefix, as `robot1/odom` and `robot2/odom`."""
    return frame != other_frame and frame.split("/")[-1] == other_frame.split("/")[-1]


class TransformTree:
    """The equivalent of a tf2 buffer. Each frame has one static or dynamic link to its parent."""

    def __init__(self, max_gap_s: float) -> None:
        self.parents: dict[str, str] = {}
        self._static_links: dict[str, np.ndarray] = {}
        self._dynamic_links: dict[str, Trajectory] = {}
        self._max_gap_s = max_gap_s
        self.revision = 0  # incremented when a link is added, or a static one changes
        # By child frame: earlier values of a static link, each with the stamp that ended it.
        self._superseded: dict[str, deque[tuple[int, np.ndarray]]] = {}
        self._static_conflicts: dict[str, str] = {}

    def add_static_transform(self, parent: str, child: str, stamp_ns: int, pose: Pose) -> bool:
        """Add a static link, and return whether that changed its value or its parent.

        Images stamped just before `stamp_ns` keep the earlier value. `stamp_ns` may be zero or on
        another clock, and then the new value applies at once.
        """
        previous_parent, T_previous = self.parents.get(child), self._static_links.get(child)
        self.add_transform(parent, child, None, pose)
        if T_previous is None or previous_parent != parent:
            return T_previous is not None
        if np.array_equal(T_previous, self._static_links[child]):
            return False
        history = self._superseded.setdefault(child, deque(maxlen=_STATIC_HISTORY_LENGTH))
        history.append((stamp_ns, T_previous))
        return True

    def add_transform(self, parent: str, child: str, stamp_ns: int | None, pose: Pose) -> None:
        """Record the pose of `child` in `parent`. If `stamp_ns` is None, the link is static."""
        previous_parent, conflict = self.parents.get(child), None
        if previous_parent != parent:
            if not parent or not child or child in self.get_path_to_root(parent):
                raise InputError(
                    f"The transform {parent!r} -> {child!r} has an empty frame name or closes a "
                    "loop in TF. Fix its publisher."
                )
            self._dynamic_links.pop(child, None)
            self._superseded.pop(child, None)
            self.parents[child] = parent
            self.revision += 1
            if previous_parent and has_other_prefix(previous_parent, parent):
                conflict = f"TF frame {child!r} has the parents {previous_parent!r} and {parent!r}"
        if stamp_ns is None:
            if conflict:
                self._static_conflicts[child] = conflict
            self.revision += 1
            self._dynamic_links.pop(child, None)
            self._static_links[child] = pose.to_matrix()
            return
        if child not in self._dynamic_links:
            self._static_links.pop(child, None)
            self._dynamic_links[child] = Trajectory(f"{parent} -> {child}", self._max_gap_s)
        self._dynamic_links[child].add_streamed_pose(stamp_ns, pose)
        if conflict:
            self._dynamic_links[child].report_conflict(stamp_ns, conflict)

    def has_conflict(self, frame: str) -> bool:
        """Return whether two robots published a static link between `frame` and the root."""
        return not self._static_conflicts.keys().isdisjoint(self.get_path_to_root(frame))

    def expect_clock_reset(self, stamp_ns: int) -> None:
        """Tell every link that the image stamps went back to `stamp_ns`."""
        self._superseded.clear()
        for link in self._dynamic_links.values():
            link.expect_clock_reset(stamp_ns)

    def get_path_to_root(self, frame: str) -> list[str]:
        """Return `frame` followed by its ancestors, ending with the root."""
        frames = [frame]
        while frames[-1] in self.parents:
            frames.append(self.parents[frames[-1]])
        return frames

    def find_rigid_root(self, frame: str) -> str:
        """Return the highest frame that `frame` reaches through static links only."""
        return next(
            ancestor
            for ancestor in self.get_path_to_root(frame)
            if ancestor not in self._static_links
        )

    def are_connected(self, frame: str, other_frame: str) -> bool:
        """Return whether the two frames have the same root."""
        return self.get_path_to_root(frame)[-1] == self.get_path_to_root(other_frame)[-1]

    def get_newest_stamps_ns(self, target: str, source: str) -> list[int]:
        """Return the newest stamp of each dynamic link between `target` and `source`."""
        path_frames = set(self.get_path_to_root(target)) ^ set(self.get_path_to_root(source))
        return [
            self._dynamic_links[frame].stamps_ns[-1]
            for frame in path_frames & self._dynamic_links.keys()
        ]

    def lookup_transform(
        self, target: str, source: str, stamp_ns: int, use_newest: bool = False
    ) -> np.ndarray:
        """Return `T_target_source` at `stamp_ns`, or raise `PoseLookupError`.

        With `use_newest`, each link contributes its newest pose, if that is recent.
        """
        source_path, target_path = self.get_path_to_root(source), self.get_path_to_root(target)
        if source_path[-1] != target_path[-1]:
            known = sorted({*self.parents, *self.parents.values()})
            raise PoseLookupError(
                f"TF has no path from {target!r} to {source!r}: above the latter is "
                f"{' <- '.join(source_path[1:]) or 'nothing'}, and TF holds "
                f"{', '.join(known[:20]) or 'no frames'}{', ...' * (len(known) > 20)}. Publish "
                "the missing transform, or set input.odom_frame or input.pose_topic.",
                is_retryable=True,
            )
        while source_path and target_path and source_path[-1] == target_path[-1]:
            del source_path[-1], target_path[-1]
        T_ancestor_source = self._compose_chain(source_path, stamp_ns, use_newest)
        return (
            invert_transform(self._compose_chain(target_path, stamp_ns, use_newest))
            @ T_ancestor_source
            if target_path
            else T_ancestor_source
        )

    def _compose_chain(self, frames: list[str], stamp_ns: int, use_newest: bool) -> np.ndarray:
        T = np.eye(4)
        for frame in frames:
            link = self._dynamic_links.get(frame)
            if link is None:
                T = self._get_static(frame, stamp_ns) @ T
            else:
                T = (link.get_newest_pose if use_newest else link.interpolate_pose)(stamp_ns) @ T
        return T

    def _get_static(self, frame: str, stamp_ns: int) -> np.ndarray:
        if frame in self._static_conflicts:
            raise make_conflict_error(self._static_conflicts[frame])
        for end_ns, T in self._superseded.get(frame, ()):
            if end_ns - _STATIC_HISTORY_NS <= stamp_ns < end_ns:
                return T
        return self._static_links[frame]
