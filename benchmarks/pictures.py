"""Draws the pictures of the README and the manual: python benchmarks/pictures.py [DHSD WILLS]

It needs fonts-noto-core. The picture of imitations needs DHSD and the wills of open-hands, both as datasets.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from inkmill.generators.imitation.generator import BlendedWriter, LineRequest
from inkmill.generators.imitation.styles import Crop
from inkmill.generators.make import make
from inkmill.generators.model_types import open_neural_generator
from inkmill.generators.recipe import Recipe
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import build_contact_sheet, resize, save_image

IMAGES_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
EFFECTS = "modern parchment faded bleed-through stains ruled neighbours scan photo manuscript".split()


def render_lines(lines, **settings):
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "text.txt").write_text("\n".join(lines), "utf-8")
        make(Path(name) / "out", Recipe(text=Path(name) / "text.txt", verbatim=True, colour=True, **settings))
        return [sample.image for sample in Dataset(Path(name) / "out")]


def render_caption(text):
    return cv2.putText(
        np.full((64, 150), 255, np.uint8), text, (0, 38), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 60, 1, cv2.LINE_AA
    )


def find_noto_fonts(*names):
    return [str(next(Path("/usr/share/fonts").rglob(f"Noto{name}-Regular.ttf"))) for name in names]


def write_imitations_picture(dhsd, wills):
    """Imitate DHSD's first test writers and the longest wills that the starter lacks. None is chosen by eye."""
    text = ["The ferry left Dover at 6, in thick fog.", "Nous partirons lundi, avant midi."]
    hands = [(Dataset(dhsd, "test"), name, text[0]) for name in ("31", "32", "33")]
    writers_by_line_count = Counter(row.writer for row in Dataset(wills).iter_rows()).most_common()
    hands += [(Dataset(wills), name, text[1]) for name, _ in writers_by_line_count[110:113]]
    rows = []
    for dataset, name, line in hands:
        writer_samples = [sample for sample in dataset if sample.writer == name][:15]
        samples = {name: [Crop(sample.image, sample.text) for sample in writer_samples]}
        generator = open_neural_generator([], Recipe(generator="vatr"), samples)
        ((image, _),) = generator.render_lines([LineRequest(BlendedWriter.from_name(name), line, 0)])
        real = np.hstack([resize(sample.image, 64) for sample in writer_samples[1:]])[:, :560]
        rows.append([np.pad(real, ((4, 4), (0, 590 - real.shape[1])), constant_values=255), image])
    save_image(
        IMAGES_DIRECTORY / "imitations.jpg",
        build_contact_sheet(
            [
                [np.hstack([render_caption("real"), np.full((64, 440), 255, np.uint8)]), render_caption("generated")],
                *rows,
            ]
        ),
    )


def main():
    if sys.argv[1:]:
        write_imitations_picture(*sys.argv[1:])
    print_fonts = find_noto_fonts("Serif", "NaskhArabic", "SansSyriac", "SansDevanagari")
    rows = [
        [
            render_caption("fonts"),
            *render_lines(["Handwriting in any alphabet,", "with labels that match the ink"], seed=3, pen="mixed"),
        ],
        [
            render_caption("the starter"),
            *render_lines(
                ["Every writer has", "another hand,", "from A to Z", "and 0 to 9."], generator="vatr", seed=1
            ),
        ],
        [
            render_caption("Unifont"),
            *render_lines(["ϩⲛ̄ⲧⲉϩⲟⲩⲉⲓⲧⲉⲛⲉϥϣⲟⲟⲡ", "ⲙ︤ⲛ︥ⲡϣⲁϫⲉ"], fonts="unifont", look="manuscript", seed=1),
        ],
        [
            render_caption("print fonts"),
            *render_lines(
                ["ἐν ἀρχῇ ἦν", "خط اليد", "ܟܬܒܐ", "लिखावट", "почерк"], fonts=print_fonts, pen="broad", look="parchment"
            ),
        ],
    ]
    save_image(IMAGES_DIRECTORY / "samples.jpg", build_contact_sheet(rows))
    looks = [
        [render_caption(look), *render_lines(["A quick brown fox"], look=look, seed=4, pen="mixed")] for look in EFFECTS
    ]
    save_image(
        IMAGES_DIRECTORY / "looks.jpg",
        build_contact_sheet([left + right for left, right in zip(looks[:5], looks[5:], strict=True)]),
    )


if __name__ == "__main__":
    main()
