"""Whether a model writes legibly, and in the hand, for the test writers of a real dataset. The gate is off.

python benchmarks/imitation.py REAL_DATASET RECOGNISER [--model DIRECTORY] [--sheet FILE]

Each writer's first 15 samples give the style. A classifier learns the writers from half of the rest, and the labels of
the other half are generated. It sees real and generated writing in one frame, so paper and size tell it nothing.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from timing import print_table_header, print_table_row
from torch import nn

from inkmill.generators.imitation.generator import BlendedWriter, LineRequest
from inkmill.generators.imitation.styles import STYLE_IMAGE_COUNT, Crop
from inkmill.generators.model_types import open_neural_generator
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.batching import pad_batch, to_tensor
from inkmill.generators.recognition.normalise import normalise_line
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor, step_optimiser
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.network import StyleEncoder
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import build_contact_sheet, resize, save_image

STEPS, WINDOW_WIDTH, CPU = 500, 96, torch.device("cpu")


def train_writer_classifier(samples, writers):
    """Train on `samples`, and return a function that names an image's writer among `writers`."""
    torch.manual_seed(0)
    encoder, head, rng = StyleEncoder(ARCHITECTURES["compact"]), nn.Linear(128, len(writers)), Rng("classifier")
    optimiser = Muon([*encoder.parameters(), *head.parameters()])
    lines = [(normalise_line(sample.image).image, writers.index(sample.writer)) for sample in samples]
    for step in range(STEPS):
        images, labels = zip(*(rng.choice(lines) for _ in range(32)), strict=True)
        windows = pad_batch(
            [image[:, rng.randrange(max(1, image.shape[1] - WINDOW_WIDTH)) :] for image in images], WINDOW_WIDTH
        )
        loss = nn.functional.cross_entropy(head(encoder(to_tensor(windows, CPU)).mean(1)), torch.tensor(labels))
        step_optimiser(optimiser, loss, 3e-3 * get_learning_rate_factor(step, STEPS))
    encoder.eval()
    return lambda image: writers[head(encoder(to_tensor(normalise_line(image).image[None], CPU)).mean(1)).argmax()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("real", type=Path)
    parser.add_argument("recogniser", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--sheet", type=Path)
    args = parser.parse_args()
    by_writer = defaultdict(list)
    for sample in Rng("imitation").shuffled(list(Dataset(args.real, "test"))):
        by_writer[sample.writer].append(sample)
    styles = {name: [Crop(s.image, s.text) for s in group[:STYLE_IMAGE_COUNT]] for name, group in by_writer.items()}
    training_samples, test_samples = (
        [s for group in by_writer.values() for s in group[STYLE_IMAGE_COUNT + half :: 2]] for half in (0, 1)
    )
    generator = open_neural_generator([], Recipe(generator="vatr", model=args.model, gate=False), styles)
    rendered_lines = generator.render_lines(
        [
            LineRequest(BlendedWriter.from_name(sample.writer), sample.text, seed)
            for seed, sample in enumerate(test_samples)
        ]
    )
    images_by_row = {
        "Real": [sample.image for sample in test_samples],
        "Generated": [~generator.extract_foreground(image) for image, _ in rendered_lines],
    }
    if args.sheet:
        sheet_indices = [
            [n for n, sample in enumerate(test_samples) if sample.writer == writer][:4] for writer in by_writer
        ]
        rows = [
            [resize(normalise_line(x[n]).image, 48) for n in group]
            for group in sheet_indices
            for x in images_by_row.values()
        ]
        save_image(args.sheet, build_contact_sheet(rows))

    classify_writer, recogniser = (
        train_writer_classifier(training_samples, sorted(by_writer)),
        Recogniser.load(args.recogniser, greedy=True),
    )
    print_table_header(
        f"{len(test_samples)} labels of {len(by_writer)} writers", "CER", "Long-tail error", "Writer named"
    )
    for name, images in images_by_row.items():
        metrics = ErrorRates(zip((s.text for s in test_samples), recogniser.read(images), strict=True)).compute_metrics(
            recogniser.metadata.counts
        )
        accuracy = np.mean(
            [classify_writer(image) == sample.writer for image, sample in zip(images, test_samples, strict=True)]
        )
        print_table_row(name, metrics["cer"], metrics["long_tail_error"], f"{accuracy:.0%}")


if __name__ == "__main__":
    main()
