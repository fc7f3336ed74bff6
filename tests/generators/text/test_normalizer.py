"""The transcription rules of `--normalise`."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RELEASED_DIRECTORY, make_verbatim_samples, read_manifest_json, read_tar_labels

from inkmill.shards import InkmillError
from inkmill.shards.text.normalizer import read_text_normalizer

RULES = "# Latin\nſ -> s\nlowercase\nno diacritics\nv → u\n/q;(?= |$)/ -> que\nU+00B7 ->\n"


def write_rules(directory, content=RULES):
    path = directory / "rules.txt"
    path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("content", [RULES, "\ufeff" + RULES.replace("\n", " \r\n\r\n")])
def test_rules_apply_in_file_order(tmp_path, content):
    assert read_text_normalizer(write_rules(tmp_path, content))("Vſq; · SENATV́S ἦν कुछ") == "usque senatus ην कुछ"


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("/[àâ]/ -> a", "le père mange là", "le père mange la"),
        ("/[a\u0300a\u0302]/ -> a", "le pe\u0300re mange la\u0300", "le père mange la"),
        ("/[a-zà-ÿ]+/ -> x", "père Ⅳ q̄", "x Ⅳ q̄"),
        ("u -> v", "aún hay luz", "aún hay lvz"),
        ("ⲛ -> ⲙ", "ⲛ̄ⲛ", "ⲛ̄ⲙ"),
        ("/ⲛ̄+/ -> ⲛ", "ⲛ̄ⲛ̄ⲁ", "ⲛⲁ"),
        ("/[^ⲁ-ⲱ]/ ->", "ⲁq̄ⲛ", "ⲁⲛ"),
        ("क -> ख", "क कि क्ष", "ख कि क्ष"),
        ("ष -> स", "क्ष ष", "क्ष स"),
        ("하 -> 호", "하한", "호한"),
        ("й -> и", "йи", "ии"),
        ("/^./ ->", "ⲛ̄ⲁ", "ⲁ"),
        (r"/\b\w\b/ -> x", "ⲛ̄ ⲁⲛ̄", "x ⲁⲛ̄"),
        (r"/(.)\1/ -> \1", "ⲛⲛ̄ ⲛ̄ⲛ̄", "ⲛⲛ̄ ⲛ̄"),
    ],
)
def test_rule_matches_whole_graphemes(tmp_path, rule, text, expected):
    assert read_text_normalizer(write_rules(tmp_path, rule))(text) == expected


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("U+0304 ->", "ⲛ̄ ā á", "ⲛ a á"),
        ("◌̄ ->", "ⲛ̄ ā", "ⲛ a"),
        ("/([aeiou])U+0304/ -> $1m", "cū ū́ ǖ", "cum uḿ ǖ"),
        (r"/u(\p{M}*)/ -> v\1", "ũ u", "ṽ v"),
        (r"/[à-ÿ]\p{M}*/ -> x", "é e", "x e"),
        ("/u|U+0304/ ->", "ú u ā", "ú a"),
        ("/[ािी]/ ->", "का कि कु", "क क कु"),
        (r"/[\u064B-\u0652\u0640]/ ->", "كَتَـبَ آ", "كتب آ"),
        ("U+200C ->", "می\u200cرود", "میرود"),
    ],
)
def test_mark_named_without_letter_matches_inside_graphemes(tmp_path, rule, text, expected):
    assert read_text_normalizer(write_rules(tmp_path, rule))(text) == expected


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("/U+002E$/ ->", "a.b", "a.b"),
        ("/U+002E$/ ->", "a.b.", "a.b"),
        ("/[aU+002Dz]/ ->", "ab-z", "b"),
        (r"/(\w)-(\w)/ -> $1 $2", "well-known", "well known"),
        ("/(?<x>a)/ -> ${x}$&", "a", "aa"),
        (r"/(a)/ -> U+00241U+005C1\$1", "a", r"$1\1$1"),
        ("/[uv]/g -> u", "river", "riuer"),
        ("/É/gi -> e", "été", "ete"),
        ("a.b -> $1", "a.b acb", "$1 acb"),
        ("U+0020a -> _", "b a", "b_"),
    ],
)
def test_rule_supports_escapes_flags_and_group_references(tmp_path, rule, text, expected):
    assert read_text_normalizer(write_rules(tmp_path, rule))(text) == expected


# Each grapheme stands for one ASCII letter in the reference, which is plain `re`.
_REFERENCE_LETTERS = dict(zip(["a", "á", "ⲛ", "ⲛ̄", "क", "कि", "क्ष", "ष", "بَ", "한", "하"], "abcdefghijk", strict=True))
_TO_GRAPHEMES = str.maketrans({letter: grapheme for grapheme, letter in _REFERENCE_LETTERS.items()})
_LETTERS = st.sampled_from(list(_REFERENCE_LETTERS.values()))
_SETS = st.builds("[{}{}]".format, st.sampled_from(["", "^"]), st.text(_LETTERS, min_size=1, max_size=4))
_RULE_ATOMS = _LETTERS | _SETS | st.sampled_from([".", r"\w", r"\S", r"\W"])
_RULE_EXPRESSIONS = st.recursive(
    st.builds(str.__add__, _RULE_ATOMS, st.sampled_from(["", "?", "+", "*?", "{2}"]))
    | st.builds(str.format, st.sampled_from(["(?<={})", "(?<!{})", "(?!{})", "^{}", "{}$", r"\B{}"]), _RULE_ATOMS),
    lambda parts: st.builds("{}{}".format, parts, parts) | st.builds("(?:{}|{})".format, parts, parts),
    max_leaves=4,
)


@given(_RULE_EXPRESSIONS, st.lists(st.text(_LETTERS | st.just("-"), min_size=1, max_size=12), min_size=5, max_size=5))
@pytest.mark.slow
def test_rule_equals_reference_expression_over_graphemes(tmp_path_factory, expression, texts):
    normalizer = read_text_normalizer(
        write_rules(tmp_path_factory.getbasetemp(), f"/{expression.translate(_TO_GRAPHEMES)}/ -> <$&>")
    )
    for text in texts:
        expected = re.sub(expression, r"<\g<0>>", text).translate(_TO_GRAPHEMES)
        assert normalizer(text.translate(_TO_GRAPHEMES)) == expected


@pytest.mark.parametrize("expression", ["(?:(?:a{1000}){1000}){1000}", r"[\u0000-\uffff]{40000}"])
def test_large_repeats_error_names_line_and_limit(tmp_path, expression):
    with pytest.raises(InkmillError, match=r"line 2 of .* 50,000"):
        read_text_normalizer(write_rules(tmp_path, f"a -> b\n/{expression}/ -> x"))


@pytest.mark.parametrize(("text", "line_number"), [("e -> ee\n" * 40, 11), (r"/(?=(.*))/ -> \1\1\1" + "\n", 1)])
def test_growing_rules_error_names_line_and_limit(tmp_path, text, line_number):
    with pytest.raises(InkmillError, match=f"line {line_number} of .* 1,500"):
        read_text_normalizer(write_rules(tmp_path, text))("e" + "x" * 49)


@pytest.mark.parametrize(
    "line",
    [
        "/a/ -> $1",
        "/a/q -> b",
        r"\d+ -> 0",
        "/[z-a]/ ->",
        r"/\p{No such}/ ->",
        "U+D800 ->",
        "ſ s",
        "a -> b -> c",
        "-> a",
        "/(/ -> a",
        "a -> b # comment",
    ],
)
def test_invalid_rule_error_names_line(tmp_path, line):
    with pytest.raises(InkmillError, match=r"line 1 of .*rules\.txt"):
        read_text_normalizer(write_rules(tmp_path, line))


def test_rule_file_without_rules_is_rejected(tmp_path):
    with pytest.raises(InkmillError, match=r"rules\.txt"):
        read_text_normalizer(write_rules(tmp_path, "# comment"))


def test_make_normalises_label_and_keeps_image(tmp_path):
    (original,) = make_verbatim_samples(tmp_path, ["Vſq; ad"], fonts=["unifont"])
    (normalised,) = make_verbatim_samples(tmp_path, ["Vſq; ad"], fonts=["unifont"], normalise=write_rules(tmp_path))
    assert normalised.text == "usque ad"
    assert np.array_equal(normalised.image, original.image)


def test_import_normalises_labels_and_credits_rule_file(command, tmp_path):
    make_verbatim_samples(tmp_path, ["Vſq; ad"], fonts=["unifont"])
    command("export", "pairs", "written", "pairs")
    command("import", "pairs", "pairs", "real", "--normalise", write_rules(tmp_path))
    assert read_tar_labels(tmp_path / "real") == ["usque ad"]
    assert any("rules.txt" in attribution["name"] for attribution in read_manifest_json(tmp_path / "real")["credits"])


@pytest.mark.slow
def test_htr_test_normalises_labels_and_predictions(command, tmp_path):
    args = "htr", "test", RELEASED_DIRECTORY / "v3" / "recogniser", RELEASED_DIRECTORY / "v2" / "dataset", "--json"
    assert json.loads(command(*args))["cer"] > 0
    assert json.loads(command(*args, "--normalise", write_rules(tmp_path, "/.+/ -> x")))["cer"] == 0
