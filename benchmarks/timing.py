"""Timing whole commands on one core."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

INKMILL_EXECUTABLE = Path(sys.executable).with_name("inkmill")


class Cost(NamedTuple):
    seconds: float  # by the clock, start-up included
    peak_megabytes: float  # the peak resident memory of the largest process


def measure_command(*command, core_count=1):
    """Run `command` on `core_count` cores, and return its wall time and peak memory. A failure ends the benchmark."""
    allowed_cores = sorted(os.sched_getaffinity(0))[:core_count]
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed_cores),
    )
    stderr_bytes = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(stderr_bytes.decode())
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def print_table_row(*cells):
    """Print `cells` as a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table_header(*cells):
    """Print `cells` as the header of a Markdown table."""
    print_table_row(*cells)
    print("|---" * len(cells) + "|")
