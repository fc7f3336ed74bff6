"""`Loader` against a plain webdataset pipeline with Pillow, in one process: python benchmarks/loader.py"""

import tempfile
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
import webdataset
from timing import print_table_header, print_table_row

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards.loader import Loader

BATCH_SIZE = 32


def open_webdataset(directory, height, charset):
    class_ids = {char: index for index, char in enumerate(charset, 1)}

    def prepare_line(sample):
        image, text = sample
        image = image.resize((round(image.width * height / image.height), height))
        return torch.from_numpy(np.array(image)).T, torch.tensor([class_ids[char] for char in text])

    def collate(samples):
        images, labels = zip(*samples, strict=True)
        pad = torch.nn.utils.rnn.pad_sequence
        return pad(images, True, 255).mT[:, None], torch.tensor(list(map(len, images))), pad(labels, True)

    shards = webdataset.WebDataset([str(path) for path in directory.glob("*.tar")], shardshuffle=16)
    return shards.shuffle(1000).decode("pill").to_tuple("jpg", "txt").map(prepare_line).batched(BATCH_SIZE, collate)


def measure_rate_and_padding(batches):
    """Return the lines per second of one pass over `batches`, and the fraction of columns that are padding."""
    start, lines, used_columns, total_columns = time.perf_counter(), 0, 0, 0
    for images, widths, *_ in batches:
        lines, used_columns, total_columns = (
            lines + len(images),
            used_columns + int(widths.sum()),
            total_columns + len(images) * images.shape[-1],
        )
    return lines / (time.perf_counter() - start), 1 - used_columns / total_columns


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as name:
        make(directory := Path(name), Recipe(unit="line", count=8000))
        print_table_header("Height", "webdataset, lines a second", "Its padding", "`Loader`", "Its padding", "Ratio")
        for height in 64, 48:
            loader = Loader(directory, batch_size=BATCH_SIZE, height=height)
            rounds = [
                (
                    *measure_rate_and_padding(open_webdataset(directory, height, loader.charset)),
                    *measure_rate_and_padding(loader),
                )
                for _ in range(3)
            ]
            baseline_rate, baseline_padding, loader_rate, loader_padding = map(median, zip(*rounds, strict=True))
            print_table_row(
                height,
                f"{baseline_rate:,.0f}",
                f"{baseline_padding:.0%}",
                f"{loader_rate:,.0f}",
                f"{loader_padding:.1%}",
                f"{loader_rate / baseline_rate:.1f}x",
            )
