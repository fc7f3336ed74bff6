"""The texts of `--pattern`."""

import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_tar_labels

from inkmill.generators.text.pattern import Patterns
from inkmill.shards import InkmillError, Rng
from inkmill.shards.text import split_graphemes

_ATOMS = st.sampled_from(
    [
        "a",
        "é",
        r"\d",
        r"\.",
        r"\(",
        r"\$",
        "[A-Fx]",
        r"[\d/]",
        r"[\--/]",
        "[]a]",
        "[a-]",
        "-",
        r"\u2c9b",
        "(?:ⲛ̄)",
        "(?:[कख][ािी]?)",
        "(?:क्[षत])",
        r"(?:ⲙ\u0304?)",
        "(?:ب[َ-ِ])",
    ]
)
_REPEATS = st.sampled_from(["", "?", "+", "*", "+?", "{2}", "{1,2}", "{,2}"])
_EXPRESSIONS = st.recursive(
    st.builds(str.__add__, _ATOMS, _REPEATS),
    lambda parts: st.builds("{}{}".format, parts, parts) | st.builds("({}|{})?".format, parts, parts),
    max_leaves=8,
)


@given(st.builds(str.format, st.sampled_from(["{}", "^{}$", r"\A{}|x$"]), _EXPRESSIONS), st.integers())
def test_sample_matches_expression_and_declared_graphemes(expression, seed):
    patterns = Patterns([expression])
    text = patterns.sample_text(None, Rng(seed))
    assert re.fullmatch(expression, text)
    assert set(split_graphemes(text)) <= patterns.graphemes


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("^[12]$", {"1", "2"}),
        ("[ािी]", {"ा", "ि", "ी"}),
        ("क[ािी]", {"का", "कि", "की"}),
        ("क(ा|ि)?", {"क", "का", "कि"}),
        ("[ⲛ̄ⲙ̄ⲁ]", {"ⲛ̄", "ⲙ̄", "ⲁ"}),
        (r"[ae]\u0304?", {"a", "e", "ā", "ē"}),
    ],
)
def test_pattern_samples_exactly_its_language(pattern, expected):
    patterns = Patterns([pattern])
    assert {patterns.sample_text(None, Rng(seed)) for seed in range(60)} == expected == patterns.graphemes


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"\d{4}$", r"\d{4}"),
        (r"<date %d\.%m\.%Y>", r"\d\d\.\d\d\.1[89]\d\d"),
        (r"<date %d[./]%Y\)? 1850-1850>", r"\d\d[./]1850\)?"),
    ],
)
def test_samples_omit_metacharacters(pattern, expected):
    patterns = Patterns([pattern])
    texts = [patterns.sample_text(None, Rng(seed)) for seed in range(20)]
    assert [text for text in texts if not re.fullmatch(expected, text)] == []


@pytest.mark.parametrize("options", [[], pytest.param(["--generator", "vatr", "--no-gate"], marks=pytest.mark.slow)])
@pytest.mark.slow
def test_too_wide_error_names_limit_and_width(command, options):
    message = command("make", "out", "--pattern", "W{400}", "--height", 256, "--count", 1, *options, fails=True)
    assert re.search(r"\d,\d{3} pixels", message)
    assert "--height 256" in message
    assert "32,000" in message


def test_date_field_samples_valid_dates_in_year_range():
    patterns = Patterns(["<date %d %b %Y 1899-1900>"])
    dates = [datetime.strptime(patterns.sample_text(None, Rng(seed)), "%d %b %Y") for seed in range(300)]
    assert {date.year for date in dates} == {1899, 1900}
    assert {date.month for date in dates} == set(range(1, 13))


def test_number_fields_are_bounded_and_padded():
    patterns = Patterns(["<ROMAN 4-4> <roman 1994-1994> <008-11>"])
    texts = {patterns.sample_text(None, Rng(seed)) for seed in range(60)}
    assert texts == {f"IV mcmxciv {digits}" for digits in ("008", "009", "010", "011")}


def test_balanced_labels_match_their_patterns(command, tmp_path):
    pattern_args = "--pattern", r"MS <007-120>", "--pattern", "[a-h]{2}"
    command("make", "out", *pattern_args, "--count", 100, "--min-count", 10, "--workers", 1)
    labels = read_tar_labels(tmp_path / "out")
    assert [label for label in labels if not re.fullmatch(r"MS [01]\d\d|[a-h]{2}", label)] == []
    assert min("".join(labels).count(char) for char in "MS0123456789abcdefgh") >= 10


def test_word_field_samples_corpus(command, tmp_path):
    (tmp_path / "goods.txt").write_text("salt\nwool")
    command("make", "out", "--pattern", "<1-2> lb <word>", "--text", "goods.txt", "--count", 30, "--workers", 1)
    assert set(read_tar_labels(tmp_path / "out")) == {"1 lb salt", "2 lb salt", "1 lb wool", "2 lb wool"}


@pytest.mark.parametrize(
    "pattern",
    [
        "(a",
        "a)",
        "[z-a]",
        "[^a]",
        r"\w",
        "*",
        "a{3,1}",
        "<9-1>",
        "<date %Q 1-2>",
        "(a{99}){99}",
        "(" * 99,
        "",
        "$1",
        "a^",
        r"(a)\1",
        "a(?=b)",
        r"a\n",
        "[ⲁ̄-ⲱ̄]",
    ],
)
def test_invalid_pattern_error_names_pattern(pattern):
    with pytest.raises(InkmillError, match=re.escape(f"pattern {pattern[:80]}")):
        Patterns([pattern])
