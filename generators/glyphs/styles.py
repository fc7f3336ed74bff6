"""Selecting real lines from a dataset, and extracting each writer's letters from them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import regex

from inkmill.generators.glyphs.edges import find_edges
from inkmill.generators.glyphs.forms import JOINERS, has_joining_forms, to_positional_forms
from inkmill.generators.glyphs.letters import Letter, cut_letters
from inkmill.generators.glyphs.lines import AlignedLine, estimate_slant, normalize_baselines, remove_slant
from inkmill.generators.glyphs.writer import SpliceWriter, paste_pieces
from inkmill.generators.recognition.aligner import MAX_CONFIRMED_MARGIN_NATS, Aligner
from inkmill.generators.recognition.normalise import extract_foreground
from inkmill.generators.rendering.textures import MAX_IMAGE_WIDTH
from inkmill.generators.training.devices import use_single_thread
from inkmill.shards import Array, Image, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import resize, to_grey
from inkmill.shards.text import get_visual_graphemes, split_graphemes

_MAX_SPLICE_LINES = 4000
# After `_BASE_LINES_PER_WRITER` lines, a line is added only for a grapheme seen under `_TARGET_GRAPHEME_COUNT` times.
_BASE_LINES_PER_WRITER = 300
_TARGET_GRAPHEME_COUNT = 15
_MIN_LINES_PER_WRITER = 20  # Writers are omitted until each remaining one has a quota of this many lines.
_MAX_MARGIN_NATS = 4.0  # A letter with this margin or a larger one in a shuffled line is unusable.
_MAX_SOURCE_HEIGHT = 96  # pixels
# No stroke of a text that matches this pattern resembles a ruled line.
_NO_BARS_PATTERN = regex.compile(r"[ -^`-\xff\u0152\u0153\u2019]+")

type LabelledLine = tuple[str, Image, list[str]]  # the writer's name, the image, and the graphemes from left to right
type _LetterPosition = tuple[int, int]  # the index of a line, and the index of a letter in that line


class _RecognisedLine(NamedTuple):
    """A line with its CTC alignment, before its slant is removed and its edges are estimated."""

    ink: Image
    units: list[str]
    peaks: Array
    confirmed_mask: Array


@use_single_thread()
def read_writers(dataset: Dataset, recogniser_path: Path, height: int, seed: int) -> list[SpliceWriter]:
    """Return the writers of `dataset`, with their letters.

    Args:
        dataset: Labelled real lines.
        recogniser_path: The recogniser that is fitted to the lines and then aligns them.
        height: The height in pixels of the output lines, for which the letters are scaled.
        seed: The seed for selecting lines.
    """
    lines = list(select_lines(dataset, _MAX_SPLICE_LINES, Rng(seed, "splice")))
    if not lines:
        return []
    _, images, labels = zip(*lines, strict=True)
    aligner = Aligner.load(recogniser_path, chain.from_iterable(labels))
    aligner.fit(aligner.prepare_lines(images), labels)
    return extract_writers(aligner, lines, height)


def select_lines(dataset: Dataset, max_count: int, rng: Rng) -> Iterator[LabelledLine]:
    """Yield up to `max_count` greyscale lines of `dataset`, sampled with `rng`. Very wide images are skipped."""
    for index in _select_line_indices(dataset, max_count, rng):
        sample = dataset[index]
        image = resize(to_grey(sample.image), min(len(sample.image), _MAX_SOURCE_HEIGHT))
        if image.shape[1] < MAX_IMAGE_WIDTH // 4:
            yield sample.writer, image, get_visual_graphemes(sample.text)


def _select_line_indices(dataset: Dataset, max_count: int, rng: Rng) -> list[int]:
    """Return up to `max_count` sorted indices into `dataset`, with an equal quota for each writer."""
    rows_by_writer = defaultdict(list)
    for index, row in enumerate(dataset.iter_rows()):
        rows_by_writer[row.writer].append((index, row.text))
    writers = rng.shuffled(list(rows_by_writer))
    writers.sort(key=lambda name: -min(len(rows_by_writer[name]), _MIN_LINES_PER_WRITER))
    writers = writers[: max_count // _MIN_LINES_PER_WRITER]

    selected_indices: list[int] = []
    for writer in writers:
        quota = max_count // len(writers)
        base_count = min(_BASE_LINES_PER_WRITER, 0.8 * quota)
        grapheme_counts = Counter[str]()
        writer_indices: list[int] = []
        for index, text in rng.shuffled(rows_by_writer[writer]):
            if len(writer_indices) >= quota:
                break
            graphemes = split_graphemes(text)
            if len(writer_indices) < base_count or min(grapheme_counts[g] for g in graphemes) < _TARGET_GRAPHEME_COUNT:
                writer_indices.append(index)
                grapheme_counts.update(graphemes)
        selected_indices += writer_indices
    return sorted(selected_indices)


def extract_writers(
    aligner: Aligner, lines: Sequence[LabelledLine], height: int, min_probability: float = 0
) -> list[SpliceWriter]:
    """Return the writers of `lines`, sorted by name, each with its verified letters.

    The parameters are those of `align_and_normalize_lines`.
    """
    writers = []
    for name, (slant, writer_lines) in align_and_normalize_lines(aligner, lines, height, min_probability).items():
        writers.append(_build_verified_writer(aligner, name, slant, cut_letters(writer_lines), height))
    return writers


def align_and_normalize_lines(
    aligner: Aligner, lines: Sequence[LabelledLine], height: int, min_probability: float = 0
) -> dict[str, tuple[float, list[AlignedLine]]]:
    """Return each writer's slant and normalised lines, by name. Lines that cannot be aligned are omitted.

    Args:
        aligner: Aligns each line with its label.
        lines: The labelled lines of any number of writers.
        height: The height in pixels of the output lines, for which the letters are scaled.
        min_probability: The probability that the recogniser must give a letter to confirm it.
    """
    recognised_lines = _recognise_lines(aligner, lines, min_probability)
    if not recognised_lines:
        return {}
    slants = {}
    for name, writer_lines in recognised_lines.items():
        is_joining_script = any(has_joining_forms(line.units) for line in writer_lines)
        slants[name] = estimate_slant([line.ink for line in writer_lines], is_joining_script)

    # The edges are estimated from the lines of all writers together.
    named_lines = [(name, line) for name, writer_lines in recognised_lines.items() for line in writer_lines]
    inks, peaks = zip(*(remove_slant(line.ink, line.peaks, slants[name]) for name, line in named_lines), strict=True)
    line_edges = find_edges(inks, [line.units for _, line in named_lines], peaks)
    aligned_lines = defaultdict(list)
    for (name, line), ink, edges in zip(named_lines, inks, line_edges, strict=True):
        aligned_lines[name].append(AlignedLine(ink, line.units, edges, line.confirmed_mask))
    return {name: (slants[name], normalize_baselines(aligned_lines[name], height)) for name in sorted(aligned_lines)}


def _recognise_lines(
    aligner: Aligner, lines: Sequence[LabelledLine], min_probability: float
) -> dict[str, list[_RecognisedLine]]:
    """Return, by writer, those of `lines` that have ink and in which `aligner` confirms most of the letters."""
    images = aligner.prepare_lines(image for _, image, _ in lines)
    alignments = aligner.align_lines(images, [label for _, _, label in lines])
    recognised_lines = defaultdict(list)
    for (name, image, label), (peaks, margins, probabilities) in zip(lines, alignments, strict=True):
        confirmed_mask = (margins < MAX_CONFIRMED_MARGIN_NATS) & (probabilities >= min_probability)
        if confirmed_mask.mean() > 0.5 and (np.diff(peaks) > 0).all():
            ink = extract_line_foreground(image, label)
            if ink.any():
                recognised_lines[name].append(_RecognisedLine(ink, to_positional_forms(label), peaks, confirmed_mask))
    return recognised_lines


def _build_verified_writer(
    aligner: Aligner, name: str, slant: float, lines: list[list[Letter]], height: int
) -> SpliceWriter:
    """Return a writer whose letters `aligner` has read between different neighbours. `lines` is modified in place.

    A wrongly cut letter is misread without its original neighbours, and is made unusable. A letter with a smaller
    margin gets a higher outlier score, so it is rarely selected for either end of a run.
    """
    writer = SpliceWriter(name, slant, lines, height)
    rng = Rng(name, "check")
    shuffled_lines = _shuffle_letters(lines, rng)
    shuffled_letters = [[lines[line_index][index] for line_index, index in line] for line in shuffled_lines]

    def render_line(letters: Sequence[Letter]) -> Image:
        runs = [[letter] if letter.is_usable else [] for letter in letters]
        ink = np.pad(paste_pieces(writer.join_runs(runs, rng)), 4)
        slanted_ink, _ = remove_slant(ink, np.zeros(0), -slant)
        return ~slanted_ink

    labels = [[letter.unit.strip(JOINERS) for letter in letters] for letters in shuffled_letters]
    alignments = aligner.align_lines(aligner.prepare_lines(map(render_line, shuffled_letters)), labels)
    for positions, alignment in zip(shuffled_lines, alignments, strict=True):
        for (line_index, index), margin in zip(positions, alignment.margins.tolist(), strict=True):
            letter = lines[line_index][index]
            letter = letter._replace(outlier_score=letter.outlier_score + min(margin, _MAX_MARGIN_NATS) / 2)
            lines[line_index][index] = letter if margin < _MAX_MARGIN_NATS else letter.to_unusable()
    return SpliceWriter(name, slant, lines, height)


def _shuffle_letters(lines: Sequence[Sequence[Letter]], rng: Rng) -> list[list[_LetterPosition]]:
    """Return `lines` as positions, after permuting the usable letters among those of the same unit.

    Spaces keep their positions. Unusable letters are omitted, and so are lines without a usable letter.
    """
    positions_by_unit = defaultdict(list)
    for line_index, line in enumerate(lines):
        for index, letter in enumerate(line):
            if letter.is_usable:
                positions_by_unit[letter.unit].append((line_index, index))
    stacks = {unit: rng.shuffled(positions) for unit, positions in positions_by_unit.items()}

    shuffled_lines = []
    for line_index, line in enumerate(lines):
        positions = []
        for index, letter in enumerate(line):
            if letter.is_usable:
                positions.append(stacks[letter.unit].pop())
            elif letter.unit == " ":
                positions.append((line_index, index))
        if any(letter.is_usable for letter in line):
            shuffled_lines.append(positions)
    return shuffled_lines


def extract_line_foreground(grey: Image, label: Sequence[str] = ()) -> Image:
    """Return the ink of the line image `grey`, without noise or strokes of the adjacent lines.

    The graphemes `label`, if known, tell whether a horizontal stroke can safely be erased as a ruled line.
    """
    has_bars = False if _NO_BARS_PATTERN.fullmatch("".join(label)) else None
    ink = extract_foreground(grey, has_bars=has_bars)
    ys, _ = np.nonzero(ink > 128)
    if not len(ys):
        return np.zeros_like(ink)
    text_top, text_bottom = np.quantile(ys, [0.15, 0.85])
    _, component_map, component_stats, _ = cv2.connectedComponentsWithStats((ink > 40).view(np.uint8))
    tops = component_stats[:, cv2.CC_STAT_TOP]
    bottoms = tops + component_stats[:, cv2.CC_STAT_HEIGHT]
    is_from_line_above = (tops <= 1) & (bottoms < text_top / 2)
    is_from_line_below = (bottoms >= len(ink) - 1) & (tops > (text_bottom + len(ink)) / 2)
    is_faint = np.bincount(np.ravel(component_map), np.ravel(ink > 130)) < 2  # noise, or the residue of a ruled line
    keep_mask = ~(is_from_line_above | is_from_line_below | is_faint)
    keep_mask[0] = False  # Component 0 is the background.
    pixel_mask = keep_mask.take(np.asarray(component_map, int)).view(np.uint8)
    return np.asarray(ink * cv2.dilate(pixel_mask, np.ones((3, 3), np.uint8)))
