"""Each recogniser, at its published size, learns four words by heart: python benchmarks/by_heart.py [ARCH ...]"""

import sys
import tempfile
import time
from pathlib import Path

from timing import print_table_header, print_table_row

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import ARCH_DEFAULTS
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import resize

MAX_STEPS = 600


def main():
    print_table_header("Recogniser", "Steps", "CER", "Seconds")
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "text.txt").write_text("cab\nbud\nhen\nsky")
        make(Path(name) / "words", Recipe(text=Path(name) / "text.txt", verbatim=True, writers=1))
        words = Dataset(Path(name) / "words")
        # Only for its classes. HTR-VT standardises its logits, which caps its confidence when there are few.
        make(Path(name) / "english", Recipe(count=1000))
        sources = [WeightedDataset(words), WeightedDataset(Dataset(Path(name) / "english"))]
        for arch in sys.argv[1:] or ARCH_DEFAULTS:
            steps = 100 if arch == "trocr" else MAX_STEPS
            trainer = HtrTrainer(HtrTrainingConfig(arch=arch, steps=steps, batch_size=4, augment=False), sources)
            # At one width, so that what it reads is exactly what it learned.
            height, labels = trainer.recogniser.metadata.height, [sample.text for sample in words]
            lines = [
                resize(trainer.recogniser.prepare_image(sample.image), height, 5 * height // 2) for sample in words
            ]
            batch, start = trainer.loader.collate_batch(lines, list(map(list, labels)), 0), time.perf_counter()
            for step in range(steps):
                trainer.train_step(step, batch)
                if step % 5 == 4 and not (
                    cer := ErrorRates(zip(labels, trainer.recogniser.read_prepared(lines), strict=True)).cer
                ):
                    break
            print_table_row(arch, step + 1, f"{cer:.0f}", f"{time.perf_counter() - start:.0f}")


if __name__ == "__main__":
    main()
