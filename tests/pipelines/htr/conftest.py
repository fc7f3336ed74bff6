"""Datasets and a model that the tests of the `htr` commands share. No test modifies them."""

import pytest
from support import INPUTS_DIRECTORY

from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset


def import_labelled_page(tmp_path_factory, **options):
    path = tmp_path_factory.mktemp("labelled-page") / "dataset"
    import_corpus("page", INPUTS_DIRECTORY / "recognition" / "labelled-page", path, ImportOptions(**options), workers=1)
    return path


@pytest.fixture(scope="session")
def real_path(tmp_path_factory):
    """Return a dataset of one labelled page, with only a training split."""
    return import_labelled_page(tmp_path_factory)


@pytest.fixture(scope="session")
def scaled_path(tmp_path_factory):
    """Return the lines of `real_path` with other pixels."""
    return import_labelled_page(tmp_path_factory, height=40)


@pytest.fixture(scope="session")
def split_path(tmp_path_factory):
    """Return the lines of `real_path`, with half of them in a test split."""
    return import_labelled_page(tmp_path_factory, test=0.5, split_by="line")


@pytest.fixture(scope="session")
def real_model_path(real_path):
    """Return the directory of a small recogniser that trained on `real_path` for two steps."""
    path = real_path.with_name("model")
    config = HtrTrainingConfig(steps=2, shrink=16, batch_size=2)
    HtrTrainer(config, [WeightedDataset(Dataset(real_path))]).train(path, save_language_model=True)
    return path
