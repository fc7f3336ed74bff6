"""Two workers, the full-size font set, and a long run: python benchmarks/scale.py [workers] [fonts] [long]"""

import shutil
import sys
import tempfile
import time
from operator import truediv
from pathlib import Path
from statistics import median

from large_inputs import write_font_copies
from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.generators.font.font_set import FontSet
from inkmill.generators.recipe import FontSetRecipe
from inkmill.shards.shard import write_shard

PLAN = """
from inkmill.generators.font.font_set import FontSet
from inkmill.generators.recipe import FontSetRecipe
FontSet(FontSetRecipe(fonts=[{!r}], words=10_400)).create_plan().compute_fingerprint()
"""


def benchmark_workers(directory):
    def measure_seconds(count, cores):
        cost = measure_command(INKMILL_EXECUTABLE, "make", directory / "out", "--count", count, core_count=cores)
        shutil.rmtree(directory / "out")  # so that every run finds the page cache alike
        return cost.seconds

    print_table_header("Words", "One worker, seconds", "Two workers", "Ratio")
    for count in (20_000, 200_000, 500_000):
        one_worker_seconds, two_worker_seconds = zip(
            *((measure_seconds(count, 1), measure_seconds(count, 2)) for _ in range(5)), strict=True
        )
        ratios = list(map(truediv, one_worker_seconds, two_worker_seconds))
        spread = f"{median(ratios):.2f}x ({min(ratios):.2f}x to {max(ratios):.2f}x)"
        print_table_row(f"{count:,}", f"{median(one_worker_seconds):.1f}", f"{median(two_worker_seconds):.1f}", spread)


def benchmark_font_set(directory):
    print_table_header(
        "Font files, each with 10,400 words", "Planning, on two cores", "A middle shard alone, per second"
    )
    for count in (100, 10_400):
        _, copies = write_font_copies(directory / str(count), count)
        planning = measure_command(sys.executable, "-c", PLAN.format(str(copies)), core_count=2)
        plan = FontSet(FontSetRecipe(fonts=[str(copies)], words=10_400)).create_plan()
        part, start = plan.parts["train"][len(plan.parts["train"]) // 2], time.perf_counter()
        shard = write_shard(directory / "shard", "train", plan.generate_samples("train", part), "jpg")
        rate = shard.samples / (time.perf_counter() - start)
        print_table_row(f"{count:,}", f"{planning.seconds:.1f} s, {planning.peak_megabytes:.0f} MB", f"{rate:,.0f}")


def benchmark_long_run(directory):
    print_table_header("1,250 fonts, on two cores", "Seconds", "Per second", "Memory", "Size", "`verify`, seconds")
    copies = write_font_copies(directory / "fonts", 1250)  # more than stay open, as in the full set
    for words in (400, 4000):
        output_directory, options = directory / f"set-{words}", (*copies, "--words", words, "--test-words", 1)
        cost, verify_cost = (
            measure_command(INKMILL_EXECUTABLE, "font-set", output_directory, *options, core_count=2),
            measure_command(INKMILL_EXECUTABLE, "verify", output_directory, core_count=2),
        )
        rate, size = 1250 * words / cost.seconds, sum(path.stat().st_size for path in output_directory.iterdir()) / 1e9
        cells = f"{cost.seconds:.0f}", f"{rate:,.0f}", f"{cost.peak_megabytes:.0f} MB", f"{size:.1f} GB"
        print_table_row(f"{1250 * words:,} samples", *cells, f"{verify_cost.seconds:.0f}")


if __name__ == "__main__":
    for case in sys.argv[1:] or ("workers", "fonts", "long"):
        with tempfile.TemporaryDirectory() as name:
            {"workers": benchmark_workers, "fonts": benchmark_font_set, "long": benchmark_long_run}[case](Path(name))
