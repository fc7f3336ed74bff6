"""The storage location of a recogniser's language model.

The training text can be recovered from a language model, so it is stored outside the recogniser's directory, which
users copy and publish.
"""

import hashlib
import logging
from pathlib import Path

from inkmill.generators.training.weights import resolve_model_file
from inkmill.shards.storage.files import compute_file_sha256, write_atomic
from inkmill.shards.storage.output import open_output_directory

LANGUAGE_MODEL_FILE = "language-model.safetensors"  # In the recogniser's directory, if the user shares it.
_PRIVATE_DIRECTORY = "language-models"  # A sibling of the recogniser's directory.
_DIGEST_LENGTH = 16  # A language model is named by this many hexadecimal digits of its recogniser's SHA-256.


def find_language_model(model_path: Path) -> Path | None:
    """Return the language model file of the recogniser directory or file `model_path`, or None if it has none."""
    model_file = resolve_model_file(model_path)
    shared_path = model_file.with_name(LANGUAGE_MODEL_FILE)
    if shared_path.exists():
        return shared_path
    private_path = _get_private_path(model_file.parent, compute_file_sha256(model_file))
    return private_path if private_path.exists() else None


def write_language_model(model_directory: Path, model_data: bytes, language_model_data: bytes) -> None:
    """Store `language_model_data` for the recogniser whose file in `model_directory` will contain `model_data`."""
    path = _get_private_path(model_directory, hashlib.sha256(model_data).hexdigest())
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomic(path, language_model_data)
    except PermissionError:  # The user chose only `model_directory`, and the weights must still be written there.
        logging.getLogger(__name__).warning(f"{path.parent} is not writable, so the language model was not saved")


def share_language_model(model_directory: Path) -> None:
    """Copy the recogniser's language model, if it has one, into `model_directory`."""
    path = find_language_model(model_directory)
    if path and path.name != LANGUAGE_MODEL_FILE:
        with open_output_directory(model_directory) as output:
            output.write(LANGUAGE_MODEL_FILE, path.read_bytes())


def describe_language_model(model_directory: Path) -> list[str]:
    """Return a summary line that locates the language model of `model_directory`, or no line if it has none."""
    path = find_language_model(model_directory)
    if not path:
        return []
    location = "which is shared with" if path.name == LANGUAGE_MODEL_FILE else "so it is kept outside"
    return [f"The training text can be recovered from the language model, {path}, {location} {model_directory}."]


def _get_private_path(model_directory: Path, model_sha256: str) -> Path:
    return model_directory.resolve().parent / _PRIVATE_DIRECTORY / f"{model_sha256[:_DIGEST_LENGTH]}.safetensors"
