"""`inkmill pretrain`: training the style encoder to classify fonts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from inkmill.generators.font.font_set import STREAMED_RECIPE_FILE, FontSet, get_tile_shape
from inkmill.generators.imitation.styles import Crop
from inkmill.generators.options import Device
from inkmill.generators.recipe import FontSetRecipe
from inkmill.generators.recognition.batching import pad_batch, to_tensor
from inkmill.generators.training import loop
from inkmill.generators.training.devices import get_rank, get_world_size, select_device, to_device
from inkmill.generators.training.layers import export_arrays
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor, step_optimiser
from inkmill.generators.training.weights import MODEL_FILE
from inkmill.generators.vatr.architecture import ARCHITECTURES, EncoderMetadata
from inkmill.generators.vatr.config import PretrainingConfig
from inkmill.generators.vatr.network import StyleEncoder
from inkmill.generators.vatr.preprocess import resize_to_slots
from inkmill.shards import Array, Attribution, Image, InkmillError, Sample, Split, read_manifest
from inkmill.shards.dataset import Dataset
from inkmill.shards.storage.output import OutputDirectory

_METRICS_FILE = "metrics.json"
_MAX_TEST_SAMPLES = 20_000
_TEST_BATCH_SIZE = 250
_SHUFFLE_PRIME = 2_654_435_761  # It exceeds the size of any band of tiles, so multiplying by it permutes a band.


@dataclass(frozen=True)
class FontSamples:
    """A font set that is either stored or rendered on demand.

    Attributes:
        font_count: The number of classes.
        split_sizes: The number of samples in each split.
        load_samples: Returns the samples of a split at the given indices.
        fingerprints: The entries of run.json's settings that identify the font set.
        attributions: The attributions of the fonts and the text.
    """

    font_count: int
    split_sizes: dict[Split, int]
    load_samples: Callable[[Split, Sequence[int]], list[Sample]]
    fingerprints: dict[str, str]
    attributions: list[Attribution]

    def load_batch(self, split: Split, start: int, count: int, width: int) -> tuple[Image, Array]:
        """Return up to `count` images of `split` from position `start`, padded to `width`, and their class IDs."""
        split_size = self.split_sizes[split]
        positions = range(start, min(start + count, split_size))
        indices = [_shuffle_across_tiles(position, self.font_count, split_size) for position in positions]
        samples = self.load_samples(split, indices)
        # Half of the words are resized to their label's length, as the style images are in the generator's training.
        images = [
            resize_to_slots(Crop(sample.image, sample.text if index % 2 else None))
            for index, sample in enumerate(samples)
        ]
        class_ids = np.array([int(sample.writer.partition("-")[0]) for sample in samples])
        return pad_batch(images, width), class_ids


def open_font_set(source: Path | FontSetRecipe) -> FontSamples:
    """Open `source`: a directory that `inkmill font-set` wrote, or a recipe whose samples are rendered on demand."""
    if isinstance(source, FontSetRecipe):
        return _open_streamed_font_set(source)
    if (source / STREAMED_RECIPE_FILE).exists():
        stored = json.loads((source / STREAMED_RECIPE_FILE).read_bytes())
        return _open_streamed_font_set(FontSetRecipe.model_validate(stored["recipe"]))
    manifest = read_manifest(source)
    if manifest.command != "font-set":
        raise InkmillError(f"{source} is not a font set; make one with `inkmill font-set`")
    return FontSamples(
        font_count=manifest.recipe["font_count"],
        split_sizes=manifest.samples,
        load_samples=partial(_read_samples, {split: Dataset(source, split) for split in manifest.samples}),
        fingerprints={"data": Dataset(source).checksum},
        attributions=manifest.credits,
    )


def pretrain(
    output_directory: Path,
    source: FontSamples,
    config: PretrainingConfig,
    device: Device | None = None,
    restart: bool = False,
) -> dict[str, float]:
    """Train a style encoder, and return its top-1 and top-5 accuracy in percent on the test split's unseen words.

    Args:
        output_directory: The run's directory. An unfinished run in it is resumed.
        source: The font set.
        config: The training options.
        device: The device to train on. None selects the default device.
        restart: Move aside a run in `output_directory` that has other settings.
    """
    architecture = ARCHITECTURES[config.size]
    torch_device = select_device(device)
    torch.manual_seed(config.seed)
    encoder = StyleEncoder(architecture).to(torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    head = nn.Linear(architecture.style_channels[-1], source.font_count).to(torch_device)
    optimiser = Muon([*encoder.parameters(), *head.parameters()])

    def classify_batch(batch: tuple[Image, Array]) -> tuple[Tensor, Tensor]:
        """Return the logits and the true class IDs of `batch`."""
        images, class_ids = batch
        return head(encoder(to_tensor(images, torch_device)).mean(1)), to_device(class_ids, torch_device)

    def train_step(step: int, batch: tuple[Image, Array]) -> loop.Losses:
        loss = nn.functional.cross_entropy(*classify_batch(batch))
        step_optimiser(optimiser, loss, config.lr * get_learning_rate_factor(step, config.steps))
        return {"font": loss}

    @torch.no_grad()
    def save_model(output: OutputDirectory) -> None:
        encoder.eval()
        batch_ranks = []
        for start in range(0, min(source.split_sizes["test"], _MAX_TEST_SAMPLES), _TEST_BATCH_SIZE):
            batch = source.load_batch("test", start, _TEST_BATCH_SIZE, architecture.style_width)
            logits, class_ids = classify_batch(batch)
            batch_ranks.append((logits > logits.gather(1, class_ids[:, None])).sum(1))
        true_class_ranks = torch.cat(batch_ranks)
        metrics = {f"top{k}": round(100 * float((true_class_ranks < k).float().mean()), 2) for k in (1, 5)}
        metrics.update(fonts=source.font_count, test_samples=len(true_class_ranks))
        metadata = EncoderMetadata(size=architecture, credits=source.attributions)
        output.write(MODEL_FILE, metadata.serialize(export_arrays(encoder)))
        output.write_json(_METRICS_FILE, metrics)

    run = loop.TrainingRun(
        settings=config.model_dump() | source.fingerprints,
        module=__name__,
        seed=config.seed,
        step_count=config.steps,
        components={"encoder": encoder, "head": head, "optimiser": optimiser},
        sample_batch=partial(_load_training_batch, source, config, get_rank(), get_world_size()),
        train_step=train_step,
        save=save_model,
    )
    loop.train(output_directory, run, torch_device, restart)
    if get_rank():
        return {}
    return dict(json.loads((output_directory / _METRICS_FILE).read_bytes()))


def format_pretraining_summary(output_directory: Path, metrics: dict[str, float]) -> str:
    """Return one line with the `metrics` of the run in `output_directory`."""
    return (
        f"{output_directory}: top-1 {metrics['top1']}%, top-5 {metrics['top5']}%"
        f" of {metrics['fonts']:,} classes, on unseen words"
    )


def _open_streamed_font_set(recipe: FontSetRecipe) -> FontSamples:
    font_set = FontSet(recipe)
    return FontSamples(
        font_count=font_set.class_count,
        split_sizes={split: font_set.count_samples(split) for split in font_set.words},
        load_samples=partial(_render_samples, font_set),
        fingerprints={"font set": font_set.compute_fingerprint()},
        attributions=font_set.attributions,
    )


def _read_samples(datasets: dict[Split, Dataset], split: Split, indices: Sequence[int]) -> list[Sample]:
    return [datasets[split][index] for index in indices]


def _render_samples(font_set: FontSet, split: Split, indices: Sequence[int]) -> list[Sample]:
    return [item for item in font_set.render_samples(split, indices) if isinstance(item, Sample)]


def _load_training_batch(
    source: FontSamples, config: PretrainingConfig, rank: int, world_size: int, step: int
) -> tuple[Image, Array]:
    batch_count = max(1, source.split_sizes["train"] // config.batch_size)
    batch_index = (step * world_size + rank) % batch_count
    width = ARCHITECTURES[config.size].style_width
    return source.load_batch("train", batch_index * config.batch_size, config.batch_size, width)


def _shuffle_across_tiles(position: int, font_count: int, split_size: int) -> int:
    """Return the sample index at `position` of an order in which each batch covers all fonts but reads few shards."""
    tile_font_count, tile_word_count = get_tile_shape(font_count, -(-split_size // font_count))
    if tile_font_count == font_count:
        return position
    band_size = font_count * tile_word_count
    band_start = position - position % band_size
    return band_start + (position - band_start) * _SHUFFLE_PRIME % min(band_size, split_size - band_start)
