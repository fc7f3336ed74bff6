"""`inkmill report`: one self-contained HTML page about a dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from inkmill.pipelines.reports.rendering import embed_sample, write_html
from inkmill.shards.dataset import Dataset
from inkmill.shards.text import split_graphemes

_MAX_SCANNED_ROW_COUNT = 500_000  # The writers and the examples come from this many rows of the index.
_GALLERY_SAMPLE_COUNT = 36
_RARE_GRAPHEME_COUNT = 16
_MAX_WRITER_COUNT = 24
_EXAMPLE_COUNT = 3  # This many samples are shown for each rare grapheme and for each writer.


def write_report(dataset: Dataset, output_path: Path) -> None:
    """Write the HTML report about `dataset` to `output_path`."""
    manifest = dataset.manifest
    grapheme_counts = {
        grapheme: sum(counts.values()) for grapheme, counts in manifest.charset.items() if grapheme != " "
    }
    ranked_graphemes = sorted(grapheme_counts, key=lambda grapheme: -grapheme_counts[grapheme])
    present_graphemes = [grapheme for grapheme in ranked_graphemes if grapheme_counts[grapheme]]
    rare_graphemes = present_graphemes[::-1][:_RARE_GRAPHEME_COUNT]

    writer_counts: Counter[str] = Counter()
    indices_by_writer: dict[str, list[int]] = defaultdict(list)
    indices_by_grapheme: dict[str, list[int]] = defaultdict(list)
    pending_graphemes = set(rare_graphemes)
    for index, row in enumerate(islice(dataset.iter_rows(), _MAX_SCANNED_ROW_COUNT)):
        writer_counts[row.writer] += 1
        if writer_counts[row.writer] <= _EXAMPLE_COUNT:
            indices_by_writer[row.writer].append(index)
        if not pending_graphemes:
            continue
        for grapheme in pending_graphemes.intersection(split_graphemes(row.text)):
            indices_by_grapheme[grapheme].append(index)
            if len(indices_by_grapheme[grapheme]) == _EXAMPLE_COUNT:
                pending_graphemes.remove(grapheme)

    def embed_samples(indices: Iterable[int]) -> list[dict[str, Any]]:
        return [embed_sample(dataset[index]) for index in indices]

    write_html(
        "report.html",
        output_path,
        name=dataset.path.resolve().name,
        manifest=manifest,
        samples=embed_samples(_select_evenly(range(len(dataset)), _GALLERY_SAMPLE_COUNT)),
        rare_graphemes=[
            (grapheme, grapheme_counts[grapheme], embed_samples(indices_by_grapheme[grapheme]))
            for grapheme in rare_graphemes
        ],
        ranked_graphemes=ranked_graphemes,
        max_count=max([1, *grapheme_counts.values(), *manifest.unbalanced.values()]),
        missing_by_split={
            split: [grapheme for grapheme in ranked_graphemes if not manifest.charset[grapheme][split]]
            for split in manifest.samples
        },
        writer_count=len(writer_counts),
        writers=[
            (writer, count, embed_samples(indices_by_writer[writer]))
            for writer, count in _select_evenly(writer_counts.most_common(), _MAX_WRITER_COUNT)
        ],
        scanned_row_count=_MAX_SCANNED_ROW_COUNT if len(dataset) > _MAX_SCANNED_ROW_COUNT else None,
    )


def _select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced elements of `items`."""
    if len(items) <= max_count:
        return list(items)
    return [items[index * len(items) // max_count] for index in range(max_count)]
