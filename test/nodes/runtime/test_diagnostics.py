"""Fault codes in statuses, and the log that follows them."""

from types import SimpleNamespace

import pytest

from reflect_depth_ros import Fault, FaultCode
from reflect_depth_ros.nodes.runtime.status import SourcedFault, build_status
from reflect_depth_ros.nodes.runtime.status_log import StatusLog
from reflect_depth_ros.nodes.runtime.throughput import FrameCounts, Throughput
from reflect_depth_ros.nodes.testing import get_status_values


def log_faults(faults):
    """Report each fault for 3 s. Return the severities that were logged."""
    severities = []
    methods = {s: lambda _, s=s: severities.append(s) for s in ("info", "warning", "error")}
    log = StatusLog(SimpleNamespace(**methods), start_s=0.0)
    for index in range(6 * len(faults)):
        log.add_status(build_status("camera", "Fine", error=faults[index // 6]), index / 2)
    return severities


def test_a_status_has_a_code_exactly_when_it_is_not_ok():
    dark, blank = Fault(FaultCode.IMAGE_DARK, "Dark"), Fault(FaultCode.IMAGE_BLANK, "Blank")
    entries = [
        build_status("camera", "Fine", {"rate_hz": 1.0}, **faults)
        for faults in ({}, {"warning": blank}, {"warning": blank, "error": dark})
    ]
    assert [(entry.level, entry.message, get_status_values(entry)) for entry in entries] == [
        (entries[0].OK, "Fine", {"rate_hz": "1.00"}),
        (entries[0].WARN, "Blank", {"rate_hz": "1.00", "code": "image_blank"}),
        (entries[0].ERROR, "Dark", {"rate_hz": "1.00", "code": "image_dark"}),
    ]


def test_the_log_follows_codes_and_sources_and_ignores_text():
    reworded = [Fault(FaultCode.IMAGE_DARK, text) for text in ("One", "Another", "A third")]
    assert log_faults([*reworded, None]) == ["error", "info"]
    recoded = [Fault(code, "Same") for code in (FaultCode.IMAGE_DARK, FaultCode.IMAGE_BLANK)]
    assert log_faults(recoded) == ["error"] * 2
    silent = [SourcedFault(FaultCode.TOPIC_SILENT, "Same", topic) for topic in ("/image", "/tf")]
    assert log_faults(silent) == ["error"] * 2


@pytest.mark.parametrize(
    ("code", "severities"),
    [
        (FaultCode.STARTING, []),
        (FaultCode.CLOCK_PAUSED, ["info"]),
        (FaultCode.SCALE_UNOBSERVED, ["warning"]),
        (FaultCode.SCALE_CONFLICT, ["error"]),
    ],
)
def test_the_code_selects_the_log_severity(code, severities):
    assert log_faults([Fault(code, "Any text")]) == severities


def test_images_lost_in_transport_are_a_fault_until_they_leave_the_window():
    throughput = Throughput("/image", start_s=0.0)
    throughput.add_sample(1.0, FrameCounts(sent=40, received=10, dispatched=10, processed=10))
    assert throughput.get_fault().code == FaultCode.FRAMES_DROPPED
    for index in range(1, 11):
        throughput.add_sample(1.0 + index, FrameCounts(40 + 5 * index, *[10 + 5 * index] * 3))
    assert throughput.get_fault() is None
    assert throughput.get_rates_hz() == {"/image received_hz": 5, "/image processed_hz": 5}
