"""How fast and how legibly one hand is spliced: python benchmarks/splicing.py PERAIRE.parquet"""

import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.testing import score_recogniser
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset


def main(source, work_directory):
    table = pq.read_table(source)
    for name in "train", "validation":
        pq.write_table(
            table.filter(pc.field("split") == name).drop_columns("split"), work_directory / f"{name}.parquet"
        )
        import_corpus("table", work_directory / f"{name}.parquet", work_directory / name, ImportOptions())
    # The reader has seen no splices, and neither the ink nor the text of these.
    (text := work_directory / "text.txt").write_text(
        "\n".join(table.filter(pc.field("split") == "test")["text"].to_pylist())
    )
    sources = [WeightedDataset(Dataset(work_directory / "train"))]
    HtrTrainer(HtrTrainingConfig(steps=2500, batch_size=8), sources, texts=[]).train(work_directory / "reader")
    recogniser = Recogniser.load(work_directory / "reader")

    print_table_header("Lines", "Greedy CER", "Lines a second")
    print_table_row("Real", f"{score_recogniser(recogniser, Dataset(work_directory / 'validation'))['cer']:.1f}", "-")
    splice_options = (
        "--generator",
        "splice",
        "--styles",
        work_directory / "validation",
        "--text",
        text,
        "--unit",
        "line",
        "--height",
        48,
    )
    for count in 500, 20_000:
        cost = measure_command(
            INKMILL_EXECUTABLE,
            "make",
            output_directory := work_directory / str(count),
            *splice_options,
            "--count",
            count,
            "--workers",
            1,
        )
        cer = f"{score_recogniser(recogniser, Dataset(output_directory))['cer']:.1f}" if count == 500 else "-"
        print_table_row(f"{count:,} spliced", cer, f"{count / cost.seconds:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], Path(name))
