"""VATr++ from random weights by its objective alone, with the text augmentation and without. Run it again to resume.

python benchmarks/objective.py WORK_DIRECTORY [--steps N] [--swap S ...]

Words in the packaged fonts stand in for real ones. A recogniser of another architecture, which learned from random
letters in those fonts and never saw the generator's, reads what the generator writes.
"""

import argparse
import string
import time
from pathlib import Path

import wordfreq
from timing import print_table_header, print_table_row

from inkmill.generators.make import make
from inkmill.generators.model_types import open_trainer
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset

RARE_LETTERS = "jqxz"


def make_word_dataset(directory, words, **settings):
    """Write each of `words` once to a dataset in `directory`, and return that directory."""
    directory.with_suffix(".txt").write_text("\n".join(words))
    make(directory, Recipe(text=directory.with_suffix(".txt"), verbatim=True, **settings), workers=1)
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--swap", type=float, nargs="+", default=[0.4, 0])
    args = parser.parse_args()
    (work_directory := args.work).mkdir(parents=True, exist_ok=True)
    words = [x for x in wordfreq.top_n_list("en", 20_000) if 3 <= len(x) <= 6 and set(x) <= set(string.ascii_lowercase)]
    words = Rng("words").shuffled(words)
    training_words, test_words = words[:-1000], words[-1000:]
    tests = {
        "usual": test_words[:400],
        "rare": [f"{x[:2]}{RARE_LETTERS[n % 4]}{x[3:]}" for n, x in enumerate(test_words[400:800])],
    }

    real = make_word_dataset(work_directory / "real", training_words, writers=11)
    make(work_directory / "other", Recipe(pattern="[a-z]{3,6}", seed=1), workers=1)
    HtrTrainer(HtrTrainingConfig(steps=800), [WeightedDataset(Dataset(work_directory / "other"))], texts=[]).train(
        work_directory / "judge"
    )
    recogniser = Recogniser.load(work_directory / "judge", greedy=True)

    def score_generator(name, **settings):
        readings = {}
        for test_name, labels in tests.items():
            samples = Dataset(make_word_dataset(work_directory / f"{name}-{test_name}", labels, **settings))
            readings[test_name] = list(zip(labels, recogniser.read(sample.image for sample in samples), strict=True))
        miss_rate = sum(label[2] not in reading for label, reading in readings["rare"]) / len(readings["rare"])
        return f"{ErrorRates(readings['usual']).cer:.1f}", f"{100 * miss_rate:.1f}"

    print_table_header("Ink", "Minutes of one core", "CER", f"{', '.join(RARE_LETTERS)} missed")
    print_table_row("The fonts", "-", *score_generator("fonts", writers=11))
    for swap in args.swap:
        lengths = {"warm_steps": 0, "critic_steps": 1200, "steps": args.steps}
        config = VatrTrainingConfig(data=real, style_images=1, swap=swap, **lengths)
        start, model = time.process_time(), work_directory / f"swap{100 * swap:.0f}"
        open_trainer(config).train(model)
        minutes = (time.process_time() - start) / 60
        print_table_row(
            f"`--swap {swap}`",
            f"{minutes:.0f}",
            *score_generator(model.name, generator="vatr", model=model, look="plain"),
        )


if __name__ == "__main__":
    main()
