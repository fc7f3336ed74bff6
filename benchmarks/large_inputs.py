"""Time and memory with a 1 GB corpus, a 500,000-word lexicon and 5,000 fonts, against small inputs. One core.

python benchmarks/large_inputs.py [a part of the cases' names]
"""

import random
import sys
import tempfile
from pathlib import Path

from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.fonts.catalog import find_font_files

LETTERS = [*"ⲁⲃⲉⲏⲓⲕⲗⲙⲛⲟⲡⲣⲥⲧⲩⲱϣϥϩϫ", "ⲛ̄", "ⲙ̄"]


def sample_words(letters, count):
    rng = random.Random(0)
    return ["".join(rng.choices(letters, k=rng.randint(3, 9))) for _ in range(count)]


def write_corpus(path, letters, size):
    """Write at least `size` bytes of random words to `path`, and return the options of `make` that read them."""
    block = (" ".join(sample_words(letters, 50_000)) + "\n").encode()
    with path.open("wb") as file:
        for _ in range(-(-size // len(block))):
            file.write(block)
    return "--unit", "line", "--text", path


def write_lexicon(path, count):
    """Write `count` random words to `path`, and return the options of `make` that read them."""
    path.write_text("\n".join(sample_words("abcdefghijklmnop", count)))
    return "--text", path


def write_font_copies(directory, count):
    """Write `count` copies of the packaged fonts to `directory`, and return the option that names them."""
    directory.mkdir()
    packaged_fonts = [font.read_bytes() for font in find_font_files(["default"])]
    for index in range(count):
        (directory / f"{index}.ttf").write_bytes(packaged_fonts[index % len(packaged_fonts)])
    return "--fonts", directory


CASES = {
    "1 MB of Coptic, 10,000 lines": lambda path: (*write_corpus(path, LETTERS, 10**6), "--fonts", "unifont"),
    "1 GB of Coptic, 10,000 lines": lambda path: (*write_corpus(path, LETTERS, 10**9), "--fonts", "unifont"),
    "A lexicon of 1,000, 100,000 words": lambda path: (*write_lexicon(path, 1000), "--count", 100_000),
    "A lexicon of 500,000, 100,000 words": lambda path: (*write_lexicon(path, 500_000), "--count", 100_000),
    "25 fonts, 10,000 words": lambda path: write_font_copies(path, 25),
    "5,000 fonts, 10,000 words": lambda path: write_font_copies(path, 5000),
    "25 fonts, 500,000 words": lambda path: (*write_font_copies(path, 25), "--count", 500_000),
    "5,000 fonts, 500,000 words": lambda path: (*write_font_copies(path, 5000), "--count", 500_000),
}


def main():
    print_table_header("Input", "Seconds", "Memory")
    for name, options in CASES.items():
        if not all(part in name for part in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as directory:
            cost = measure_command(
                INKMILL_EXECUTABLE, "make", Path(directory) / "out", *options(Path(directory) / "input")
            )
        print_table_row(name, f"{cost.seconds:.1f}", f"{cost.peak_megabytes:.0f} MB")


if __name__ == "__main__":
    main()
