"""Progress bars and log output. Both use stderr, so that stdout contains only results."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")
LINE_PERIOD_S = 10.0  # between progress lines when stderr is not a terminal
_console = Console(stderr=True)


class _ConsoleHandler(logging.Handler):
    """Prints each record unchanged, above the progress bar.

    `rich.logging.RichHandler` pads and folds lines to the console's width, also in a log file,
    which splits paths.
    """

    def emit(self, record: logging.LogRecord) -> None:
        _console.out(self.format(record), highlight=False)


_handler = _ConsoleHandler()


def enable_console_logging() -> None:
    """Print this package's log records of level INFO and above."""
    logger = logging.getLogger("reflect_depth_ros")
    logger.addHandler(_handler)
    logger.setLevel(logging.INFO)


@contextmanager
def open_progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show a progress bar, and yield `update_progress(completed_count, total_count)`.

    If stderr is not a terminal, a line is printed every `LINE_PERIOD_S` instead.
    """
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_bar_disabled, last_line_s = not _console.is_terminal, time.monotonic()
    first_update: tuple[float, int] | None = None  # time and count; a resumed job starts above 0
    with Progress(
        *columns, console=_console, transient=True, refresh_per_second=2, disable=is_bar_disabled
    ) as bar:
        task = bar.add_task(title, total=None)

        def update_progress(completed_count: int, total_count: int | None) -> None:
            nonlocal last_line_s, first_update
            first_update = first_update or (time.monotonic(), completed_count)
            bar.update(task, completed=completed_count, total=total_count)
            if is_bar_disabled and time.monotonic() - last_line_s >= LINE_PERIOD_S:
                last_line_s = time.monotonic()
                line = f"{title}: {completed_count} of {total_count or '?'}"
                start_s, start_count = first_update
                if total_count and start_count < completed_count < total_count:
                    item_s = (last_line_s - start_s) / (completed_count - start_count)
                    remaining_s = round(item_s * (total_count - completed_count))
                    line += f", {timedelta(seconds=remaining_s)} left"
                _console.out(line, highlight=False)

        yield update_progress


def track_progress(items: Iterable[T], title: str, total_count: int | None) -> Iterator[T]:
    """Yield `items` while showing a progress bar. `total_count` is None if it is unknown."""
    with open_progress_bar(title) as update_progress:
        for completed_count, item in enumerate(items):
            update_progress(completed_count, total_count)
            yield item
