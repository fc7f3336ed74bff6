"""PAGE, ALTO and CVAT files are parsed as their tools write them, and each page is matched to its own image."""

import shutil
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image
from support import INPUTS_DIRECTORY, compute_correlation, compute_foreground_mask

from inkmill.pipelines.corpora import entry
from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards import InkmillError
from inkmill.shards.images import encode, load_image, save_image

PAPER_LEVEL = 210
POLYGON = "20,50 380,110 380,150 20,90"
BASELINE = "20,80 380,140"
CVAT_POLYGON = f"""<polygon points="{POLYGON.replace(" ", ";")}"><attribute name="Text">the &amp; line-</attribute>
    <attribute name="hand">Anna</attribute></polygon>"""

# Each document describes the line of `make_page_image`, and a second line with no text.
DOCUMENTS = {
    "page": f"""<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
        <Page imageFilename="C:\\scans\\leaf 1.tif" imageWidth="400" imageHeight="200"><TextRegion hand="Anna">
        <TextLine><Coords points="{POLYGON}"/><Baseline points="{BASELINE}"/>
          <Word><TextEquiv><Unicode>no</Unicode></TextEquiv></Word>
          <TextEquiv index="2"><Unicode>second</Unicode></TextEquiv>
          <TextEquiv index="1"><Unicode>the &amp; line-</Unicode></TextEquiv></TextLine>
        <TextLine><Coords points="{POLYGON}"/></TextLine></TextRegion></Page></PcGts>""",
    "alto": f"""<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><sourceImageInformation>
        <fileName>leaf 1.png</fileName></sourceImageInformation></Description>
        <Layout><Page WIDTH="400" HEIGHT="200"><TextBlock hand="Anna">
        <TextLine BASELINE="{BASELINE.replace(",", " ")}"><Shape><Polygon POINTS="{POLYGON.replace(",", " ")}"/></Shape>
          <String CONTENT="the &amp;"/><SP/><String CONTENT="line"/><HYP CONTENT="-"/></TextLine>
        <TextLine HPOS="1" VPOS="1" WIDTH="9" HEIGHT="9"><String CONTENT=""/></TextLine>
        </TextBlock></Page></Layout></alto>""",
    "cvat": f"""<annotations><image name="leaf 1.png" width="400" height="200">
        {CVAT_POLYGON}<box xtl="1" ytl="1" xbr="9" ybr="9"/></image></annotations>""",
}


def make_page_image():
    """Return a page with a sloping stroke, and with other ink in the stroke's bounding box but outside `POLYGON`."""
    page = np.full((200, 400), PAPER_LEVEL, np.uint8)
    cv2.line(page, (30, 72), (370, 128), 0, 5)
    page[55:70, 320:370] = 0
    return page


def write_page(source, corpus_format, scale=1):
    (source / "leaf 1.xml").write_text(DOCUMENTS[corpus_format])
    save_image(source / "images" / "leaf 1.png", cv2.resize(make_page_image(), None, fx=scale, fy=scale))


@pytest.mark.parametrize("corpus_format", DOCUMENTS)
def test_label_and_writer_are_parsed(run_import, source, corpus_format):
    write_page(source, corpus_format)
    result = run_import(corpus_format, source, writer_field="hand")
    assert [(sample.text, sample.writer) for sample in result.samples] == [("the & line-", "Anna")]
    assert result.skip_counts == {"line with no text": 1}


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("corpus_format", DOCUMENTS)
@pytest.mark.slow
def test_pixels_outside_polygon_are_replaced_with_paper(run_import, source, corpus_format, scale):
    write_page(source, corpus_format, scale)
    (sample,) = run_import(corpus_format, source).samples
    component_count, _ = cv2.connectedComponents(compute_foreground_mask(sample.image).astype(np.uint8))
    assert component_count == 2  # These are the background and the stroke.
    assert sample.image[0, -1] == PAPER_LEVEL


@pytest.mark.parametrize(("corpus_format", "scale"), [("page", 1), ("alto", 2)])
def test_line_is_straightened_along_baseline(run_import, source, corpus_format, scale):
    write_page(source, corpus_format, scale)
    (sample,) = run_import(corpus_format, source).samples
    ink_row_count = compute_foreground_mask(sample.image).any(axis=1).sum()
    assert 0 < ink_row_count <= 9 * scale


