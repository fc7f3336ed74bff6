"""Garbage collector and logging settings for inkmill's own processes: the command line and its workers."""

import atexit
import gc
import logging
import sys

_GC_THRESHOLD = 100_000  # Allocations between collections. Python's default slows rendering.


def configure_process() -> None:
    """Apply the process-wide settings. Library code must not call this, since they would affect the host program."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)  # It logs harmless warnings about many fonts.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Freeze all objects, so that the interpreter does not search them for reference cycles at exit."""
    if "triton" not in sys.modules:  # torch's optimisers import triton, which reports frozen objects as leaks.
        gc.freeze()
