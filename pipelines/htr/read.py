"""`inkmill htr read`: transcribes image files. An unreadable file does not prevent reading the others."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.segment import MAX_CROP_LINES, split_lines
from inkmill.shards import Image, InkmillError
from inkmill.shards.images import UnreadableImageError, find_images, load_image
from inkmill.shards.ordering import compute_natural_key

_MAX_LISTED_ERRORS = 10


def list_image_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by its images in natural order."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files.extend(sorted(find_images(path), key=compute_natural_key))
        else:
            files.append(path)
    if not files:
        raise InkmillError(f"{paths[0]} contains no image file.")
    return files


def read_files(recogniser: Recogniser, files: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Yield the file and the prediction of `recogniser` for each text line of `files`, in order.

    Raises:
        InkmillError: After the last line, if any file was unreadable or showed a whole page.
    """
    pending_files = deque[Path]()  # It has one entry for each line that is loaded and not yet yielded.
    errors = []

    def load_lines() -> Iterator[Image]:
        for file in files:
            try:
                lines = split_lines(load_image(file, recogniser.metadata.colour))
            except UnreadableImageError as error:
                errors.append(str(error))
                continue
            if not lines:
                errors.append(
                    f"{file} is a page, but `htr read` takes crops of at most {MAX_CROP_LINES} lines;"
                    " segment the page with kraken, eScriptorium or Transkribus first."
                )
            pending_files.extend([file] * len(lines))
            yield from lines

    for text in recogniser.read(load_lines()):
        yield pending_files.popleft(), text
    if errors:
        summary = f"{len(errors):,} of {len(files):,} files could not be read:"
        raise InkmillError("\n  ".join([summary, *errors[:_MAX_LISTED_ERRORS]]))
