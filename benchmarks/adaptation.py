"""What `inkmill adapt` reaches from each kind of input. Run it again to resume.

python benchmarks/adaptation.py SCRIBES HPGTR WORK [ROW ...] [--minutes M] [--seeds N] [--split S]
"""

import argparse
from pathlib import Path
from statistics import fmean

import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import print_table_header, print_table_row

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.adaptation.adapt import run_adaptation
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.testing import score_recogniser
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset


def import_once(corpus_format, source, output_directory, **options):
    """Import `source` unless `output_directory` holds a dataset already, and return that directory."""
    if not (output_directory / "manifest.json").exists():
        import_corpus(corpus_format, source, output_directory, ImportOptions(**options))
    return output_directory


def train_one_step(data, output_directory):
    """Write a recogniser of the starter's architecture that has had one training step."""
    HtrTrainer(HtrTrainingConfig(arch="medium", steps=1), [WeightedDataset(Dataset(data))], texts=[]).train(
        output_directory
    )
    return output_directory


def list_peraire_rows(scribes, work_directory, seed):
    """Return each row's inputs to `adapt` and its test dataset. `adapt` ignores the labels of --unlabelled."""
    full_dataset = import_once("table", scribes / "peraire.parquet", work_directory / "peraire")
    table, rng = pq.read_table(scribes / "peraire.parquet").filter(pc.field("split") == "train"), Rng(seed, "labels")
    pq.write_table(table.take(rng.shuffled(range(len(table)))[:25]), work_directory / f"25-{seed}.parquet")
    few_labels = {
        "real": import_once("table", work_directory / f"25-{seed}.parquet", work_directory / f"25-{seed}"),
        "unlabelled": full_dataset,
    }
    text = " ".join(label for label in table["text"].to_pylist() if not rng.bernoulli(0.1))
    letters = [char for char in text if char.isalpha()]
    corrupted_characters = (rng.choice(letters) if char.isalpha() and rng.bernoulli(0.03) else char for char in text)
    (edition := work_directory / f"edition-{seed}.txt").write_text("".join(corrupted_characters), "utf-8")
    rows = {
        "starter": None,
        "unlabelled": {"unlabelled": full_dataset},
        "25": few_labels,
        "edition": {"unlabelled": full_dataset, "edition": edition},
        "all": {"real": full_dataset},
        "25-fonts": (all_inputs := few_labels | {"font_lines": True}),
        "25-no-splice": all_inputs | {"splice": False},
        "25-no-unlabelled": all_inputs | {"unlabelled": None},
        "25-no-starter": all_inputs
        | {"start": train_one_step(few_labels["real"], work_directory / f"untrained-{seed}")},
    }
    return {name: (inputs, full_dataset) for name, inputs in rows.items()}


def list_greek_rows(hpgtr, work_directory):
    """Barocci 132 is pages 51 to 60. Of the first four, 100 lines have labels. The last is for validation."""
    pages = [
        (int(x.origin[:4]), x.key) for x in Dataset(import_once("page", hpgtr, work_directory / "hpgtr")).iter_rows()
    ]
    training_keys = [key for page, key in pages if 51 <= page <= 54]
    lists = {
        "train": training_keys[:100],
        "rest": training_keys[100:],
        "validation": [key for page, key in pages if page == 60],
        "test": [key for page, key in pages if 55 <= page <= 59],
    }
    for name, keys in lists.items():
        (work_directory / f"{name}.txt").write_text("\n".join(keys))
    splits = {f"{name}_list": work_directory / f"{name}.txt" for name in ("train", "validation", "test")}
    real = import_once("page", hpgtr, work_directory / "barocci", writer_pattern=r"Barocci-\d+", **splits)
    unlabelled_dataset = import_once(
        "page", hpgtr, work_directory / "barocci-rest", train_list=work_directory / "rest.txt"
    )
    return {"greek": ({"real": real, "unlabelled": unlabelled_dataset}, real)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("scribes", "hpgtr", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    (work_directory := args.work).mkdir(parents=True, exist_ok=True)
    arabic = import_once("table", args.scribes / "arabic.parquet", work_directory / "arabic")
    other_rows = list_greek_rows(args.hpgtr, work_directory) | {"arabic": ({"real": arabic}, arabic)}
    rows_by_seed = [list_peraire_rows(args.scribes, work_directory, seed) | other_rows for seed in range(args.seeds)]
    print_table_header("Row", "CER", "Greedy", "By seed")
    for name in args.rows or rows_by_seed[0]:
        errors = []
        for seed, rows in enumerate(rows_by_seed):
            (inputs, data), output_directory = rows[name], work_directory / "runs" / f"{name}-{args.minutes:g}-{seed}"
            if inputs:
                run_adaptation(output_directory, AdaptationConfig(minutes=args.minutes, seed=seed, **inputs))
            model, decoding = (
                (output_directory / "recogniser", {}) if inputs else (Path("starter"), {"language": ["fr"]})
            )
            readers = Recogniser.load(model, **decoding), Recogniser.load(model, greedy=True)
            errors.append([score_recogniser(reader, Dataset(data, args.split))["cer"] for reader in readers])
        print_table_row(
            name, *(f"{fmean(column):.1f}" for column in zip(*errors, strict=True)), [cer for cer, _ in errors]
        )


if __name__ == "__main__":
    main()
