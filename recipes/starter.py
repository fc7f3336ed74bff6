"""Trains the starter generator. Run it again to resume.

python recipes/starter.py OPEN_HANDS_DIRECTORY DHSD/data.csv FONT_DIRECTORY WORK_DIRECTORY
"""

import copy
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from starter_recogniser import import_real_lines

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.imitation.metadata import STARTER_EXEMPLAR_PATH
from inkmill.generators.model_types import open_trainer
from inkmill.generators.text.charset import read_charset
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset

# The writers of each corpus that are taken, from those with the most lines. Outside the wills, a writer is only a page.
WRITER_COUNTS = {"dhsd": 30, "wills": 110, "notaries": 45, "courts": 25, "stanford": 15, "charters": 20, "bronod": 1}
STEPS, CHARSET = 14_000, str(STARTER_EXEMPLAR_PATH.with_name("charset.txt"))


def iter_largest_writers(work_directory, split, name):
    """Yield the samples of the writers of corpus `name` that have the most lines."""
    lines = Dataset(work_directory / name, "train")
    writers = [
        writer for writer, _ in Counter(row.writer for row in lines.iter_rows()).most_common(WRITER_COUNTS[name])
    ]
    for sample in lines:
        if sample.writer in writers:
            writer = sample.writer if name == "dhsd" else f"{name}-{writers.index(sample.writer) + 1}"
            yield copy.replace(sample, key=f"{name}-{sample.key}", writer=writer)


def main(open_hands, dhsd, fonts, work_directory):
    for name in WRITER_COUNTS:
        import_real_lines(open_hands, dhsd, work_directory, name)
    attributions = [credit for name in WRITER_COUNTS for credit in Dataset(work_directory / name).manifest.credits]
    plan = DatasetPlan(
        "import",
        WRITER_COUNTS,
        {"train": list(WRITER_COUNTS)},
        partial(iter_largest_writers, work_directory),
        "png",
        attributions=attributions,
    )
    build_dataset(work_directory / "hands", plan, worker_count=1)
    text = {"language": "en", "charset": CHARSET}
    config = ExemplarTrainingConfig(
        data=work_directory / "hands", fonts=[str(fonts)], critic_steps=0, warm_steps=STEPS, **text
    )
    open_trainer(config).train(work_directory / "model")
    install_model(work_directory / "model")


def install_model(model_directory):
    """Write the package's model. Its writers are DHSD's modern hands; the older hands only supply letters."""
    model = ExemplarModel.load(model_directory, "cpu")
    model.set_exemplar_sets(model.exemplar_sets, list(filter(str.isdigit, model.styles)))
    STARTER_EXEMPLAR_PATH.write_bytes(model.serialize(sorted(read_charset(CHARSET).required)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
