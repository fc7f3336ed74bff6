"""CUDA against the CPU: python benchmarks/gpu.py [loaders] [recognisers] [generation] [training] [schedule]

Without a GPU, only `loaders` runs.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from generator import WORDS, run_released_iteration
from timing import measure_command, print_table_header, print_table_row
from torch.optim import Adam

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.make import make
from inkmill.generators.model_types import open_trainer
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.recognition.config import ARCH_DEFAULTS
from inkmill.generators.training.devices import autocast_bfloat16
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.data import RealWordDataset
from inkmill.generators.vatr.pretrain import open_font_set
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import BatchLoader, WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset

CPU_CORE_COUNT = 2  # of the CPU's side
UTILISATION_COMMAND = (
    "nvidia-smi",
    "--id=0",
    "--query-gpu=utilization.gpu",
    "--format=csv,noheader",
)  # over the last moment


def make_font_dataset(directory, **settings):
    (directory / "text.txt").write_text("\n".join(WORDS))
    make(directory / "drawn", Recipe(text=directory / "text.txt", writers=10, **settings), workers=1)
    return directory / "drawn"


def measure_step_rate(trainer, output_directory):
    """Return the steps per second of the later half of a whole run, so that warming up does not count."""
    train_step, times = trainer.train_step, []

    def record_step_time(step, batch):
        times.append(time.perf_counter())
        return train_step(step, batch)

    trainer.train_step = record_step_time
    trainer.train(output_directory)
    later_times = times[(len(times) - 1) // 2 :]
    return (len(later_times) - 1) / (later_times[-1] - later_times[0])


def benchmark_loaders(directory, count=64):
    """Print how fast one worker prepares batches once its caches are warm. A GPU gets up to eight workers."""
    lines, words = make_font_dataset(directory, unit="line", count=1000), directory / "words"
    make(words, Recipe(count=2000, writers=100), workers=1)
    sources = [WeightedDataset(Dataset(lines, "train"))]
    paper = VatrTrainingConfig(data=words, size="paper", style_images=15, warm_steps=0)
    real, fonts = (
        RealWordDataset(Dataset(words), open_trainer(paper, "cpu").model.alphabet, paper),
        open_font_set(FontSetRecipe()),
    )
    cases = {
        f"`htr train --arch {arch}`, 16 lines": BatchLoader(
            sources, HtrTrainingConfig(arch=arch), ARCH_DEFAULTS[arch].height
        ).sample_batch
        for arch in ("quick", "medium", "crnn")
    }
    cases["`train --size paper`, 8 writers"] = lambda step: real.sample_batch(8, 15, Rng(step))
    cases["`pretrain`, 64 words drawn as it goes"] = lambda step: fonts.load_batch("train", 64 * step, 64, 192)
    print_table_header("Batches", "Per second, from one worker")
    for name, batch in cases.items():
        for _ in "warming up", "timed":
            start = time.process_time()
            list(map(batch, range(count)))
        print_table_row(name, f"{count / (time.process_time() - start):,.0f}")


def benchmark_recognisers(directory):
    sources = [WeightedDataset(Dataset(make_font_dataset(directory, unit="line", count=300), "train"))]
    print_table_header(
        "Recogniser", "Loss on CUDA, off the CPU's by", "Lines a second on CUDA", f"Over {CPU_CORE_COUNT} cores"
    )
    for arch in (arch for arch in ARCH_DEFAULTS if arch != "trocr"):
        losses, rates = [], []
        for device, steps in ("cpu", 3), ("cuda", 80):
            trainer = HtrTrainer(HtrTrainingConfig(arch=arch, steps=steps), sources, device=device, texts=[])
            recogniser, batch = trainer.recogniser, trainer.loader.sample_batch(0)
            labels = [[recogniser.class_ids[grapheme] for grapheme in label] for label in batch.labels]
            with torch.no_grad():
                losses.append(
                    float(recogniser.network.eval().compute_loss(recogniser.to_input_tensor(batch.images), labels))
                )
            rates.append(len(labels) * measure_step_rate(trainer, directory / f"{arch}-{device}"))
        print_table_row(
            f"`{arch}`", f"{abs(losses[1] / losses[0] - 1):.0e}", f"{rates[1]:.0f}", f"{rates[1] / rates[0]:.0f}x"
        )


def benchmark_generation(directory, count=3000):
    (directory / "text.txt").write_text("\n".join(WORDS))
    program = sys.executable, "-m", "inkmill.pipelines.cli", "make"
    command = "--generator", "vatr", "--text", directory / "text.txt", "--count", count, "--workers", 1
    print_table_header(
        "`make --generator vatr`, one worker", "Words a second", "Same pixels as the first", "Mean difference"
    )
    for name, device in ("CUDA", "cuda"), ("CUDA again", "cuda"), ("CPU", "cpu"):
        cost = measure_command(*program, directory / name, *command, "--device", device, core_count=CPU_CORE_COUNT)
        pairs = [
            (a.image, b.image) for a, b in zip(Dataset(directory / "CUDA"), Dataset(directory / name), strict=True)
        ]
        differences = [np.abs(a.astype(int) - b).mean() for a, b in pairs if a.shape == b.shape]
        same = f"{differences.count(0) / count:.1%}"
        print_table_row(name, f"{count / cost.seconds:.0f}", same, f"{np.mean(differences):.3f}/255")


def benchmark_training(directory):
    words, no_steps = make_font_dataset(directory, count=300), {"critic_steps": 0, "warm_steps": 0}
    phases = {
        "The exemplar model's autoencoder": ("warm_steps", ExemplarTrainingConfig),
        "Compact VATr++: the objective": ("steps", VatrTrainingConfig),
    }
    print_table_header("Training", "Steps a second on CUDA", f"Over {CPU_CORE_COUNT} cores")
    for index, (name, (phase, config_class)) in enumerate(phases.items()):
        baseline, result = (
            measure_step_rate(
                open_trainer(config_class(data=words, **no_steps | {phase: steps}), device),
                directory / f"{index}-{device}",
            )
            for device, steps in (("cpu", 8), ("cuda", 60))
        )
        print_table_row(name, f"{result:.1f}", f"{result / baseline:.1f}x")


def benchmark_schedule(directory, steps=30):
    settings = {"size": "paper", "style_images": 15, "warm_steps": 0, "critic_steps": 0, "cycle": False}
    trainer = open_trainer(VatrTrainingConfig(data=make_font_dataset(directory, count=300), **settings), "cuda")
    batches = [trainer.phases[-1].sample_batch(Rng(step)) for step in range(steps)]
    networks = {name: part for name, part in trainer.checkpoint_components.items() if isinstance(part, torch.nn.Module)}
    optimisers = {name: Adam(network.parameters(), 5e-5, (0.0, 0.999)) for name, network in networks.items()}

    def run_inkmill_iteration(step, batch):
        with autocast_bfloat16(trainer.model.device):
            trainer.train_step(step, batch)

    def measure_rate(train_step):
        for _ in "warming up", "timed":
            torch.cuda.synchronize()
            start = time.perf_counter()
            for step, batch in enumerate(batches):
                train_step(step, batch)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        return steps / seconds, subprocess.check_output(UTILISATION_COMMAND, text=True).strip()

    result, baseline = (
        measure_rate(run_inkmill_iteration),
        measure_rate(lambda _, batch: run_released_iteration(trainer, optimisers, batch)),
    )
    print_table_header("`paper` iterations, batch 8", "Per second", "Ratio", "GPU busy")
    for name, (speed, busy) in ("The released schedule", baseline), ("`inkmill train`", result):
        print_table_row(name, f"{speed:.1f}", f"{speed / baseline[0]:.1f}x", busy)


if __name__ == "__main__":
    torch.set_num_threads(CPU_CORE_COUNT)
    cv2.setNumThreads(1)
    cases = [benchmark_loaders]
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name(), "with torch", torch.__version__)
        cases += benchmark_recognisers, benchmark_generation, benchmark_training, benchmark_schedule
    for case in cases:
        if case.__name__.removeprefix("benchmark_") in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                case(Path(name))
