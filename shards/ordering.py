"""Natural sort order, in which line_2 comes before line_10."""

import re
from pathlib import PurePath

_DIGITS_PATTERN = re.compile(r"(\d+)")


def compute_natural_key(path: PurePath | str) -> list[list[str | int]]:
    """Return a sort key for `path` that compares runs of digits by their value, and ignores the file's suffix."""
    path = PurePath(path)
    return [_parse_digit_runs(component) for component in (*path.parent.parts, path.stem)]


def _parse_digit_runs(component: str) -> list[str | int]:
    """Split `component` into alternating strings and integers, which begin and end with a string."""
    return [int(run) if index % 2 else run for index, run in enumerate(_DIGITS_PATTERN.split(component))]
