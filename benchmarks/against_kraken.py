"""Recognisers against kraken: training from scratch on the same lines, and transcribing the same pages. One core each.

kraken needs an environment of its own, on a Python that it supports. Its training takes an hour for each architecture,
and is kept in WORK.

    python3.12 -m venv kraken && kraken/bin/pip install kraken
    python benchmarks/against_kraken.py kraken/bin DATASET PAGES WORK

DATASET has all three splits. PAGES is a directory of scans with PAGE files.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.shards import SPLITS

ARCHS = {"vgsl": (), "ppocrv6": ("--batch-size", 4)}  # at its default of 64, the second takes 20 GB
MINUTES = 0.25, 0.5, 1, 2, 2.8, 5, 10  # that inkmill is given, until it matches kraken


def capture_stdout(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout


def train_kraken_model(ketos, work_directory, arch):
    """Train kraken's `arch`, and return its best checkpoint on the validation lines, or None if no epoch ends."""
    if not (log := work_directory / f"{arch}.log").exists():
        data = (
            "-f",
            "path",
            "-t",
            work_directory / "train.lst",
            "-e",
            work_directory / "validation.lst",
            "-o",
            work_directory / arch,
        )
        train = ketos, "-d", "cpu", "-s", 0, "--workers", 0, "train", "--arch", arch, *ARCHS[arch], *data
        log.write_text(capture_stdout("taskset", "-c", 0, "timeout", 3600, *train))
    return max(
        work_directory.glob(f"{arch}/checkpoint_*-*.ckpt"), key=lambda path: path.stem.rpartition("-")[2], default=None
    )


def compare_training(ketos, dataset, work_directory):
    """Print both tools' errors, and return kraken's better model and the inkmill model that matches it."""
    if not (work_directory / "pairs").exists():
        measure_command(INKMILL_EXECUTABLE, "export", "pairs", dataset, work_directory / "pairs")
    for split in SPLITS:
        (work_directory / f"{split}.lst").write_text(
            "\n".join(map(str, sorted(work_directory.glob(f"pairs/{split}/*.png"))))
        )
    print_table_header("Recogniser", "Seconds", "Test CER, with no language model")
    cer_by_model = {}
    for arch in ARCHS:
        if model := train_kraken_model(ketos, work_directory, arch):
            report = capture_stdout(
                ketos, "--workers", 0, "test", "-m", model, "-f", "path", "-e", work_directory / "test.lst"
            )
            cer_by_model[model] = 100 - float(re.search(r"([\d.]+)%\s+Character Accuracy", report)[1])
        print_table_row(f"kraken, `{arch}`", "3,600", f"{cer_by_model[model]:.1f}" if model else "no epoch finished")
    for minutes in MINUTES:
        shutil.rmtree(inkmill_model := work_directory / f"inkmill-{minutes}", ignore_errors=True)
        cost = measure_command(
            INKMILL_EXECUTABLE, "htr", "train", inkmill_model, "--data", dataset, "--minutes", minutes
        )
        cer = json.loads(
            capture_stdout(INKMILL_EXECUTABLE, "htr", "test", inkmill_model, dataset, "--greedy", "--json")
        )["cer"]
        print_table_row(f"`htr train --minutes {minutes}`", f"{cost.seconds:.0f}", f"{cer:.1f}")
        if cer <= min(cer_by_model.values()):
            break
    return min(cer_by_model, key=cer_by_model.get), inkmill_model


def compare_transcription(programs, kraken_checkpoint, inkmill_model, pages, work_directory):
    """Print the time and memory that each tool takes to transcribe `pages`."""
    for stale_name in "pages", "filled":
        shutil.rmtree(work_directory / stale_name, ignore_errors=True)
    pages, weights = shutil.copytree(pages, work_directory / "pages"), work_directory / "kraken.safetensors"
    capture_stdout(programs / "ketos", "convert", "-o", weights, kraken_checkpoint)
    inkmill_cost = measure_command(
        INKMILL_EXECUTABLE, "htr", "transcribe", inkmill_model, pages, work_directory / "filled", "--overwrite"
    )
    files = "-f", "page", "-I", pages / "*.xml", "-o", ".out", "--pagexml"
    kraken_cost = measure_command(
        programs / "kraken", "-r", "-d", "cpu", *files, "ocr", "-m", weights, "--num-line-workers", 0
    )
    print_table_header(f"{len(list(pages.glob('*.out')))} pages", "Seconds", "Memory", "Ratio")
    for name, cost in ("`kraken ocr`", kraken_cost), ("`htr transcribe`", inkmill_cost):
        print_table_row(
            name, f"{cost.seconds:.1f}", f"{cost.peak_megabytes:.0f} MB", f"{kraken_cost.seconds / cost.seconds:.1f}x"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "programs", "dataset", "pages", "work":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # compiling takes kraken more memory than training
    resource.setrlimit(resource.RLIMIT_DATA, (10 << 30, 10 << 30))
    compare_transcription(
        args.programs, *compare_training(args.programs / "ketos", args.dataset, args.work), args.pages, args.work
    )


if __name__ == "__main__":
    main()
