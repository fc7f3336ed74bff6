"""Loading fonts in each supported format, and rendering them at a common size."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from fontTools.ttLib import TTCollection, TTFont
from support import build_font, compute_foreground_mask, get_packaged_font, make_glyph_boxes, make_verbatim_samples

from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset


@pytest.mark.parametrize("flavor", ["woff", "woff2"])
@pytest.mark.slow
def test_web_font_renders_like_its_source(tmp_path, flavor):
    source_path = get_packaged_font("Delius")
    font = TTFont(source_path)
    font.flavor = flavor
    font.save(tmp_path / f"web.{flavor}")
    (actual,) = make_verbatim_samples(tmp_path, ["Hamburg"], fonts=[str(tmp_path)])
    (expected,) = make_verbatim_samples(tmp_path, ["Hamburg"], fonts=[source_path])
    assert actual.origin == "web"
    assert np.array_equal(actual.image, expected.image)


def test_collection_faces_and_cff_outlines_are_rendered(tmp_path):
    collection = TTCollection()
    collection.fonts = [TTFont(get_packaged_font("Delius")), TTFont(get_packaged_font("Zeyada"))]
    collection.save(tmp_path / "collection.TTC")
    build_font(tmp_path / "cff.otf", make_glyph_boxes("ao"), cff=True)
    samples = make_verbatim_samples(tmp_path, ["ao"] * 30, fonts=[str(tmp_path)])
    assert {sample.origin for sample in samples} == {"collection#0", "collection#1", "cff"}
    assert all(compute_foreground_mask(sample.image).any() for sample in samples)


def test_variable_font_has_bold_instance():
    (coverage,) = open_font_library([get_packaged_font("Caveat")], list("abc")).fonts
    assert coverage.font.instances == ((), (("wght", 700),))
    regular_area, bold_area = (
        (lay_out_text(Face(coverage, axes), WriterStyle(), "abc", Rng()).canvas > 128).sum()
        for axes in coverage.font.instances
    )
    assert bold_area > 1.2 * regular_area


def test_invalid_font_files_are_skipped_and_listed(tmp_path):
    valid_bytes = Path(get_packaged_font("Delius")).read_bytes()
    contents = {"valid.ttf": valid_bytes, "truncated.ttf": valid_bytes[:3000], "empty.otf": b"", "html.woff": b"<html>"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    manifest = make(tmp_path / "output", Recipe(count=3, fonts=[str(tmp_path)]), workers=1)
    summary = manifest.refusals["broken font file"]
    assert summary.count == 3
    assert [item.split(":")[0] for item in summary.items] == ["empty.otf", "html.woff", "truncated.ttf"]


def test_letter_height_is_independent_of_design_size(tmp_path):
    def measure_letter_height(name, scale, units_per_em):
        font = build_font(tmp_path / name, {"x": tuple(side * scale for side in (50, 0, 400, 500))}, units_per_em)
        (sample,) = make_verbatim_samples(tmp_path, ["xx"], fonts=[font], look="plain")
        return compute_foreground_mask(sample.image).any(axis=1).sum()

    small_font_height = measure_letter_height("small.ttf", scale=0.2, units_per_em=2048)
    large_font_height = measure_letter_height("large.ttf", scale=3, units_per_em=1000)
    assert small_font_height > 10
    assert abs(small_font_height - large_font_height) <= 2


@pytest.mark.parametrize("settings", [{"count": 400, "min_count": 3}, {"verbatim": True}])
def test_fonts_beyond_face_cache_size_are_all_used_without_thrashing(tmp_path, monkeypatch, settings):
    font_count = 20
    open_count = 0
    original_init = Face.__init__

    def count_and_init(*args):
        nonlocal open_count
        open_count += 1
        original_init(*args)

    monkeypatch.setattr("inkmill.generators.font.generator.MAX_OPEN_FACES", 8)
    monkeypatch.setattr("inkmill.generators.font.generator._FACES_PER_GROUP", 4)
    monkeypatch.setattr(Face, "__init__", count_and_init)
    (tmp_path / "text.txt").write_text("ab\n" * 399 + "z")
    fonts = [
        build_font(tmp_path / f"{index}.ttf", make_glyph_boxes("abz" if index == 0 else "ab"))
        for index in range(font_count)
    ]
    make(tmp_path / "output", Recipe(text=tmp_path / "text.txt", fonts=fonts, **settings), workers=1)

    rows = list(Dataset(tmp_path / "output").iter_rows())
    assert {row.origin for row in rows if "z" in row.text} == {"0"}
    sample_counts = Counter(row.origin for row in rows)
    assert len(sample_counts) == font_count
    assert min(sample_counts.values()) > 8
    # Each font is opened once for validation and once for rendering. The font with "z" is reopened a few times.
    assert open_count <= 2 * font_count + 5
