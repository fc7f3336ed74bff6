"""`inkmill make`: build the dataset that a recipe describes, with any registered generator."""

import copy
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from inkmill.generators.protocol import Generator, SampleRequest, format_sample_key
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.balance import SplitLabels, balance_labels, compute_default_min_count, make_no_writer_error
from inkmill.generators.text.plan import TextPlan
from inkmill.generators.training.gpus import count_gpus
from inkmill.shards import Manifest, Sample, SkippedItem, Split, deduplicate_attributions
from inkmill.shards.building.build import DEFAULT_MAX_SHARD_SAMPLES, DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.execution.parallel import prestart_workers
from inkmill.shards.manifest import DEFAULT_LIBRARIES
from inkmill.shards.shard import count_skips
from inkmill.shards.storage.files import parse_path
from inkmill.shards.text import count_graphemes
from inkmill.shards.text.normalizer import read_text_normalizer

REQUEST_BATCH_SIZE = 1024  # The number of requests in one call of `Generator.write_samples`.
_NO_WRITER_REASON = "redrawn: no one writer has all the text's graphemes"
_EMPTY_LABEL_REASON = "label that the rules leave empty"


def make(
    output_directory: Path | str,
    recipe: Recipe,
    workers: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
) -> Manifest:
    """Write the dataset that `recipe` describes, and return its manifest.

    Args:
        output_directory: A path or URL. An unfinished or damaged copy of the same dataset there is completed.
        recipe: The options that determine the samples.
        workers: The number of local worker processes. The default is one for each core, or one for each GPU if the
            generator runs on GPUs.
        scheduler: The address of a Dask scheduler, whose workers are used instead of local ones.
        replace: Whether a different dataset in `output_directory` may be replaced.
    """
    recipe.check_unused_options()
    spec = recipe.generator_spec
    if spec.uses_gpus and not (workers or scheduler):
        workers = count_gpus(recipe.device) or None

    # No worker is started early for a cluster, or with `verbatim`, where the count is unknown until the text is read.
    expected_shard_count = 0
    if not (scheduler or recipe.verbatim):
        expected_shard_count = len(_compute_shard_ranges(recipe, recipe.count))
    with prestart_workers(expected_shard_count, workers, __name__, *spec.preloaded_modules):
        output_path = parse_path(output_directory)
        plan = Synthesiser(recipe, workers).create_plan()
        return build_dataset(output_path, plan, workers, scheduler, replace)


def open_generator(recipe: Recipe, graphemes: Sequence[str], worker_count: int | None = None) -> Generator:
    """Open the generator of `recipe` for `graphemes`. Opening may use up to `worker_count` processes."""
    spec = recipe.generator_spec
    entry_point = spec.load_entry_point()
    if spec.opens_in_parallel:
        return entry_point(graphemes, recipe, worker_count=worker_count)
    return entry_point(graphemes, recipe)


def _compute_shard_ranges(recipe: Recipe, sample_count: int) -> list[range]:
    max_shard_sizes = recipe.generator_spec.max_shard_sizes
    max_shard_size = max_shard_sizes[recipe.unit] if max_shard_sizes else DEFAULT_MAX_SHARD_SAMPLES
    return compute_shard_ranges(sample_count, recipe.shard_size, max_shard_size)


