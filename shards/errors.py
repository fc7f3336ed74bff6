"""The exception types of inkmill, and helpers for error messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")


class InkmillError(Exception):
    """An error in the user's input or environment. The message names the cause and the remedy."""


class UsageError(InkmillError):
    """The options are invalid or contradict each other. The command line exits with status 2."""


class RenderError(Exception):
    """A writer cannot render a text correctly. The exception's argument is the reason for skipping that text."""


def escape_controls(message: str) -> str:
    """Return `message` with escape sequences in place of the control characters that a terminal would interpret."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], message)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` to an `InkmillError` that names `extra`, the optional dependency group."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InkmillError(f"this command needs {error.name}; install inkmill with its [{extra}] extra") from None
