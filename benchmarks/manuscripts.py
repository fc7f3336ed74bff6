"""The work on a manuscript by command, Python and DVC stage, on few lines and on ten times the usual number. One core.

python benchmarks/manuscripts.py [--lines SMALL LARGE]

Font lines in one hand stand in for the manuscript. `adapt` is given 12 seconds, so the rest of its time is overhead.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

LOADER = "from inkmill.shards.loader import Loader\nfor _ in Loader('real', batch_size=32, height=48): pass"
MAKE = "from inkmill.generators.make import *\nmake('python', Recipe(unit='line', count={}))"
REAL = "real:\n  own: {deps: [../pairs], format: pairs, source: ../pairs}"


def iter_cases(lines):
    """Yield each case's name and command, for `lines` lines. Later cases read what earlier ones wrote."""

    def make_inkmill_command(words):
        return INKMILL_EXECUTABLE, *words.split()

    yield "`make --unit line`", make_inkmill_command(f"make drawn --unit line --count {lines} --writers 1")
    yield "The same in Python", (sys.executable, "-c", MAKE.format(lines))
    yield "`--boxes`", make_inkmill_command(f"make boxes --unit line --count {lines} --boxes")
    Path("rules.txt").write_text("lowercase\nv -> u")
    yield "`--normalise`", make_inkmill_command(f"make rules --unit line --count {lines} --normalise rules.txt")
    yield "`--pattern`", make_inkmill_command(f"make dates --count {lines} --pattern <1-31>/<1-12>/18\\d\\d")
    yield "`export pairs`", make_inkmill_command("export pairs drawn pairs")
    Path("pairs/provenance.jsonl.gz").unlink()  # Without it, the lines import as real ones.
    yield "`import pairs`", make_inkmill_command("import pairs pairs real")
    measure_command(*make_inkmill_command("init project"))
    settings = Path("project/params.yaml")
    settings.write_text(settings.read_text().replace("real: {}", REAL))
    yield "The same as a DVC stage", (INKMILL_EXECUTABLE.with_name("dvc"), "--cd", "project", "repro", "import@own")
    yield "`merge`", make_inkmill_command("merge both real dates")
    yield "An epoch of `Loader`", (sys.executable, "-c", LOADER)
    yield (
        "`make --generator splice`",
        make_inkmill_command(f"make cut --generator splice --styles real --unit line --count {lines}"),
    )
    yield "`adapt --real`", make_inkmill_command("adapt labelled --real real --minutes 0.2 --no-splice")
    yield "`adapt --unlabelled`", make_inkmill_command("adapt unlabelled --unlabelled real --language en --minutes 0.2")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, nargs=2, default=(100, 10_000))
    sizes, costs_by_name = parser.parse_args().lines, {}
    for lines in sizes:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            for name, command in iter_cases(lines):
                costs_by_name.setdefault(name, []).append(cost := measure_command(*command))
                print(name, cost, file=sys.stderr)
    print_table_header("Work", *(f"{lines:,} lines" for lines in sizes))
    for name, costs in costs_by_name.items():
        print_table_row(name, *(f"{cost.seconds:.1f} s, {cost.peak_megabytes:,.0f} MB" for cost in costs))


if __name__ == "__main__":
    main()
