"""A parallel map over tasks, which runs in this process, on a local process pool or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import cv2

from inkmill.shards.execution.pool import ProcessPool
from inkmill.shards.execution.progress import track_progress

_prestarted_pool: ContextVar[ProcessPool | None] = ContextVar("prestarted_pool", default=None)


def get_cpu_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def resolve_worker_count(worker_count: int | None, task_count: int) -> int:
    """Return the number of local workers to use: `worker_count` or one per core, but at most `task_count`."""
    return min(worker_count or get_cpu_count(), task_count)


@contextmanager
def use_single_opencv_thread() -> Iterator[None]:
    """Limit OpenCV to one thread, which is faster on small images, and restore the host program's setting on exit."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


@contextmanager
def prestart_workers(task_count: int, worker_count: int | None, *modules: str) -> Iterator[None]:
    """Start a process pool for the `map_tasks` calls in this context, so that it starts while the caller plans.

    The pool's size is `resolve_worker_count(worker_count, task_count)`. Each worker imports `modules` immediately.
    """
    pool_size = resolve_worker_count(worker_count, task_count)
    with ProcessPool(pool_size, modules) if pool_size > 1 else nullcontext() as pool:
        token = _prestarted_pool.set(pool)
        try:
            yield
        finally:
            _prestarted_pool.reset(token)


def map_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    worker_count: int | None,
    description: str,
    scheduler: str | None = None,
    process_result: Callable[[Result], Result] = lambda result: result,
) -> list[Result]:
    """Return `process_result(function(task))` for each of `tasks`, in order.

    Args:
        function: A picklable callable. It is sent to each worker once, so whatever it caches lasts between tasks.
        tasks: The picklable arguments of `function`.
        worker_count: The maximum number of local processes, or None for one per core. With 1, no process is started.
        description: The label of the progress bar.
        scheduler: The address of a Dask scheduler, whose workers then replace the local processes.
        process_result: A function that is called in this process, as soon as each result is ready.
    """
    results: dict[int, Result] = {}
    pool_size = resolve_worker_count(worker_count, len(tasks))
    with track_progress(description, len(tasks)) as advance_progress:

        def store_result(index: int, result: Result) -> None:
            results[index] = process_result(result)
            advance_progress(1)

        if scheduler and tasks:
            from inkmill.shards.execution.cluster import run_on_cluster

            run_on_cluster(function, tasks, scheduler, store_result)
        elif pool_size > 1:
            prestarted_pool = _prestarted_pool.get()
            if prestarted_pool and prestarted_pool.size >= pool_size:
                prestarted_pool.run_tasks(function, tasks, store_result)
            else:
                with ProcessPool(pool_size) as pool:
                    pool.run_tasks(function, tasks, store_result)
        else:
            with use_single_opencv_thread():
                for index, task in enumerate(tasks):
                    store_result(index, function(task))
    return [results[index] for index in range(len(tasks))]
