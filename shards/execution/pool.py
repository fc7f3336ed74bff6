"""A pool of local worker processes, which exit when their parent fails or is killed."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
from typing import Any, Self

import cv2

from inkmill.shards.errors import InkmillError
from inkmill.shards.execution.collector import configure_process

ResultCallback = Callable[[int, Any], None]  # It is called with a task's index and that task's result.
_THREAD_COUNT_VARIABLE = "OMP_NUM_THREADS"

# These globals are set in each worker process.
_barrier: Barrier
_task_function: Callable[[Any], Any]  # It holds its fonts, text or weights between tasks.
_worker_index = 0


def get_worker_index() -> int:
    """Return the zero-based index of this process in its pool, or 0 if it is not a worker."""
    return _worker_index


class ProcessPool:
    """A pool of `size` workers. They start immediately and import `modules`, while the caller prepares the tasks."""

    def __init__(self, size: int, modules: Sequence[str] = ()) -> None:
        self.size = size
        context = multiprocessing.get_context("spawn")
        shutdown_reader, self._shutdown_pipe = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            size, context, initializer=_initialise_worker, initargs=(context.Barrier(size), shutdown_reader)
        )
        with self._kill_workers_on_error(), _set_inherited_state():
            self._import_futures = self._broadcast(_import_modules, modules)
            # The executor watches a worker for death only from the first submission after that worker has started.
            self._executor.submit(int)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type:
            self._kill_workers()
        else:
            self._executor.shutdown()

    def run_tasks(self, function: Callable[[Any], Any], tasks: Sequence[Any], on_result: ResultCallback) -> None:
        """Call `function` on each of `tasks`, and pass each result to `on_result` as soon as it is ready.

        The tasks start in order. The first exception kills the workers and is raised again here.
        """
        with self._kill_workers_on_error():
            _wait_for_all(self._import_futures)
            _wait_for_all(self._broadcast(_load_task_function, pickle.dumps(function)))
            task_indices = {
                self._executor.submit(_run_task, pickle.dumps(task)): index for index, task in enumerate(tasks)
            }
            for future in as_completed(task_indices):
                on_result(task_indices.pop(future), future.result())

    @contextmanager
    def _kill_workers_on_error(self) -> Iterator[None]:
        """Kill the workers on any exception, while the caller still holds the lock on their output directory."""
        try:
            yield
        except BaseException as error:
            self._kill_workers()
            if isinstance(error, BrokenProcessPool):
                raise InkmillError(
                    "a worker died, probably because memory ran out or the script has no __main__ guard;"
                    " run the command again to resume"
                ) from None
            raise

    def _broadcast(self, function: Callable[[Any], None], argument: object) -> list[Future[None]]:
        """Call `function(argument)` once in every worker."""
        return [self._executor.submit(_call_after_barrier, function, argument) for _ in range(self.size)]

    def _kill_workers(self) -> None:
        self._shutdown_pipe.close()
        self._executor.shutdown()


@contextmanager
def _set_inherited_state() -> Iterator[None]:
    """Set the environment and signal mask that a new worker needs during its imports, before `_initialise_worker`.

    Without them, NumPy and OpenCV would each start one thread per core, and Ctrl-C would print a traceback.
    """
    original_thread_count = os.environ.get(_THREAD_COUNT_VARIABLE)
    os.environ[_THREAD_COUNT_VARIABLE] = "1"
    _set_sigint_blocked(True)
    try:
        yield
    finally:
        if original_thread_count:
            os.environ[_THREAD_COUNT_VARIABLE] = original_thread_count
        else:
            del os.environ[_THREAD_COUNT_VARIABLE]
        _set_sigint_blocked(False)


def _set_sigint_blocked(is_blocked: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_blocked else signal.SIG_UNBLOCK, [signal.SIGINT])


def _wait_for_all(futures: list[Future[None]]) -> None:
    for future in futures:
        future.result()


def _initialise_worker(barrier: Barrier, shutdown_reader: Connection) -> None:
    global _barrier, _worker_index
    _barrier = barrier
    _worker_index = barrier.wait()
    cv2.setNumThreads(1)
    configure_process()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends a worker immediately, without a traceback.
    _set_sigint_blocked(False)
    threading.Thread(target=_exit_on_shutdown, args=(shutdown_reader,), daemon=True).start()


def _exit_on_shutdown(shutdown_reader: Connection) -> None:
    shutdown_reader.poll(None)  # This blocks until the parent closes its end of the pipe, or dies.
    os._exit(1)


def _call_after_barrier(function: Callable[[Any], None], argument: object) -> None:
    _barrier.wait()  # No worker can take two calls of one broadcast.
    function(argument)


def _import_modules(modules: Sequence[str]) -> None:
    for module in modules:
        import_module(module)


def _load_task_function(pickled_function: bytes) -> None:
    global _task_function
    _task_function = pickle.loads(pickled_function)


def _run_task(pickled_task: bytes) -> Any:
    return _task_function(pickle.loads(pickled_task))
