"""Coordinate lists, as XML layout files store them."""

import numpy as np

Points = tuple[float, ...]  # The coordinates are flattened: x0, y0, x1, y1, ...


def parse_points(text: str | None) -> Points:
    """Return the coordinates in `text`, which spaces, commas or semicolons separate. It is empty if one is invalid."""
    try:
        coordinates = tuple(map(float, (text or "").replace(",", " ").replace(";", " ").split()))
    except ValueError:
        return ()
    return coordinates if len(coordinates) % 2 == 0 and np.isfinite(coordinates).all() else ()


def make_rectangle(left: float, top: float, right: float, bottom: float) -> Points:
    """Return the corners of the rectangle from (`left`, `top`) to (`right`, `bottom`), in clockwise order."""
    return left, top, right, top, right, bottom, left, bottom
