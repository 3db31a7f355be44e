"""Markdown tables for the manual and the terminal."""

from collections.abc import Iterable, Sequence


def format_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with the column titles `heading`."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
