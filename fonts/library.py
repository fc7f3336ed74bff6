"""Loading the fonts of `--fonts`, and measuring their coverage of one set of graphemes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path

from inkmill.fonts.catalog import InvalidFontError, find_font_files, read_fonts
from inkmill.fonts.coverage import Coverage, measure_coverage
from inkmill.fonts.face import Face
from inkmill.shards import InkmillError, SkippedItem
from inkmill.shards.execution import parallel

_FILES_PER_TASK = 250  # Measuring fewer files takes less time than starting a worker.
_MAX_REPORTED_FILES = 5


@dataclass(frozen=True)
class FontLibrary:
    """`fonts` has the coverage of each readable face, and `skipped_items` has an entry for each unreadable file."""

    fonts: list[Coverage]
    skipped_items: list[SkippedItem]


def open_font_library(
    sources: Sequence[str], graphemes: Sequence[str], unifont: Path | None = None, worker_count: int | None = None
) -> FontLibrary:
    """Read fonts and measure their coverage. Raise an `InkmillError` if no font is readable.

    Args:
        sources: Font files, directories, "default" or "unifont".
        graphemes: The graphemes against which each font is checked.
        unifont: The Unifont file for the source "unifont". If it is None, the installed one is used.
        worker_count: The number of worker processes. If it is None, there is one for each CPU.
    """
    paths = find_font_files([source for source in sources if source != "unifont"])
    batches = list(batched(paths, _FILES_PER_TASK))
    batch_results = parallel.map_tasks(partial(_measure_font_files, graphemes), batches, worker_count, "Reading fonts")
    results = list(chain.from_iterable(batch_results))
    fonts = [result for result in results if isinstance(result, Coverage)]
    skipped_items = [result for result in results if isinstance(result, SkippedItem)]
    if "unifont" in sources:
        from inkmill.fonts.unifont import Unifont
        from inkmill.fonts.unifont_tracing import build_traced_font

        fonts.append(measure_coverage(build_traced_font(Unifont(unifont), graphemes), graphemes))
    if not fonts:
        errors = "; ".join(item.name for item in skipped_items[:_MAX_REPORTED_FILES])
        raise InkmillError(f"no font could be read: {errors}")
    return FontLibrary(fonts, skipped_items)


def _measure_font_files(graphemes: Sequence[str], paths: Sequence[Path]) -> list[Coverage | SkippedItem]:
    results: list[Coverage | SkippedItem] = []
    for path in paths:
        try:
            for font in read_fonts(path):
                coverage = measure_coverage(font, graphemes)
                Face(coverage)  # This raises `InvalidFontError` if FreeType rejects the font.
                results.append(coverage)
        except InvalidFontError as error:
            results.append(SkippedItem("broken font file", str(error).replace(str(path), path.name)))
    return results
