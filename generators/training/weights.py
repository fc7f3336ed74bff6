"""Model files: one safetensors file, with metadata and a checksum in its header. Reading does not import torch."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from inkmill.shards import Array, Config, InkmillError

FORMAT_VERSION = 5
MODEL_FILE = "model.safetensors"
_MIN_VERSION_WITH_CHECKSUM = 3
_MAX_ZERO_FRACTION = 0.2  # A file without a checksum counts as damaged if this fraction of its weights is zero.

Arrays = dict[str, Array]

# The names of modules and sizes in format versions 1 and 2, and their current names.
_LEGACY_NAMES = {
    "describer": "glyph_encoder",
    "setter": "layout",
    "painter": "image_decoder",
    "reader.trunk": "recogniser.encoder",
    "reader": "recogniser",
    "reader_channels": "recogniser_channels",
    "paint_channels": "image_channels",
    "paint_blocks": "image_blocks",
    "critic_channels": "discriminator_channels",
}
_LEGACY_NAME_PATTERN = re.compile(rf"\b({'|'.join(_LEGACY_NAMES)})\b")


class ModelMetadata(Config):
    """The metadata in the header of a model file. A subclass has every field that is needed to rebuild its network.

    Attributes:
        command: The inkmill command that writes such a model. It identifies the kind of file.
    """

    command: ClassVar[str]

    def serialize(self, arrays: Arrays) -> bytes:
        """Return the contents of a model file with this metadata and the tensors `arrays`."""
        fields = self.model_dump(mode="json")
        contiguous_arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        header = {
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "model": fields,
            "sha256": _compute_checksum(fields, contiguous_arrays),
        }
        return save(contiguous_arrays, {"inkmill": json.dumps(header)})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the metadata of the model file or directory `path`."""
        return cls.load(path)[0]

    @classmethod
    def load(cls, path: Path) -> tuple[Self, Arrays]:
        """Return the metadata and the tensors of the model file or directory `path`."""
        header, arrays = _read_model_file(path, cls.command)
        if header["command"] != cls.command:
            raise InkmillError(
                f"{path} is not a finished model from `inkmill {cls.command}`:"
                f" it was written by `inkmill {header['command']}`."
            )
        return cls.model_validate(header["model"]), arrays


def to_float16(arrays: Arrays) -> Arrays:
    """Return `arrays` with the matrices and kernels in float16, which halves a file at negligible cost in accuracy."""
    return {
        name: array.astype(np.float16) if array.dtype == np.float32 and array.ndim > 1 else array
        for name, array in arrays.items()
    }


def migrate_key(key: str) -> str:
    """Return the current name of `key`: a tensor, checkpoint component or size in a file of any format version."""
    return _LEGACY_NAME_PATTERN.sub(lambda match: _LEGACY_NAMES[match[0]], key)


def resolve_model_file(path: Path) -> Path:
    """Return the model file in `path` if that is a directory, and otherwise `path` itself."""
    return path / MODEL_FILE if path.is_dir() else path


def read_arrays(path: Path) -> Arrays:
    """Return the tensors of the model file or directory `path`, whichever command wrote it."""
    return _read_model_file(path)[1]


def _read_model_file(path: Path, command: str | None = None) -> tuple[dict[str, Any], Arrays]:
    """Return the verified header and tensors of `path`. Error messages name `command` as the expected writer."""
    file_path = resolve_model_file(path)
    origin = f" from `inkmill {command}`" if command else ""
    if not file_path.is_file():
        raise InkmillError(f"{path} is not a finished model{origin}: {file_path} does not exist.")
    try:
        with safe_open(file_path, "numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
            header = json.loads((file.metadata() or {})["inkmill"])
            if header["format_version"] > FORMAT_VERSION:
                raise InkmillError(
                    f"{path} has format version {header['format_version']}, but the latest supported is"
                    f" {FORMAT_VERSION}; upgrade inkmill to read it."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format_version"] >= _MIN_VERSION_WITH_CHECKSUM:
            is_intact = header["sha256"] == _compute_checksum(header["model"], arrays)
        else:
            is_intact = _has_plausible_weights(arrays)
    except SafetensorError, KeyError, TypeError, ValueError:
        is_intact = False
    if not is_intact:
        raise InkmillError(f"{file_path} is damaged, or is not a model{origin}. Copy or train it again.")
    return header, {migrate_key(name): array for name, array in arrays.items()}


def _compute_checksum(fields: object, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(fields).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(arrays[name].ravel().data)
    return digest.hexdigest()


def _has_plausible_weights(arrays: Arrays) -> bool:
    """Return whether `arrays` look like trained weights, which are finite and rarely exactly zero."""
    weights = [array for array in arrays.values() if array.dtype.kind == "f"]
    zero_count = sum(array.size - np.count_nonzero(array) for array in weights)
    total_count = sum(array.size for array in weights)
    return bool(zero_count < _MAX_ZERO_FRACTION * total_count) and all(np.isfinite(array).all() for array in weights)
