"""Only the scribe's text is read from a TEI file."""

import pytest
from support import TEXTS_DIRECTORY, read_tar_labels

from inkmill.generators.text.corpus import read_verbatim


def test_make_writes_only_scribal_text_of_edition(command, tmp_path):
    command("make", "out", "--text", TEXTS_DIRECTORY / "edition.tei.xml", "--verbatim", "--workers", 1)
    expected = ["received on the first of Sept", "three sacks from the mill", "and a grey horse"]
    assert read_tar_labels(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<p><expan>d<ex>omi</ex>n<ex>u</ex>s</expan> rex</p>", ["dns rex"]),
        ("<p><choice><expan>dominus</expan><abbr>dns</abbr></choice></p>", ["dns"]),
        ("<p>a<choice><ex>us</ex><am>ꝰ</am></choice></p>", ["aꝰ"]),
        ("<p>a <expan>dominus</expan> <reg>b</reg> <corr sic='teh'>the</corr></p>", ["a teh"]),
        (
            "<p>ba<supplied reason='lost'>rl</supplied>ey ho<supplied reason='omitted'>r</supplied>se</p>",
            ["ba ey hose"],
        ),
        ("<p>a <supplied>b <lb/>c</supplied> d</p>", ["a", "d"]),
        ("<p>hor<subst>\n <del>z</del>\n <add>s</add>\n</subst>e</p>", ["horse"]),
        ("<p>a <restore><del>b</del></restore> <surplus>c</surplus> <unclear>d</unclear></p>", ["a b c d"]),
        ("<p>as <bibl>Virgil</bibl> says</p><bibl>Catalogue</bibl>", ["as Virgil says"]),
        ("<ab>a</ab><ab type='translation'>b</ab><div type='commentary'><p>c</p></div>", ["a"]),
        ("<div type='edition'><head>Text</head><ab>a</ab></div><div type='history'><p>b</p></div>", ["a"]),
    ],
)
def test_editorial_markup_is_omitted(tmp_path, content, expected):
    path = tmp_path / "edition.xml"
    path.write_text(f"<TEI><text><front><p>Preface</p></front><body>{content}</body></text></TEI>", "utf-8")
    assert read_verbatim(path, keep_spaces=True) == expected
