"""VATr++ against its plain forms, on one core: python benchmarks/generator.py [generation] [training]

The `paper` size has random weights here, which cost what trained ones do.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import wordfreq
from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row
from torch.nn import functional
from torch.optim import Adam

from inkmill.generators.imitation.styles import Prompt, Style
from inkmill.generators.make import make
from inkmill.generators.model_types import open_trainer
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.batching import to_images, to_tensor
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.discriminator import _PooledConv
from inkmill.generators.vatr.model import VatrModel
from inkmill.shards import Rng

WORDS = [word for word in wordfreq.top_n_list("en", 50_000) if len(word) == 6 and word.isascii() and word.isalpha()]
LETTERS = sorted(set("".join(WORDS)))


def time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


@torch.no_grad()
def benchmark_generation(directory):
    untrained = VatrModel(
        ARCHITECTURES["paper"], Alphabet.from_graphemes(LETTERS, set(LETTERS), None, None), torch.device("cpu")
    ).eval()
    untrained.styles = {str(n): x for n, x in enumerate(untrained.generator.encode(torch.rand(4, 15, 32, 192)))}
    (directory / "paper").write_bytes(untrained.serialize(LETTERS))
    model = VatrModel.load(directory / "paper")
    prompts = [Prompt(Style.from_single(model.styles[str(n % 4)]), word, 0) for n, word in enumerate(WORDS[:200])]

    def render_plainly(selected_prompts):
        words = (
            model.archetypes[model.alphabet.get_grapheme_ids(prompt.graphemes)][None] for prompt in selected_prompts
        )
        return [
            to_images(untrained.generator(j.style.first[None], x).tanh())[0]
            for j, x in zip(selected_prompts, words, strict=True)
        ]

    render_plainly(prompts[:2]), model.render_lines(prompts[:2])
    (baseline_seconds, expected_images), (inkmill_seconds, actual_images) = (
        time_call(lambda: render_plainly(prompts[:60])),
        time_call(lambda: model.render_lines(prompts)),
    )
    max_difference = max(np.abs(a.astype(int) - b).max() for a, b in zip(expected_images, actual_images, strict=False))
    print_table_header("Six-letter words", "Per second", "Ratio")
    print_table_row(
        "`paper`: the plain forward pass, one word at a time", f"{(baseline_rate := 60 / baseline_seconds):.1f}", "1"
    )
    print_table_row(
        f"`paper`: `render_lines`, with pixels within {max_difference}/255",
        f"{200 / inkmill_seconds:.1f}",
        f"{200 / inkmill_seconds / baseline_rate:.1f}x",
    )
    (directory / "text.txt").write_text("\n".join(WORDS))
    cost = measure_command(
        INKMILL_EXECUTABLE,
        "make",
        directory / "out",
        "--generator",
        "vatr",
        "--text",
        directory / "text.txt",
        "--count",
        20_000,
    )
    print_table_row(
        "Starter: `make` of 20,000, whole, gate on",
        f"{(rate := 20_000 / cost.seconds):.0f}",
        f"{rate / baseline_rate:.1f}x",
    )


@patch.object(_PooledConv, "forward", lambda conv, x: functional.avg_pool2d(torch.nn.Conv2d.forward(conv, x), 2))
def run_released_iteration(trainer, optimisers, batch):
    """Run one iteration as the released code does: four generator passes, and six backward passes through it."""
    (_, real, words), objective = batch, trainer.objective
    real_images, augmented = (to_tensor(images, trainer.device) for images in (real.images, real.augmented))
    labels = list(map(trainer.model.alphabet.encode, words[::2]))

    def generate_fakes():
        return trainer.generate_fake_batch(real.styles, words[::2]).images.tanh()

    def update(names, losses):
        for name in names:
            optimisers[name].zero_grad()
        for loss in losses:
            loss.backward(retain_graph=True)
        for name in names:
            optimisers[name].step()

    def iter_balanced_losses(images, adversarial, other):
        yield adversarial + other
        first, second = (torch.autograd.grad(loss, images, retain_graph=True)[0] for loss in (adversarial, other))
        yield from [adversarial + 0.7 * first.std() / (second.std() + 1e-7) * other] * 2

    for critic, on_fakes, on_real in (
        (
            "recogniser",
            lambda x: objective.compute_recognition_loss(x, labels),
            lambda: objective.compute_recognition_loss(augmented, real.labels),
        ),
        (
            "classifier",
            lambda x: objective.compute_writer_loss(x, real.writers),
            lambda: objective.compute_writer_loss(real_images, real.word_writers),
        ),
    ):
        for network in (objective.discriminator, objective.recogniser, objective.classifier):
            network.requires_grad_(False)
        images = generate_fakes()
        update(
            ["generator"],
            iter_balanced_losses(images, -objective.compute_discriminator_scores(images).mean(), on_fakes(images)),
        )
        for network in (objective.discriminator, getattr(objective, critic)):
            network.requires_grad_(True)
        with torch.no_grad():
            images = generate_fakes()
        hinge = (
            functional.relu(1 - objective.compute_discriminator_scores(real_images)).mean()
            + (1 + objective.compute_discriminator_scores(images)).relu().mean()
        )
        update(["discriminator", critic], [hinge + on_real()])


def benchmark_training(directory):
    (directory / "text.txt").write_text("\n".join(WORDS))
    make(directory / "words", Recipe(text=directory / "text.txt", count=300, writers=10), workers=1)
    settings = {"size": "paper", "style_images": 15, "warm_steps": 0, "critic_steps": 0, "cycle": False}
    trainer = open_trainer(VatrTrainingConfig(data=directory / "words", **settings), "cpu")
    batch = trainer.phases[-1].sample_batch(Rng(0))
    inkmill_seconds, _ = time_call(lambda: trainer.train_step(0, batch))
    networks = {name: part for name, part in trainer.checkpoint_components.items() if isinstance(part, torch.nn.Module)}
    optimisers = {name: Adam(network.parameters(), 5e-5, (0.0, 0.999)) for name, network in networks.items()}
    baseline_seconds, _ = time_call(lambda: run_released_iteration(trainer, optimisers, batch))
    print_table_header("One `paper` iteration, batch 8", "Seconds", "Ratio")
    print_table_row("The released schedule", f"{baseline_seconds:.1f}", "1")
    print_table_row("`inkmill train`", f"{inkmill_seconds:.1f}", f"{baseline_seconds / inkmill_seconds:.1f}x")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in sys.argv[1:] or ("generation", "training"):
        with tempfile.TemporaryDirectory() as name:
            {"generation": benchmark_generation, "training": benchmark_training}[case](Path(name))
