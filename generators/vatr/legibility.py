"""Scoring the legibility of a VATr++ model's letters. Its file has no recogniser, so the starter recogniser is used."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from inkmill.generators.recognition.alignment import align_log_probs
from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.shards import Array, Image, Rng
from inkmill.shards.text import get_category, is_alphanumeric, is_invisible, is_uppercase

# A word's image does not show its x-height, so no recogniser can distinguish the members of these groups.
_HOMOGLYPHS = "cC", "kK", "oO0", "pP", "sS", "uU", "vV", "wW", "xX", "zZ", "lI|", ",'’", "-_–", '"“”'
_MIN_SLOT_CONTRAST = 80  # A slot is blank if its pixels span fewer grey levels than this.
_MAX_SLOT_CORRELATION = 0.9  # The different letters of a word have one shape if their median correlation exceeds this.
_TRIAL_WORD_LENGTH = 4


class SlotLegibilityScorer:
    """Scores images in which each grapheme occupies a slot of equal width."""

    def __init__(self) -> None:
        self._recogniser = Recogniser.load(STARTER_RECOGNISER_PATH, "cpu", greedy=True)
        self._class_ids = self._recogniser.class_ids

    def compute_margins(self, images: Sequence[Image], labels: Sequence[Sequence[str]]) -> list[Array]:
        """Return a margin in nats for each grapheme of `labels`, as it is rendered in `images`.

        The margin is the grapheme's negative log-probability or, if greater, the recogniser's preference for another
        reading. A word that the recogniser has no classes for is checked by its pixels alone, and gets 0 or infinity.
        """
        margins = [np.zeros(len(label)) for label in labels]
        prepared_images = []
        readable_lines = []  # For each prepared image: its margins, and its readable graphemes' indices and classes.
        for image, label, line_margins in zip(images, labels, margins, strict=True):
            slots = np.stack(np.hsplit(image, len(label)))
            readable_indices: list[int] = []
            for word_indices in _find_words(label):
                graphemes = [label[index] for index in word_indices]
                if self._class_ids.keys() >= set(graphemes) and any(map(is_alphanumeric, graphemes)):
                    readable_indices += word_indices
                else:
                    is_defective = _find_defective_slots(slots[word_indices], graphemes)
                    line_margins[word_indices] = np.where(is_defective, np.inf, 0)
                    slots[word_indices] = 255
            if readable_indices:
                prepared_images.append(self._recogniser.prepare_image(np.hstack(list(slots))))
                class_ids = [self._class_ids[label[index]] for index in readable_indices]
                readable_lines.append((line_margins, readable_indices, class_ids))
        for batch_indices, log_probs in self._recogniser.iter_batch_log_probs(prepared_images):
            batch = [readable_lines[index] for index in batch_indices]
            alignments = align_log_probs(self._pool_classes(log_probs), [class_ids for *_, class_ids in batch])
            for (line_margins, readable_indices, _), alignment in zip(batch, alignments, strict=True):
                surprisals = -np.log(np.maximum(alignment.probabilities, 1e-9))
                line_margins[readable_indices] = np.maximum(alignment.margins, surprisals)
        return margins

    def _pool_classes(self, log_probs: Tensor) -> Tensor:
        """Give each homoglyph its group's probability. A space counts as the blank, since narrow letters leave gaps."""
        pooled = log_probs.clone()
        groups = [[self._class_ids[member] for member in group if member in self._class_ids] for group in _HOMOGLYPHS]
        for class_ids in [*groups, [0, self._class_ids[" "]]]:
            pooled[..., class_ids] = torch.logsumexp(log_probs[..., class_ids], -1, keepdim=True)
        return pooled


def build_trial_word(grapheme: str, charset: Sequence[str], rng: Rng) -> tuple[list[str], int]:
    """Draw from `rng` a word over `charset` that has `grapheme` where running text would. Return it and that index."""
    categories = ("Nd",) if get_category(grapheme) == "Nd" else ("Ll", "Lo")
    neighbours = [other for other in charset if get_category(other) in categories] or charset
    word = [rng.choice(neighbours) for _ in range(_TRIAL_WORD_LENGTH)]
    if is_uppercase(grapheme):
        index = 0
    elif is_alphanumeric(grapheme):
        index = 1
    else:
        index = len(word) - 1
    word[index] = grapheme
    return word, index


def _find_words(label: Sequence[str]) -> Iterator[list[int]]:
    """Yield the grapheme indices of each word of `label`."""
    for is_space, indices in groupby(range(len(label)), lambda index: label[index] == " "):
        if not is_space:
            yield list(indices)


def _find_defective_slots(slots: Array, graphemes: Sequence[str]) -> Array:
    """Return a mask of the blank `slots`; or of all of them, if different `graphemes` were rendered as one shape."""
    pixels = slots.reshape(len(slots), -1)
    is_blank = (np.ptp(pixels, 1) < _MIN_SLOT_CONTRAST) & ~np.array(list(map(is_invisible, graphemes)))
    pixels_by_grapheme = {grapheme: row for grapheme, row in zip(graphemes, pixels, strict=True) if np.ptp(row)}
    if len(pixels_by_grapheme) < 3:  # Two letters may differ by only a dot.
        return np.asarray(is_blank)
    correlations = np.corrcoef(list(pixels_by_grapheme.values()))[np.triu_indices(len(pixels_by_grapheme), 1)]
    return np.asarray(is_blank | (np.median(correlations) > _MAX_SLOT_CORRELATION))
