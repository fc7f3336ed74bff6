"""The readers of corpora of line images: `pairs`, `cvl` and `rimes`."""

import pytest
from PIL import Image
from support import FAST_HTR_TRAIN_ARGS, make_noise_image

from inkmill.shards.images import save_image


def write_pair(source, name, label=b"x", image_suffix=".png", seed=0):
    save_image(source / f"{name}{image_suffix}", make_noise_image(seed=seed))
    (source / f"{name}.gt.txt").write_bytes(label)


@pytest.fixture
def cvl_root(source):
    """A CVL test set with one line of two words. Its XML is Latin-1 and declares UTF-8, as in the real corpus."""
    directory = source / "cvl-database-1-1" / "testset"
    regions = (
        '<AttrRegion attrType="1" id="0052-1-0-10" text="z.B."/>'
        '<AttrRegion attrType="1" id="0052-1-0-2" text="Mailüfterl"/>'
    )
    xml = f'<?xml version="1.0" encoding="UTF-8"?><PcGts xmlns="x">{regions}</PcGts>'
    (directory / "xml").mkdir(parents=True)
    (directory / "xml" / "0052-1_attributes.xml").write_bytes(xml.encode("latin-1"))
    for name in "words/0052/0052-1-0-2-Mail_fterl", "words/0052/0052-1-0-10-z.B.", "lines/0052/0052-1-0":
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_noise_image()).save(directory / f"{name}.tif")
    return source


def test_pairs_label_is_stripped_and_normalized(run_import, source):
    write_pair(source, "a", label="\ufeffe\u0301 \r\n".encode())
    assert run_import("pairs", source).labels == ["\u00e9"]


def test_keys_are_unique_ignoring_case(run_import, source):
    for name in "a.b/x.1", "c/x.1", "c/X_1":
        write_pair(source, name, image_suffix=".bin.png")
    samples = run_import("pairs", source, writer_from="folder").samples
    assert [(sample.key, sample.writer) for sample in samples] == [("x_1", "a.b"), ("X_1-2", "c"), ("x_1-3", "c")]


def test_unpaired_and_unreadable_files_are_counted(run_import, source):
    write_pair(source, "valid")
    save_image(source / "unlabelled.png", make_noise_image())
    (source / "missing.gt.txt").write_text("x")
    (source / "corrupt.gt.txt").write_text("x")
    (source / "corrupt.png").write_text("not an image")
    expected_counts = {"image with no .gt.txt": 1, "missing image": 1, "unreadable image": 1}
    assert run_import("pairs", source).skip_counts == expected_counts


def test_nested_split_directories_give_splits(run_import, source):
    write_pair(source, "gt/train/a", seed=0)
    write_pair(source, "gt/test/b", seed=1)
    assert run_import("pairs", source).manifest.samples == {"train": 1, "test": 1}


def test_hidden_directory_is_ignored(run_import, source):
    write_pair(source, "a", label=b"visible")
    write_pair(source, ".backup/a", label=b"hidden")
    assert run_import("pairs", source).labels == ["visible"]


@pytest.mark.slow
def test_recogniser_trains_on_30000_pixel_line(run_import, command, tmp_path):
    result = run_import("pairs", "wide-line")
    assert [sample.image.shape[1] for sample in result.samples] == [30_000]
    command("htr", "train", "model", "--data", result.directory, *FAST_HTR_TRAIN_ARGS)
    assert (tmp_path / "model" / "model.safetensors").is_file()


def test_cvl_line_joins_latin_1_words_in_numeric_order(run_import, cvl_root):
    result = run_import("cvl", cvl_root)
    assert [(sample.text, sample.writer) for sample in result.samples] == [("Mailüfterl z.B.", "0052")]
    assert result.manifest.samples == {"test": 1}


def test_cvl_word_labels_come_from_xml(run_import, cvl_root):
    assert set(run_import("cvl", cvl_root, unit="word").labels) == {"Mailüfterl", "z.B."}


def test_rimes_lists_give_splits_and_documents_give_writers(run_import, source):
    (source / "Sets").mkdir()
    (source / "Transcriptions").mkdir()
    for seed, (split, name) in enumerate([("Train", "train2011-0_000001"), ("Test", "eval2011-3_000002")]):
        (source / "Sets" / f"{split}Lines.txt").write_text(f"{name}\nmissing_1\n")
        (source / "Transcriptions" / f"{name}.txt").write_text("Je vous écris\n", "utf-8")
        save_image(source / "Images" / f"{name}.jpg", make_noise_image(seed=seed))
    result = run_import("rimes", source)
    assert result.labels == ["Je vous écris"] * 2
    assert [sample.writer for sample in result.samples] == ["train2011-0", "eval2011-3"]
    assert result.manifest.samples == {"train": 1, "test": 1}
    assert result.skip_counts == {"missing image": 2}
