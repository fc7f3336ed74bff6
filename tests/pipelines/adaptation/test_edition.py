"""Matching predictions against an edition."""

import pytest
from rapidfuzz.distance import Levenshtein

from inkmill.generators.text.lines import collect_text_lines
from inkmill.pipelines.adaptation.edition import Edition, reconcile_graphemes
from inkmill.shards import Rng

MANUSCRIPT_INDICES = range(2000, 2200)
OMITTED_INDICES = set(MANUSCRIPT_INDICES[3::10])


def corrupt_text(text, error_rate, rng):
    return "".join(rng.choice(text) if rng.bernoulli(error_rate) else char for char in text)


def get_span_text(edition, span):
    return "".join(edition.graphemes[span.start : span.end]).strip()


@pytest.fixture(scope="module", params=["en", "zh"])
def matches(request):
    """Return the true text and the matched text of each matched manuscript line, by index.

    The manuscript is 200 of 5,000 lines. The edition has 3% errors and omits `OMITTED_INDICES`, and the predictions
    have 12% errors.
    """
    separator = " " if request.param == "en" else ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inkmill.generators.text.lines._SAMPLED_LINE_COUNT", 5000)
        lines = [line.replace(" ", separator) for line in collect_text_lines(language=[request.param]).lines]
    rng = Rng("edition")
    edition_lines = [corrupt_text(line, 0.03, rng) for index, line in enumerate(lines) if index not in OMITTED_INDICES]
    edition = Edition(separator.join(edition_lines))
    spans = edition.match_lines([corrupt_text(lines[index], 0.12, rng) for index in MANUSCRIPT_INDICES])
    return {
        index: (lines[index], get_span_text(edition, span))
        for index, span in zip(MANUSCRIPT_INDICES, spans, strict=True)
        if span
    }


@pytest.mark.slow
def test_most_noisy_predictions_are_matched(matches):
    assert len(matches.keys() - OMITTED_INDICES) > 0.85 * (len(MANUSCRIPT_INDICES) - len(OMITTED_INDICES))


@pytest.mark.slow
def test_omitted_lines_are_not_matched(matches):
    assert len(matches.keys() & OMITTED_INDICES) <= 1


@pytest.mark.slow
def test_matched_text_has_fewer_errors_than_predictions(matches):
    edit_count = sum(Levenshtein.distance(label, text) for label, text in matches.values())
    assert edit_count < 0.06 * sum(len(label) for label, _ in matches.values())


SENTENCE = "Il était une fois une petite ville au bord de la mer."


@pytest.fixture(scope="module")
def repetitive_edition():
    return Edition("the end. " * 500 + f"{SENTENCE} The end. And more.")


def test_matching_ignores_case_and_accents(repetitive_edition):
    (span,) = repetitive_edition.match_lines(["IL ETAIT UNE FOIS UNE PETITE VILLE AU BORD DE LA MER."])
    assert get_span_text(repetitive_edition, span) == SENTENCE
    assert span.score == len(SENTENCE)


def test_ambiguous_line_is_matched_after_previous_line(repetitive_edition):
    previous_span, span = repetitive_edition.match_lines([SENTENCE, "The end."])
    assert get_span_text(repetitive_edition, span) == "The end."
    assert span.start == previous_span.end + 1


@pytest.mark.parametrize("prediction", ["", "zzz"])
def test_empty_or_absent_line_has_no_match(repetitive_edition, prediction):
    assert repetitive_edition.match_lines([SENTENCE, prediction])[1] is None


def compute_mock_losses(labels):
    """Return losses that strongly prefer an initial "v", and weakly prefer a final "n"."""
    return [(0 if label[0] == "v" else 20) + (0 if label[-1] == "n" else 1) for label in labels]


@pytest.mark.parametrize(("edition", "prediction", "expected"), [("unum", "vnun", "vnum"), ("same", "same", "same")])
def test_prediction_overrides_edition_only_at_large_loss_margin(edition, prediction, expected):
    assert reconcile_graphemes(list(edition), list(prediction), compute_mock_losses) == list(expected)


def test_line_break_adds_no_space_to_chinese():
    assert "".join(Edition("天地玄黃\n宇宙洪荒").graphemes) == "天地玄黃宇宙洪荒"


def test_remove_lines_deletes_matched_text():
    edition = Edition("In the beginning was the word,\nand the word was with God. The same was in the beginning.")
    expected = "In the beginning was the word, The same was in the beginning."
    assert edition.remove_lines(["and the word was with God."]).split() == expected.split()
