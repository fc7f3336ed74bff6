"""Connectionist temporal classification (CTC): the loss, confidences and decoding. Class 0 is the blank."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkmill.generators.recognition.language_model import NgramModel, Prefix
from inkmill.generators.training.devices import to_device
from inkmill.shards import Array

_BEAM_WIDTH = 12
# Added per grapheme and per unit of language model weight, since a language model favours short texts.
_INSERTION_BONUS_NATS = 3.5
_MIN_CLASS_PROBABILITY = 1e-3  # A class with a lower probability in a frame does not extend any prefix there.
_MIN_RELATIVE_SCORE = 1e-4  # A prefix is pruned below this fraction of the best prefix's score.
_MAX_ENTROPY_NATS = 2.0  # Per grapheme. A trained network is below 1 on most lines, and an untrained one near 4.

Labels = Sequence[Sequence[int]]
# For each prefix, the total score of its paths that end in a blank, and that of its paths that end in a grapheme.
type _Beams = dict[Prefix, list[float]]


def ctc_loss(log_probs: Tensor, labels: Labels, reduction: str = "mean") -> Tensor:
    """Return the CTC loss of `labels` under `log_probs`, of shape (frames, batch, classes).

    `reduction` is as in torch: "mean" divides each loss by its label's length. An impossible label has a loss of 0.
    """
    targets = to_device([class_id for label in labels for class_id in label], log_probs.device)
    input_lengths = torch.full((len(labels),), len(log_probs))
    target_lengths = torch.tensor(list(map(len, labels)))
    return functional.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, reduction=reduction, zero_infinity=True
    )


def compute_label_losses(log_probs: Tensor, labels: Labels) -> list[float]:
    """Return the negative log-likelihood of each of `labels` under one line's (frames, classes) `log_probs`.

    It is infinite for a label that needs more frames than the line has.
    """
    targets = torch.tensor([class_id for label in labels for class_id in label], dtype=torch.long)
    input_lengths = [len(log_probs)] * len(labels)
    target_lengths = list(map(len, labels))
    batch = log_probs[:, None].expand(-1, len(labels), -1)
    return functional.ctc_loss(batch, targets, input_lengths, target_lengths, reduction="none").tolist()  # type: ignore[arg-type]


def compute_confidence(log_probs: Tensor, label: Sequence[int]) -> float:
    """Return the probability of `label` under `log_probs`, as a geometric mean per grapheme. An empty label has 0."""
    if not label:
        return 0
    (loss,) = compute_label_losses(log_probs, [label])
    return round(min(1, math.exp(-loss / len(label))), 4)


def decode_greedy(scores: Tensor | Array) -> list[int]:
    """Return the class IDs of the best path through `scores`, of shape (frames, classes)."""
    return [class_id for class_id, _ in groupby(scores.argmax(-1).tolist()) if class_id]


def beam_search(probabilities: Array, language_model: NgramModel | None) -> list[int]:
    """Return the most likely class IDs for `probabilities`, of shape (frames, classes), by prefix beam search.

    Decoding is greedy without a `language_model` or if its weight is 0. It is also greedy if the network's entropy is
    high, since the search would then reproduce the language model's training text.
    """
    if not (language_model and language_model.weight) or _has_high_entropy(probabilities):
        return decode_greedy(probabilities)
    candidate_masks = probabilities >= np.minimum(_MIN_CLASS_PROBABILITY, probabilities.max(1, keepdims=True))
    candidate_masks[:, 0] = False
    beams: _Beams = {(): [1.0, 0.0]}
    for frame, candidate_mask in zip(probabilities, candidate_masks, strict=True):
        class_ids = candidate_mask.nonzero()[0]
        if len(class_ids):
            candidates = dict(zip(class_ids.tolist(), frame[class_ids].tolist(), strict=True))
            beams = _prune_beams(_extend_beams(beams, candidates, float(frame[0]), language_model))
        else:
            beams = {prefix: [sum(scores), 0.0] for prefix, scores in beams.items()}

    def compute_final_score(prefix: Prefix) -> float:
        end_probability = language_model.predict_next_class(prefix)[0]
        return float(sum(beams[prefix]) * end_probability**language_model.weight)

    return list(max(beams, key=compute_final_score))


def _has_high_entropy(probabilities: Array) -> bool:
    expected_length = probabilities[:1, 1:].sum() + (probabilities[1:, 1:] * (1 - probabilities[:-1, 1:])).sum()
    entropy = -(probabilities * np.log(probabilities + 1e-12)).sum()
    return bool(entropy > _MAX_ENTROPY_NATS * max(1, expected_length))


def _extend_beams(
    beams: _Beams, candidates: dict[int, float], blank_probability: float, language_model: NgramModel
) -> _Beams:
    """Advance `beams` by one frame, in which `candidates` maps each likely class ID to its probability."""
    lm_weight = language_model.weight
    insertion_bonus = math.exp(_INSERTION_BONUS_NATS * lm_weight)
    # A prefix stays the same through a blank, or through a repeat of its last class.
    extended_beams = {
        prefix: [
            (blank_score + grapheme_score) * blank_probability,
            grapheme_score * candidates.get(prefix[-1], 0) if prefix else 0.0,
        ]
        for prefix, (blank_score, grapheme_score) in beams.items()
    }
    total_scores = list(map(sum, extended_beams.values()))
    min_score = _MIN_RELATIVE_SCORE * max(total_scores)  # A new prefix must exceed this score.
    if len(total_scores) == _BEAM_WIDTH:
        min_score = max(min_score, min(total_scores))

    for prefix, (blank_score, grapheme_score) in beams.items():
        prior = None  # The language model is queried only if an extension of this prefix can survive.
        last_class_id = prefix[-1] if prefix else 0
        for class_id, probability in candidates.items():
            prefix_score = blank_score if class_id == last_class_id else blank_score + grapheme_score
            score = prefix_score * probability * insertion_bonus
            extended_prefix = (*prefix, class_id)
            existing_scores = extended_beams.get(extended_prefix)
            if existing_scores or score > min_score:
                if prior is None:
                    prior = language_model.predict_next_class(prefix)
                score *= prior.item(class_id) ** lm_weight
                if existing_scores:
                    existing_scores[1] += score
                elif score > min_score:
                    extended_beams[extended_prefix] = [0.0, score]
    return extended_beams


def _prune_beams(beams: _Beams) -> _Beams:
    """Return the best of `beams`, rescaled to a top score of 1 so that the scores of a long line do not underflow."""
    totals = ((blank_score + grapheme_score, prefix) for prefix, (blank_score, grapheme_score) in beams.items())
    ranking = sorted(totals, reverse=True)[:_BEAM_WIDTH]
    top_score = ranking[0][0]
    return {
        prefix: [score / top_score for score in beams[prefix]]
        for total_score, prefix in ranking
        if total_score > _MIN_RELATIVE_SCORE * top_score
    }
