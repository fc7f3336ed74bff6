"""Every command and the Python API, on a small and a large input, beside a baseline. Whole processes on one core.

python benchmarks/commands.py [--pages page|alto DIRECTORY]... [--large N]
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.shards.dataset import Dataset

SMALL_COUNT = 100
ITERATE = "from inkmill.shards.dataset import Dataset\nfor _ in Dataset('words'): pass"
STREAM = """
from itertools import islice
from inkmill.generators.recipe import Recipe
from inkmill.generators.stream import Stream
for _ in islice(Stream(Recipe()), {}): pass
"""
REDRAW = "from inkmill.generators.redraw import redraw\nredraw('words', 'train-000000099')"
WEBDATASET = """
import glob, webdataset
for _ in webdataset.WebDataset(glob.glob('words/*.tar'), shardshuffle=False).decode('l8'): pass
"""
UNPACK = """
import glob, pathlib, webdataset
(out := pathlib.Path('unpacked')).mkdir()
for sample in webdataset.WebDataset(glob.glob('words/*.tar'), shardshuffle=False).decode('pill'):
    sample['jpg'].save(out / f"{sample['__key__']}.png")
    (out / f"{sample['__key__']}.gt.txt").write_text(sample['txt'])
"""
RECODE = """
import glob, io, PIL.Image
for name in glob.glob('pairs/*/*.png'): PIL.Image.open(name).save(io.BytesIO(), 'png')
"""


def make_python_command(program):
    return sys.executable, "-c", program


def make_inkmill_command(words):
    return INKMILL_EXECUTABLE, *words.split()


TORCH = "importing torch", make_python_command("import torch")


def iter_cases(words):
    """Yield each case's name, sample count, command and baseline. Later cases read what earlier ones wrote."""
    neural_count, make = max(SMALL_COUNT, words // 10), make_inkmill_command(f"make words --count {words}")
    yield "--help", 0, make_inkmill_command("--help"), ("starting Python", make_python_command(""))
    yield "make", words, make, None
    yield (
        "font-set",
        words // 11 * 11 + 11,
        make_inkmill_command(f"font-set set --words {words // 11} --test-words 1"),
        None,
    )
    yield (
        "make --generator vatr",
        neural_count,
        make_inkmill_command(f"make neural --generator vatr --count {neural_count} --test 0.5"),
        TORCH,
    )
    yield "verify", words, make_inkmill_command("verify words"), ("`sha256sum`", ("sh", "-c", "sha256sum words/*"))
    yield "report", words, make_inkmill_command("report words"), None
    yield (
        "export pairs",
        words,
        make_inkmill_command("export pairs words pairs"),
        ("`webdataset` and Pillow", make_python_command(UNPACK)),
    )
    yield "export lmdb", words, make_inkmill_command("export lmdb words lmdb"), None
    yield (
        "import pairs",
        words,
        make_inkmill_command("import pairs pairs back"),
        ("Pillow's load and save", make_python_command(RECODE)),
    )
    yield "Dataset", words, make_python_command(ITERATE), ("`webdataset`", make_python_command(WEBDATASET))
    yield "Stream", words, make_python_command(STREAM.format(words)), None
    yield "redraw", 1, make_python_command(REDRAW), None
    lines = f"make lines --generator vatr --unit line --count {neural_count // 10}"
    yield "make --generator vatr --unit line", neural_count // 10, make_inkmill_command(lines), TORCH
    yield (
        "write",
        neural_count // 10,
        (*make_inkmill_command("write -o page.png"), "writing " * (neural_count // 10)),
        TORCH,
    )
    steps = neural_count // 100
    yield "pretrain", 64 * steps, make_inkmill_command(f"pretrain encoder --data set --steps {steps}"), TORCH
    lengths = f"--critic-steps {steps} --warm-steps {steps}"
    yield "train", 128 * steps, make_inkmill_command(f"train model {lengths}"), TORCH
    yield "htr train", 16 * steps, make_inkmill_command(f"htr train reader --data words --steps {steps}"), TORCH
    yield "htr test", neural_count // 2, make_inkmill_command("htr test reader neural --greedy"), TORCH
    backbone_options = "--fid encoder --hwd encoder"
    yield (
        "compare",
        neural_count // 2,
        make_inkmill_command(f"compare words neural --count {neural_count // 4} {backbone_options}"),
        TORCH,
    )
    options = f"--data neural --scenario test --test-count {neural_count // 20} {backbone_options}"
    yield "evaluate", neural_count // 20, make_inkmill_command(f"evaluate scores {options}"), TORCH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", nargs=2, action="append", default=[], metavar=("FORMAT", "DIRECTORY"))
    parser.add_argument("--large", type=int, default=20_000, help="font words in the large input")
    args = parser.parse_args()
    pages, results, baselines = (
        [(corpus_format, Path(source).resolve()) for corpus_format, source in args.pages],
        {},
        {},
    )
    for words in (SMALL_COUNT, args.large):
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            for name, count, command, baseline in iter_cases(words):
                results.setdefault(name, []).append((count, measure_command(*command)))
                if baseline and words > SMALL_COUNT:
                    baselines[baseline] = baselines.get(baseline) or measure_command(*baseline[1]).seconds
                    results[name].append(f"{baseline[0]}: {baselines[baseline]:.2f} s")
            for corpus_format, source in pages if words > SMALL_COUNT else ():
                cost = measure_command(INKMILL_EXECUTABLE, "import", corpus_format, source, "pages")
                results[f"import {corpus_format}"] = [None, (len(Dataset("pages")), cost)]
                shutil.rmtree("pages")
    print_table_header("Command", "Small", "Large", "Memory", "Baseline for the large input")
    for name, (*runs, baseline) in ((name, [*runs, "-"][:3]) for name, runs in results.items()):
        cells = [f"{f'{run[0]:,} in ' * bool(run[0])}{run[1].seconds:.2f} s" if run else "-" for run in runs]
        print_table_row(f"`{name}`", *cells, f"{runs[1][1].peak_megabytes:.0f} MB", baseline)


if __name__ == "__main__":
    main()
