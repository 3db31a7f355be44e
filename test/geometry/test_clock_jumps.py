from reflect_depth_ros.geometry.clock_jumps import (
    CLOCK_JUMP_NS,
    ClockJumpCounter,
    format_timeline_directory,
    is_clock_jump,
)


def test_late_message_is_not_a_clock_jump():
    assert not is_clock_jump(5 * CLOCK_JUMP_NS, 4 * CLOCK_JUMP_NS)
    assert is_clock_jump(5 * CLOCK_JUMP_NS, 4 * CLOCK_JUMP_NS - 1)


def test_jump_in_two_cameras_is_counted_once():
    counter = ClockJumpCounter()
    frames = [("front", 90), ("back", 80), ("front", 20), ("back", 10), ("back", 30), ("back", 5)]
    assert [counter.count_jumps(*frame) for frame in frames] == [0, 0, 1, 1, 1, 2]


def test_first_timeline_has_no_subdirectory():
    assert [format_timeline_directory(count) for count in (0, 2)] == ["", "after_clock_jump_2"]
