"""`inkmill evaluate`: generates an image for each item of a protocol, and scores the images against real samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched, chain
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from inkmill.generators.imitation.generator import BlendedWriter, LineRequest
from inkmill.generators.imitation.styles import Crop
from inkmill.generators.model_types import open_neural_generator
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.pipelines.evaluation.backbones import (
    Backbone,
    Transcriber,
    load_fid_backbone,
    load_hwd_backbone,
    load_transcriber,
)
from inkmill.pipelines.evaluation.config import CER_SCENARIOS, PER_WRITER_SCENARIOS, EvaluationConfig, Scenario
from inkmill.pipelines.evaluation.distances import FeatureVectors, compute_fid, compute_kid, compute_mean_distance
from inkmill.pipelines.evaluation.protocol import EvaluationProtocol, ProtocolItem, build_protocol
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.testing import format_corpus_name
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.pipelines.reports.rendering import format_markdown_table
from inkmill.shards import Image, InkmillError, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.images import encode, load_image
from inkmill.shards.manifest import format_attributions
from inkmill.shards.storage.output import OutputDirectory, open_output_directory

_BATCH_SIZE = 512
_PROTOCOL_FILE = "protocol.json"
_COLUMN_TITLES = {"fid": "FID", "kid": "KID x 100", "hwd": "HWD", "cer": "CER", "real_cer": "CER, real"}


class _Features(NamedTuple):
    """The vectors that the two backbones give for one image."""

    fid: FeatureVectors
    hwd: FeatureVectors


@contextmanager
def open_evaluator(
    output_directory: Path, dataset_path: Path, config: EvaluationConfig, protocol_path: Path | None = None
) -> Iterator[Evaluator]:
    """Open `output_directory`, and yield an `Evaluator` of `dataset_path`, `config` and `protocol_path` for it."""
    with open_output_directory(output_directory, "evaluation", [_PROTOCOL_FILE]) as output:
        if (output_directory / "scores.json").exists() or (output_directory / "styles").exists():
            output.register_existing_files(_PROTOCOL_FILE, "scores.*", "generated/*/*.png", "styles/*/*")
        output.check_replaceable("scores.json", "scores.md")
        yield Evaluator(output, dataset_path, config, protocol_path)


class Evaluator:
    """Generates and scores the items of a protocol.

    Args:
        output: The directory for the protocol, the images and the scores.
        dataset_path: A real dataset with writers and a test split.
        config: The scenarios to score, and the networks to score them with.
        protocol_path: A protocol file for that dataset, or None to sample a protocol with `config`.
    """

    def __init__(
        self, output: OutputDirectory, dataset_path: Path, config: EvaluationConfig, protocol_path: Path | None = None
    ) -> None:
        self.config = config
        self._output = output
        self._dataset = Dataset(dataset_path)
        if protocol_path:
            self.protocol = EvaluationProtocol.read(protocol_path, self._dataset)
        else:
            self.protocol = build_protocol(dataset_path, config)
        self._scenarios = {name: items for name, items in self.protocol.scenarios.items() if name in config.scenarios}
        self._indices_by_key = {row.key: index for index, row in enumerate(self._dataset.iter_rows())}
        self._real_features_by_key: dict[str, _Features] = {}
        output_path = output.directory / _PROTOCOL_FILE
        if not (protocol_path and output_path.exists() and output_path.samefile(protocol_path)):
            output.write(_PROTOCOL_FILE, self.protocol.model_dump_json(exclude_none=True) + "\n")

    def export_styles(self) -> None:
        """Write each style's images and labels to a directory under `styles`, as the input of another generator."""
        for name, style in self.protocol.styles.items():
            for key in style.keys:
                crop = self._load_crop(key)
                self._output.write(f"styles/{name}/{key}.png", encode(crop.image, "png"))
                self._output.write(f"styles/{name}/{key}.txt", crop.text or "")
        self._output.write("styles/credits.txt", format_attributions(self._dataset.manifest.credits))

    def generate_images(self, model_path: Path | None) -> Path:
        """Generate the items with the model at `model_path`, or the packaged one, and return the images' directory.

        The legibility filter is off, since the generator itself is evaluated. Items with a grapheme that the model
        lacks are removed from their scenarios.
        """
        crops = {name: list(map(self._load_crop, style.keys)) for name, style in self.protocol.styles.items()}
        generator = open_neural_generator([], Recipe(generator="vatr", model=model_path, gate=False), crops)
        self._output.remove("generated/*/*.png")
        for scenario, items in self._scenarios.items():
            self._scenarios[scenario] = [item for item in items if generator.can_write(item.text)]
            for batch in _iter_batches(self._scenarios[scenario], f"Writing {scenario}"):
                requests = [self._make_request(scenario, item) for item in batch]
                for item, (image, _) in zip(batch, generator.render_lines(requests), strict=True):
                    self._output.write(f"generated/{scenario}/{item.id}.png", encode(image, "png"))
        return self._output.directory / "generated"

    def score_images(self, image_directory: Path) -> dict[str, Any]:
        """Score the files SCENARIO/ID.png in `image_directory`, and write and return the contents of scores.json."""
        paths_by_scenario = {
            scenario: [image_directory / scenario / f"{item.id}.png" for item in items]
            for scenario, items in self._scenarios.items()
        }
        missing_paths = [path for paths in paths_by_scenario.values() for path in paths if not path.exists()]
        if missing_paths:
            raise InkmillError(
                f"{len(missing_paths):,} of the protocol's images are missing, such as {missing_paths[0]}."
            )

        rows: dict[str, dict[str, float]] = {}
        network_names = {}
        for scenario, items in self._scenarios.items():
            rows[scenario] = {"images": len(items), "left_out": len(self.protocol.scenarios[scenario]) - len(items)}
            if not items:
                continue
            if scenario in CER_SCENARIOS:
                rows[scenario] |= self._score_legibility(items, paths_by_scenario[scenario])
                network_names["cer"] = self._transcriber.name
            else:
                rows[scenario] |= self._score_distances(scenario, items, paths_by_scenario[scenario])
                network_names |= {"fid": self._fid_backbone.name, "hwd": self._hwd_backbone.name}
        result = {"tested_on": format_corpus_name(self._dataset), "judges": network_names, "scenarios": rows}
        self._output.write_json("scores.json", result)
        self._output.write("scores.md", format_evaluation_table(result) + "\n")
        return result

    @cached_property
    def _fid_backbone(self) -> Backbone:
        return load_fid_backbone(self.config.fid)

    @cached_property
    def _hwd_backbone(self) -> Backbone:
        return load_hwd_backbone(self.config.hwd)

    @cached_property
    def _transcriber(self) -> Transcriber:
        if not self.config.reader_steps:
            return load_transcriber(self.config.reader)
        model_directory = self._output.directory / "judge"
        training_config = HtrTrainingConfig(steps=self.config.reader_steps, seed=self.config.seed)
        trainer = HtrTrainer(training_config, [WeightedDataset(Dataset(self._dataset.path, "train"))])
        trainer.train(model_directory, restart=True)
        return load_transcriber(str(model_directory))

    def _make_request(self, scenario: Scenario, item: ProtocolItem) -> LineRequest:
        seed = Rng(self.config.seed, scenario, item.id).randrange(1 << 32)
        return LineRequest(BlendedWriter.from_name(item.style), item.text, seed)

    def _load_crop(self, key: str) -> Crop:
        sample = self._dataset[self._indices_by_key[key]]
        return Crop(sample.image, sample.text)

    def _score_legibility(self, items: Sequence[ProtocolItem], paths: Sequence[Path]) -> dict[str, float]:
        """Return the CER on the generated images at `paths`, and on the real counterparts of `items` if they exist."""

        def compute_cer(images: Iterable[Image]) -> float:
            labels = (item.text for item in items)
            return round(ErrorRates(zip(labels, self._transcriber.read(images), strict=True)).cer, 2)

        scores = {"cer": compute_cer(map(load_image, paths))}
        if items[0].real:
            scores["real_cer"] = compute_cer(self._load_crop(item.real or "").image for item in items)
        return scores

    def _score_distances(
        self, scenario: Scenario, items: Sequence[ProtocolItem], paths: Sequence[Path]
    ) -> dict[str, float]:
        """Return FID, KID and HWD between the generated images at `paths` and the real samples for `items`."""
        generated_by_writer: dict[str, list[_Features]] = defaultdict(list)
        for item, features in zip(items, self._extract_features(paths, load_image), strict=True):
            generated_by_writer[self.protocol.styles[item.style].writer].append(features)
        keys_by_writer = self._select_real_keys(scenario, items)
        generated_sets = list(generated_by_writer.values())
        real_sets = self._get_real_features([keys_by_writer[writer] for writer in generated_by_writer])
        writer_pairs = list(zip(generated_sets, real_sets, strict=True))

        if scenario in PER_WRITER_SCENARIOS:
            fid_pairs = writer_pairs
        else:
            fid_pairs = [(list(chain.from_iterable(generated_sets)), list(chain.from_iterable(real_sets)))]
        fid_values = []
        kid_values = []
        for generated, real in fid_pairs:
            if min(len(generated), len(real)) > 1:  # One image has no covariance.
                generated_vectors = np.vstack([features.fid for features in generated])
                real_vectors = np.vstack([features.fid for features in real])
                fid_values.append(compute_fid(generated_vectors, real_vectors))
                kid_values.append(compute_kid(generated_vectors, real_vectors))
        hwd_values = []
        for generated, real in writer_pairs:
            generated_vectors = np.vstack([features.hwd for features in generated])
            real_vectors = np.vstack([features.hwd for features in real])
            hwd_values.append(compute_mean_distance(generated_vectors, real_vectors))

        scores = {"fid": fmean(fid_values), "kid": 100 * fmean(kid_values)} if fid_values else {}
        scores["hwd"] = fmean(hwd_values)
        return {name: round(value, 2) for name, value in scores.items()}

    def _select_real_keys(self, scenario: Scenario, items: Sequence[ProtocolItem]) -> dict[str, list[str]]:
        """Return the keys of each writer's real samples: the counterparts of `items`, or else the writer's split."""
        keys_by_writer = defaultdict(list)
        for item in items:
            if item.real:
                keys_by_writer[self.protocol.styles[item.style].writer].append(item.real)
        if scenario in PER_WRITER_SCENARIOS:
            for row in Dataset(self._dataset.path, "train" if scenario.endswith("-s") else "test").iter_rows():
                keys_by_writer[row.writer].append(row.key)
        return keys_by_writer

    def _get_real_features(self, key_sets: Sequence[list[str]]) -> list[list[_Features]]:
        """Return the features of the samples in each of `key_sets`. They are cached across scenarios."""
        cache = self._real_features_by_key
        new_keys = [key for keys in key_sets for key in keys if key not in cache]
        new_features = self._extract_features(new_keys, lambda key: self._load_crop(key).image)
        cache.update(zip(new_keys, new_features, strict=True))
        return [[cache[key] for key in keys] for keys in key_sets]

    def _extract_features[Source](
        self, sources: Sequence[Source], load_source: Callable[[Source], Image]
    ) -> Iterator[_Features]:
        for batch in _iter_batches(sources, "Extracting features"):
            images = list(map(load_source, batch))
            fid_features = self._fid_backbone.extract_features(images)
            hwd_features = self._hwd_backbone.extract_features(images)
            yield from map(_Features, fid_features, hwd_features)


def format_evaluation_table(result: dict[str, Any]) -> str:
    """Return the `result` of `Evaluator.score_images` as a Markdown table with notes."""
    rows = result["scenarios"]
    header = ["Scenario", "Images", *_COLUMN_TITLES.values()]
    body = [[name, f"{row['images']:,}", *(row.get(key, "-") for key in _COLUMN_TITLES)] for name, row in rows.items()]
    notes = [f"Tested on {result['tested_on']}."]
    notes += [f"{metric.upper()}: {network_name}." for metric, network_name in result["judges"].items()]
    if skipped_count := sum(row["left_out"] for row in rows.values()):
        notes.append(f"Items left out because the model lacks one of their graphemes: {skipped_count:,}.")
    return "\n".join([format_markdown_table(header, body), "", *notes])


def _iter_batches[Item](items: Sequence[Item], description: str) -> Iterator[Sequence[Item]]:
    """Yield batches of `items`, and show a progress bar with `description`."""
    with track_progress(description, len(items)) as advance:
        for batch in batched(items, _BATCH_SIZE):
            yield batch
            advance(len(batch))
