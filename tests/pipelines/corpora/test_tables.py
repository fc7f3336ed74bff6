"""`import table` keeps every cell as it was typed, and rejects a table that is ambiguous."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_noise_image

from inkmill.pipelines.corpora.formats.rows import read_rows
from inkmill.pipelines.corpora.inputs import list_input_paths
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards import InkmillError
from inkmill.shards.images import encode, save_image

LABELS = ['a/b: "c", d.', "=1+1", "007", "NA", "ⲛ̄ é"]
ROWS = [{"file_name": f"./{index}.png", "text": label, "writer_id": f"0{index}"} for index, label in enumerate(LABELS)]


def format_rows(separator, use_quotes=True):
    """Return `ROWS` with a header. With `use_quotes`, a cell that contains a quote is quoted as in a spreadsheet."""

    def format_cell(cell):
        if use_quotes and '"' in cell:
            return '"' + cell.replace('"', '""') + '"'
        return cell

    lines = [ROWS[0].keys(), *(row.values() for row in ROWS)]
    return "".join(separator.join(map(format_cell, cells)) + "\n" for cells in lines)


def write_json_lines(path, labels):
    rows = ({"file_name": f"{index}.png", "text": label} for index, label in enumerate(labels))
    path.write_text("\n".join(map(json.dumps, rows)))


def assert_samples_match_rows(result):
    assert result.labels == LABELS
    assert [sample.writer for sample in result.samples] == [row["writer_id"] for row in ROWS]
    for index, sample in enumerate(result.samples):
        assert np.array_equal(sample.image, make_noise_image(seed=index))
    assert not result.skip_counts


TEXT_TABLES = {
    "plain.csv": format_rows(","),
    "excel.csv": "\ufeffsep=;\r\nMy lines;;\r\n\r\n" + format_rows(";").replace("\n", "\r\n") + ";;\r\n",
    "typed.csv": format_rows(", ").replace("file_name, text", "File Name, Text ").replace("./", ".\\"),
    "excel.tsv": format_rows("\t"),
    "script.tsv": format_rows("\t", use_quotes=False),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
}


@pytest.mark.parametrize("file_name", TEXT_TABLES)
def test_text_table_gives_exact_labels_and_writers(run_import, image_directory, file_name):
    (image_directory / file_name).write_bytes(TEXT_TABLES[file_name].encode())
    assert_samples_match_rows(run_import("table", image_directory / file_name))


def test_parquet_table_gives_exact_labels_and_writers(run_import, image_directory):
    pq.write_table(pa.Table.from_pylist(ROWS), image_directory / "lines.parquet")
    assert_samples_match_rows(run_import("table", image_directory / "lines.parquet"))


def test_parquet_image_struct_is_imported(run_import, image_directory):
    images = [{"bytes": (image_directory / row["file_name"]).read_bytes(), "path": None} for row in ROWS]
    table = pa.Table.from_pylist(ROWS).drop_columns("file_name").append_column("image", pa.array(images))
    pq.write_table(table, image_directory / "lines.parquet")
    assert_samples_match_rows(run_import("table", image_directory / "lines.parquet"))


@pytest.mark.parametrize("extra_columns", [{}, {"file_name": ["absent.png"]}])
def test_parquet_binary_columns_are_imported(run_import, source, extra_columns):
    columns = {"image": [encode(make_noise_image(), "png")], "text": ["été".encode()]}
    pq.write_table(pa.table(columns | extra_columns), source / "lines.parquet")
    (sample,) = run_import("table", source / "lines.parquet").samples
    assert sample.text == "été"
    assert np.array_equal(sample.image, make_noise_image())


def test_table_in_archive_is_imported(run_import):
    assert len(run_import("table", "archives/table.zip").samples) == 2


@pytest.mark.parametrize(
    ("contents", "expected_term"),
    [
        pytest.param("file_name,text\n0.png,one, two\n", "line 2 ", id="extra cell"),
        pytest.param('file_name,text\n0.png,"open\n1.png,close"\n', "line 2 ", id="unbalanced quote"),
        pytest.param('file_name\ttext\n0.png\t"Hello"\n', "--no-quoted", id="ambiguous quotes"),
        pytest.param("file_name,label\n0.png,x\n", "'text'.*--text-field", id="no text column"),
        pytest.param("picture,text\n0.png,x\n", "'file_name'.*--image-field", id="no image column"),
        pytest.param("file_name,text\n9.png,x\n", "1 missing image", id="missing image"),
        pytest.param(f"file_name,text\n{'iVBO/' * 3000},x\n", "1 missing image", id="base64 in path column"),
        pytest.param("0.png\t12\tthe mill\n", "line 1 .*header", id="three columns without header"),
    ],
)
@pytest.mark.slow
def test_invalid_table_error_names_line_or_option(run_import, image_directory, contents, expected_term):
    (image_directory / "lines.csv").write_text(contents)
    with pytest.raises(InkmillError, match=expected_term):
        run_import("table", image_directory / "lines.csv")


def test_quoted_tsv_cell_may_end_with_line_break(run_import, image_directory):
    (image_directory / "lines.tsv").write_text(
        'file_name\ttext\twriter_id\n0.png\t"say ""no"""\t1\n1.png\t"two\n"\t1\n'
    )
    assert run_import("table", image_directory).labels == ['say "no"', "two"]


