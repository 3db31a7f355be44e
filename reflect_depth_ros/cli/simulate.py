"""`reflect-depth simulate`."""

from pathlib import Path

from pydantic import Field

from ..config.simulation import SimulationConfig


class Command(SimulationConfig):
    """Render a recording with true depth, classes, material masks and mesh."""

    out: Path = Field(description="The new recording's directory.")

    def run_command(self) -> None:
        """Render and write the recording."""
        from ..simulation import simulate_recording

        simulate_recording(self, self.out.expanduser())
        print(f"Wrote {self.out}")
