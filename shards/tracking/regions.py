"""Page regions: which part of which scan a real sample shows, as one string.

A region is `PAGE_ID` for a whole image, or `PAGE_ID x,y x,y ...` for a polygon on it. `PAGE_ID` derives from the bytes
of the scan's file, and coordinates are in ten-thousandths of the page's width and height. So a region does not depend
on the file's path, or on the colour mode and height at which it was imported.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from inkmill.shards.sample import Array

REGION_PATTERN = r"[0-9a-f]+(#[0-9]+)?( [0-9]{1,5},[0-9]{1,5})*"
_PAGE_ID_HEX_DIGITS = 24
_PAGE_UNITS = 10_000
_WHOLE_PAGE_POLYGON = f"0,0 {_PAGE_UNITS},0 {_PAGE_UNITS},{_PAGE_UNITS} 0,{_PAGE_UNITS}"
_SIMPLIFICATION_TOLERANCE = 0.1  # It is a fraction of the polygon's mean thickness.
_RASTER_SIZE = 128  # Two polygons are compared in square masks with this side in pixels.


def format_region(
    scan_sha256: str, polygon: Array | Sequence[float] = (), page_size: Sequence[float] = (), frame: int | None = None
) -> str:
    """Return the region of `polygon` on the scan whose file has the hexadecimal digest `scan_sha256`.

    `polygon` holds x, y pairs in the units of `page_size`, which is (width, height). With fewer than three points,
    the region is the whole image. `frame` is the page's index in a multi-page file.
    """
    page_id = scan_sha256[:_PAGE_ID_HEX_DIGITS] + (f"#{frame}" if frame else "")
    points = np.reshape(polygon, (-1, 2))
    if len(points) < 3:
        return page_id
    points = np.rint(np.clip(points / np.asarray(page_size), 0, 1) * _PAGE_UNITS).astype(np.int32)
    thickness = 2 * cv2.contourArea(points) / max(cv2.arcLength(points, closed=True), 1)
    simplified = cv2.approxPolyDP(points, _SIMPLIFICATION_TOLERANCE * thickness, closed=True).reshape(-1, 2)
    return " ".join([page_id, *(f"{x},{y}" for x, y in simplified.tolist())])


def split_region(region: str) -> tuple[str, str]:
    """Return the page ID and the polygon text of `region`. The polygon text is empty for a whole image."""
    page_id, _, polygon = region.partition(" ")
    return page_id, polygon


def parse_polygon(text: str) -> Array:
    """Return the points, with shape (count, 2), of the polygon `text` from `split_region`."""
    return np.array((text or _WHOLE_PAGE_POLYGON).replace(",", " ").split(), np.int32).reshape(-1, 2)


def compute_overlap(first: Array, second: Array) -> float:
    """Return the intersection of the polygons `first` and `second`, as a fraction of the smaller one's area."""
    if (first.min(axis=0) >= second.max(axis=0)).any() or (second.min(axis=0) >= first.max(axis=0)).any():
        return 0
    smaller, larger = sorted((first, second), key=cv2.contourArea)
    origin = smaller.min(axis=0)
    scale = (_RASTER_SIZE - 1) / np.maximum(np.ptp(smaller, axis=0), 1)
    masks = np.zeros((2, _RASTER_SIZE, _RASTER_SIZE), np.uint8)
    for mask, polygon in zip(masks, (smaller, larger), strict=True):
        cv2.fillPoly(mask, [np.rint((polygon - origin) * scale).astype(np.int32)], 1)
    return float(np.count_nonzero(masks[0] & masks[1]) / np.count_nonzero(masks[0]))
