"""The initial recogniser of a training run: a new network, or a pretrained one with added classes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from inkmill.generators.recognition.config import (
    ARCH_DEFAULTS,
    DEFAULT_TROCR_MODEL,
    LANGUAGE_MODEL_ARCHS,
    RecogniserMetadata,
    locate_recogniser,
)
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.training.layers import load_resized_weights
from inkmill.generators.training.weights import resolve_model_file
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.leaks import record_training_samples
from inkmill.shards import Attribution, deduplicate_attributions
from inkmill.shards.errors import UsageError
from inkmill.shards.text import add_mirrored_forms, has_rtl
from inkmill.shards.text.direction import detect_common_direction

_DIRECTION_LABEL_COUNT = 2000  # The base direction is detected from this many labels of each dataset.
_INFERENCE_STRETCH = 1.15  # `quick` and `medium` drop fewer letters of narrow handwriting from widened lines.
_MIN_HEIGHTS = {"lt": 80, "vlt": 80, "michael": 48}  # These architectures need more than the usual 32 pixels.
_ARCHITECTURE_OPTIONS = {"arch", "height", "colour", "shrink"}  # Fine-tuning cannot change these.

type _MetadataAndWeights = tuple[RecogniserMetadata, dict[str, Tensor]]


def initialize_recogniser(
    config: HtrTrainingConfig, sources: Sequence[WeightedDataset], start: str | None, device: torch.device
) -> Recogniser:
    """Return the recogniser that a training run begins with.

    Args:
        config: The architecture options. With `start`, explicit ones must match the pretrained recogniser's.
        sources: The training data. It determines the classes, the base direction and the attributions.
        start: A recogniser to fine-tune, a TrOCR on the hub or in a directory, or None for a new network.
        device: The device to put the network on.
    """
    all_counts = Counter[str]()
    real_counts = Counter[str]()
    for source in sources:
        counts = source.count_graphemes()
        all_counts += counts
        if source.is_real:
            real_counts += counts
    classes = sorted(add_mirrored_forms(all_counts))

    if start and (config.arch != "trocr" or _is_inkmill_recogniser(locate_recogniser(start))):
        metadata, weights = _load_pretrained(config, classes, locate_recogniser(start))
    else:
        metadata, weights = _create_new(config, classes, start)

    stretch = _INFERENCE_STRETCH if metadata.arch in LANGUAGE_MODEL_ARCHS and config.augment else 1
    if ARCH_DEFAULTS[metadata.arch].is_for_manuscripts:
        primary_source = max(sources, key=lambda source: (source.is_real, source.weight))
        stretch *= primary_source.width_scale
    labels = (label for source in sources for label in source.read_labels(_DIRECTION_LABEL_COUNT))
    is_rtl = detect_common_direction(labels)
    if is_rtl is None and not has_rtl(classes):
        is_rtl = metadata.leftward
    attributions = list(metadata.credits)
    for source in sources:
        attributions.extend(source.dataset.manifest.credits)
    updates = {
        "counts": dict(sorted((real_counts or all_counts).items())),
        "stretch": stretch,
        "leftward": is_rtl,
        "credits": deduplicate_attributions(attributions),
    }

    recogniser = Recogniser(metadata.model_copy(update=updates), device)
    recogniser.load_training_record(weights)
    record_training_samples(recogniser, sources)
    if weights:
        load_resized_weights(recogniser.network, weights)
    return recogniser


def _is_inkmill_recogniser(path: Path) -> bool:
    """Return whether `path` is a recogniser that inkmill wrote, as opposed to a Hugging Face directory or name."""
    return resolve_model_file(path).is_file() and not (path / "config.json").exists()


def _load_pretrained(config: HtrTrainingConfig, classes: list[str], path: Path) -> _MetadataAndWeights:
    """Load the recogniser at `path`, and append those of `classes` that it lacks to its metadata."""
    metadata, arrays = RecogniserMetadata.load(path)
    for name in sorted(config.model_fields_set & _ARCHITECTURE_OPTIONS):
        requested = getattr(config, name)
        stored = getattr(metadata, name)
        if requested not in (stored, None):
            raise UsageError(
                f"{path} has {name} {stored}, which fine-tuning cannot change to {requested}. Remove --{name}."
            )
    weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return metadata.copy_with_classes(classes), weights


def _create_new(config: HtrTrainingConfig, classes: list[str], trocr_source: str | None) -> _MetadataAndWeights:
    """Return the metadata of a new recogniser. Only TrOCR has initial weights, which come from `trocr_source`."""
    backbone: dict[str, Any] = {}
    weights: dict[str, Tensor] = {}
    attributions = []
    height = config.height or ARCH_DEFAULTS[config.arch].height
    min_height = _MIN_HEIGHTS.get(config.arch, 0)
    if height < min_height:
        raise UsageError(f"--height must be >= {min_height} for --arch {config.arch}, got {height}.")
    if config.arch == "trocr":
        from inkmill.generators.recognition.networks.trocr import load_pretrained_trocr

        trocr_source = trocr_source or DEFAULT_TROCR_MODEL
        backbone, weights = load_pretrained_trocr(trocr_source, classes)
        attributions.append(Attribution(kind="model", name=Path(trocr_source).name, licence="See its model card."))
        height = backbone["encoder"]["image_size"]
    metadata = RecogniserMetadata(
        arch=config.arch,
        height=height,
        colour=config.colour,
        shrink=config.shrink,
        classes=classes,
        counts={},
        backbone=backbone,
        credits=attributions,
    )
    return metadata, weights