class Synthesiser:
    """Opens a recipe's generator and balances its labels, so that any sample can then be rendered by its index.

    Args:
        recipe: The options that determine the samples.
        worker_count: The maximum number of processes that opening the generator may use.
    """

    def __init__(self, recipe: Recipe, worker_count: int | None = None) -> None:
        self.recipe = recipe
        self.skip_hint = recipe.generator_spec.skip_hint
        text_plan = TextPlan(recipe)
        self._has_spaces = text_plan.has_spaces
        self._normalizer = read_text_normalizer(recipe.normalise)

        sample_count = len(text_plan.lines) or recipe.count  # With `verbatim`, each line is one sample.
        generator = open_generator(recipe.model_copy(update={"count": sample_count}), text_plan.graphemes, worker_count)
        self._generator = generator
        self.text_source = text_plan.create_source(generator.missing_graphemes, generator.missing_hint)
        self._attributions = deduplicate_attributions(
            [*generator.attributions, *text_plan.attributions, *self._normalizer.attributions]
        )
        for line in text_plan.lines:
            if not generator.can_write(line):
                raise make_no_writer_error(line)

        self._split_sizes = recipe.compute_split_sizes(sample_count)
        self._labels = self._create_split_labels(text_plan.lines)
        self._min_count = self._resolve_min_count()
        self._labels["train"], self._unbalanced_counts = balance_labels(
            self._labels["train"], self.text_source, self._min_count
        )

    def _create_split_labels(self, verbatim_lines: Sequence[str]) -> dict[Split, SplitLabels]:
        """Return each split's unbalanced labels. Any `verbatim_lines` fill the splits in order."""
        labels = {}
        start = 0
        for split, size in self._split_sizes.items():
            split_lines = verbatim_lines[start : start + size]
            labels[split] = SplitLabels(
                self.text_source.sample_text, self._generator.can_write, self.recipe.seed, split, size, split_lines
            )
            start += size
        return labels

    def _resolve_min_count(self) -> int:
        """Return the count that balancing guarantees for each grapheme in the training split."""
        if self.recipe.verbatim:
            return 0
        if self.recipe.min_count is not None:
            return self.recipe.min_count
        if self.recipe.pattern:
            return 0
        return compute_default_min_count(self._split_sizes["train"], self.text_source.charset)

    def get_charset(self) -> list[str]:
        """Return the graphemes that the labels may hold after normalisation, with the space first if it is one."""
        charset = self.text_source.charset
        if self._normalizer:
            charset = sorted(count_graphemes(map(self._normalizer, charset)).keys() - {" "})
        if self._has_spaces:
            return [" ", *charset]
        return list(charset)

    def create_plan(self) -> DatasetPlan[range]:
        """Return the plan from which `build_dataset` writes the shards."""
        resolved_options = {"count": sum(self._split_sizes.values()), "min_count": self._min_count}
        libraries = list(DEFAULT_LIBRARIES)
        if self.recipe.generator_spec.uses_torch:
            libraries.append("torch")
        # The minimum count applies to the rendered text, so it cannot be checked on labels that rules have changed.
        min_grapheme_counts: dict[str, int] = {}
        if not self._normalizer:
            min_grapheme_counts = dict.fromkeys(self.text_source.visible_graphemes, self._min_count)
        return DatasetPlan(
            command="make",
            recipe=self.recipe.to_portable_dict() | resolved_options,
            parts={split: _compute_shard_ranges(self.recipe, size) for split, size in self._split_sizes.items()},
            generate_samples=self.render_samples,
            image_format=self.recipe.image_format,
            modules=[__name__, *self._generator.modules],
            attributions=self._attributions,
            inputs=self.text_source.charset,
            skip_summaries=count_skips(self._generator.skipped_items + self.text_source.skipped_items),
            min_grapheme_counts=min_grapheme_counts,
            unbalanced_counts=self._unbalanced_counts,
            libraries=libraries,
            skip_hint=self.skip_hint,
        )

    def render_samples(self, split: Split, indices: range) -> Iterator[Sample | SkippedItem]:
        """Yield the samples of `split` at `indices`, and a `SkippedItem` for each rejected label or image."""
        for batch_indices in batched(indices, REQUEST_BATCH_SIZE):
            requests = []
            for index in batch_indices:
                text, rejected_count = self._labels[split].get_label(index)
                requests.append(SampleRequest(format_sample_key(split, index), text))
                for _ in range(rejected_count):
                    yield SkippedItem(_NO_WRITER_REASON)
            items = self._generator.write_samples(split, requests)
            if self._normalizer:
                items = map(self._normalize_label, items)
            yield from items

    def _normalize_label(self, item: Sample | SkippedItem) -> Sample | SkippedItem:
        """Apply the rules to the label of `item`. Its image keeps the original letter forms, as a manuscript does."""
        if isinstance(item, SkippedItem):
            return item
        label = self._normalizer(item.text)
        if not label:
            return SkippedItem(_EMPTY_LABEL_REASON)
        return copy.replace(item, text=label)