def test_page_is_decoded_once(run_import, source, monkeypatch):
    write_page(source, "cvat")
    (source / "leaf 1.xml").write_text(DOCUMENTS["cvat"].replace(CVAT_POLYGON, 6 * CVAT_POLYGON))
    decoded_files = []

    def record_load_image(file, *args):
        decoded_files.append(file)
        return load_image(file, *args)

    monkeypatch.setattr(entry, "load_image", record_load_image)
    assert len(run_import("cvat", source, shard_size=2).samples) == 6
    assert len(decoded_files) == 1


def test_scan_with_other_aspect_ratio_gives_no_dataset(source, tmp_path):
    (source / "leaf 1.xml").write_text(DOCUMENTS["page"])
    save_image(source / "leaf 1.png", make_page_image()[:150])
    with pytest.raises(InkmillError, match="page and XML differ in shape"):
        import_corpus("page", source, tmp_path / "out", ImportOptions(), workers=1)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_other_xml_format_error_names_its_command(run_import, source):
    write_page(source, "page")
    with pytest.raises(InkmillError, match="inkmill import page"):
        run_import("alto", source)


def test_external_entity_is_not_loaded(run_import, source, tmp_path):
    write_page(source, "page")
    (tmp_path / "private.txt").write_text("private")
    doctype = f'<!DOCTYPE PcGts [<!ENTITY x SYSTEM "{(tmp_path / "private.txt").as_uri()}">]>'
    (source / "entity.xml").write_text(doctype + DOCUMENTS["page"].replace("the &amp;", "&x;"))
    result = run_import("page", source)
    assert result.labels == ["the & line-"]
    assert result.manifest.refusals["unreadable XML"].items == ["entity.xml"]


def test_image_outside_source_is_not_read(run_import, source, tmp_path):
    write_page(source, "page")
    save_image(tmp_path / "outside.png", make_page_image())
    (source / "escape.xml").write_text(DOCUMENTS["page"].replace("C:\\scans\\leaf 1.tif", "../outside.png"))
    result = run_import("page", source)
    assert [sample.origin for sample in result.samples] == ["leaf 1.xml"]
    assert result.manifest.refusals["missing image"].items[0] == "escape.xml, line 1"


def test_deeply_nested_xml_error_names_depth_and_limit(run_import, source):
    (source / "page.xml").write_text(f"<PcGts>{'<a>' * 299}{'</a>' * 299}</PcGts>")
    with pytest.raises(InkmillError, match=r"\b300\b.*\b256\b"):
        run_import("page", source)


def test_image_of_other_manuscript_is_not_matched(run_import, source):
    for manuscript in "a", "b":
        (source / manuscript / "page").mkdir(parents=True)
        (source / manuscript / "page" / "leaf 1.xml").write_text(DOCUMENTS["page"])
    save_image(source / "a" / "leaf 1.png", make_page_image())
    result = run_import("page", source)
    assert [sample.origin for sample in result.samples] == ["a/page/leaf 1.xml"]
    assert result.skip_counts["missing image"] == 2


def test_cvat_image_with_same_name_in_other_directory_is_not_matched(run_import):
    result = run_import("cvat", "cvat-missing-image")
    assert result.labels == ["anna wrote"]
    assert result.skip_counts == {"missing image": 1}


@pytest.mark.parametrize("linked_name", ["volume", "images"])
def test_symlinked_subdirectory_is_imported(run_import, source, tmp_path, linked_name):
    for directory_name, file_name in ("volume", "page.xml"), ("images", "page.png"):
        parent = tmp_path / "elsewhere" if directory_name == linked_name else source
        (parent / directory_name).mkdir(parents=True)
        shutil.copy(INPUTS_DIRECTORY / "baseline-only" / file_name, parent / directory_name)
    (source / linked_name).symlink_to(tmp_path / "elsewhere" / linked_name)
    assert len(run_import("page", source).samples) == 4


def test_multi_page_tiff_gives_each_page_its_own_frame(run_import):
    result = run_import("alto", "two-page-tiff")
    assert result.labels == ["first page", "second page"]
    with Image.open(INPUTS_DIRECTORY / "two-page-tiff" / "scan.tif") as scan:
        for frame, sample in enumerate(result.samples):
            scan.seek(frame)
            assert compute_correlation(sample.image, np.asarray(scan.convert("L"))) > 0.95


def test_page_with_no_lines_is_counted(run_import, copy_input):
    source = copy_input("baseline-only")
    (source / "empty.xml").write_text('<PcGts><Page imageFilename="absent.png"/></PcGts>')
    assert run_import("page", source).skip_counts == {"page with no lines": 1}


