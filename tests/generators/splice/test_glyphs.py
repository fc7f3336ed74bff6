"""Segmenting lines into letters and joining them, on synthetic images."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import find_component_boxes

from inkmill.generators.glyphs.edges import find_edges
from inkmill.generators.glyphs.forms import get_text_forms, pair_ligature_halves
from inkmill.generators.glyphs.letters import Edge, Letter, cut_letters
from inkmill.generators.glyphs.lines import AlignedLine, estimate_slant
from inkmill.generators.glyphs.marks import find_letter_rows
from inkmill.generators.glyphs.writer import SpliceWriter
from inkmill.shards import Rng


@pytest.fixture
def accented_letters():
    """The letters cut from "énnén", in which the first accent is above the next letter and the second is missing."""
    ink = np.zeros((60, 130), np.uint8)
    for left in range(14, 110, 20):
        ink[24:38, left : left + 12] = 255
    ink[12:17, 32:37] = 255
    (letters,) = cut_letters([AlignedLine(ink, list("énnén"), np.arange(10, 111, 20), np.ones(5, bool))])
    return letters


def test_displaced_accent_is_assigned_to_its_letter(accented_letters):
    assert [len(find_component_boxes(letter.image > 128)) for letter in accented_letters[:2]] == [2, 1]


def test_letter_without_required_accent_is_unusable(accented_letters):
    assert [letter.is_usable for letter in accented_letters] == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("unit", "start", "stop"), [("u", 9, 21), ("ü", 0, 21), ("i", 0, 21), ("ç", 0, 30), ("ب", 9, 30), ("ڭ", 0, 30)]
)
def test_letter_rows_exclude_detached_ink_on_unmarked_sides(unit, start, stop):
    ink = np.zeros((30, 8), np.uint8)
    ink[2:5] = ink[10:20] = ink[26:28] = 255
    assert find_letter_rows(unit, ink) == slice(start, stop)


def test_arabic_letter_has_four_positional_forms():
    assert len({*get_text_forms("ببب"), *get_text_forms("ب")}) == 4


def test_letter_after_alef_is_isolated():
    assert get_text_forms("داب")[0] == "ب"


def test_lam_alef_halves_are_distinct_forms():
    assert set(get_text_forms("لا")).isdisjoint([*get_text_forms("با"), *get_text_forms("لب")])


def test_left_half_of_ligature_is_paired_with_right_half():
    meem, alef, lam, seen = get_text_forms("سلام")
    assert pair_ligature_halves([meem, alef, lam, seen]) == [meem, alef + lam, lam, seen]


@pytest.mark.parametrize("slant", [-0.3, 0, 0.5])
def test_estimate_slant_recovers_shear_of_strokes(slant):
    ink = np.zeros((40, 200), np.uint8)
    for row in range(40):
        for left in range(40, 160, 20):
            column = left - round(slant * row)
            ink[row, column : column + 2] = 255
    assert estimate_slant([ink]) == pytest.approx(slant, abs=0.05)


@settings(max_examples=20)
@given(peak_fractions=st.lists(st.floats(0.2, 0.8), min_size=4, max_size=4), seed=st.integers(0, 1 << 16))
def test_edges_are_independent_of_peak_offsets(peak_fractions, seed):
    class_widths = np.array([14, 20, 26, 32])
    inks = []
    labels = []
    peaks = []
    expected_edges = []
    for class_ids in np.random.default_rng(seed).integers(4, size=(12, 15)):
        edges = 80 + np.cumsum([0, *class_widths[class_ids]])
        ink = np.zeros((30, edges[-1] + 80), np.uint8)
        for left, right in pairwise(edges):
            ink[:, left + 2 : right - 2] = 255
        inks.append(ink)
        labels.append(list(map(str, class_ids)))
        peaks.append(edges[:-1] + np.diff(edges) * np.take(peak_fractions, class_ids))
        expected_edges.append(edges[1:-1])
    actual_edges = [edges[1:-1] for edges in find_edges(inks, labels, peaks)]
    assert np.abs(np.subtract(actual_edges, expected_edges)).mean() < 2


@pytest.mark.parametrize(("unit", "expected_top"), [("\u200dب", -2), ("b", -5)])
def test_run_is_shifted_vertically_only_in_joining_script(unit, expected_top):
    first = Letter("a", np.ones((9, 9), np.uint8), 0, -5, Edge(0, None, 0), Edge(9, 4, 1))
    second = first._replace(unit=unit, entry=Edge(0, 1, 1))
    _, (x, y, _) = SpliceWriter("", 0, [], 64).join_runs([[first], [second]], Rng())
    assert (x, y) == (9, expected_top)
