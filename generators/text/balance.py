"""The labels of one split, balanced so that every grapheme reaches a minimum count.

Most labels are natural: they are sampled from the text source. A top-up is a label into which rare graphemes were
inserted. Top-ups replace natural labels at evenly spaced indices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from inkmill.generators.text.plan import TextSource
from inkmill.generators.text.sources import MAX_WORD_LENGTH
from inkmill.shards import InkmillError, Rng, Split
from inkmill.shards.text import (
    canonicalise_label,
    count_graphemes,
    format_graphemes,
    is_letter,
    is_uppercase,
    split_graphemes,
    split_words,
)

_MAX_SAMPLING_ATTEMPTS = 1000
_MAX_PATTERN_ATTEMPTS = 100_000  # This many texts of a pattern are searched for one that contains a rare grapheme.
_MAX_INSERTION_ATTEMPTS = 20
_MAX_GROUP_ATTEMPTS = 4  # Later insertion attempts insert only the first rare grapheme of a group.
_MAX_EXAMPLE_WORDS = 200  # This many vocabulary words are indexed for each rare grapheme.
_MAX_SHORT_WORD_LENGTH = 16  # A longer run of graphemes is probably several words without spaces.
_TOP_UP_FRACTION = 0.2  # If top-ups would exceed this fraction of the samples, each gets several rare graphemes.
_MAX_GRAPHEMES_PER_TOP_UP = 8


@dataclass(frozen=True)
class SplitLabels:
    """The labels of a split, computed from their index so that no list of them is stored.

    Attributes:
        sample_text: Samples one natural word or line.
        can_write: Returns whether some writer of the generator has every grapheme of a text.
        seed: The seed of the recipe.
        split: The name of the split, which is part of each label's seed.
        count: The number of samples in the split.
        explicit_labels: Labels that are spaced evenly among the natural ones: the top-ups, or every label with
            `--verbatim`.
    """

    sample_text: Callable[[Rng], str]
    can_write: Callable[[str], bool]
    seed: int
    split: Split
    count: int
    explicit_labels: Sequence[str] = ()

    def get_label(self, index: int) -> tuple[str, int]:
        """Return the label at `index`, and the number of texts that were rejected for it by `can_write`.

        At an `index` of `count` or more, the natural labels continue and `explicit_labels` repeat.
        """
        explicit_count = len(self.explicit_labels)
        explicit_index = index * explicit_count // self.count
        next_explicit_index = (index + 1) * explicit_count // self.count
        if next_explicit_index > explicit_index:
            return self.explicit_labels[explicit_index % explicit_count], 0
        return self.sample_natural_label(index - explicit_index)

    def sample_natural_label(self, key: int | str) -> tuple[str, int]:
        """Return the natural label that is seeded by `key`, and the number of texts that were rejected for it."""
        rng = Rng(self.seed, self.split, key, "text")
        for attempt in range(_MAX_SAMPLING_ATTEMPTS):
            text = canonicalise_label(self.sample_text(rng))
            if text and self.can_write(text):
                return text, attempt
        raise make_no_writer_error(text)


def make_no_writer_error(text: str) -> InkmillError:
    """Return the error for a `text` whose graphemes are not all covered by any single writer."""
    hint = (
        "add a font that has them, or --fonts unifont; if the writers come from --styles, give one of them more lines"
    )
    return InkmillError(f"no one font or writer has all the graphemes of {text!r}; {hint}")


def compute_default_min_count(sample_count: int, charset: Sequence[str]) -> int:
    """Return the count, at most 400, that a quarter of `sample_count` samples can give each grapheme of `charset`."""
    return min(400, sample_count // (4 * len(charset)))


def balance_labels(labels: SplitLabels, source: TextSource, min_count: int) -> tuple[SplitLabels, dict[str, int]]:
    """Add top-ups to `labels` until each visible grapheme of `source` occurs at least `min_count` times.

    Returns:
        The balanced labels, and the estimated count of each grapheme without top-ups.

    Raises:
        InkmillError: `labels.count` is too small for `min_count`.
    """
    if not min_count:
        return labels, {}
    # Only a prefix of the natural labels is counted. The others can only add, so `min_count` holds at any size.
    prefix_length = min(labels.count, max(10_000, 100 * min_count))
    natural_labels = [labels.sample_natural_label(index)[0] for index in range(prefix_length)]
    counts = count_graphemes(natural_labels)
    unbalanced_counts = {grapheme: round(count * labels.count / prefix_length) for grapheme, count in counts.items()}
    rare_graphemes = [grapheme for grapheme in source.visible_graphemes if counts[grapheme] < min_count]
    deficit = sum(min_count - counts[grapheme] for grapheme in rare_graphemes)
    group_size = min(_MAX_GRAPHEMES_PER_TOP_UP, 1 + int(deficit / (_TOP_UP_FRACTION * labels.count)))
    example_words = _index_example_words(source.vocabulary, rare_graphemes)

    top_ups: list[str] = []
    while rare_graphemes:
        queue = Rng(labels.seed, len(top_ups), "queue").shuffled(rare_graphemes)
        pending_graphemes = (grapheme for grapheme in queue if counts[grapheme] < min_count)  # This filter is lazy.
        while group := list(islice(pending_graphemes, group_size)):
            if len(top_ups) == labels.count:
                raise InkmillError(
                    f"{labels.count:,} samples are too few for {min_count:,} of each grapheme, such as"
                    f" {format_graphemes(group)}; lower --min-count, or raise --count:"
                    f" {min_count * len(source.charset):,} training samples are enough"
                )
            if source.is_fixed:
                top_up = _search_top_up(labels, len(top_ups), group[0])
            else:
                top_up = _build_top_up(labels, source, len(top_ups), group, example_words)
            top_ups.append(top_up)
            counts.update(split_graphemes(top_up))
            if len(natural_labels) + len(top_ups) > labels.count:
                counts.subtract(split_graphemes(natural_labels.pop()))
        rare_graphemes = [grapheme for grapheme in source.visible_graphemes if counts[grapheme] < min_count]
    return replace(labels, explicit_labels=Rng(labels.seed, "order").shuffled(top_ups)), unbalanced_counts


def _index_example_words(vocabulary: Sequence[str], graphemes: Sequence[str]) -> dict[str, list[str]]:
    """Return the first words of `vocabulary` that contain each of `graphemes`."""
    example_words: dict[str, list[str]] = {grapheme: [] for grapheme in graphemes}
    incomplete_graphemes = set(graphemes)
    for word in vocabulary:
        for grapheme in incomplete_graphemes.intersection(split_graphemes(word)):
            example_words[grapheme].append(word)
            if len(example_words[grapheme]) == _MAX_EXAMPLE_WORDS:
                incomplete_graphemes.remove(grapheme)
    return example_words


def _search_top_up(labels: SplitLabels, top_up_index: int, grapheme: str) -> str:
    """Return an unmodified natural label that contains `grapheme`, by rejection sampling."""
    for attempt in range(_MAX_PATTERN_ATTEMPTS):
        text, _ = labels.sample_natural_label(f"{top_up_index}.{attempt}")
        if grapheme in split_graphemes(text):
            return text
    raise InkmillError(
        f"none of {_MAX_PATTERN_ATTEMPTS:,} texts of the pattern contains {format_graphemes([grapheme])};"
        " pass --min-count 0"
    )


def _build_top_up(
    labels: SplitLabels, source: TextSource, top_up_index: int, group: list[str], example_words: dict[str, list[str]]
) -> str:
    """Return a natural label with the graphemes of `group` inserted. Only `group[0]` is guaranteed to be present."""
    for attempt in range(_MAX_INSERTION_ATTEMPTS):
        rng = Rng(labels.seed, top_up_index, attempt, "plant")
        natural_label, _ = labels.sample_natural_label(f"{top_up_index}.{attempt}")
        words = [split_graphemes(word) for word in split_words(natural_label)]
        for grapheme in reversed(group if attempt < _MAX_GROUP_ATTEMPTS else group[:1]):
            examples = example_words.get(grapheme, ())
            word = rng.choice(words)
            # A real word replaces `word` if there are enough examples for variety. Otherwise `word` is edited.
            if len(word) <= MAX_WORD_LENGTH and (example := source.sample_example(grapheme, rng)):
                word[:] = split_graphemes(example)
            elif len(word) <= _MAX_SHORT_WORD_LENGTH and rng.bernoulli(min(0.9, len(examples) / 20)):
                word[:] = split_graphemes(rng.choice(examples))
            else:
                _insert_grapheme(word, grapheme, rng)
        text = canonicalise_label(" ".join(map("".join, words)))
        if group[0] in split_graphemes(text) and labels.can_write(text):
            return text
    # The fallback is the grapheme alone. A dependent vowel sign cannot stand alone, so it gets a base letter.
    for prefix in ["", *source.visible_graphemes]:
        if labels.can_write(prefix + group[0]):
            return prefix + group[0]
    return group[0]


def _insert_grapheme(word: list[str], grapheme: str, rng: Rng) -> None:
    """Edit `word` in place so that it contains `grapheme`, at an index that is plausible for its category."""
    is_short_word = len(word) <= _MAX_SHORT_WORD_LENGTH
    if is_short_word and is_uppercase(grapheme) and rng.bernoulli(0.8):
        word[0] = grapheme
    elif is_letter(grapheme):
        word[rng.randrange(len(word))] = grapheme
    elif is_short_word and rng.bernoulli(0.5):
        word.append(grapheme)
    else:
        word.insert(rng.randrange(len(word) + 1), grapheme)