def test_label_of_several_lines_is_skipped(run_import, image_directory):
    (image_directory / "lines.csv").write_text('file_name,text\n0.png,one\n1.png,"two\nthree"\n')
    result = run_import("table", image_directory)
    assert result.labels == ["one"]
    assert result.skip_counts == {"label of several lines": 1}


def test_writer_id_written_as_float_is_read_as_integer(run_import, image_directory):
    (image_directory / "lines.csv").write_text("file_name,text,writer_id\n0.png,a,1\n1.png,b,1.0\n")
    assert [sample.writer for sample in run_import("table", image_directory).samples] == ["1", "1"]


def test_nan_label_is_skipped(run_import, image_directory):
    write_json_lines(image_directory / "lines.jsonl", ["a", float("nan")])
    assert run_import("table", image_directory).skip_counts == {"line with no text": 1}


def test_label_with_control_character_is_skipped(run_import, image_directory):
    write_json_lines(image_directory / "lines.jsonl", ["padded\0\0", "\x1b[32mgreen"])
    result = run_import("table", image_directory)
    assert result.labels == ["padded"]
    assert result.skip_counts == {"label with a control character": 1}


@pytest.mark.parametrize(("file_form", "table_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_image_is_found_in_either_normal_form(run_import, source, file_form, table_form):
    save_image(source / unicodedata.normalize(file_form, "Müller.png"), make_noise_image())
    (source / "lines.csv").write_text(unicodedata.normalize(table_form, "file_name,text\nMüller.png,x"), "utf-8")
    assert run_import("table", source).labels == ["x"]


@pytest.mark.parametrize(("file_name", "separator"), [("a.tsv", "\t"), ("a.txt", "\t"), ("a.txt", " "), ("a.csv", ";")])
def test_headerless_table_is_imported(run_import, image_directory, file_name, separator):
    labels = ["text", "one, two", "see 3.png here", "007"]
    lines = (f"{index}.png{separator}{label}\r\n" for index, label in enumerate(labels))
    (image_directory / file_name).write_text("".join(lines))
    assert run_import("table", image_directory).labels == labels


@pytest.mark.slow
@given(st.lists(st.text("ab07.,;| '=é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_headerless_tsv_round_trips_labels(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.tsv"
    path.write_text("".join(f"a, {index}.png\t{label}\n" for index, label in enumerate(labels)), "utf-8")
    assert [row["text"] for _, row in read_rows(path, ImportOptions())] == labels


def test_input_paths_of_table_are_its_image_directories(image_directory, tmp_path):
    table_path = tmp_path / "labels.csv"
    table_path.write_text("file_name,text\nsource/0.png,a\nsource\\1.png,b\n")
    assert list_input_paths(table_path, ImportOptions(format="table")) == [table_path, image_directory]


def test_input_paths_of_page_directory_are_its_parent(tmp_path):
    (tmp_path / "page").mkdir()
    assert list(map(Path.resolve, list_input_paths(tmp_path / "page", ImportOptions(format="page")))) == [tmp_path]
