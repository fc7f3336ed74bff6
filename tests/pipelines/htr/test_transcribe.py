"""`inkmill htr transcribe`: filling PAGE and ALTO lines, and importing the result."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from support import INPUTS_DIRECTORY, get_packaged_font, make_verbatim_samples

from inkmill.generators.recognition.scores import ErrorRates
from inkmill.pipelines.corpora.provenance import format_confidence, parse_confidence
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image

LABELS = ["Salt & <pepper> on the table", "a second line of writing", "and the third one here"]
PAGE_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<!-- kept -->
<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
<Page imageFilename="p.png" imageWidth="900" imageHeight="300"><TextRegion id="r" custom="structure {{type:body;}}">
<TextLine id="a"><Coords points="{0}"/><TextStyle bold="true"/></TextLine>
<TextLine id="b"><Coords points="{1}"/><TextEquiv><Unicode/></TextEquiv></TextLine>
<TextLine id="c"><Coords points="{2}"/><TextEquiv><Unicode>By a person</Unicode></TextEquiv></TextLine>
</TextRegion></Page></PcGts>"""
ALTO_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<!-- kept -->
<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><MeasurementUnit>pixel</MeasurementUnit>
<sourceImageInformation><fileName>p.png</fileName></sourceImageInformation></Description>
<Layout><Page WIDTH="900" HEIGHT="300"><PrintSpace><TextBlock ID="r">
<TextLine ID="a"><Shape><Polygon POINTS="{0}"/></Shape></TextLine>
<TextLine ID="b"><Shape><Polygon POINTS="{1}"/></Shape><String CONTENT="" ID="s"/></TextLine>
<TextLine ID="c"><Shape><Polygon POINTS="{2}"/></Shape>
<String CONTENT="By a"/><SP/><String CONTENT="person"/></TextLine>
</TextBlock></PrintSpace></Page></Layout></alto>"""


INPUT_XML_PATH = Path("scans", "p [1].xml")  # The brackets check that the name is not used as a glob pattern.
OUTPUT_XML_PATH = Path("out", "p [1].xml")
LINE_TOPS = (20, 110, 200)


@pytest.fixture(scope="module")
def page_image(tmp_path_factory):
    """Return a page that has a line of `LABELS`, 64 pixels high, at each of `LINE_TOPS`."""
    fonts = [get_packaged_font("Kalam")]
    samples = make_verbatim_samples(tmp_path_factory.mktemp("lines"), LABELS, fonts=fonts, look=["plain"])
    image = np.full((300, 900), 255, np.uint8)
    for top, sample in zip(LINE_TOPS, samples, strict=True):
        image[top : top + 64, : sample.image.shape[1]] = sample.image
    return image


@pytest.fixture(params=["page", "alto"])
def layout_format(request, page_image, tmp_path):
    """Write `page_image` and its XML file in each format to the directory "scans", and return the format."""
    polygons = [f"0,{top} 899,{top} 899,{top + 64} 0,{top + 64}" for top in LINE_TOPS]
    template = PAGE_TEMPLATE if request.param == "page" else ALTO_TEMPLATE
    save_image(tmp_path / "scans" / "p.png", page_image)
    (tmp_path / INPUT_XML_PATH).write_text(template.format(*polygons))
    return request.param


page_only = pytest.mark.parametrize("layout_format", ["page"], indirect=True)
alto_only = pytest.mark.parametrize("layout_format", ["alto"], indirect=True)


def transcribe_scans(command, *options):
    return json.loads(command("htr", "transcribe", "starter", "scans", "out", "--json", *options))


def import_output(command, layout_format, *options):
    command("import", layout_format, "out", "imported", "--images", "scans", "--workers", 1, *options)
    return Dataset("imported")


def serialize_without_text(path):
    tree = etree.parse(path)
    etree.strip_elements(tree, "{*}TextEquiv", "{*}String", with_tail=False)
    return etree.tostring(tree, method="c14n")


def get_texts(path, tag):
    return [element.findtext("{*}TextEquiv/{*}Unicode") for element in etree.parse(path).iter(f"{{*}}{tag}")]


@pytest.mark.slow
def test_only_empty_lines_are_filled(layout_format, command):
    counts = transcribe_scans(command)
    *predictions, existing_text = (row.text for row in import_output(command, layout_format).iter_rows())
    assert (counts["filled"], counts["kept"]) == (2, 1)
    assert existing_text == "By a person"
    assert ErrorRates(zip(LABELS[:2], predictions, strict=True)).cer < 15


def test_source_and_other_markup_are_unchanged(layout_format, command):
    original_bytes = INPUT_XML_PATH.read_bytes()
    transcribe_scans(command)
    assert INPUT_XML_PATH.read_bytes() == original_bytes
    assert serialize_without_text(OUTPUT_XML_PATH) == serialize_without_text(INPUT_XML_PATH)


@page_only
def test_page_text_precedes_text_style(layout_format, command):
    transcribe_scans(command)
    line = etree.parse(OUTPUT_XML_PATH).find(".//{*}TextLine[@id='a']")
    assert [etree.QName(child).localname for child in line] == ["Coords", "TextEquiv", "TextStyle"]


def test_overwrite_option_replaces_existing_text(layout_format, command):
    assert transcribe_scans(command, "--overwrite")["filled"] == 3
    assert "person" not in OUTPUT_XML_PATH.read_text()


@page_only
def test_unedited_output_is_replaced(layout_format, command):
    transcribe_scans(command)
    transcribe_scans(command, "--overwrite")
    assert "person" not in OUTPUT_XML_PATH.read_text()


@page_only
def test_edited_output_is_not_replaced(layout_format, command):
    transcribe_scans(command)
    edited_text = OUTPUT_XML_PATH.read_text().replace("line of", "corrected line of")
    OUTPUT_XML_PATH.write_text(edited_text)
    assert OUTPUT_XML_PATH.name in command("htr", "transcribe", "starter", "scans", "out", fails=True)
    assert OUTPUT_XML_PATH.read_text() == edited_text


@page_only
@pytest.mark.parametrize("output_directory", ["scans", "scans/out"])
@pytest.mark.slow
def test_output_inside_source_is_rejected(layout_format, command, output_directory):
    assert "outside" in command("htr", "transcribe", "starter", "scans", output_directory, fails=True)


@page_only
def test_image_without_layout_is_rejected(layout_format, command):
    assert "kraken" in command("htr", "transcribe", "starter", "scans/p.png", "out", fails=True)


def test_missing_scan_is_reported_and_leaves_no_output(layout_format, command):
    Path("scans/p.png").unlink()
    assert "missing image" in command("htr", "transcribe", "starter", "scans", "out", fails=True)
    assert not Path("out").exists()


@pytest.mark.slow
def test_unedited_predictions_import_as_model_labelled_training_lines(layout_format, command):
    transcribe_scans(command, "--overwrite")
    dataset = import_output(command, layout_format, "--test", 0.5, "--split-by", "line")
    assert dataset.manifest.samples == {"train": 3}
    assert all(0.5 < row.confidence < 1 for row in dataset.iter_rows())


def test_edited_prediction_imports_as_human_labelled(layout_format, command):
    transcribe_scans(command)
    OUTPUT_XML_PATH.write_text(OUTPUT_XML_PATH.read_text().replace("line of", "corrected line of"))
    assert [row.is_model_labelled for row in import_output(command, layout_format).iter_rows()] == [True, False, False]


@given(st.floats(0, 1), st.text(min_size=1))
@pytest.mark.slow
def test_confidence_survives_32_bit_float(confidence, text):
    stored = str(np.float32(format_confidence(confidence, text)))
    assert parse_confidence(stored, text) == pytest.approx(confidence, abs=0.0011)


@pytest.mark.parametrize("value", [None, "", "high", "nan", "1", "0.97", "0.9731", "0.9731234567890123"])
def test_foreign_confidence_does_not_mark_line_as_model_labelled(value):
    assert parse_confidence(value, "the mill") is None


@pytest.mark.slow
def test_blank_lines_stay_empty(command):
    command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "blank-lines", "out")
    assert list(map(bool, get_texts("out/page.xml", "TextLine"))) == [True] * 2 + [False] * 8


@pytest.mark.slow
def test_negative_page_is_read_like_positive(command):
    for name in "positive", "negative":
        command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "negative-scan" / name, name)
    assert get_texts("negative/page.xml", "TextLine") == get_texts("positive/page.xml", "TextLine")


def test_ocrd_workspace_is_transcribed(command):
    counts = json.loads(command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "ocrd-workspace", "out", "--json"))
    assert (counts["filled"], counts["kept"], counts["refusals"]["page with no lines"]["count"]) == (3, 3, 2)


def test_human_label_has_priority_over_prediction_for_same_line(command):
    command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "ocrd-workspace", "out")
    command("import", "page", "out", "imported", "--images", INPUTS_DIRECTORY / "ocrd-workspace", "--workers", 1)
    assert [row.confidence for row in Dataset("imported").iter_rows()] == [None] * 3


def test_page_words_are_removed_from_filled_line(command):
    command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "transcribe-words", "out", "--overwrite")
    assert get_texts("out/page.xml", "Word") == []


@alto_only
def test_alto_empty_words_become_one_string_that_spans_line(layout_format, command):
    words = '<String CONTENT="" HPOS="0" VPOS="110" WIDTH="90" HEIGHT="64"/><SP/>'
    words += '<String CONTENT="" HPOS="100" VPOS="110" WIDTH="400" HEIGHT="64"/><HYP CONTENT="-"/>'
    INPUT_XML_PATH.write_text(INPUT_XML_PATH.read_text().replace('<String CONTENT="" ID="s"/>', words))
    transcribe_scans(command)
    _, string = etree.parse(OUTPUT_XML_PATH).find(".//{*}TextLine[@ID='b']")
    assert (string.get("HPOS"), string.get("WIDTH"), string.get("CONTENT")[:8]) == ("0", "500", "a second")


@pytest.mark.parametrize("is_empty", [False, True])
def test_region_text_equals_text_of_its_lines(command, is_empty):
    path = Path(shutil.copytree(INPUTS_DIRECTORY / "transcribe-region-text", "scans"), "page.xml")
    if is_empty:
        path.write_text(re.sub(r"<Unicode>[^<]*", "<Unicode>", path.read_text()))
    command("htr", "transcribe", "starter", "scans", "out", "--overwrite")
    assert get_texts("out/page.xml", "TextRegion") == ["\n".join(get_texts("out/page.xml", "TextLine"))]


def test_offset_tags_are_removed_with_previous_text(command):
    command("htr", "transcribe", "starter", INPUTS_DIRECTORY / "transcribe-region-text", "out", "--overwrite")
    assert etree.parse("out/page.xml").xpath("//@custom") == ["readingOrder {index:0;}", "readingOrder {index:1;}"]


def test_rerun_after_kill_at_last_rename_finishes_and_cleans_up(command, monkeypatch):
    """The directory `killed` is a copy of the output at the moment before its last rename."""
    source = INPUTS_DIRECTORY / "ocrd-workspace"
    replace = os.replace

    def copy_and_replace(path, target):
        shutil.rmtree("killed", ignore_errors=True)
        shutil.copytree("out", "killed")
        replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_replace)
        command("htr", "transcribe", "starter", source, "out")
    command("htr", "transcribe", "starter", source, "killed")
    expected_paths = {path.relative_to("out") for path in Path("out").rglob("*")}
    assert {path.relative_to("killed") for path in Path("killed").rglob("*")} == expected_paths
