"""Writes changes of the diagnostic statuses to the log of a node."""

from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus

from ...faults import FaultCode
from .status import ERROR, OK, WARN

_MIN_FAULT_DURATION_S = 1.4  # during DDS discovery, every topic is briefly silent
_MIN_REPEAT_INTERVAL_S = 10.0  # limits the log rate of an intermittent fault
# Log severities that differ from the status level. These faults occur in a normal run.
_LOG_LEVELS = {
    FaultCode.CLOCK_PAUSED.value: OK,
    FaultCode.PAUSED.value: OK,
    FaultCode.NODE_INACTIVE.value: OK,
    FaultCode.SCALE_UNOBSERVED.value: WARN,
    FaultCode.SCALE_AMBIGUOUS.value: WARN,
}


class StatusLog:
    """Logs a fault once it has lasted `_MIN_FAULT_DURATION_S`, and logs its end.

    A change of only the message text is not logged.
    """

    def __init__(self, logger: Any, start_s: float) -> None:
        self._logger, self._start_s = logger, start_s
        self._last_keys: dict[str, tuple] = {}  # the last logged fault, by status name
        self._logged_s: dict[tuple, float] = {}
        self._unchanged_s: dict[str, float] = {}  # when each status last had nothing new to log

    def add_status(self, entry: DiagnosticStatus, now_s: float) -> None:
        """Log `entry` if it is a new persistent fault, or the recovery from a logged fault."""
        values = {pair.key: pair.value for pair in entry.values}
        code, text = values.get("code", ""), f"{entry.name}: {entry.message}"
        if entry.level == OK or code == FaultCode.STARTING:
            self._unchanged_s[entry.name] = now_s
            if entry.level == OK and self._last_keys.pop(entry.name, None):
                self._logger.info(text)
            return
        key = entry.name, entry.level, code, values.get("source")
        self._logged_s = {
            k: at_s for k, at_s in self._logged_s.items() if now_s - at_s < _MIN_REPEAT_INTERVAL_S
        }
        if key == self._last_keys.get(entry.name) or key in self._logged_s:
            self._unchanged_s[entry.name] = now_s
        if now_s - self._unchanged_s.get(entry.name, self._start_s) < _MIN_FAULT_DURATION_S:
            return
        self._unchanged_s[entry.name] = now_s
        self._last_keys[entry.name], self._logged_s[key] = key, now_s
        level, text = _LOG_LEVELS.get(code, entry.level), f"{text} [{code}]"
        if level == ERROR:
            self._logger.error(text)
        elif level == WARN:
            self._logger.warning(text)
        else:
            self._logger.info(text)
