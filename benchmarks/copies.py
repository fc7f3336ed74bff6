"""How well the exemplar model copies real lines: python benchmarks/copies.py DATASET RECOGNISER [--model F] [--sheet F]

The test lines are cut into letters, and each is encoded, decoded and put back in its place. The recogniser, which
should be another than the model's own, reads greedily. Lines that cannot be aligned are left out on both sides.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import print_table_header, print_table_row

from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.exemplar.patches import SOURCE_LINE_HEIGHT, pad_letter
from inkmill.generators.glyphs.letters import cut_line
from inkmill.generators.glyphs.lines import remove_slant
from inkmill.generators.glyphs.styles import align_and_normalize_lines
from inkmill.generators.glyphs.writer import paste_pieces
from inkmill.generators.imitation.metadata import locate_model
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import build_contact_sheet, resize, save_image
from inkmill.shards.text import get_visual_graphemes


def join_letters(letters, slant):
    """Paste `letters` at their original positions, and restore the writer's `slant`."""
    ink = paste_pieces([(letter.entry.column + letter.left, letter.top, letter.image) for letter in letters])
    return ~remove_slant(np.pad(ink, 4), np.zeros(0), -slant)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("real", type=Path)
    parser.add_argument("recogniser", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--sheet", type=Path)
    args = parser.parse_args()
    model, samples = ExemplarModel.load(locate_model(args.model)), list(Dataset(args.real, "test"))
    readable_samples = [
        sample
        for sample in samples
        if model.aligner.recogniser.class_ids.keys() >= {*get_visual_graphemes(sample.text)}
    ]
    originals = {(sample.writer, sample.text): sample.image for sample in readable_samples}
    lines = [(writer, image, get_visual_graphemes(text)) for (writer, text), image in originals.items()]
    texts, images_by_row = [], {"The originals": [], "Cut and put back": [], "Copies": []}
    for writer, (slant, writer_lines) in align_and_normalize_lines(model.aligner, lines, SOURCE_LINE_HEIGHT).items():
        for line in writer_lines:
            letters = [pad_letter(letter) for letter in cut_line(line) if letter.is_usable]
            texts.append("".join(line.units))
            versions = (
                originals[writer, texts[-1]],
                join_letters(letters, slant),
                join_letters(model.reconstruct_letters(letters), slant),
            )
            for images, image in zip(images_by_row.values(), versions, strict=True):
                images.append(image)
    if args.sheet:
        sheet_indices = range(0, len(texts), len(texts) // 8)
        save_image(
            args.sheet,
            build_contact_sheet(
                [[resize(images_by_row[x][n], 64)] for n in sheet_indices for x in ("The originals", "Copies")]
            ),
        )
    recogniser = Recogniser.load(args.recogniser, greedy=True)
    errors = {
        name: ErrorRates(zip(texts, recogniser.read(images), strict=True)).cer for name, images in images_by_row.items()
    }
    print_table_header(f"{len(texts)} of {len(samples)} lines", "CER", "Ratio")
    for name, error in errors.items():
        print_table_row(name, f"{error:.1f}", f"{error / errors['The originals']:.2f}")


if __name__ == "__main__":
    main()
