"""Third-party weights: fetching them by path, URL or Hugging Face repository, and reading them without running code."""

import pickle
import re
from pathlib import Path
from urllib.parse import urlsplit

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from inkmill.generators.training.weights import resolve_model_file
from inkmill.shards import InkmillError
from inkmill.shards.storage.files import compute_text_sha256


def fetch_weights(source: str) -> Path:
    """Return the local file of `source`, which is a path, an HTTP(S) URL or a Hugging Face repository ID.

    A download is stored in the cache of torch or of the Hugging Face Hub.
    """
    if Path(source).exists():
        return resolve_model_file(Path(source))
    try:
        url = urlsplit(source)
        if url.scheme in ("http", "https"):
            file_name = f"{compute_text_sha256(source)[:12]}-{Path(url.path).name}"
            path = Path(torch.hub.get_dir(), "checkpoints", file_name)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(source, str(path))
            return path
        if re.fullmatch(r"[\w-]+/[\w.-]+", source):
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(source, "model.safetensors"))
    except OSError as error:
        reason = str(error).strip().splitlines()[0]
        raise InkmillError(
            f"{source} is not a local file and cannot be downloaded ({reason}). Pass the path of a local copy."
        ) from None
    raise InkmillError(f"The weights file {source} does not exist.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the state dict in the safetensors or torch file `path`. It may be nested under the key "model"."""
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return dict(state.get("model", state))
    except SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, TypeError, KeyError:
        raise InkmillError(f"{path} is not a file of plain weights: expected a state dict of tensors.") from None
