"""Task functions for the tests of the process pool. They are apart so that a worker imports them without torch."""

import os
import time
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from inkmill.shards import InkmillError
from inkmill.shards.execution.pool import get_worker_index


class CallRecord(NamedTuple):
    task: int
    function_name: str
    pid: int
    worker_index: int
    call_count: int


@dataclass
class CallRecorder:
    """A stateful task function that reports where it ran and how often this copy of it was called."""

    name: str
    call_count: int = 0

    def __call__(self, task):
        self.call_count += 1
        time.sleep(0.05)  # The delay stops one worker from taking every task.
        return CallRecord(task, self.name, os.getpid(), get_worker_index(), self.call_count)


def read_initial_thread_count(task):
    """Return `OMP_NUM_THREADS` as it was when this process started."""
    return psutil.Process().environ()["OMP_NUM_THREADS"]


def fail_or_sleep(task):
    if task == 1:
        raise InkmillError("task 1 failed")
    time.sleep(3600)
