"""Builders of small fonts, images and datasets, and other utilities that tests share."""

import hashlib
import json
import re
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen

from inkmill.fonts.catalog import find_font_files
from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.export import export_dataset
from inkmill.shards.text import split_graphemes
from inkmill.shards.tracking.provenance import PROVENANCE_FILE

REPOSITORY_ROOT = Path(__file__).parents[1]
INPUTS_DIRECTORY = REPOSITORY_ROOT / "tests" / "inputs"
RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "released"
TEXTS_DIRECTORY = INPUTS_DIRECTORY / "text"
FOUR_WORDS = ["cab", "bad", "dca", "ⲛ̄ⲁⲟ"]
FAST_HTR_TRAIN_ARGS = "--steps", 2, "--shrink", 16, "--batch-size", 2


def build_font(path, boxes, units_per_em=1000, cff=False, **os2_fields):
    """Save a font in which each glyph is a solid rectangle, and return `path` as a string.

    Args:
        path: The output file.
        boxes: For each character, (left, bottom, right, top) in thousandths of an em, or None for an empty glyph.
        units_per_em: The design size of the font.
        cff: Whether to store CFF outlines instead of TrueType outlines.
        os2_fields: Values for the `OS/2` table.
    """
    character_map = {ord(char): f"g{ord(char)}" for char in boxes}
    glyph_boxes = {".notdef": (50, 0, 450, 777)} | {character_map[ord(char)]: box for char, box in boxes.items()}
    glyphs = {}
    metrics = {}
    for name, box in glyph_boxes.items():
        left, bottom, right, top = (round(side * units_per_em / 1000) for side in box or (0, 0, 300, 0))
        advance = right + units_per_em // 10
        metrics[name] = advance, left
        pen = T2CharStringPen(advance, None) if cff else TTGlyphPen(None)
        if box:
            pen.moveTo((left, bottom))
            for corner in ((left, top), (right, top), (right, bottom)):
                pen.lineTo(corner)
            pen.closePath()
        glyphs[name] = pen.getCharString() if cff else pen.glyph()
    builder = FontBuilder(units_per_em, isTTF=not cff)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(character_map)
    if cff:
        builder.setupCFF("Boxes", {}, glyphs, {})
    else:
        builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(metrics)
    builder.setupHorizontalHeader()
    builder.setupNameTable({"familyName": "Boxes", "styleName": "Regular", "licenseDescription": "Free <b>as</b> air"})
    builder.setupOS2(**os2_fields)
    builder.setupPost()
    builder.save(path)
    return str(path)


def make_glyph_boxes(chars):
    """Return the `boxes` of `build_font`, with a different width for each of `chars`."""
    return {char: (50, 0, 200 + 10 * index, 500) for index, char in enumerate(chars)}


def get_packaged_font(name):
    """Return the path of the default font whose file name contains `name`."""
    return str(next(path for path in find_font_files(["default"]) if name in path.name))


def find_system_font(name):
    """Return the path of the system font file `name`, or skip the test if it is not installed."""
    paths = sorted(Path("/usr/share/fonts").rglob(name))
    if not paths:
        pytest.skip(f"{name} is not installed")
    return str(paths[0])


def start_process(program, *args, stderr=subprocess.PIPE, **options):
    """Start this environment's `program` with `args`, in a new process group. `options` are passed to `Popen`."""
    argv = [Path(sys.executable).with_name(program), *map(str, args)]
    return subprocess.Popen(argv, start_new_session=True, stderr=stderr, text=True, **options)


def get_worker_pids(parent=None):
    """Return the IDs of the multiprocessing workers of the process `parent`, which defaults to this one."""
    return {child.pid for child in psutil.Process(parent).children() if "spawn_main" in str(child.cmdline())}


def read_stderr_lines(process):
    """Wait for `process` to exit, and return its standard error lines without time estimates and progress reports."""
    progress_pattern = re.compile(r"Expect about|Training .* from step|.*: \d+%, about")
    _, stderr = process.communicate()
    return [line for line in stderr.splitlines() if line and not progress_pattern.match(line)]


