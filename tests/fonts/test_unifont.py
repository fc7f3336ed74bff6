"""Unifont's bitmaps and the archetypes that are built from them."""

import numpy as np
import pytest

from inkmill.fonts.unifont import Unifont, read_archetypes

MARKED_LETTER = "ⲛ\u0304"


@pytest.fixture(scope="module")
def unifont():
    return Unifont()


def test_half_width_archetype_is_centred(unifont):
    archetype = unifont.render_archetype("ⲛ")
    assert archetype.shape == (16, 16)
    assert archetype[:, 4:12].sum() == archetype.sum() > 0


def test_archetype_superimposes_mark_above_base(unifont):
    base = unifont.render_archetype("ⲛ")
    marked = unifont.render_archetype(MARKED_LETTER)
    assert (marked >= base).all()
    mark_rows, _ = np.nonzero(marked - base)
    base_rows, _ = np.nonzero(base)
    assert mark_rows.max() < base_rows.min()


@pytest.mark.parametrize("grapheme", ["क्षि", "𐌰", "ᾧ", "中"])
def test_archetype_of_complex_grapheme_fills_one_cell(unifont, grapheme):
    archetype = unifont.render_archetype(grapheme)
    assert archetype.shape == (16, 16)
    assert archetype.any()


def test_archetype_of_space_is_empty(unifont):
    assert not unifont.render_archetype(" ").any()


def test_hex_file_is_parsed(tmp_path):
    (tmp_path / "unifont.hex").write_text("0041:" + "00" * 15 + "81\n")
    archetype = Unifont(tmp_path / "unifont.hex").render_archetype("A")
    assert np.argwhere(archetype).tolist() == [[15, 4], [15, 11]]


def test_archetypes_command_writes_bitmaps_and_contact_sheet(tmp_path, command, unifont):
    directory = tmp_path / "archetypes"
    command("archetypes", directory, "--charset", "sahidic")
    assert np.array_equal(read_archetypes(directory)[MARKED_LETTER], unifont.render_archetype(MARKED_LETTER))
    assert (directory / "archetypes.png").read_bytes().startswith(b"\x89PNG")
