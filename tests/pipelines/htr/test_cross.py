"""`inkmill htr cross`."""

import json
import shutil
from pathlib import Path

import pytest

PROTOCOL = """
datasets: {A: first, B: second}
archs: [quick]
colours: [grey, colour]
training: {steps: 1, shrink: 16, batch_size: 2}
"""


@pytest.mark.slow
def test_protocol_trains_on_each_dataset_and_on_all(split_path, command):
    shutil.copytree(split_path, "first")
    shutil.copytree(split_path, "second")
    Path("scam.yaml").write_text(PROTOCOL)
    rows = json.loads(command("htr", "cross", "study", "scam.yaml", "--json", "--workers", 1))
    expected = [(colour, mixture, ["A", "B"]) for colour in ("grey", "colour") for mixture in ("A", "B", "A + B")]
    assert [(row["images"], row["trained_on"], list(row["tests"])) for row in rows] == expected
