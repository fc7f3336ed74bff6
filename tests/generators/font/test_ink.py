"""The strokes that the font generator renders: their extent, their pen, and their variation between writers."""

from collections import defaultdict

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    compute_foreground_mask,
    find_component_boxes,
    find_system_font,
    get_packaged_font,
    make_verbatim_samples,
    render_text_mask,
)

from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.generator import render_ink
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.rendering.warp import Geometry, warp_canvas
from inkmill.shards import Rng

NIB_PENS = ["round", "broad"]
GEOMETRIES = st.builds(
    Geometry,
    slant=st.floats(-0.5, 0.5),
    stretch=st.floats(0.8, 1.3),
    max_scale=st.floats(0.9, 1.4),
    distortion_level=st.integers(0, 3),
    baseline_rise=st.floats(-0.05, 0.05),
)


@pytest.fixture(scope="module")
def swash_face():
    """A face with very long ascenders and descenders."""
    return Face(open_font_library([get_packaged_font("GreatVibes")], list("agjQfx")).fonts[0])


@pytest.fixture(scope="module")
def repeated_text_samples(tmp_path_factory):
    """80 samples of one text, by 8 writers who share one font."""
    return make_verbatim_samples(
        tmp_path_factory.mktemp("writers"),
        ["handwriting sample"] * 80,
        writers=8,
        fonts=[get_packaged_font("Delius")],
        look="plain",
        image_format="png",
    )


def measure_max_stroke_radius(mask):
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5).max()


def measure_bottom_left_ink(mask):
    """Return the number of ink pixels in the left half of the lowest 6 rows of the ink's bounding box."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return mask[top + height - 6 : top + height, left : left + width // 2].sum()


@given(
    text=st.sampled_from(["Ǻgj", "Qf", "j", "fx gj Q " * 12 + "f"]),
    geometry=GEOMETRIES,
    height=st.sampled_from([24, 32, 64, 128]),
    seed=st.integers(),
)
def test_warp_clips_no_ink(swash_face, text, geometry, height, seed):
    style = WriterStyle(weight=0.9, pressure=0.35)
    rng = Rng(seed)
    canvas = lay_out_text(swash_face, style, text, rng).canvas
    distance_field = warp_canvas(canvas, geometry, height, min_width=1, clearance=0, rng=rng)
    mask = compute_foreground_mask(render_ink(distance_field, style, rng))
    assert mask.any()
    assert not mask[[0, -1]].any()
    assert not mask[:, [0, -1]].any()


@pytest.mark.parametrize("height", [24, 32, 64])
def test_narrow_text_is_wide_enough_for_ctc(tmp_path, height):
    for sample in make_verbatim_samples(tmp_path, ["llll", ".", "iiiiiiiiiiii"] * 20, height=height):
        assert sample.image.shape[1] // 4 >= 2 * len(sample.text) - 1


def test_same_text_never_gives_same_image(repeated_text_samples):
    assert len({sample.image.tobytes() for sample in repeated_text_samples}) == 80


def test_ink_area_varies_more_between_writers_than_within_one(repeated_text_samples):
    areas_by_writer = defaultdict(list)
    for sample in repeated_text_samples:
        areas_by_writer[sample.writer].append(compute_foreground_mask(sample.image).sum())
    between_writers = np.std([np.mean(areas) for areas in areas_by_writer.values()])
    within_writer = np.mean([np.std(areas) for areas in areas_by_writer.values()])
    assert len(areas_by_writer) == 8
    assert between_writers > 3 * within_writer


@pytest.mark.parametrize("letter", "xϫⲭ")
def test_unifont_strokes_stay_thin_where_they_cross(letter):
    crossing_radius = measure_max_stroke_radius(render_text_mask("unifont", letter, pen="round"))
    plain_radius = measure_max_stroke_radius(render_text_mask("unifont", "o", pen="round"))
    assert crossing_radius < 1.7 * plain_radius


@pytest.mark.parametrize("pen", NIB_PENS)
def test_nib_thins_bold_font_and_keeps_its_dots(pen):
    font = find_system_font("NotoSans-Bold.ttf")
    outline_mask = render_text_mask(font, "iä:!", tracking=6)
    nib_mask = render_text_mask(font, "iä:!", tracking=6, pen=pen)
    assert nib_mask.sum() < 0.8 * outline_mask.sum()
    assert len(find_component_boxes(nib_mask)) == len(find_component_boxes(outline_mask))


@pytest.mark.parametrize("pen", NIB_PENS)
def test_nib_keeps_serif_that_distinguishes_tav_from_het(pen):
    font = find_system_font("NotoSerifHebrew-Bold.ttf")
    tav_ink = measure_bottom_left_ink(render_text_mask(font, "ת", pen=pen))
    het_ink = measure_bottom_left_ink(render_text_mask(font, "ח", pen=pen))
    assert tav_ink > 1.5 * het_ink


@pytest.mark.parametrize("pen", NIB_PENS)
@pytest.mark.parametrize("pointed_letter", ["רָ", "בְ", "אֵ"])
@pytest.mark.slow
def test_unifont_marks_do_not_touch_their_letters(pointed_letter, pen):
    components = find_component_boxes(render_text_mask("unifont", pointed_letter, pen=pen))
    (_, letter_top, _, letter_height), (_, mark_top, _, _), *_ = sorted(components, key=lambda box: box[1])
    assert mark_top - (letter_top + letter_height) >= 4  # This exceeds what the boldest writer adds to two edges.
