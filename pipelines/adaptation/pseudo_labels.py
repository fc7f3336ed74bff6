"""Pseudo-labels: a recogniser's predictions, corrected by an edition where they match one."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from inkmill.generators.recognition.ctc import compute_confidence, compute_label_losses
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.adaptation.edition import Edition, reconcile_graphemes
from inkmill.pipelines.adaptation.typography import PUNCTUATION_VARIANTS
from inkmill.pipelines.adaptation.unlabelled import UnlabelledLine
from inkmill.shards import Attribution, Image, Sample, Split
from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.dataset import Dataset
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.images import decode
from inkmill.shards.text import canonicalise_label, get_visual_graphemes
from inkmill.shards.text.direction import to_logical_text


class PseudoLabel(NamedTuple):
    """A model's label `text`, with a `confidence` from 0 to 1. `is_matched` says that it was found in the edition."""

    text: str
    confidence: float
    is_matched: bool = False


def compute_pseudo_labels(
    recogniser: Recogniser, images: Sequence[Image], edition: Edition | None
) -> list[PseudoLabel]:
    """Label the prepared `images` with `recogniser` and `edition`. They must be in the manuscript's order."""
    labels = [PseudoLabel("", 0)] * len(images)
    log_probs_by_line = {}
    with track_progress("Reading", len(images)) as advance:
        for index, log_probs in recogniser.iter_log_probs(images):
            prediction = recogniser.decode_prediction(log_probs)
            labels[index] = PseudoLabel(prediction.text, prediction.confidence or 0)
            if edition:
                log_probs_by_line[index] = log_probs.half()
            advance(1)
    if not edition:
        return labels

    class_ids, class_groups = _group_punctuation_classes(recogniser)
    for index, span in enumerate(edition.match_lines([label.text for label in labels])):
        if not span:
            continue
        edition_text = canonicalise_label("".join(edition.graphemes[span.start : span.end]))
        log_probs = log_probs_by_line[index].float()
        _merge_class_probabilities(log_probs, class_groups)
        graphemes = reconcile_graphemes(
            get_visual_graphemes(edition_text),
            get_visual_graphemes(labels[index].text),
            partial(_compute_losses, class_ids, log_probs),
        )
        confidence = compute_confidence(log_probs, _encode_known_graphemes(class_ids, graphemes))
        labels[index] = PseudoLabel(to_logical_text(graphemes, recogniser.is_rtl), confidence, is_matched=True)
    return labels


def _group_punctuation_classes(recogniser: Recogniser) -> tuple[dict[str, int], list[list[int]]]:
    """Return class IDs in which the variants of a punctuation mark share one ID, and each such group's original IDs."""
    class_ids = dict(recogniser.class_ids)
    class_groups = []
    for variants in PUNCTUATION_VARIANTS:
        group = [recogniser.class_ids[mark] for mark in variants if mark in recogniser.class_ids]
        if group:
            class_ids |= dict.fromkeys(variants, group[0])
            class_groups.append(group)
    return class_ids, class_groups


def _merge_class_probabilities(log_probs: Tensor, class_groups: Sequence[list[int]]) -> None:
    """Give the first class of each of `class_groups` the whole group's probability in `log_probs`, in place."""
    for group in class_groups:
        log_probs[:, group[0]] = log_probs[:, group].logsumexp(1)


def _encode_known_graphemes(class_ids: dict[str, int], label: Sequence[str]) -> list[int]:
    return [class_ids[grapheme] for grapheme in label if grapheme in class_ids]


def _compute_losses(class_ids: dict[str, int], log_probs: Tensor, labels: list[list[str]]) -> list[float]:
    """Return the CTC loss of each of `labels`.

    It is 0 for a label with a grapheme that `class_ids` lacks, since the recogniser has no evidence against that.
    """
    encoded_labels = [_encode_known_graphemes(class_ids, label) for label in labels]
    losses = compute_label_losses(log_probs, encoded_labels)
    return [
        loss if len(encoded_label) == len(label) else 0
        for loss, encoded_label, label in zip(losses, encoded_labels, labels, strict=True)
    ]


def select_most_confident(labels: Sequence[PseudoLabel], fraction: float) -> list[int]:
    """Return the indices of the `labels` that match the edition, and of the most confident `fraction` of the others.

    The shortest quarter is ranked separately, since a network is often both confident and wrong on short lines.
    """
    selected_indices = [index for index, label in enumerate(labels) if label.text and label.is_matched]
    unmatched_indices = [index for index, label in enumerate(labels) if label.text and not label.is_matched]
    unmatched_indices.sort(key=lambda index: len(labels[index].text))
    short_count = len(unmatched_indices) // 4
    for group in (unmatched_indices[:short_count], unmatched_indices[short_count:]):
        ranked_indices = sorted(group, key=lambda index: -labels[index].confidence)
        selected_indices += ranked_indices[: math.ceil(fraction * len(group))]
    return sorted(selected_indices)


def write_pseudo_labelled_dataset(
    output_directory: Path, lines: Sequence[tuple[UnlabelledLine, PseudoLabel]], attributions: Sequence[Attribution]
) -> Dataset:
    """Write `lines` to `output_directory` as a dataset that has `attributions` and is marked as model-labelled."""
    notice = Attribution(kind="corpus", name="model-labelled lines", licence="No person checked these labels.")
    plan = DatasetPlan(
        command="adapt",
        recipe={"matched": sum(label.is_matched for _, label in lines)},
        parts={"train": [lines[shard.start : shard.stop] for shard in compute_shard_ranges(len(lines), None)]},
        generate_samples=_iter_samples,
        image_format="png",
        attributions=[notice, *attributions],
        inputs=[(line.key, *label) for line, label in lines],
    )
    build_dataset(output_directory, plan, worker_count=1, replace=True)
    return Dataset(output_directory, "train")


def make_pseudo_labelled_sample(line: UnlabelledLine, label: PseudoLabel) -> Sample:
    """Return the sample that has the image and the provenance of `line`, and the text and the confidence of `label`."""
    image = decode(line.png_bytes)
    return Sample(
        line.key,
        label.text,
        line.writer,
        image,
        line.origin,
        label.confidence,
        is_real=line.is_real,
        region=line.region,
    )


def _iter_samples(split: Split, lines: Sequence[tuple[UnlabelledLine, PseudoLabel]]) -> Iterator[Sample]:
    return (make_pseudo_labelled_sample(line, label) for line, label in lines)
