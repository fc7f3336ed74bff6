"""A parallel map on a dask.distributed cluster, whose workers do not need to share a file system with the client."""

import io
import logging
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import dask
from distributed import Client, KilledWorker, Scheduler, SchedulerPlugin, Worker, WorkerPlugin, as_completed, get_worker
from distributed.comm.core import CommClosedError

from inkmill.shards.config import Config
from inkmill.shards.errors import InkmillError
from inkmill.shards.execution.pool import ResultCallback
from inkmill.shards.storage.fingerprint import compute_code_fingerprint

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_PENDING_TASKS_PER_THREAD = 2
_MIN_THREAD_COUNT = 8  # Tasks are queued for at least this many threads, since workers may join at any time.


class Payload:
    """A pickle of `value`, bundled with the contents of every file that a `Path` inside `value` refers to.

    Files that a `Config` refers to are not bundled, because they were already read during planning.
    """

    def __init__(self, value: object) -> None:
        file_indices: dict[Path, int] = {}

        class FilePickler(pickle.Pickler):
            def persistent_id(self, item: object) -> int | None:
                if isinstance(item, Path) and (item in file_indices or item.is_file()):
                    return file_indices.setdefault(item, len(file_indices))
                return None

            def reducer_override(self, item: object) -> Any:
                if isinstance(item, Config):
                    return pickle.loads, (pickle.dumps(item),)
                return NotImplemented

        buffer = io.BytesIO()
        FilePickler(buffer).dump(value)
        self._pickled_value = buffer.getvalue()
        self._files = [(path.name, path.read_bytes()) for path in file_indices]
        self._extracted_paths: list[Path] = []

    def extract_files(self, directory: Path) -> None:
        """Write the bundled files below `directory`, and release their memory."""
        for index, (name, data) in enumerate(self._files):
            path = directory / str(index) / name
            path.parent.mkdir()
            path.write_bytes(data)
            self._extracted_paths.append(path)
        self._files = []

    def load_value(self) -> Any:
        """Return a new copy of the value, whose paths refer to the files that `extract_files` wrote."""
        extracted_paths = self._extracted_paths

        class FileUnpickler(pickle.Unpickler):
            def persistent_load(self, file_index: int) -> Path:
                return extracted_paths[file_index]

        return FileUnpickler(io.BytesIO(self._pickled_value)).load()


class _JobPlugin(WorkerPlugin):
    """Holds the task function. The scheduler sends it to each worker once, including workers that join later."""

    def __init__(self, function: Callable[[Any], Any], client: Client, modules: Sequence[str]) -> None:
        self.name = f"inkmill-{client.id}"
        self._function_payload = Payload(function)
        self._modules = modules
        self._client_fingerprint = compute_code_fingerprint(modules)

    def setup(self, worker: Worker) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="inkmill-", dir=worker.local_directory))
        self._function_payload.extract_files(self._directory)
        self._thread_state = threading.local()  # Open fonts cannot be shared between threads.
        cv2.setNumThreads(1)

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def __call__(self, task_payload: Payload) -> Any:
        if compute_code_fingerprint(self._modules) != self._client_fingerprint:
            raise InkmillError("a worker has another version of inkmill; install the same version on every machine")
        if not hasattr(self._thread_state, "function"):
            self._thread_state.function = self._function_payload.load_value()
        with tempfile.TemporaryDirectory(dir=self._directory) as task_directory:
            task_payload.extract_files(Path(task_directory))
            return self._thread_state.function(task_payload.load_value())


def run_on_cluster(
    function: Callable[[Any], Any], tasks: Sequence[Any], address: str, on_result: ResultCallback
) -> None:
    """Call `function` on each of `tasks` on the cluster at `address`, and pass each result to `on_result`.

    The scheduler reassigns the tasks of a worker that dies. If `function` has a `modules` attribute, each worker must
    have the same source code for those modules as this process.
    """
    with _silence_dask(), _connect_to_scheduler(address) as client:
        job_plugin = _JobPlugin(function, client, getattr(function, "modules", ()))
        try:
            client.register_plugin(_create_cleanup_plugin())
            client.register_plugin(job_plugin)
            _submit_tasks(client, job_plugin.name, tasks, on_result)
        except KilledWorker:
            raise InkmillError("one shard killed several workers, probably because they ran out of memory") from None
        except Exception as error:
            # The exception for a lost scheduler depends on the call that was interrupted.
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise InkmillError(
                f"lost the connection to the scheduler at {address}; restart it, and run the command again to resume"
            ) from None


def _create_cleanup_plugin() -> SchedulerPlugin:
    """Return a plugin that removes a client's `_JobPlugin` from the workers when that client exits or is killed."""

    # A local class is pickled by value, so the scheduler does not need inkmill installed.
    class CleanupPlugin(SchedulerPlugin):
        name = "inkmill-cleanup"
        idempotent = True

        def remove_client(self, scheduler: Scheduler, client: str) -> None:
            plugin_name = f"inkmill-{client}"
            if plugin_name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, plugin_name)

    return CleanupPlugin()


@contextmanager
def _silence_dask() -> Iterator[None]:
    """Disable Dask's logs, which repeat each raised error with a traceback. The log levels are restored on exit."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}), ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


def _connect_to_scheduler(address: str) -> Client:
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InkmillError(f"no Dask scheduler responds at {address}; start one, or omit --scheduler") from None
    if not client.nthreads():
        logging.getLogger(__name__).warning(f"Waiting for workers to join {address}")
    return client


def _submit_tasks(client: Client, plugin_name: str, tasks: Sequence[Any], on_result: ResultCallback) -> None:
    """Run `tasks` with only a few pending at a time, since each may contain page images and return a whole shard."""
    pending_indices: dict[object, int] = {}  # It maps the key of each pending future to its task's index.
    unsubmitted_tasks = enumerate(tasks)
    completed_futures = as_completed(loop=client.loop)
    while True:
        thread_count = max(_MIN_THREAD_COUNT, sum(client.nthreads().values()))
        free_slot_count = max(0, _MAX_PENDING_TASKS_PER_THREAD * thread_count - len(pending_indices))
        for index, task in islice(unsubmitted_tasks, free_slot_count):
            future = client.submit(_run_task, plugin_name, pickle.dumps(Payload(task)), pure=False)
            pending_indices[future.key] = index
            completed_futures.add(future)
        if not pending_indices:
            return
        future = next(completed_futures)
        on_result(pending_indices.pop(future.key), future.result())


def _run_task(plugin_name: str, pickled_payload: bytes) -> Any:
    return get_worker().plugins[plugin_name](pickle.loads(pickled_payload))  # type: ignore[operator]
