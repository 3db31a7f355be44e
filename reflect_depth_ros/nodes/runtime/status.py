"""Builds diagnostic statuses from faults."""

from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from ...faults import Fault, FaultCode

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
STARTING_FAULT = Fault(FaultCode.STARTING, "Starting: loading the model and compiling kernels.")


class SourcedFault(Fault):
    """A fault whose `source`, such as a topic, distinguishes it from others of the same code."""

    source: str

    def __new__(cls, code: FaultCode, message: str, source: str = "") -> "SourcedFault":
        fault = super().__new__(cls, code, message)
        assert isinstance(fault, cls)
        fault.source = source
        return fault


def replace_fault_message(fault: Fault, message: str) -> Fault:
    """Return a fault with the code and source of `fault`, and the text `message`."""
    return SourcedFault(fault.code, message, getattr(fault, "source", ""))


def build_status(
    name: str,
    ok_message: str,
    values: Mapping[str, object] | None = None,
    *,
    error: Fault | None = None,
    warning: Fault | None = None,
) -> DiagnosticStatus:
    """Build an ERROR, WARN or OK status. A fault supplies the message, `code` and `source`."""
    fault = error or warning
    identity = {"code": fault and fault.code, "source": getattr(fault, "source", "")}
    values = dict(values or {}) | {key: value for key, value in identity.items() if value}
    pairs = [
        KeyValue(key=key, value=f"{value:.2f}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
    level = ERROR if error else WARN if warning else OK
    return DiagnosticStatus(name=name, level=level, message=str(fault or ok_message), values=pairs)
