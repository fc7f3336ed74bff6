"""The forms of `--charset`."""

import pytest
from support import get_skip_counts

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.charset import read_charset
from inkmill.shards import InkmillError


def write_charset(directory, content):
    path = directory / "charset.txt"
    path.write_bytes(content.encode())
    return str(path)


@pytest.mark.parametrize("content", ["ⲁⲛⲛ\u0304é", "\ufeffⲁ\r\nⲛ\r\n\r\nⲛ\u0304\r\ne\u0301\r\n", "ⲁ ⲛ\tⲛU+0304 U+00E9"])
def test_charset_file_accepts_any_whitespace_and_code_points(tmp_path, content):
    assert read_charset(write_charset(tmp_path, content)).required == {"ⲁ", "ⲛ", "ⲛ\u0304", "é"}


@pytest.mark.parametrize("content", ["u+0061-U+0063 U+0078..0079", "[a-c] x y"])
def test_charset_file_expands_ranges(tmp_path, content):
    assert read_charset(write_charset(tmp_path, content)).required == set("abcxy")


def test_standalone_mark_optionally_combines_with_every_letter(tmp_path):
    assert read_charset(write_charset(tmp_path, "ⲁ ⲛ ◌\u0304")).optional == {"ⲁ\u0304", "ⲛ\u0304"}


def test_standalone_mark_admits_marked_graphemes_of_text(tmp_path):
    text_graphemes = {"ⲛ\u0304", "ⲧ\u0304", "ⲁ\u0307"}
    assert read_charset(write_charset(tmp_path, "ⲁ ⲛ ◌\u0304"), text_graphemes).required == {"ⲁ", "ⲛ", "ⲛ\u0304"}


def test_script_charset_spans_unicode_blocks(tmp_path):
    manifest = make(tmp_path / "output", Recipe(charset="coptic", fonts=["unifont"], count=200, min_count=1), workers=1)
    assert {"ⲁ", "Ⲁ", "ϣ", "ϯ"} <= set(manifest.charset)


def test_charset_is_read_from_dataset(tmp_path):
    recipe = Recipe(charset=write_charset(tmp_path, "xyz"), count=10, min_count=1)
    make(tmp_path / "dataset", recipe, workers=1)
    assert read_charset(str(tmp_path / "dataset")).required == set("xyz")


def test_uncovered_script_error_suggests_unifont(tmp_path):
    with pytest.raises(InkmillError, match="--fonts unifont"):
        make(tmp_path, Recipe(charset="Armenian", count=5))


def test_words_outside_charset_are_skipped_and_counted(tmp_path):
    (tmp_path / "text.txt").write_text("abc cab ϣⲁ bac cba\n", "utf-8")
    recipe = Recipe(text=tmp_path / "text.txt", charset=write_charset(tmp_path, "abcd"), unit="line", count=20)
    manifest = make(tmp_path / "output", recipe, workers=1)
    assert get_skip_counts(manifest) == {"word outside the charset": 1}
    assert set(manifest.charset) == set("abcd ")
