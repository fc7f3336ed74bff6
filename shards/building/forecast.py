"""The forecast of a long run's duration and output size."""

import logging
import shutil
from pathlib import Path

from inkmill.shards.storage.files import is_url

# A run that takes more single-core seconds gets a forecast, and its unfinished work is not discarded without --replace.
LONG_RUN_SECONDS = 120


def log_forecast(cpu_seconds: float, byte_count: float, worker_count: int | None, directory: Path) -> None:
    """Log a run's expected duration and size, if `cpu_seconds` exceeds `LONG_RUN_SECONDS`.

    Args:
        cpu_seconds: The expected duration on one core.
        byte_count: The expected size of the output.
        worker_count: The number of local workers, or None on a cluster.
        directory: The output directory, whose free space is reported if it is insufficient.
    """
    if cpu_seconds <= LONG_RUN_SECONDS:
        return
    if worker_count:
        duration = f"{_format_duration(cpu_seconds / worker_count)} with --workers {worker_count}"
    else:
        duration = f"{_format_duration(cpu_seconds)} of one core"
    message = f"Expect about {_format_byte_count(byte_count)} and {duration}"
    if not is_url(directory):
        free_byte_count = shutil.disk_usage(directory).free
        if byte_count > free_byte_count:
            message += f"; only {_format_byte_count(free_byte_count)} is free"
    logging.getLogger(__name__).warning(message)


def _format_duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 90 * 60 else f"{seconds / 60:.0f} minutes"


def _format_byte_count(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
