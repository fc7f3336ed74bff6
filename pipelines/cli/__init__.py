"""The entry point of the `inkmill` command, and its handling of errors."""

import errno
import io
import logging
import sys
from importlib import import_module
from pathlib import Path

from pydantic import ValidationError

from inkmill.pipelines.cli.app import app
from inkmill.shards import InkmillError, UsageError
from inkmill.shards.config import format_validation_error
from inkmill.shards.errors import escape_controls
from inkmill.shards.execution.collector import configure_process
from inkmill.shards.storage.output import get_output_path

_EXIT_FAILURE = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130  # Typer exits with this status on Ctrl-C.
_STORE_LIBRARIES = "botocore", "aiohttp"

# Importing a module registers its commands.
for _module_name in "generate", "datasets", "training", "htr", "evaluation", "project":
    import_module(f"{__name__}.commands.{_module_name}")


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 2 for a usage error, and 1 for any other failure."""
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except SystemExit as exit_request:
        if exit_request.code == _EXIT_INTERRUPTED:
            print("inkmill: interrupted; run the same command again to resume", file=sys.stderr)
        raise
    except Exception as error:
        message = _format_error(error)
        if message is None:
            raise
        logging.getLogger(__name__).debug("The command failed.", exc_info=True)
        print(f"inkmill: {escape_controls(message)}", file=sys.stderr)
        sys.exit(_EXIT_USAGE if isinstance(error, UsageError | ValidationError) else _EXIT_FAILURE)


def _format_error(error: Exception) -> str | None:
    """Return the message for an `error` that the user can correct, or None if it is a bug."""
    match error:
        case InkmillError():
            return str(error)
        case ValidationError():
            return format_validation_error(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return "the disk is full; free some space and run the same command again to resume"
        case OSError(filename=str() | Path() as filename):
            path = get_output_path(Path(filename))
            if error.errno == errno.EROFS:
                return f"cannot write {path}: the disk is read-only; choose another output path"
            return f"{path}: {error.strerror}"
        case OSError():
            return str(error)
        case UnicodeEncodeError():
            context = error.object[max(0, error.start - 20) : error.end]
            return f"{context!a} holds a broken character, which is not valid Unicode; correct it"
    if type(error).__module__.startswith(_STORE_LIBRARIES):
        return f"the store failed: {error}; run the same command again to resume"
    return None
