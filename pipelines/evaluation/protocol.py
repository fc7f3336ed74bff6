"""The evaluation protocol: each scenario's texts, their styles, and the real samples to compare them with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationError

from inkmill.generators.imitation.styles import STYLE_IMAGE_COUNT
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.plan import TextPlan
from inkmill.pipelines.evaluation.config import PER_WRITER_SCENARIOS, POOLED_SCENARIOS, EvaluationConfig, Scenario
from inkmill.shards import Config, InkmillError, Rng
from inkmill.shards.config import format_validation_error
from inkmill.shards.dataset import Dataset
from inkmill.shards.shard import Row
from inkmill.shards.text import canonicalise_label, count_graphemes, is_alphanumeric, read_text, split_graphemes

_MAX_LONG_TAIL_FREQUENCY = 0.004  # In the training split of IAM, this is about 1,000 occurrences.
_BALANCED_FRACTION = 0.25  # The balanced scenario uses this fraction of the corpus, with the most long-tail graphemes.
_CORPUS_SAMPLE_COUNT = 30_000
_MAX_GIBBERISH_LENGTH = 20
_MAX_WORD_LABEL_TOKENS = 3  # A label with more tokens counts as a line.

type _StyleRows = dict[str, list[Row]]  # These are the samples of each style of one writer, by the style's name.

FileStem = Annotated[str, Field(pattern=r"^[\w-]+$")]


class ProtocolItem(Config):
    """One image to generate.

    Attributes:
        id: The stem of the image's file, which is SCENARIO/ID.png.
        text: The text to write.
        style: The name of the `StyleSet` to imitate.
        real: The key of the real sample with this text and writer, if there is one.
    """

    id: FileStem
    text: Annotated[str, AfterValidator(canonicalise_label), Field(min_length=1)]
    style: FileStem
    real: str | None = None


class StyleSet(Config):
    """The `keys` of the samples by `writer` that a generator receives as its style input."""

    writer: str
    keys: list[str] = Field(min_length=1)


class EvaluationProtocol(Config):
    """The contents of protocol.json.

    Attributes:
        format_version: The version of this schema.
        dataset: The checksum of the dataset's shards.
        long_tail: The graphemes that are rare in the training split.
        styles: The style sets, by name.
        scenarios: The items of each scenario.
    """

    format_version: Literal[1] = 1
    dataset: str
    long_tail: list[str]
    styles: dict[FileStem, StyleSet]
    scenarios: dict[Scenario, list[ProtocolItem]]

    @classmethod
    def read(cls, path: Path, dataset: Dataset) -> Self:
        """Read the protocol file at `path`, and check that it belongs to `dataset`."""
        try:
            protocol = cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise InkmillError(f"{path} is not a protocol file: {format_validation_error(error)[:200]}") from None
        if protocol.dataset != dataset.checksum:
            raise InkmillError(f"{path} was made for another dataset than {dataset.path}.")
        items = [item for scenario_items in protocol.scenarios.values() for item in scenario_items]
        keys = {key for style in protocol.styles.values() for key in style.keys}
        keys |= {item.real for item in items if item.real}
        if unknown_keys := keys - {row.key for row in dataset.iter_rows()}:
            raise InkmillError(f"{path} names {min(unknown_keys)!r}, which is not a sample of {dataset.path}.")
        if unknown_styles := {item.style for item in items} - protocol.styles.keys():
            raise InkmillError(f"{path} names {min(unknown_styles)!r}, which is not one of its styles.")
        return protocol


def build_protocol(dataset_path: Path, config: EvaluationConfig) -> EvaluationProtocol:
    """Sample a protocol for the dataset at `dataset_path`, with the scenarios, sizes and seed of `config`."""
    builder = _ProtocolBuilder(dataset_path, config)
    scenarios = {name: builder.build_items(name) for name in config.scenarios}
    return EvaluationProtocol(
        dataset=Dataset(dataset_path).checksum,
        long_tail=sorted(builder.long_tail),
        styles=builder.styles,
        scenarios={name: items for name, items in scenarios.items() if items},
    )


class _ItemRequest(NamedTuple):
    text: str
    writer_styles: _StyleRows
    real_key: str | None = None


class _ProtocolBuilder:
    """Samples the items of scenarios, and collects the styles that they use in `styles`."""

    def __init__(self, dataset_path: Path, config: EvaluationConfig) -> None:
        self.styles: dict[str, StyleSet] = {}
        self._config = config
        self._train_rows = list(Dataset(dataset_path, "train").iter_rows())
        self._test_rows = list(Dataset(dataset_path, "test").iter_rows())
        counts = count_graphemes(row.text for row in self._train_rows)
        del counts[" "]
        self._alphabet = sorted(counts)
        max_count = _MAX_LONG_TAIL_FREQUENCY * counts.total()
        self.long_tail = {grapheme for grapheme, count in counts.items() if count < max_count}
        self._seen_writers = self._partition_styles(self._train_rows, "seen")
        self._unseen_writers = self._partition_styles(self._test_rows, "unseen")

    def build_items(self, scenario: Scenario) -> list[ProtocolItem]:
        """Return the items of `scenario`."""
        if scenario in PER_WRITER_SCENARIOS:
            return self._assign_styles(self._sample_vocabulary_requests(scenario))
        if scenario in ("balanced", "gibberish"):
            return self._assign_styles(self._sample_new_text_requests(scenario))
        return self._assign_styles(self._sample_test_requests(scenario))

    def _sample_vocabulary_requests(self, scenario: Scenario) -> list[_ItemRequest]:
        vocabulary, _, writer_kind = scenario.partition("-")
        words = sorted({row.text for row in self._train_rows}) if vocabulary == "iv" else self._corpus_texts
        # The seed omits `writer_kind`, so that seen and unseen writers get the same words.
        words = Rng(self._config.seed, vocabulary).shuffled(words)[: self._config.words]
        writers = self._seen_writers if writer_kind == "s" else self._unseen_writers
        return [_ItemRequest(word, styles) for styles in writers.values() for word in words]

    def _sample_new_text_requests(self, scenario: Scenario) -> list[_ItemRequest]:
        rng = Rng(self._config.seed, scenario)
        sample_text = self._sample_balanced_text if scenario == "balanced" else self._sample_gibberish
        writers = list(self._unseen_writers.values())
        return [_ItemRequest(sample_text(rng), rng.choice(writers)) for _ in range(self._config.count)]

    def _sample_test_requests(self, scenario: Scenario) -> list[_ItemRequest]:
        rows = self._test_rows
        if "long-tail" in scenario:
            rows = [row for row in rows if self._compute_long_tail_fraction(row.text) and _is_word(row.text)]
        max_count = self._config.test_count if scenario in POOLED_SCENARIOS else self._config.count
        rows = Rng(self._config.seed, scenario).shuffled(rows)[:max_count]
        return [_ItemRequest(row.text, self._unseen_writers[row.writer], row.key) for row in rows]

    def _partition_styles(self, rows: Sequence[Row], prefix: str) -> dict[str, _StyleRows]:
        """Divide each writer's `rows` into disjoint styles, whose names start with `prefix`."""
        rows_by_writer = defaultdict(list)
        for row in Rng(self._config.seed, prefix).shuffled(rows):
            rows_by_writer[row.writer].append(row)
        styles_by_writer = {}
        for writer_index, (writer, writer_rows) in enumerate(sorted(rows_by_writer.items())):
            size = max(1, min(STYLE_IMAGE_COUNT, len(writer_rows) // 2))
            starts = range(0, len(writer_rows) - size + 1, size)
            styles_by_writer[writer] = {
                f"{prefix}-{writer_index}-{style_index}": writer_rows[start : start + size]
                for style_index, start in enumerate(starts)
            }
        return styles_by_writer

    def _assign_styles(self, requests: Iterable[_ItemRequest]) -> list[ProtocolItem]:
        """Give each of `requests` its writer's first style that lacks its text. One with no such style is dropped."""
        items: list[ProtocolItem] = []
        for text, writer_styles, real_key in requests:
            for name, rows in writer_styles.items():
                if all(row.text != text for row in rows):
                    self.styles.setdefault(name, StyleSet(writer=rows[0].writer, keys=[row.key for row in rows]))
                    items.append(ProtocolItem(id=f"{len(items):06d}", text=text, style=name, real=real_key))
                    break
        return items

    def _compute_long_tail_fraction(self, text: str) -> float:
        graphemes = split_graphemes(text)
        return sum(grapheme in self.long_tail for grapheme in graphemes) / len(graphemes)

    @cached_property
    def _corpus_texts(self) -> list[str]:
        """Sorted words or lines, whichever the dataset has, that are in its alphabet and are no training label."""
        word_label_count = sum(len(row.text.split()) <= _MAX_WORD_LABEL_TOKENS for row in self._train_rows)
        unit = "line" if word_label_count < len(self._train_rows) / 2 else "word"
        text_plan = TextPlan(Recipe(text=self._config.text, language=self._config.language, unit=unit))
        source = text_plan.create_source(set(), "")
        rng = Rng(self._config.seed, "corpus")
        sampled_texts = {canonicalise_label(source.sample_text(rng)) for _ in range(_CORPUS_SAMPLE_COUNT)}
        new_texts = sampled_texts - {row.text for row in self._train_rows}
        allowed_graphemes = {" ", *self._alphabet}
        texts = sorted(text for text in new_texts if allowed_graphemes.issuperset(split_graphemes(text)))
        if not texts:
            raise InkmillError("The corpus has no new word in the dataset's alphabet. Pass --text or --language.")
        return texts

    @cached_property
    def _texts_by_rarity(self) -> list[str]:
        """The corpus texts, from the highest fraction of long-tail graphemes to the lowest."""
        texts = sorted(self._corpus_texts, key=self._compute_long_tail_fraction, reverse=True)
        return [text for text in texts if _is_word(text)] or texts

    def _sample_balanced_text(self, rng: Rng) -> str:
        texts = self._texts_by_rarity
        return texts[rng.randrange(1 + int(_BALANCED_FRACTION * len(texts)))]

    def _sample_gibberish(self, rng: Rng) -> str:
        """Return uniformly sampled graphemes. Their count is chi-squared with 8 degrees of freedom, up to 20."""
        while True:
            length = int(np.ceil(-2 * sum(np.log(1 - rng.uniform()) for _ in range(4))))
            if length <= _MAX_GIBBERISH_LENGTH:
                return canonicalise_label("".join(rng.choice(self._alphabet) for _ in range(max(1, length))))


def _is_word(text: str) -> bool:
    return any(is_alphanumeric(char) for char in text)
