"""Error rates over graphemes."""

import pytest

from inkmill.generators.recognition.scores import ErrorRates

TRAINING_COUNTS = {"a": 5000, "b": 5000, "c": 5000, "ⲛ̄": 1}


@pytest.fixture
def error_rates():
    """Return the rates of 8 reference graphemes with one substitution, one deletion and one insertion."""
    return ErrorRates([("ⲙ̄ⲛ̄ϯ", "ⲙⲛ̄"), ("abc", "abc"), ("ab", "abb")])


def test_cer_counts_edits_per_grapheme(error_rates):
    assert error_rates.cer == 37.5


def test_ser_counts_lines_with_any_error(error_rates):
    assert error_rates.compute_metrics(TRAINING_COUNTS)["ser"] == 66.67


def test_long_tail_includes_rare_and_unseen_graphemes(error_rates):
    metrics = error_rates.compute_metrics(TRAINING_COUNTS)
    assert metrics["long_tail_count"] == 3
    assert metrics["long_tail_error"] == 66.67


@pytest.mark.parametrize(("grapheme", "expected_error"), [("ⲙ̄", 100), ("ⲛ̄", 0), ("ϯ", 100), ("b", 0)])
def test_grapheme_error_counts_substitutions_and_deletions(error_rates, grapheme, expected_error):
    assert error_rates.compute_metrics(TRAINING_COUNTS)["graphemes"][grapheme]["error"] == expected_error


def test_worst_lines_are_sorted_by_error_rate(error_rates):
    assert error_rates.get_worst_lines() == [(0, "ⲙⲛ̄"), (2, "abb")]


def test_only_the_20_worst_lines_are_retained():
    error_rates = ErrorRates(("a" * length, "a" * (length - 1)) for length in range(1, 31))
    assert [index for index, _ in error_rates.get_worst_lines()] == list(range(20))
