"""Fingerprints, which identify a job by its inputs and its source code, so that only the same job is resumed."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from inkmill.shards.storage.files import compute_text_sha256

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_LAYERS = ("shards", "fonts", "generators", "pipelines")  # A layer imports only from itself and from earlier layers.


def compute_code_fingerprint(modules: Iterable[str], *inputs: object) -> str:
    """Return a SHA-256 digest of `inputs` and of every source file of inkmill that `modules` can import.

    Args:
        modules: Absolute module names. Each one selects its top-level package, such as `inkmill.generators`, and all
            the layers below that package. Modules outside inkmill are ignored.
        inputs: JSON-serialisable values.
    """
    layer_count = max(map(_count_importable_layers, modules), default=1)
    layer_digests = [_hash_source_files(_SOURCE_ROOT / layer) for layer in _LAYERS[:layer_count]]
    return compute_text_sha256(json.dumps([layer_digests, *inputs], sort_keys=True))


def _count_importable_layers(module: str) -> int:
    """Return how many of `_LAYERS` the code of `module` can import. The `shards` layer always counts."""
    match module.split("."):
        case ["inkmill", layer, *_] if layer in _LAYERS:
            return _LAYERS.index(layer) + 1
        case _:
            return 1


@cache
def _hash_source_files(directory: Path) -> str:
    """Return a SHA-256 digest of the relative paths and contents of the Python files in and below `directory`."""
    digest = hashlib.sha256()
    for parent, subdirectories, file_names in directory.walk():
        subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
        package_path = parent.relative_to(directory).as_posix()
        for name in sorted(file_names):
            if name.endswith(".py") and not name.startswith("."):  # Hidden files belong to editors.
                digest.update(f"{package_path}/{name}\0".encode())
                digest.update((parent / name).read_bytes() + b"\0")
    return digest.hexdigest()
