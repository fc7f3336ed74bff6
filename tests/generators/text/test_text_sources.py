"""Reading corpora and word lists, and sampling words and lines from them."""

import unicodedata
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import compute_file_digests, read_tar_labels

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.text import corpus
from inkmill.generators.text.plan import TextPlan
from inkmill.generators.text.sources import Passages
from inkmill.shards import InkmillError, Rng
from inkmill.shards.text import canonicalise_label, count_graphemes, split_graphemes

ACCENTED_TEXT = "Déjà vu über den Dächern\nnaïve façade für señor\nEin Tag wie jeder andere\n"
MARKED_GRAPHEMES = ["ⲁ", "ⲛ\u0304", "ⲙ\ufe24", "ⲧ\ufe25", "ⲓ\u0308", "क्षि"]
MARKED_TEXTS = st.lists(st.sampled_from([*MARKED_GRAPHEMES, " ", "\n"]), min_size=1, max_size=200).map("".join)


def sample_texts(count=300, **settings):
    source = TextPlan(Recipe(**settings)).create_source(set(), None)
    return [source.sample_text(Rng(seed)) for seed in range(count)]


def write_corpus(directory, text, encoding="utf-8"):
    path = directory / "text.txt"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("settings", [{"count": 10}, {"verbatim": True}])
def test_dataset_is_independent_of_bom_line_ends_and_normal_form(tmp_path, settings):
    variant = "\ufeff\n" + unicodedata.normalize("NFD", ACCENTED_TEXT)
    variant = variant.replace("\n", " \r\n\r\n").replace("vu ", "vu\u00a0\t\u200b")
    for name, text in (("canonical", ACCENTED_TEXT), ("variant", variant)):
        make(tmp_path / name, Recipe(text=write_corpus(tmp_path, text), unit="line", **settings), workers=1)
    assert compute_file_digests(tmp_path / "variant") == compute_file_digests(tmp_path / "canonical")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_wrong_encoding_error_names_file_and_utf8(tmp_path, encoding):
    with pytest.raises(InkmillError, match=r"text\.txt.*UTF-8"):
        corpus.read_corpus(write_corpus(tmp_path, ACCENTED_TEXT, encoding))


def test_verbatim_writes_each_line_once_in_order(tmp_path):
    lines = ['a/b: "c".', "=1+1", "<b>", "007", "NA", "007"]
    recipe = Recipe(text=write_corpus(tmp_path, "\n\n".join(lines)), verbatim=True, shard_size=4)
    make(tmp_path / "output", recipe, workers=1)
    assert read_tar_labels(tmp_path / "output") == lines


def test_overlong_verbatim_line_error_names_line_and_limit(tmp_path):
    with pytest.raises(InkmillError, match=r"line 2 .* 400"):
        make(tmp_path / "output", Recipe(text=write_corpus(tmp_path, "a\n" + "b" * 401), verbatim=True))


@given(MARKED_TEXTS.filter(str.strip), st.integers(4, 40), st.integers())
def test_passages_are_cut_at_grapheme_boundaries(text, mean_length, seed):
    text = "\n".join(filter(None, map(canonicalise_label, text.split("\n"))))
    line = Passages(text, mean_length).sample_line(Rng(seed))
    assert line
    assert line == canonicalise_label(line)
    assert line in text
    assert set(split_graphemes(line)) <= set(split_graphemes(text))


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"])).map(canonicalise_label)))
def test_count_graphemes_agrees_with_split_graphemes(labels):
    assert count_graphemes(labels) == Counter(grapheme for label in labels for grapheme in split_graphemes(label))


@pytest.mark.parametrize(("unit", "min_length", "max_length"), [("line", 10, 60), ("word", 1, 10)])
def test_corpus_without_spaces_gives_samples_of_bounded_length(tmp_path, unit, min_length, max_length):
    path = write_corpus(tmp_path, "ⲁⲛ\u0304ⲟⲕⲡⲉⲙ\ufe24ⲛ\ufe25" * 500)
    lengths = [len(split_graphemes(text)) for text in sample_texts(text=path, unit=unit)]
    assert min(lengths) >= min_length
    assert max(lengths) <= max_length


def test_no_spaces_joins_words_and_breaks_lines_within_them(tmp_path):
    lines = sample_texts(text=write_corpus(tmp_path, "ⲁⲩⲱ ⲡⲉϫⲁϥ ⲛⲁⲩ " * 50), unit="line", spaces=False)
    assert all(line in "ⲁⲩⲱⲡⲉϫⲁϥⲛⲁⲩ" * 50 for line in lines)
    assert len({line[0] for line in lines}) > 5  # The words have only three different initials.


def test_word_list_is_joined_into_lines(tmp_path):
    lines = sample_texts(text=write_corpus(tmp_path, "alpha\nbeta\ngamma\n"), unit="line")
    assert {word for line in lines for word in line.split()} == {"alpha", "beta", "gamma"}
    assert all(" " in line for line in lines)


def test_excerpt_spans_large_corpus_and_keeps_rare_graphemes(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_EXCERPT_LENGTH", 300_000)
    path = write_corpus(tmp_path, "first words\n" * 50_000 + "one ϯ here\n" + "last words\n" * 50_000)
    excerpt = corpus.read_corpus(path).text
    assert len(excerpt) < 310_000
    assert "one ϯ here" in excerpt
    assert 0.5 < excerpt.count("first") / excerpt.count("last") < 2


def test_repeated_mark_is_deduplicated(tmp_path):
    assert set(sample_texts(text=write_corpus(tmp_path, "ⲛ\u0307\u0307ⲁ"))) == {"ⲛ\u0307ⲁ"}


def test_language_words_include_capitals_digits_and_punctuation():
    words = sample_texts(2000, language="de")
    assert any(word.istitle() for word in words)
    assert any(word.isdigit() for word in words)
    assert any(word.endswith(",") for word in words)


def test_greek_words_end_in_final_sigma():
    final_letters = {word[-1] for word in sample_texts(2000, language="el")}
    assert "ς" in final_letters
    assert "σ" not in final_letters


def test_unknown_language_error_names_code():
    with pytest.raises(InkmillError, match="'cy'"):
        sample_texts(language="cy")
