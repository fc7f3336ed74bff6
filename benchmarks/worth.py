"""What the starter generator's data is worth to `quick` from random weights, read greedily. Run it again to resume.

python benchmarks/worth.py dhsd DATASET WORK [ROW ...]
python benchmarks/worth.py few DATASET WORK [ROW ...] --fonts DIRECTORY --language CODE

`dhsd` sets generated data alone against the real crops. `few` adds it to 25 lines, their splices and font lines.
"""

import argparse
from pathlib import Path

from timing import print_table_header, print_table_row

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.testing import score_recogniser
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset


def make_once(directory, **recipe):
    """Make the dataset of `recipe` unless `directory` holds one already, and return its training split."""
    if not (directory / "manifest.json").exists():
        make(directory, Recipe(height=48, **recipe), workers=1)
    return Dataset(directory, "train")


def list_dhsd_rows(args):
    """Many test labels are also training labels. The row `unseen-text` has none of them, and some German."""
    real, work_directory = Dataset(args.real, "train"), args.work
    labels = [row.text for row in real.iter_rows()]
    held_out_labels = {row.text for split in ("validation", "test") for row in Dataset(args.real, split).iter_rows()}

    def generate_texts(name, texts, count):
        (text := work_directory / f"{name}.txt").write_text(
            "\n".join(Rng(name).shuffled(texts * (1 + count // len(texts)))[:count])
        )
        return make_once(work_directory / name, generator="vatr", text=text, verbatim=True)

    def generate_unseen_text():
        german = make_once(
            work_directory / "german", generator="vatr", language="de", charset=str(args.real), count=8000, min_count=80
        )
        return {generate_texts("names", sorted(set(labels) - held_out_labels), 14_000): 14, german: 8}

    rows = {
        "real": lambda: {real: 1},
        "same-text": lambda: {generate_texts("labels", labels, 22_000): 1},
        "unseen-text": generate_unseen_text,
    }
    return HtrTrainingConfig(steps=2500), rows


def list_few_label_rows(args):
    """Return the training settings and the rows. All synthetic lines have one text source and one total weight."""
    full_dataset, work_directory = Dataset(args.real, "train"), args.work
    selected_indices = Rng(0, "labels").shuffled(range(len(full_dataset)))[:25]
    build_dataset(
        work_directory / "25",
        DatasetPlan(
            "import", {}, {"train": [selected_indices]}, lambda _, part: (full_dataset[n] for n in part), "png"
        ),
        1,
    )
    lines = {"unit": "line", "line_length": 30, "language": args.language, "look": ["manuscript"], "min_count": 0}
    recipes = {
        "splices": {"generator": "splice", "styles": work_directory / "25"},
        "fonts": {"fonts": [args.fonts], "pen": "mixed"},
        "imitated": {"generator": "vatr", "styles": work_directory / "25"},
        "blends": {"generator": "vatr", "styles": work_directory / "25", "writers": 500, "seed": 1},
    }
    recipes |= {f"ungated-{name}": recipes[name] | {"gate": False, "variation": 1.5} for name in ("imitated", "blends")}

    def build_mixture(fractions):
        synthetic_weights = {
            make_once(work_directory / name, count=3000, **lines, **recipes[name]): 0.88 * fraction
            for name, fraction in fractions.items()
        }
        return {Dataset(work_directory / "25"): 0.12} | synthetic_weights

    return HtrTrainingConfig(steps=4000, batch_size=8), {
        "splices-fonts": lambda: build_mixture({"splices": 0.6, "fonts": 0.4}),
        "with-generator": lambda: build_mixture({"splices": 0.25, "fonts": 0.15, "imitated": 0.2, "blends": 0.4}),
        "ungated": lambda: build_mixture(
            {"splices": 0.15, "fonts": 0.15, "ungated-imitated": 0.2, "ungated-blends": 0.5}
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["dhsd", "few"])
    parser.add_argument("real", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--fonts", default="default")
    parser.add_argument("--language")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    training, rows = {"dhsd": list_dhsd_rows, "few": list_few_label_rows}[args.study](args)
    print_table_header("Trained on", f"CER, {args.split}")
    for name in args.rows or rows:
        sources = [WeightedDataset(dataset, weight) for dataset, weight in rows[name]().items()]
        HtrTrainer(training, sources, texts=[]).train(args.work / f"model-{name}")
        recogniser = Recogniser.load(args.work / f"model-{name}", greedy=True)
        print_table_row(name, score_recogniser(recogniser, Dataset(args.real, args.split))["cer"])


if __name__ == "__main__":
    main()
