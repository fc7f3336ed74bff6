"""Fixtures for the tests of `inkmill import`."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from support import INPUTS_DIRECTORY, get_skip_counts, make_noise_image

from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards import Manifest, Sample
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image


class ImportResult(NamedTuple):
    """The directory, the manifest and the samples of an imported dataset."""

    directory: Path
    manifest: Manifest
    samples: list[Sample]

    @property
    def labels(self):
        return [sample.text for sample in self.samples]

    @property
    def skip_counts(self):
        return get_skip_counts(self.manifest)

    def load_split(self, split):
        return list(Dataset(self.directory, split))


@pytest.fixture
def run_import(tmp_path_factory):
    """A function that imports `source` into a new directory. A relative `source` is one of the test inputs."""

    def import_source(corpus_format, source, **options):
        directory = tmp_path_factory.mktemp("dataset")
        manifest = import_corpus(corpus_format, INPUTS_DIRECTORY / source, directory, ImportOptions(**options), 1)
        return ImportResult(directory, manifest, list(Dataset(directory)))

    return import_source


@pytest.fixture
def source(tmp_path):
    """An empty directory for a corpus."""
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def image_directory(source):
    """A corpus directory with the images 0.png to 4.png. Each has the noise whose seed is its name."""
    for index in range(5):
        save_image(source / f"{index}.png", make_noise_image(seed=index))
    return source


@pytest.fixture
def copy_input(tmp_path):
    """A function that copies a directory of the test inputs to `tmp_path`, and returns the copy's path."""
    return lambda name: Path(shutil.copytree(INPUTS_DIRECTORY / name, tmp_path / name))


@pytest.fixture
def edit_file():
    """A function that replaces each match of a regular expression in a file. The pattern must match."""

    def substitute_pattern(path, pattern, replacement):
        text, match_count = re.subn(pattern, replacement, path.read_text("utf-8"))
        assert match_count
        path.write_text(text, "utf-8")

    return substitute_pattern


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """Keep the `datasets` library offline, with its cache in `tmp_path`."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
