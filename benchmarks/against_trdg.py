"""Font shards against trdg: the same fonts and text at height 64, whole commands, one core each.

trdg needs an environment of its own:

    python -m venv trdg
    trdg/bin/pip install 'numpy<1.24' 'pillow<10' 'opencv-python-headless<4.9' tqdm requests wikipedia \\
        arabic-reshaper==2.1.4 python-bidi==0.4.2
    trdg/bin/pip install --no-deps trdg==1.8.0
    python benchmarks/against_trdg.py trdg/bin/trdg
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import wordfreq
from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.fonts.catalog import find_font_files

# Words in a sample, and the samples that each tool writes: 10 to 25 seconds' worth.
CASES = {"words": (1, 2000, 100_000), "lines": (8, 300, 50_000)}
ROUND_COUNT = 3  # in turns, since a shared machine's speed drifts; the median round is shown
TRDG_EFFECTS = "--skew_angle", 2, "--random_skew", "--blur", 1, "--random_blur", "--distorsion", 1, "--background", 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trdg", type=Path, help="the trdg command")
    parser.add_argument("--fonts", default="default", help="a directory")
    parser.add_argument("--font-count", type=int, default=25, help="how many of them are taken")
    parser.add_argument("--text", type=Path, help="whose words are drawn, as often as it has them")
    args = parser.parse_args()
    rng = random.Random(0)
    words = [word for word in wordfreq.top_n_list("en", 10_000) if word.isascii() and word.isalpha()]
    words = args.text.read_text().split() if args.text else words
    fonts = find_font_files([args.fonts])

    print_table_header("Unit", "trdg, per second", "inkmill, per second", "Ratio", "inkmill's memory")
    for unit, (word_count, trdg_count, inkmill_count) in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            (directory / "fonts").mkdir()
            for font in fonts[:: -(-len(fonts) // args.font_count)]:
                shutil.copy(font, directory / "fonts")
            text = directory / "text.txt"
            text.write_text("\n".join(" ".join(rng.choices(words, k=word_count)) for _ in range(inkmill_count)))
            rounds = [time_both_tools(args.trdg, directory, trdg_count, inkmill_count) for _ in range(ROUND_COUNT)]
        ratio, trdg_rate, inkmill_rate, megabytes = sorted(rounds)[ROUND_COUNT // 2]
        spread = f"{min(rounds)[0]:.0f}x to {max(rounds)[0]:.0f}x"
        print_table_row(
            unit, f"{trdg_rate:,.1f}", f"{inkmill_rate:,.0f}", f"{ratio:.0f}x ({spread})", f"{megabytes:.0f} MB"
        )


def time_both_tools(trdg, directory, trdg_count, inkmill_count):
    """Return the ratio of the rates, trdg's rate, inkmill's rate, and inkmill's peak megabytes."""
    text, fonts, trdg_directory, inkmill_directory = (
        directory / name for name in ("text.txt", "fonts", "theirs", "ours")
    )
    options = "--input_file", text, "--count", trdg_count, "--font_dir", fonts, "--format", 64, "--name_format", 2
    trdg_rate = trdg_count / measure_command(trdg, *options, "--output_dir", trdg_directory, *TRDG_EFFECTS).seconds
    assert (
        len(list(trdg_directory.glob("*.jpg"))) > 0.8 * trdg_count
    )  # it drops faint samples, which are counted for it all the same
    cost = measure_command(
        INKMILL_EXECUTABLE, "make", inkmill_directory, "--text", text, "--verbatim", "--fonts", fonts
    )
    for output_directory in (trdg_directory, inkmill_directory):
        shutil.rmtree(output_directory)
    return inkmill_count / cost.seconds / trdg_rate, trdg_rate, inkmill_count / cost.seconds, cost.peak_megabytes


if __name__ == "__main__":
    main()
