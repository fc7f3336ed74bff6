"""The lock that lets only one run at a time write a directory. The lock of a killed run expires by itself."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from inkmill.shards.errors import InkmillError
from inkmill.shards.storage.files import is_url, read_range

HEARTBEAT_INTERVAL_SECONDS = 2.0  # The holder of a lock in an object store rewrites it at this interval.
_MAX_MISSED_HEARTBEATS = 8  # A lock that is unchanged for this many intervals has expired.
_TOKEN_BYTE_COUNT = 16


@contextmanager
def acquire_lock(lock_path: Path, output_directory: Path) -> Iterator[None]:
    """Hold the lock at `lock_path`. If another run holds it, raise an `InkmillError` that names `output_directory`."""
    try:
        with _acquire_lease(lock_path) if is_url(lock_path) else FileLock(lock_path, timeout=0):
            yield
    except Timeout:
        raise InkmillError(
            f"another run is writing {output_directory}; wait for it to finish, or choose another directory"
        ) from None


@contextmanager
def _acquire_lease(lock_path: Path) -> Iterator[None]:
    """Hold a lock in an object store, or raise `Timeout`.

    An object store cannot detect that a process has died, so the holder keeps rewriting the lock. No clocks are
    compared.
    """
    if existing_token := _read_token(lock_path):
        _wait_for_expiry(lock_path, existing_token)
    token = secrets.token_bytes(_TOKEN_BYTE_COUNT)
    lock_path.write_bytes(token)
    time.sleep(HEARTBEAT_INTERVAL_SECONDS / 2)  # If two runs start together, the later write wins.
    if _read_token(lock_path) != token:
        raise Timeout(str(lock_path))

    stop_event = threading.Event()
    heartbeat_thread = threading.Thread(target=_send_heartbeats, args=(lock_path, stop_event), daemon=True)
    heartbeat_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        heartbeat_thread.join()
        lock_path.unlink(missing_ok=True)


def _read_token(lock_path: Path) -> bytes | None:
    """Return the contents of the lock at `lock_path`, or None if there is none.

    This takes one request. `read_bytes` takes two, and fails if a heartbeat falls between them.
    """
    with suppress(FileNotFoundError):
        return read_range(lock_path.parent, lock_path.name, 0, _TOKEN_BYTE_COUNT)
    return None


def _wait_for_expiry(lock_path: Path, token: bytes) -> None:
    """Return once the lock at `lock_path`, which holds `token`, has expired. Raise `Timeout` if its holder is alive."""
    for _ in range(_MAX_MISSED_HEARTBEATS):
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)
        if _read_token(lock_path) != token:
            raise Timeout(str(lock_path))


def _send_heartbeats(lock_path: Path, stop_event: threading.Event) -> None:
    while True:
        with suppress(OSError):
            lock_path.write_bytes(secrets.token_bytes(_TOKEN_BYTE_COUNT))
        if stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            return
