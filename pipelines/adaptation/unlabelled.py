"""Loads unlabelled lines from a directory of line images, a dataset, or PAGE or ALTO files."""

import copy
import hashlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from inkmill.generators.recognition.segment import split_lines
from inkmill.pipelines.corpora.entry import (
    CorpusEntry,
    ImageSource,
    InvalidSampleError,
    extract_line_image,
    make_image_loader,
)
from inkmill.pipelines.corpora.formats.pages import SEGMENTATION_HINT, detect_layout_formats, read_pages
from inkmill.pipelines.corpora.ingest import assign_unique_keys
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.provenance import restore_provenance
from inkmill.pipelines.corpora.sources import format_relative_path, open_corpus_source
from inkmill.shards import Attribution, InkmillError, Rng, Sample, SkippedItem
from inkmill.shards.building.blank import is_blank
from inkmill.shards.dataset import Dataset
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.images import encode, find_images, resize, to_grey
from inkmill.shards.manifest import format_skip_summaries, is_dataset, read_exported_attributions
from inkmill.shards.ordering import compute_natural_key
from inkmill.shards.scans import normalize_scan
from inkmill.shards.shard import count_skips
from inkmill.shards.tracking.leaks import LeakIndex

_MAX_HEIGHT = 96  # A higher line is scaled down to this many pixels.
_BLOCK_LINE_COUNT = 25  # Lines are sampled in consecutive blocks, since matching an edition uses their order.


class UnlabelledLine(NamedTuple):
    """A line whose image is encoded as `png_bytes`, to save memory. The other fields are those of `Sample`."""

    key: str
    writer: str
    origin: str
    png_bytes: bytes
    is_real: bool = True
    region: str = ""


class UnlabelledData(NamedTuple):
    """The result of `read_unlabelled_lines`.

    Attributes:
        lines: The selected lines, in the source's order.
        source_line_count: The number of lines that they were selected from.
        attributions: One with a digest of `lines`, and then those of the source.
        skipped_items: The lines and files that could not be used.
    """

    lines: list[UnlabelledLine]
    source_line_count: int
    attributions: list[Attribution]
    skipped_items: list[SkippedItem]


def index_labelled_lines(samples: Iterable[Sample]) -> LeakIndex:
    """Return an index of those of `samples` that a person labelled."""
    index = LeakIndex()
    for sample in samples:
        if not sample.is_model_labelled:
            index.add(sample, to_grey(sample.image).tobytes())
    return index


def _is_labelled(sample: Sample, labelled_lines: LeakIndex) -> bool:
    # A confidence marks the sample as model-labelled, so that `labelled_lines` does not compare its text.
    return labelled_lines.contains(copy.replace(sample, confidence=0.0), to_grey(sample.image).tobytes())


def read_unlabelled_lines(source: Path, max_count: int, labelled_lines: LeakIndex, seed: int) -> UnlabelledData:
    """Load lines from `source`, and ignore any text that they have.

    Args:
        source: A dataset, or a directory or archive of line images or of PAGE or ALTO files.
        max_count: The number of lines to sample from a larger source. It is rounded up to whole blocks.
        labelled_lines: The lines to skip, because they have a label elsewhere.
        seed: The seed of the sampling.
    """
    lines = []
    skipped_items = []
    digest = hashlib.sha256()
    with open_corpus_source(source) as root:
        items: Iterator[Sample | SkippedItem]
        if is_dataset(root):
            dataset = Dataset(root, "train")
            line_count = len(dataset)
            attributions = dataset.manifest.credits
            items = (dataset[index] for index in _sample_indices(line_count, max_count, seed))
        else:
            listed_items = list(_iter_entries(root))
            skipped_items += [item for item in listed_items if isinstance(item, SkippedItem)]
            entries = list(assign_unique_keys([item for item in listed_items if isinstance(item, CorpusEntry)]))
            entries.sort(key=lambda entry: compute_natural_key(entry.page))
            line_count = len(entries)
            attributions = read_exported_attributions(root)
            selected_entries = [entries[index] for index in _sample_indices(line_count, max_count, seed)]
            items = _extract_samples(restore_provenance(selected_entries, root))
        with track_progress(f"Loading {source}", min(line_count, max_count)) as advance:
            for item in items:
                if isinstance(item, SkippedItem):
                    skipped_items.append(item)
                elif _is_labelled(item, labelled_lines):
                    skipped_items.append(SkippedItem("line that is in --real", item.key))
                elif is_blank(item.image):
                    skipped_items.append(SkippedItem("blank line", item.key))
                else:
                    line = _encode_line(item)
                    lines.append(line)
                    digest.update(line.key.encode() + line.png_bytes)
                advance(1)
    if not lines:
        message = f"{source} contains no unlabelled line"
        if skipped_items:
            message += ": " + "; ".join(map(str.strip, format_skip_summaries(count_skips(skipped_items))))
        raise InkmillError(f"{message}. Note that {SEGMENTATION_HINT}")
    name = f"unlabelled lines: {source.resolve().name}"
    source_attribution = Attribution(kind="images", name=name, sha256=digest.hexdigest())
    return UnlabelledData(lines, line_count, [source_attribution, *attributions], skipped_items)


def _encode_line(sample: Sample) -> UnlabelledLine:
    image = resize(normalize_scan(to_grey(sample.image)), min(len(sample.image), _MAX_HEIGHT))
    return UnlabelledLine(sample.key, sample.writer, sample.origin, encode(image, "png"), sample.is_real, sample.region)


def _sample_indices(line_count: int, max_count: int, seed: int) -> list[int]:
    """Return about `max_count` ascending indices below `line_count`, in random blocks of consecutive ones."""
    block_count = math.ceil(max_count / _BLOCK_LINE_COUNT)
    starts = Rng(seed, "unlabelled").shuffled(range(0, line_count, _BLOCK_LINE_COUNT))[:block_count]
    return [index for start in sorted(starts) for index in range(start, min(line_count, start + _BLOCK_LINE_COUNT))]


def _iter_entries(root: Path) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield the lines of the PAGE or ALTO files under `root` or, if there are none, its images."""
    if layout_formats := detect_layout_formats(root):
        # Only one format is read, since an export in both has each line twice.
        yield from read_pages(root, ImportOptions(format=layout_formats[0], keep_unclear=True))
        return
    for image_path in find_images(root):
        relative_path = Path(format_relative_path(image_path, root))
        writer = relative_path.parent.name or "unknown"
        yield CorpusEntry(image_path.stem, "", ImageSource(image_path), relative_path.as_posix(), writer)


def _extract_samples(entries: Iterable[CorpusEntry]) -> Iterator[Sample | SkippedItem]:
    """Yield a sample with no text for each line of `entries`. A plain image file may contain a few lines."""
    load_image = make_image_loader(colour=False)
    for entry in entries:
        try:
            image = extract_line_image(entry.image_source, load_image)
        except InvalidSampleError as error:
            yield SkippedItem(str(error), entry.page)
            continue
        line_images = split_lines(image) if type(entry.image_source) is ImageSource else [image]
        if not line_images:
            yield SkippedItem("image of a page", entry.page)
        provenance = entry.provenance
        for line_number, line_image in enumerate(line_images, 1):
            key = f"{entry.name}-line-{line_number}" if len(line_images) > 1 else entry.name
            yield Sample(
                key, "", entry.writer, line_image, entry.page, is_real=provenance.is_real, region=provenance.region
            )
