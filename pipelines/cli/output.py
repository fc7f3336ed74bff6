"""What the commands print and log, and the file that `--metrics` names."""

import json
import logging
from pathlib import Path
from typing import Any

from inkmill.shards import Manifest, UsageError
from inkmill.shards.errors import escape_controls
from inkmill.shards.storage.files import format_json, write_atomic


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


def configure_logging(is_verbose: bool, is_quiet: bool) -> None:
    """Log inkmill's messages to standard error: from DEBUG if `is_verbose`, from ERROR if `is_quiet`, or from INFO."""
    if is_verbose and is_quiet:
        raise UsageError("give --verbose or --quiet, not both")
    level = logging.INFO
    if is_verbose:
        level = logging.DEBUG
    elif is_quiet:
        level = logging.ERROR
    logging.getLogger("inkmill").setLevel(level)
    # Python's fallback handler writes to the current standard error, which a progress bar may have redirected.
    if logging.lastResort:
        logging.lastResort.setLevel(level)
        logging.lastResort.setFormatter(_EscapingFormatter())


def print_text(text: object) -> None:
    """Print `text` with its control characters escaped, since it may hold the user's file names."""
    print(escape_controls(str(text)))


def print_result(metrics: object, text: object, as_json: bool) -> None:
    """Print `metrics` as JSON if `as_json` is set, or else `text`."""
    if as_json:
        print(json.dumps(metrics, ensure_ascii=False))
    else:
        print_text(text)


def print_dataset_summary(directory: Path, manifest: Manifest, as_json: bool) -> None:
    """Print the counts in the `manifest` of the dataset in `directory`, as JSON if `as_json` is set."""
    counts = manifest.model_dump(include={"samples", "charset", "refusals"})
    print_result(counts, manifest.format_summary(directory), as_json)


def write_metrics(path: Path | None, metrics: dict[str, Any] | bytes) -> None:
    """Replace the file at `path` with `metrics`, as JSON unless they are bytes. With no `path`, do nothing."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, metrics if isinstance(metrics, bytes) else format_json(metrics))
