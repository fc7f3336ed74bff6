"""Loading users' image files."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from support import INPUTS_DIRECTORY, make_noise_image

from inkmill.shards.images import load_image

LINE_PATH = INPUTS_DIRECTORY / "headerless-tsv" / "images" / "line_1.png"


@pytest.mark.slow
def test_importing_module_keeps_pillow_pixel_limit():
    program = (
        "from PIL import Image as I; I.MAX_IMAGE_PIXELS = 7; import inkmill.shards.images; print(I.MAX_IMAGE_PIXELS)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7\n"


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_image_over_host_pixel_limit_loads_and_keeps_limit(monkeypatch, tmp_path, suffix):
    path = tmp_path / f"page.{suffix}"
    Image.new("L", (40, 30)).save(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 7)
    assert load_image(path).shape == (30, 40)
    assert Image.MAX_IMAGE_PIXELS == 7


@pytest.mark.parametrize(("paper", "ink"), [(150, 30), (20, 220)])
def test_transparent_polygon_mask_is_filled_with_paper(tmp_path, paper, ink):
    line = np.pad(np.where(load_image(LINE_PATH) < 128, ink, paper).astype(np.uint8), 8, constant_values=paper)
    alpha = cv2.copyMakeBorder(np.full_like(line[8:-8, 8:-8], 255), 8, 8, 8, 8, cv2.BORDER_CONSTANT, value=0)
    Image.fromarray(np.dstack([line & alpha, alpha])).save(tmp_path / "line.png")
    assert np.array_equal(load_image(tmp_path / "line.png"), line)


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_on_transparent_background_stay_visible(tmp_path, ink):
    is_ink = load_image(LINE_PATH) < 128
    Image.fromarray(np.dstack([np.full(is_ink.shape, ink), 255 * is_ink]).astype(np.uint8)).save(tmp_path / "line.png")
    assert np.array_equal(load_image(tmp_path / "line.png"), np.where(is_ink, ink, 255 - ink))


@pytest.mark.parametrize(
    "pixels",
    [np.dstack([make_noise_image().astype(np.uint16) * 16] * 3), make_noise_image().astype(np.float32) / 255],
    ids=["12-bit", "float"],
)
def test_high_bit_depth_scan_is_scaled_to_8_bits(tmp_path, pixels):
    cv2.imwrite(tmp_path / "scan.tif", pixels)
    assert np.abs(load_image(tmp_path / "scan.tif").astype(int) - make_noise_image()).max() < 16


def test_negative_crop_is_imported_as_positive(run_import, copy_input):
    source = copy_input("headerless-tsv")
    cv2.imwrite(source / "images" / "line_1.png", ~load_image(LINE_PATH))
    assert np.array_equal(run_import("table", source).samples[0].image, load_image(LINE_PATH))


def test_import_decodes_16_bit_palette_transparent_and_rotated_images(run_import, source):
    expected = make_noise_image()
    expected[expected == 240] = 255
    is_ink = expected != 255
    colour = np.where(is_ink, expected, 0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(expected.astype(np.uint16) * 257).save(source / "16-bit.tif")
    Image.fromarray(expected).convert("P").save(source / "palette.png")
    Image.fromarray(np.rot90(expected)).save(source / "rotated.png", exif=exif)
    Image.fromarray(np.dstack([colour, colour, colour, 255 * is_ink]).astype(np.uint8)).save(source / "transparent.png")
    for path in list(source.iterdir()):
        path.with_suffix(".gt.txt").write_text(path.stem)
    images = {sample.text: sample.image for sample in run_import("pairs", source).samples}
    np.testing.assert_equal(images, dict.fromkeys(["16-bit", "palette", "rotated", "transparent"], expected))
