"""Imports of real corpora lose no sample. The large corpora are subsampled with a fixed stride."""

import csv
import shutil

import pytest
from lxml import etree

from inkmill.pipelines.corpora.formats.iam.forms import read_ascii_lines, read_xml_lines
from inkmill.pipelines.corpora.formats.iam.punctuation import attach_punctuation
from inkmill.shards import InkmillError

pytestmark = pytest.mark.slow


def copy_files(paths, directory):
    for path in paths:
        shutil.copyfile(path, directory / path.name)


def count_transcribed_lines(xml_path):
    """Return the number of lines with text in a PAGE or ALTO file, without using inkmill's parsers."""
    has_text = ".//*[local-name()='Unicode'][normalize-space()] or .//@CONTENT[normalize-space()]"
    return len(etree.parse(xml_path).xpath(f"//*[local-name()='TextLine'][{has_text}]"))


def test_dhsd_rows_are_all_imported(run_import, real_data, source):
    header, *lines = (real_data / "dhsd" / "data.csv").read_text("utf-8").splitlines()
    lines = [header, *lines[::40]]
    (source / "data.csv").write_text("\n".join(lines), "utf-8")
    samples = run_import("table", source / "data.csv", images=real_data / "dhsd").samples
    expected_rows = [(row["text"], row["writer_id"]) for row in csv.DictReader(lines)]
    assert [(sample.text, sample.writer) for sample in samples] == expected_rows


@pytest.mark.parametrize(
    ("corpus_format", "corpus_name", "stride", "writer_pattern", "writer_count"),
    [("page", "hpgtr-greek", 5, r"Barocci-\d+", 3), ("alto", "copiste-d-un-jour", 36, r"^(.*?)(_[123])?$", 7)],
)
def test_transcribed_lines_are_all_imported(
    run_import, real_data, source, corpus_format, corpus_name, stride, writer_pattern, writer_count
):
    xml_paths = sorted((real_data / corpus_name).rglob("*.xml"))[::stride]
    copy_files(xml_paths, source)
    samples = run_import(corpus_format, source, images=real_data / corpus_name, writer_pattern=writer_pattern).samples
    assert len(samples) == sum(map(count_transcribed_lines, xml_paths))
    assert len({sample.writer for sample in samples}) == writer_count


@pytest.mark.parametrize(
    ("corpus_format", "export_path", "line_count"),
    [("alto", "escriptorium-alto/alto", 47), ("page", "transkribus-page", 40)],
)
def test_tool_export_is_imported_with_one_writer_per_page(
    run_import, real_data, corpus_format, export_path, line_count
):
    samples = run_import(corpus_format, real_data / "format-samples" / export_path).samples
    assert len(samples) == line_count
    assert len({sample.writer for sample in samples}) == 2


def test_export_without_images_error_counts_missing_images(run_import, real_data):
    with pytest.raises(InkmillError, match="402 missing image"):
        run_import("alto", real_data / "format-samples" / "syriac-page-and-alto-no-images")


def test_iam_word_groups_join_to_line_text(real_data):
    xml_paths = sorted((real_data / "iam-sample" / "xml").iterdir())[::4]
    lines = [line for path in xml_paths for line in read_xml_lines(path)]
    assert len(lines) > 1000
    for line in lines:
        assert " ".join(group.text for group in attach_punctuation(line)) == " ".join(line.text.split())


def test_iam_ascii_files_give_every_word(real_data):
    lines_by_form = read_ascii_lines({path.name: path for path in (real_data / "iam-sample" / "ascii").iterdir()})
    assert sum(len(line.words) for lines in lines_by_form.values() for line in lines) == 115_320


def test_iam_words_are_all_written_or_counted(run_import, real_data, source):
    xml_path = real_data / "iam-sample" / "xml" / "a01-117.xml"
    copy_files([xml_path, *(real_data / "iam-sample" / "words").glob("a01/a01-117/*.png")], source)
    result = run_import("iam", source, variant="w", keep_err=True)
    assert len(result.samples) + sum(result.skip_counts.values()) == len(etree.parse(xml_path).findall(".//word"))
    assert result.manifest.refusals["unreadable image"].items == ["a01-117-05-02"]


def test_iam_form_crops_match_word_images(run_import, real_data, tmp_path):
    root = real_data / "iam-sample"
    ink_masks = {}
    for image_directory in "words", "forms":
        source = tmp_path / image_directory
        source.mkdir()
        for form_id in "a01-000u", "a04-043", "b04-047":
            copy_files([root / "xml" / f"{form_id}.xml", *(root / image_directory).rglob(f"{form_id}*.png")], source)
        samples = run_import("iam", source, variant="w").samples
        ink_masks[image_directory] = {sample.key: sample.image < 120 for sample in samples}
    keys = ink_masks["words"].keys() & ink_masks["forms"].keys()
    assert len(keys) > 100
    mismatch_count = sum((ink_masks["forms"][key] != ink_masks["words"][key]).sum() for key in keys)
    assert mismatch_count < 0.005 * sum(ink_masks["words"][key].sum() for key in keys)