def test_unsupported_cvat_shapes_are_counted_by_type(run_import):
    result = run_import("cvat", "cvat-mask")
    assert len(result.samples) == 1
    assert {reason.split(",")[0]: count for reason, count in result.skip_counts.items()} == {"mask": 1, "polyline": 1}


def test_final_soft_hyphen_becomes_hyphen(run_import):
    assert run_import("alto", "alto-soft-hyphen").labels == ["the long win-", "ter was bit-", "terly cold that sea-"]


def test_alto_spaces_come_from_sp_elements(run_import):
    assert run_import("alto", "alto-spaces").labels == ["Dear friend, (come) soon.", "今日は晴れです"]


def test_alto_strings_are_words_without_sp_elements(run_import, copy_input, edit_file):
    source = copy_input("alto-soft-hyphen")
    edit_file(source / "p.xml", "<SP/>", "")
    assert run_import("alto", source).labels[0] == "the long win-"


def test_alto_in_mm10_without_page_size_error_names_unit(run_import):
    with pytest.raises(InkmillError, match="mm10"):
        run_import("alto", "alto-mm10")


def test_alto_in_mm10_is_scaled_by_page_size(run_import, copy_input, edit_file):
    source = copy_input("alto-mm10")
    edit_file(source / "mm10-no-page-size.xml", '<Page ID="p"', '<Page WIDTH="360" HEIGHT="240" ID="p"')
    (sample,) = run_import("alto", source).samples
    assert compute_correlation(sample.image, load_image(source / "p.png")[180:240]) > 0.95


def test_unclear_lines_are_skipped(run_import):
    result = run_import("page", "page-gap-unclear")
    assert "the old stood" not in result.labels
    assert result.skip_counts["line marked as having a gap or unclear text"] == 2


def test_keep_unclear_imports_unclear_lines(run_import):
    assert run_import("page", "page-gap-unclear", keep_unclear=True).labels[:2] == ["the old stood", "handwaving, yes"]


def test_text_equiv_with_lowest_index_is_label(run_import):
    assert run_import("page", "page-gap-unclear").labels[-3:] == ["fourth line"] * 3


def test_ocrd_workspace_gives_lines_of_its_text_step(run_import):
    result = run_import("page", "ocrd-workspace")
    assert [sample.origin for sample in result.samples] == ["OCR-D-TEXT/OCR-D-TEXT_0001.xml"] * 3
    assert result.skip_counts["page with no lines"] == 2


def test_ocrd_steps_may_have_different_polygons(run_import, copy_input, edit_file):
    source = copy_input("ocrd-workspace")
    edit_file(source / "OCR-D-SEG-LINE" / "OCR-D-SEG-LINE_0001.xml", '"22,', '"21,')
    assert len(run_import("page", source).samples) == 3


def test_ocrd_step_directory_finds_workspace_images(run_import):
    assert len(run_import("page", "ocrd-workspace/OCR-D-TEXT").samples) == 3


def test_line_with_conflicting_labels_is_skipped(run_import, copy_input, edit_file):
    source = copy_input("ocrd-workspace")
    shutil.copytree(source / "OCR-D-TEXT", source / "OCR-D-OCR")
    edit_file(source / "OCR-D-OCR" / "OCR-D-TEXT_0001.xml", "river", "rover")
    assert [label.split()[0] for label in run_import("page", source).labels] == ["we", "a"]


def test_writer_from_directory_in_zip_skips_page_directory(run_import, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("book/page/leaf 1.xml", DOCUMENTS["page"])
        archive.writestr("book/leaf 1.png", encode(make_page_image(), "png"))
    samples = run_import("page", tmp_path / "export.zip", writer_from="folder").samples
    assert [sample.writer for sample in samples] == ["book"]


@pytest.mark.parametrize(("archive_name", "page_name"), [("mac.zip", "Ørsted"), ("mac-numbered.zip", "0000002")])
def test_macos_zip_keeps_non_ascii_file_names(run_import, archive_name, page_name):
    result = run_import("page", f"archives/{archive_name}")
    assert {sample.writer for sample in result.samples} == {"ex/page/Müller", f"ex/page/{page_name}"}
    assert not result.skip_counts


@pytest.mark.parametrize(("archive_name", "problem"), [("damaged.zip", "damaged"), ("deflate64.zip", "compression")])
def test_unextractable_archive_error_names_archive(run_import, archive_name, problem):
    with pytest.raises(InkmillError, match=f"{archive_name}.*{problem}"):
        run_import("page", f"archives/{archive_name}")