def wait_until(condition, seconds=90):
    """Poll `condition` until it returns a true value. Fail after a timeout of `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} seconds"
        time.sleep(0.01)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_port_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_noise_image(width=60, height=20, seed=0):
    """Return a greyscale image of random dark and light pixels, with a blank margin of 4 pixels."""
    image = np.full((height, width), 240, np.uint8)
    image[4:-4, 4:-4] = np.random.default_rng(seed).choice([20, 240], (height - 8, width - 8))
    return image


def compute_foreground_mask(image):
    """Return the mask of the dark pixels of a greyscale or colour `image`."""
    return (image if image.ndim == 2 else image.min(axis=2)) < 128


def crop_to_foreground(image):
    left, top, width, height = cv2.boundingRect(compute_foreground_mask(image).astype(np.uint8))
    return image[top : top + height, left : left + width]


def compute_correlation(first_image, second_image):
    """Return the Pearson correlation of two images, after cropping their margins and resizing them to one size."""
    thumbnails = [
        cv2.resize(crop_to_foreground(image), (96, 24), interpolation=cv2.INTER_AREA).ravel()
        for image in (first_image, second_image)
    ]
    return np.corrcoef(*thumbnails)[0, 1]


def find_component_boxes(mask):
    """Return [left, top, width, height] for each connected component of `mask`, from left to right."""
    _, _, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return sorted(row[:4].tolist() for row in stats[1:])


def render_text_mask(font, text, **style_fields):
    """Return the foreground mask of `text` in `font`, before any warp. `style_fields` are passed to `WriterStyle`."""
    (coverage,) = open_font_library([font], sorted(set(split_graphemes(text)))).fonts
    assert not coverage.missing_graphemes
    return lay_out_text(Face(coverage), WriterStyle(**style_fields), text, Rng()).canvas > 120


def compute_file_digests(directory):
    """Return the SHA-256 digest of each file in `directory`, by file name."""
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(directory.iterdir())}


def read_tar_labels(directory, split="train"):
    """Return the labels of `split` in the dataset `directory`, read from the tar files without inkmill's reader."""
    labels = []
    for path in sorted(directory.glob(f"{split}-*.tar")):
        with tarfile.open(path) as tar:
            labels += [tar.extractfile(member).read().decode() for member in tar if member.name.endswith(".txt")]
    return labels


def read_manifest_json(directory):
    return json.loads((directory / "manifest.json").read_text("utf-8"))


def get_skip_counts(manifest):
    """Return the number of skipped items in `manifest`, by reason."""
    return {reason: summary.count for reason, summary in manifest.refusals.items()}


def make_verbatim_samples(directory, lines, **settings):
    """Run `make --verbatim` on `lines` with the recipe `settings`, and return the samples.

    The dataset is written to `directory / "written"`, and replaces any earlier one.
    """
    text_path = directory / "lines.txt"
    text_path.write_text("\n".join(lines), "utf-8")
    make(directory / "written", Recipe(text=text_path, verbatim=True, **settings), workers=1, replace=True)
    return list(Dataset(directory / "written"))


def make_unifont_dataset(directory, lines, **settings):
    """Render `lines` in Unifont with one writer, and return the path of the dataset within `directory`."""
    directory.mkdir(exist_ok=True)
    make_verbatim_samples(directory, lines, fonts=["unifont"], writers=1, **settings)
    return directory / "written"


def make_single_writer_dataset(directory, count, seed=0, font="Zeyada", **settings):
    """Return the path of a dataset of `count` English lines in the packaged `font`, imported as if they were real.

    The image and label files that were imported remain in `directory / "pairs"`.
    """
    settings = {"unit": "line", "line_length": 24, "height": 48, "min_count": 0} | settings
    recipe = Recipe(fonts=[get_packaged_font(font)], writers=1, count=count, seed=seed, **settings)
    make(directory / "drawn", recipe, workers=1)
    export_dataset("pairs", Dataset(directory / "drawn"), directory / "pairs")
    (directory / "pairs" / PROVENANCE_FILE).unlink()
    options = ImportOptions(licence="Ask the archive.")
    import_corpus("pairs", directory / "pairs", directory / "real", options, workers=1)
    return directory / "real"


def overfit_recognizer(dataset_path, output_directory, start=None, **settings):
    """Train a small recogniser on `dataset_path` without augmentation, from the model `start` if given, and load it."""
    config = HtrTrainingConfig(**{"batch_size": 4, "augment": False, "shrink": 2} | settings)
    trainer = HtrTrainer(config, [WeightedDataset(Dataset(dataset_path))], start=start and str(start))
    trainer.train(output_directory)
    return Recogniser.load(output_directory)
