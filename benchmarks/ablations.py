"""What each part of the factory is worth: a recogniser learns from synthetic data and reads real validation lines.

python benchmarks/ablations.py REAL_DATASET TEXT FONT_DIRECTORY [CASE ...]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from timing import print_table_header, print_table_row

from inkmill.fonts.catalog import find_font_files
from inkmill.generators.font import generator
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset
from inkmill.shards.text import count_graphemes


def change_geometry(**changes):
    """Return a function that applies `changes` to the geometry of a writer's style."""
    return lambda style: replace(style, geometry=replace(style.geometry, **changes))


def list_cases(directory):
    """Return each case's changes to the recipe and to the writers' styles, by name. `directory` holds the fonts."""
    font_paths = list(map(str, find_font_files([directory])))
    return {
        "defaults": ({}, None),
        "10 fonts": ({"fonts": font_paths[:: len(font_paths) // 10][:10]}, None),
        "pen mixed": ({"pen": "mixed"}, None),
        "look plain": ({"look": "plain"}, None),
        "look manuscript": ({"look": "manuscript"}, None),
        "no wobble": ({}, change_geometry(distortion_level=0)),
        "no slant or stretch": ({}, change_geometry(slant=0, stretch=1)),
        "no stroke variation": ({}, lambda style: replace(style, weight=0, pressure=0)),
        "no letter spacing": ({}, lambda style: replace(style, tracking=0)),
        "unbalanced": ({"min_count": 0}, None),
        "floor 400": ({"min_count": 400}, None),
    }


def run_trial(args, settings, change_style, seed):
    """Train on one synthetic dataset, and return the CER and the error rate on rare graphemes."""
    sample_style, validation_split = generator.sample_writer_style, Dataset(args.real, "validation")
    base_settings = {"text": args.text, "fonts": [args.fonts], "unit": "line", "count": 16 * args.steps, "seed": seed}
    with tempfile.TemporaryDirectory() as name:
        with patch.object(
            generator, "sample_writer_style", lambda *args: (change_style or replace)(sample_style(*args))
        ):
            make(Path(name) / "data", Recipe(**base_settings | settings), workers=1)
        trainer = HtrTrainer(
            HtrTrainingConfig(steps=args.steps, seed=seed), [WeightedDataset(Dataset(Path(name) / "data"))]
        )
        trainer.train(Path(name) / "model")
    scores = ErrorRates(
        zip((s.text for s in validation_split), trainer.recogniser.read(s.image for s in validation_split), strict=True)
    )
    return scores.cer, scores.compute_metrics(count_graphemes([args.text.read_text("utf-8")]))["long_tail_error"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("fonts")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args = parser.parse_args()
    print_table_header("Synthetic data", "CER", "By seed", "Error on rare graphemes")
    for name, (settings, change_style) in list_cases(args.fonts).items():
        if name in args.cases or not args.cases:
            rates, rare_error_rates = zip(
                *(run_trial(args, settings, change_style, seed) for seed in args.seeds), strict=True
            )
            print_table_row(
                name,
                f"{fmean(rates):.1f}",
                ", ".join(f"{rate:.1f}" for rate in rates),
                f"{fmean(rare_error_rates):.1f}",
            )


if __name__ == "__main__":
    main()
