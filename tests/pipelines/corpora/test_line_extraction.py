"""Each line is extracted from the correct pixels of its page, or is skipped and counted."""

import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import INPUTS_DIRECTORY, compute_correlation, compute_foreground_mask, find_component_boxes

from inkmill.pipelines.corpora.entry import make_image_loader
from inkmill.pipelines.corpora.formats.geometry.points import make_rectangle
from inkmill.pipelines.corpora.formats.geometry.region import Region
from inkmill.shards import InkmillError
from inkmill.shards.images import load_image, save_image

# The transpose that each EXIF orientation reverses.
STORAGE_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def assert_same_ink(samples, expected_images):
    for sample, expected_image in zip(samples, expected_images, strict=True):
        assert compute_correlation(sample.image, expected_image) > 0.9


def get_line_strips(page):
    """Return the four lines of a test input's `page`, which are 56 pixels high and 64 pixels apart."""
    return [page[32 + 64 * index : 89 + 64 * index] for index in range(4)]


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("is_applied", [True, False])
@pytest.mark.parametrize("orientation", STORAGE_TRANSPOSES)
@pytest.mark.slow
def test_exif_orientation_is_applied_only_if_lines_fit(
    run_import, copy_input, edit_file, orientation, is_applied, suffix
):
    # The page is padded to a square and its polygons are symmetric, so only the ink shows the orientation.
    padding = 134
    source = copy_input("exif-half-turn")
    with Image.open(source / "page.jpg") as original:
        page = np.pad(np.asarray(original.convert("L")), ((padding, padding), (0, 0)), "edge")
    (source / "page.jpg").unlink()
    edit_file(source / "page.xml", r",(\d+)", lambda match: f",{int(match[1]) + padding}")
    edit_file(source / "page.xml", 'imageHeight="312"', 'imageHeight="580"')
    stored_image = Image.fromarray(page)
    if is_applied:
        stored_image = stored_image.transpose(STORAGE_TRANSPOSES[orientation])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored_image.save(source / f"page.{suffix}", exif=exif)
    assert_same_ink(run_import("page", source).samples, get_line_strips(page[padding:]))


def test_page_with_ambiguous_exif_orientation_is_skipped(run_import, copy_input):
    source = copy_input("exif-half-turn")
    with Image.open(source / "page.jpg") as page:
        pixels = np.asarray(page)
        Image.fromarray(np.minimum(pixels, pixels[::-1, ::-1])).save(source / "page.jpg", exif=page.getexif())
    with pytest.raises(InkmillError, match="EXIF orientation"):
        run_import("page", source)


def test_half_scale_coordinates_error_names_scale(run_import):
    with pytest.raises(InkmillError, match=r"sample with no ink.* 0\.5 "):
        run_import("page", "half-scale-coordinates")


def test_half_scale_lines_that_overlap_other_ink_are_skipped(run_import, copy_input, edit_file):
    source = copy_input("negative-scan") / "positive"
    edit_file(source / "page.xml", "</TextLine>", "<TextEquiv><Unicode>a label</Unicode></TextEquiv></TextLine>")
    shutil.copy(source / "page.png", source / "half.png")
    shutil.copy(source / "page.xml", source / "half.xml")
    edit_file(source / "half.xml", r"page\.png", "half.png")
    edit_file(source / "half.xml", r"(\d+),(\d+)", lambda match: f"{int(match[1]) // 2},{int(match[2]) // 2}")
    assert {sample.origin for sample in run_import("page", source).samples} == {"page.xml"}


@pytest.mark.parametrize("straighten", [True, False])
def test_polygon_is_estimated_from_baseline(run_import, straighten):
    samples = run_import("page", "baseline-only", straighten=straighten).samples
    strips = get_line_strips(load_image(INPUTS_DIRECTORY / "baseline-only" / "page.png"))
    assert_same_ink(samples, strips)
    expected_ink_areas = [compute_foreground_mask(strip).sum() for strip in strips]
    ink_areas = [compute_foreground_mask(sample.image).sum() for sample in samples]
    assert ink_areas == pytest.approx(expected_ink_areas, rel=0.02)


def test_polygon_is_estimated_from_baseline_with_no_neighbour(run_import, copy_input, edit_file):
    source = copy_input("baseline-only")
    edit_file(source / "page.xml", r'(?s)<TextLine id="l[134]">.*?</TextLine>', "")
    assert_same_ink(run_import("page", source).samples, get_line_strips(load_image(source / "page.png"))[1:2])


@pytest.mark.parametrize("straighten", [True, False])
@pytest.mark.slow
def test_negative_page_gives_same_lines_as_positive(run_import, copy_input, straighten):
    source = copy_input("baseline-only")
    expected_images = [sample.image for sample in run_import("page", source, straighten=straighten).samples]
    save_image(source / "page.png", ~load_image(source / "page.png"))
    images = [sample.image for sample in run_import("page", source, straighten=straighten).samples]
    np.testing.assert_equal(images, expected_images)


def test_rotated_regions_are_extracted_upright(run_import):
    page = load_image(INPUTS_DIRECTORY / "page-orientation" / "p.png")
    expected_images = page[20:80, 200:488], np.rot90(page[20:303, 20:80], -1), np.rot90(page[200:260, 200:536], 2)
    assert_same_ink(run_import("page", "page-orientation").samples, expected_images)


def test_number_on_rtl_page_is_extracted_upright(run_import):
    page = load_image(INPUTS_DIRECTORY / "rtl-number" / "p.png")
    assert_same_ink(run_import("page", "rtl-number").samples, [page[20:80], page[110:170]])


def test_rtl_lines_in_every_orientation_are_extracted_upright(run_import):
    expected_image = run_import("page", "rtl-number").samples[0].image
    samples = run_import("page", "rtl-margins").samples
    assert len(samples) == 4
    assert min(compute_correlation(sample.image, expected_image) for sample in samples) > 0.8


def test_accents_above_polygon_are_kept_without_previous_line(tmp_path):
    letter_height = 16
    page = np.full((120, 300), 230, np.uint8)
    for top in 20, 70:
        for left in range(20, 280, 20):
            page[top : top + letter_height, left : left + 12] = 30
    page[30:62, 100:104] = 30  # This is a descender of the previous line.
    for left in 42, 202:
        page[56:61, left : left + 6] = 30  # This is an accent.
    save_image(tmp_path / "page.png", page)
    region = Region(tmp_path / "page.png", (), make_rectangle(10, 65, 290, 100), baseline=(10, 86, 290, 86))
    boxes = find_component_boxes(compute_foreground_mask(region.extract_image(make_image_loader(colour=False))))
    assert [(width, height) for _, _, width, height in boxes if height != letter_height] == [(6, 5), (6, 5)]


def test_line_over_area_limit_error_names_area_and_limit(run_import, source):
    save_image(source / "page.png", np.full((4200, 4200), 255, np.uint8))
    (source / "page.xml").write_text(
        '<PcGts><Page imageFilename="page.png"><TextLine><Coords points="0,0 4200,0 4200,4200 0,4200"/>'
        "<TextEquiv><Unicode>a</Unicode></TextEquiv></TextLine></Page></PcGts>"
    )
    with pytest.raises(InkmillError, match=r"18 megapixels.*16 megapixels"):
        run_import("page", source)


def test_image_over_pixel_limit_error_names_size_and_limit(run_import, copy_input):
    path = copy_input("baseline-only") / "page.png"
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 25_100, 20_000) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InkmillError, match=r"502 megapixels.*500 megapixels"):
        run_import("page", path.parent)
