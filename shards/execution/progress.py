"""Progress reports for a long job: a bar on a terminal, and periodic log lines otherwise."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_INTERVAL_SECONDS = 30


@contextmanager
def track_progress(description: str, total: float, completed: float = 0) -> Iterator[Callable[[float], None]]:
    """Report progress under the label `description`, from `completed` up to `total` units of work.

    Yield a function that takes the number of newly completed units.
    """
    is_quiet = not logging.getLogger(__name__).isEnabledFor(logging.WARNING)
    if is_quiet or not sys.stderr.isatty():
        yield _ProgressLogger(description, total, completed).advance
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, speed_estimate_period=300) as progress_bar:
        task_id = progress_bar.add_task(escape(description), total=total)
        progress_bar.update(task_id, completed=completed)
        yield lambda amount: progress_bar.advance(task_id, amount)


class _ProgressLogger:
    """Logs the completed percentage and the remaining time, at most once every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, description: str, total: float, completed: float) -> None:
        self._description = description
        self._total = total
        self._completed = completed
        self._completed_at_start = completed
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time

    def advance(self, amount: float) -> None:
        self._completed += amount
        now = time.monotonic()
        if now - self._last_log_time < LOG_INTERVAL_SECONDS or self._completed <= self._completed_at_start:
            return
        self._last_log_time = now
        seconds_per_unit = (now - self._start_time) / (self._completed - self._completed_at_start)
        remaining_time = timedelta(seconds=round(seconds_per_unit * max(0, self._total - self._completed)))
        logging.getLogger(__name__).info(
            f"{self._description}: {self._completed / self._total:.0%}, about {remaining_time} left"
        )
