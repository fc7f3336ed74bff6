"""Balancing raises every grapheme to `--min-count`, and otherwise preserves the distribution of the text."""

from collections import Counter

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_tar_labels

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.balance import SplitLabels, balance_labels
from inkmill.generators.text.plan import TextPlan, TextSource
from inkmill.generators.text.sources import Lexicon, RandomLines
from inkmill.shards import InkmillError, Rng
from inkmill.shards.text import canonicalise_label

RARE_LETTER = "ϯ"
SAMPLE_COUNT = 400
MIN_COUNT = 60


def count_clusters(labels):
    """Count the grapheme clusters of `labels` without inkmill's own segmentation."""
    return Counter(cluster for label in labels for cluster in regex.findall(r"\X", label))


def generate_balanced_labels(source, sample_count, min_count, seed=0):
    labels = SplitLabels(source.sample_text, lambda text: True, seed, "train", sample_count)
    balanced_labels, _ = balance_labels(labels, source, min_count)
    return [balanced_labels.get_label(index)[0] for index in range(sample_count)]


@pytest.fixture(scope="module")
def balanced_dataset(tmp_path_factory):
    """Return a corpus in which `RARE_LETTER` occurs once, and the manifest and the labels of a dataset of it."""
    directory = tmp_path_factory.mktemp("balanced")
    rng = Rng("corpus")
    words = ["".join(rng.choice("ⲁⲁⲁⲉⲉⲛⲧⲟ") for _ in range(5)) for _ in range(2000)]
    words.insert(900, f"ⲁ{RARE_LETTER}ⲟ")
    text = " ".join(words)
    (directory / "text.txt").write_text(text, "utf-8")
    recipe = Recipe(
        text=directory / "text.txt", fonts=["unifont"], unit="line", count=SAMPLE_COUNT, min_count=MIN_COUNT, height=32
    )
    manifest = make(directory / "output", recipe, workers=1)
    return text, manifest, read_tar_labels(directory / "output")


@pytest.mark.slow
def test_rare_letter_reaches_min_count_in_written_shards(balanced_dataset):
    _, _, labels = balanced_dataset
    assert len(labels) == SAMPLE_COUNT
    assert MIN_COUNT <= count_clusters(labels)[RARE_LETTER] < 1.1 * MIN_COUNT


def test_manifest_records_balanced_and_unbalanced_counts(balanced_dataset):
    _, manifest, labels = balanced_dataset
    assert manifest.charset[RARE_LETTER]["train"] == count_clusters(labels)[RARE_LETTER]
    assert manifest.unbalanced.get(RARE_LETTER, 0) < 0.1 * MIN_COUNT


def test_rare_letter_occurs_in_varied_words(balanced_dataset):
    _, _, labels = balanced_dataset
    assert len({word for label in labels for word in label.split() if RARE_LETTER in word}) > MIN_COUNT / 2


def test_labels_without_rare_letter_are_corpus_passages(balanced_dataset):
    text, _, labels = balanced_dataset
    natural_labels = [label for label in labels if RARE_LETTER not in label]
    assert len(natural_labels) > SAMPLE_COUNT / 2
    assert all(label in text for label in natural_labels)


def test_unreachable_min_count_fails_before_writing(tmp_path):
    with pytest.raises(InkmillError, match="--count"):
        make(tmp_path / "output", Recipe(count=20, min_count=50))
    assert not (tmp_path / "output").exists()


@settings(max_examples=30)
@given(st.integers(60, 400), st.integers(1, 6), st.booleans(), st.integers())
def test_every_grapheme_reaches_min_count(sample_count, min_count, is_line_unit, seed):
    lexicon = Lexicon({"abab": 50, "ba": 20, "cab": 1})
    charset = ["a", "b", "c", "Q", "7", "n\u0304", "."]
    sample_text = RandomLines(lexicon, 20, " ").sample_line if is_line_unit else lexicon.sample_word
    source = TextSource(charset, sample_text, lexicon.vocabulary, skipped_items=[])
    counts = count_clusters(generate_balanced_labels(source, sample_count, min_count, seed))
    assert min(counts[grapheme] for grapheme in charset) >= min_count


@pytest.mark.slow
def test_balancing_preserves_letter_frequencies_of_coptic_corpus(real_data):
    path = real_data / "coptic-text" / "running.CC-BY-4.0.txt"
    text_plan = TextPlan(Recipe(text=path, unit="line", spaces=False))
    source = text_plan.create_source(set(), None)
    label_counts = count_clusters(generate_balanced_labels(source, sample_count=20_000, min_count=50))
    corpus_counts = count_clusters([canonicalise_label(path.read_text("utf-8"))])
    del corpus_counts[" "]

    # A mark that follows a space, and a repeated mark, are typing errors in the corpus.
    valid_graphemes = {cluster for cluster in corpus_counts if cluster[0] != " " and len(set(cluster)) == len(cluster)}
    assert set(source.charset) >= valid_graphemes
    assert min(label_counts[grapheme] for grapheme in source.charset) >= 50
    for letter, corpus_count in corpus_counts.most_common(15):
        expected_frequency = corpus_count / corpus_counts.total()
        assert label_counts[letter] / label_counts.total() == pytest.approx(expected_frequency, rel=0.05)
