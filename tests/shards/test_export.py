"""Exports and reports contain each label as exact text."""

import json
import resource

import lmdb
import lxml.html
import numpy as np
import pytest
from support import TEXTS_DIRECTORY, make_verbatim_samples, read_stderr_lines, start_process

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.pipelines.reports.dataset import write_report
from inkmill.shards import Attribution, InkmillError, UsageError
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset
from inkmill.shards.export import export_dataset, restore_logical_order
from inkmill.shards.images import decode, load_image

LONGEST_LABEL = "</figcaption><script>alert(1)</script>"
TRAIN_LABELS = ['a/b: "c".', "=1+1", "<b>", "007", "NA", "ⲙ̄ⲛ̄ ϯ", "سلام 123", LONGEST_LABEL]
VISUAL_TRAIN_LABELS = [label.replace("سلام 123", "123 مالس") for label in TRAIN_LABELS]
TEST_LABELS = ["Ω {{x}}", "null"]
ALL_CHARACTERS = set("".join(TRAIN_LABELS + TEST_LABELS))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    (directory / "text.txt").write_text("\n".join(TRAIN_LABELS + TEST_LABELS), "utf-8")
    recipe = Recipe(text=directory / "text.txt", verbatim=True, fonts=["unifont"], test=0.2)
    make(directory / "<i>set", recipe, workers=1)
    return Dataset(directory / "<i>set")


@pytest.fixture(scope="module")
def hebrew_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hebrew")
    make(directory, Recipe(text=TEXTS_DIRECTORY / "hebrew.txt", verbatim=True, fonts=["unifont"]), workers=1)
    return Dataset(directory)


