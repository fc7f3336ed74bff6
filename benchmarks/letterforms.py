"""Checks what the fonts draw, in every script that they have: python benchmarks/letterforms.py DIRECTORY [SHEET]

Shaping is compared with `hb-view`, on real words where wordfreq has the script. Pens must keep letters apart.
"""

import subprocess
import sys
from collections import Counter, defaultdict
from itertools import combinations, islice
from pathlib import Path

import cv2
import numpy as np
import wordfreq
from fontTools.ttLib import TTFont
from fontTools.unicodedata import script_name
from timing import print_table_header, print_table_row

from inkmill.fonts.catalog import find_font_files
from inkmill.fonts.face import LETTER_HEIGHT_PIXELS, Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.generator import FontGenerator
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.charset import read_charset
from inkmill.generators.text.language import load_word_frequencies
from inkmill.generators.text.sources import PseudoWords
from inkmill.shards import Rng
from inkmill.shards.errors import RenderError
from inkmill.shards.images import build_contact_sheet, decode, save_image, to_grey
from inkmill.shards.text import canonicalise_label, get_category, get_script, is_letter, split_graphemes
from inkmill.shards.text.direction import is_rtl_paragraph

WORDS_PER_FONT, LETTERS_PER_FONT = 12, 60  # for each font
MIN_DISTINCT_DISTANCE = 3  # field pixels, of a small letter's 25, by which two shapes clearly differ


def render_mask(face, text, pen="font"):
    return crop_to_foreground(lay_out_text(face, WriterStyle(pen=pen), text, Rng()).canvas > 128)


def crop_to_foreground(ink):
    left, top, width, height = cv2.boundingRect(ink.astype(np.uint8))
    return ink[top : top + height, left : left + width]


def centre_mask(ink, rows, columns):
    """Return `ink` centred on a page of the given size, and each pixel's distance from it."""
    top, left = (rows - ink.shape[0]) // 2, (columns - ink.shape[1]) // 2
    page = np.pad(ink, ((top, rows - ink.shape[0] - top), (left, columns - ink.shape[1] - left)))
    return page, cv2.distanceTransform((~page).astype(np.uint8), cv2.DIST_L2, 3)


def compute_hausdorff_distances(inks):
    """Return the Hausdorff distance between each pair of the masks `inks`."""
    pages = [centre_mask(ink, *np.max([ink.shape for ink in inks], axis=0)) for ink in inks]
    return np.array(
        [
            max(first_distances[other].max(), second_distances[page].max())
            for (page, first_distances), (other, second_distances) in combinations(pages, 2)
        ]
    )


def render_with_hb_view(path, text, size):
    """Render `text` four times as large, since hb-view rounds positions, and between spaces, since it clips."""
    direction = "rtl" if is_rtl_paragraph(text) else "ltr"
    options = f"--font-size={4 * size}", "--features=-liga,-clig", "--margin=200", "--output-format=png"
    image = decode(
        subprocess.check_output(["hb-view", *options, path, f"--direction={direction}", f"--text=    {text}    "])
    )
    return crop_to_foreground(cv2.resize(to_grey(image), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) < 200)


def load_words_by_script():
    by_script = defaultdict(list)
    for code in wordfreq.available_languages("small"):
        for word in islice(load_word_frequencies(code), 300):
            by_script[get_script(word)].append(word)
    return by_script


def main(directory, image=None):
    real, counts, scripts, mismatches = load_words_by_script(), Counter(), set(), []
    for path in find_font_files([directory]):
        font_letters = [
            char for char in map(chr, TTFont(path, lazy=True).getBestCmap()) if is_letter(char) and get_script(char)
        ]
        if not font_letters or "Italic" in path.name:
            continue
        code = Counter(map(get_script, font_letters)).most_common(1)[0][0]
        charset = read_charset(script_name(code)).optional
        words = Rng(code).shuffled(real[code]) or [
            canonicalise_label(PseudoWords(sorted(charset)).sample_word(Rng(n))) for n in range(300)
        ]
        graphemes = sorted(charset.union(*map(split_graphemes, words)))
        library = open_font_library([str(path)], graphemes)
        generator, (font,) = FontGenerator(graphemes, Recipe(), library), library.fonts
        face, words = Face(font), [word for word in words if generator.can_write(word)][:WORDS_PER_FONT]
        if not words:
            print(f"{path.name} writes nothing: {Counter(font.missing_graphemes.values())}")
            continue
        counts["fonts"] += 1
        scripts.add(code)
        for word in words if "Bold" not in path.name else ():
            try:
                pair = (
                    render_mask(face, word),
                    render_with_hb_view(path, word, LETTER_HEIGHT_PIXELS / font.letter_height),
                )
            except RenderError as error:
                print(f"{path.name}: {word!a}: {error}")
                continue
            counts["words"] += 1
            if compute_hausdorff_distances(pair)[0] > MIN_DISTINCT_DISTANCE:
                counts["unlike"] += 1
                mismatches.append((f"{path.stem} {word!a}", pair))
        letters = [
            g for g in graphemes if len(g) == 1 and get_category(g) in ("Ll", "Lo") and g not in font.missing_graphemes
        ][:LETTERS_PER_FONT]
        if len(letters) > 1:
            font_distances = compute_hausdorff_distances([render_mask(face, letter) for letter in letters])
            counts["pairs"] += int((font_distances >= MIN_DISTINCT_DISTANCE).sum())
            for pen in ("round", "broad"):
                inks = [render_mask(face, letter, pen) for letter in letters]
                for pair_index in np.flatnonzero(
                    (font_distances >= MIN_DISTINCT_DISTANCE)
                    & (compute_hausdorff_distances(inks) < np.minimum(0.6 * font_distances, MIN_DISTINCT_DISTANCE))
                ):
                    first, second = list(combinations(range(len(letters)), 2))[pair_index]
                    counts[pen] += 1
                    shapes = (
                        render_mask(face, letters[first]),
                        render_mask(face, letters[second]),
                        inks[first],
                        inks[second],
                    )
                    mismatches.append((f"{path.stem} {pen} {letters[first]!a} {letters[second]!a}", shapes))
    print(*(name for name, _ in mismatches), sep="\n")
    print_table_header(
        "Fonts", "Scripts", "Words", "Unlike hb-view", "Pairs of letters", "Merged by `round`", "By `broad`"
    )
    print_table_row(
        counts["fonts"], len(scripts), *(counts[name] for name in ("words", "unlike", "pairs", "round", "broad"))
    )
    if image and mismatches:
        images = [np.uint8(255) * ~ink for _, inks in mismatches for ink in inks]
        save_image(
            Path(image), build_contact_sheet([images[start : start + 12] for start in range(0, len(images), 12)])
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
