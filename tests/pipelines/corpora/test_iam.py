"""`import iam` builds each variant from any part of the official download."""

import shutil
import tarfile

import numpy as np
import pytest
from iam_forms import FORM_LINES, write_form
from support import compute_file_digests

from inkmill.pipelines.corpora.formats.iam.reader import TEST_WRITER_IDS, TRAIN_WRITER_IDS
from inkmill.shards import InkmillError

UNUSED_WRITER_ID = "057"  # This writer is in neither standard split.


@pytest.fixture
def iam_root(tmp_path):
    """A corpus with one form by a training writer, one by a test writer, and one by an unused writer."""
    writers = {"a01-000u": TRAIN_WRITER_IDS[0], "b02-001": TEST_WRITER_IDS[0], "c03-002": UNUSED_WRITER_ID}
    for form_id, writer in writers.items():
        write_form(tmp_path / "iam", form_id, writer)
    return tmp_path / "iam"


@pytest.fixture
def import_variant(run_import, iam_root):
    """A function that imports a variant of `iam_root`, and returns the training images by label."""

    def import_training_images(variant, **options):
        result = run_import("iam", iam_root, variant=variant, **options)
        return {sample.text: sample.image for sample in result.load_split("train")}

    return import_training_images


def test_standard_splits_have_339_and_161_distinct_writers():
    assert len(set(TRAIN_WRITER_IDS)) == 339
    assert len(set(TEST_WRITER_IDS)) == 161
    assert set(TRAIN_WRITER_IDS).isdisjoint(TEST_WRITER_IDS)


def test_punctuation_is_attached_according_to_line_text(import_variant):
    assert list(import_variant("wattp")) == ["to", '"prop', 'up."', "- M Ps", "it's"]


def test_every_word_is_written_or_counted_as_skipped(run_import, iam_root):
    result = run_import("iam", iam_root, variant="wattp")
    assert result.manifest.samples == {"train": 5, "test": 5}
    assert result.skip_counts == {
        "crossed-out word": 3,
        "word with no box": 3,
        "word of a line that IAM marks as wrongly cut": 6,
        "in none of the splits": 5,
    }


def test_attached_punctuation_keeps_size_and_position(import_variant):
    image = import_variant("wattp")['up."']  # This is resized from a canvas of 54 by 58 pixels.
    quote_rows, quote_columns = np.nonzero(image[:, -9:] < 128)
    assert (quote_rows.min(), quote_rows.max(), quote_columns.min()) == (0, 4, 0)
    assert (image[-2:, 44:49] < 128).all()  # Only the full stop reaches the last rows.
    assert (image[-2:, :40] == 255).all()


def test_variant_w_keeps_scanned_size(import_variant):
    images = import_variant("w")
    assert images["."].shape == (6, 6)
    assert images["M Ps"].shape == (30, 80)


@pytest.mark.parametrize("variant", ["w16", "wattp", "l"])
def test_fixed_width_variant_has_16_pixels_per_character(import_variant, variant):
    shapes = {label: image.shape for label, image in import_variant(variant).items()}
    assert shapes == {label: (32, 16 * len(label)) for label in shapes}


def test_variant_wnop_omits_punctuation_tokens(import_variant):
    assert import_variant("w16").keys() - import_variant("wnop").keys() == set('".-')


def test_variant_l_has_every_line(import_variant):
    assert list(import_variant("l")) == [line.text for line in FORM_LINES]


def test_keep_err_keeps_wrongly_segmented_words(import_variant):
    assert import_variant("w", keep_err=True).keys() - import_variant("w").keys() == {"badly", "cut"}


def test_archives_give_same_shards_as_directories(run_import, iam_root, source):
    for name in "words", "xml", "ascii":
        with tarfile.open(source / f"{name}.tgz", "w:gz") as archive:
            archive.add(iam_root / name, ".")
    shutil.rmtree(iam_root / "forms")
    expected_digests = compute_file_digests(run_import("iam", iam_root).directory)
    assert compute_file_digests(run_import("iam", source).directory) == expected_digests


def test_form_images_give_same_pixels_as_word_images(import_variant, iam_root):
    expected_images = import_variant("wattp")
    shutil.rmtree(iam_root / "words")
    np.testing.assert_equal(import_variant("wattp"), expected_images)


def test_ascii_ground_truth_attaches_quote_to_nearer_word(import_variant, iam_root):
    shutil.rmtree(iam_root / "xml")
    assert list(import_variant("wattp")) == ['to"', "prop", 'up."', "- M Ps", "it's"]


def test_missing_ground_truth_error_names_archive(import_variant, iam_root):
    shutil.rmtree(iam_root / "xml")
    shutil.rmtree(iam_root / "ascii")
    with pytest.raises(InkmillError, match=r"xml\.tgz"):
        import_variant("wattp")


def test_test_writers_option_replaces_standard_test_split(run_import, iam_root):
    writer = TRAIN_WRITER_IDS[1]
    write_form(iam_root, "d04-003", writer)
    result = run_import("iam", iam_root, variant="w", test_writers=[int(writer)])
    assert {sample.writer for sample in result.load_split("test")} == {writer}