@pytest.fixture(scope="module")
def report_page(dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(dataset, path)
    return lxml.html.parse(path).getroot()


def read_lines(path):
    return path.read_text("utf-8").splitlines()


def read_fields(path, separator):
    return [line.split(separator) for line in read_lines(path)]


def make_unifont_dataset(directory, labels):
    make_verbatim_samples(directory, labels, fonts=["unifont"])
    return Dataset(directory / "written")


def load_imagefolder(dataset, directory):
    """Export `dataset` to `directory / "out"`, and load the export with the `datasets` library."""
    from datasets import load_dataset

    export_dataset("imagefolder", dataset, directory / "out")
    return load_dataset("imagefolder", data_dir=str(directory / "out"), cache_dir=str(directory / "cache"))


@pytest.mark.slow
def test_export_rejects_a_non_empty_directory(dataset, tmp_path):
    (tmp_path / "train.txt").write_text("user data")
    with pytest.raises(InkmillError, match="not empty"):
        export_dataset("pylaia", dataset, tmp_path)
    assert (tmp_path / "train.txt").read_text() == "user data"


def test_min_confidence_without_model_labels_is_a_usage_error(dataset, tmp_path):
    with pytest.raises(UsageError, match="--min-confidence"):
        export_dataset("pairs", dataset, tmp_path, min_confidence=0.5)


def test_pairs_export_has_a_png_beside_each_label(dataset, tmp_path):
    export_dataset("pairs", dataset, tmp_path)
    label_paths = sorted((tmp_path / "train").glob("*.gt.txt"))
    assert [path.read_text("utf-8") for path in label_paths] == TRAIN_LABELS
    assert all(path.with_name(path.name.replace(".gt.txt", ".png")).exists() for path in label_paths)


def test_pairs_export_round_trips_through_import(dataset, command):
    command("export", "pairs", dataset.path, "pairs")
    command("import", "pairs", "pairs", "imported", "--workers", 1)
    for expected_sample, sample in zip(dataset, Dataset("imported"), strict=True):
        assert (sample.key, sample.text) == (expected_sample.key, expected_sample.text)
        assert np.array_equal(sample.image, expected_sample.image)
    assert [row.text for row in Dataset("imported", "test").iter_rows()] == TEST_LABELS


def test_pairs_export_keeps_rtl_labels_in_logical_order(hebrew_dataset, tmp_path):
    assert "LANG_TYPE=RTL" in export_dataset("pairs", hebrew_dataset, tmp_path)
    assert read_lines(tmp_path / "train" / "train-000000001.gt.txt") == [hebrew_dataset[1].text]


def test_pylaia_transcripts_are_graphemes_in_visual_order(dataset, tmp_path):
    export_dataset("pylaia", dataset, tmp_path)
    transcripts = [symbols for _, *symbols in read_fields(tmp_path / "train.txt", " ")]
    assert ["".join(symbols).replace("<space>", " ") for symbols in transcripts] == VISUAL_TRAIN_LABELS
    assert transcripts[5] == ["ⲙ̄", "ⲛ̄", "<space>", "ϯ"]


def test_pylaia_symbol_table_numbers_every_symbol(dataset, tmp_path):
    export_dataset("pylaia", dataset, tmp_path)
    symbol_table = dict(read_fields(tmp_path / "syms.txt", " "))
    assert symbol_table["<ctc>"] == "0"
    assert list(map(int, symbol_table.values())) == list(range(len(symbol_table)))
    assert all(set(symbols) <= symbol_table.keys() for _, *symbols in read_fields(tmp_path / "train.txt", " "))


def test_pylaia_images_have_the_requested_height(dataset, tmp_path):
    export_dataset("pylaia", dataset, tmp_path, height=128)
    image_paths = [tmp_path / "images" / f"{key}.png" for key in read_lines(tmp_path / "train_ids.txt")]
    assert {len(load_image(path)) for path in image_paths} == {128}


def test_pylaia_export_reverses_rtl_labels(hebrew_dataset, tmp_path):
    assert "RTL" in export_dataset("pylaia", hebrew_dataset, tmp_path)
    _, *symbols = read_fields(tmp_path / "train.txt", " ")[1]
    assert "".join(symbols).replace("<space>", " ") == hebrew_dataset[1].text[::-1]


def test_paddleocr_export_lists_images_with_labels_in_visual_order(dataset, tmp_path):
    export_dataset("paddleocr", dataset, tmp_path)
    labels_by_path = dict(read_fields(tmp_path / "train.txt", "\t"))
    assert list(labels_by_path.values()) == VISUAL_TRAIN_LABELS
    assert all((tmp_path / path).exists() for path in labels_by_path)


def test_paddleocr_dictionary_has_every_character_but_the_space(dataset, tmp_path):
    export_dataset("paddleocr", dataset, tmp_path)
    assert read_lines(tmp_path / "dict.txt") == sorted(ALL_CHARACTERS - {" "})


@pytest.mark.parametrize(("export_format", "setting"), [("paddleocr", "max_text_length"), ("lmdb", "max_label_length")])
def test_instructions_state_the_maximum_label_length(dataset, tmp_path, export_format, setting):
    assert f"{setting} to at least {len(LONGEST_LABEL)}" in export_dataset(export_format, dataset, tmp_path)


def test_paddleocr_instructions_state_enough_frames_for_the_longest_label(tmp_path):
    # The first label has 40 characters, of which 10 repeat the previous one, so CTC needs 50 frames.
    long_dataset = make_unifont_dataset(tmp_path, ["all good" * 5, "short"])
    instructions = export_dataset("paddleocr", long_dataset, tmp_path / "out")
    assert "[1, 80]" in instructions
    assert "640" in instructions


@pytest.mark.slow
def test_restore_logical_order_inverts_the_paddleocr_export(tmp_path):
    labels = ["سنة ١٢٧٤ هجرية", "سَنَةٌ 12 (هـ)", "שלום abc def עולם", "ⲙ̄ⲛ̄ 12"]
    instructions = export_dataset("paddleocr", make_unifont_dataset(tmp_path, labels), tmp_path / "out")
    assert restore_logical_order.__name__ in instructions
    assert [restore_logical_order(label) for _, label in read_fields(tmp_path / "out" / "train.txt", "\t")] == labels


def test_lmdb_export_stores_labels_and_images(dataset, tmp_path):
    export_dataset("lmdb", dataset, tmp_path)
    with lmdb.open(str(tmp_path / "train"), readonly=True, lock=False) as database, database.begin() as transaction:
        assert transaction.get(b"num-samples") == b"8"
        assert [transaction.get(b"label-%09d" % (index + 1)).decode() for index in range(8)] == TRAIN_LABELS
        assert np.array_equal(decode(transaction.get(b"image-000000001")), dataset[0].image)


def test_lmdb_charset_has_every_character(dataset, tmp_path):
    export_dataset("lmdb", dataset, tmp_path)
    assert set((tmp_path / "charset.txt").read_text("utf-8")) == ALL_CHARACTERS


@pytest.mark.slow
def test_lmdb_write_failure_prints_one_error_and_leaves_no_files(dataset, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = start_process("inkmill", "export", "lmdb", dataset.path, tmp_path / "out", preexec_fn=limit_file_size)
    (message,) = read_stderr_lines(process)
    assert "LMDB" in message
    assert not list(tmp_path.iterdir())


def test_datasets_library_loads_the_imagefolder_export(dataset, tmp_path):
    splits = load_imagefolder(dataset, tmp_path)
    assert list(splits["train"]["text"]) == TRAIN_LABELS
    assert list(splits["test"]["text"]) == TEST_LABELS
    assert splits["test"][0]["image"].height == 64
    first_record = json.loads(read_lines(tmp_path / "out" / "test" / "metadata.jsonl")[0])
    assert set(first_record) == {"file_name", "text", "writer_id"}


def test_imagefolder_labels_that_are_all_dates_load_as_text(tmp_path):
    labels = ["1820-05-01", "1821-06-02"]
    splits = load_imagefolder(make_unifont_dataset(tmp_path, labels), tmp_path)
    assert list(splits["train"]["text"]) == labels


def test_report_escapes_labels(report_page):
    assert [caption.text for caption in report_page.xpath("//figcaption")][:10] == TRAIN_LABELS + TEST_LABELS
    assert not report_page.xpath("//script | //b | //i")


def test_report_has_no_external_resources(report_page):
    assert report_page.xpath("//*[@src]")
    assert not report_page.xpath("//link | //*[@src and not(starts-with(@src, 'data:'))]")


def test_report_lists_the_graphemes_that_each_split_lacks(report_page):
    rows = report_page.xpath("//h2[@id='coverage']/following::table[1]//tr[td]")
    missing_graphemes = {row[0].text: row[3].text_content().split() for row in rows}
    assert "Ω" in missing_graphemes["train"]
    assert "Ω" not in missing_graphemes["test"]
    assert "ϯ" in missing_graphemes["test"]


def test_report_states_font_licences(report_page):
    assert "SIL Open Font License" in report_page.text_content()


def test_report_header_warns_about_a_stand_in_corpus(dataset, tmp_path):
    attribution = Attribution(kind="corpus", name="a stand-in for IAM, drawn from fonts")
    plan = DatasetPlan("make", {}, {"train": [[0]]}, lambda *_: [dataset[0]], "png", attributions=[attribution])
    build_dataset(tmp_path, plan, worker_count=1)
    write_report(Dataset(tmp_path), tmp_path / "report.html")
    header, _, _ = (tmp_path / "report.html").read_text("utf-8").partition("<nav>")
    assert "not real handwriting" in header
