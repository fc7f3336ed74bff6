"""An imported dataset depends only on its source and its options."""

import numpy as np
import pytest
from support import compute_file_digests, make_noise_image

from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image


@pytest.fixture
def table_path(image_directory):
    path = image_directory / "lines.tsv"
    path.write_text("".join(f"{index}.png\tlabel {index}\n" for index in range(5)))
    return path


@pytest.mark.slow
def test_worker_count_does_not_change_bytes(table_path, tmp_path):
    for worker_count in 1, 2:
        import_corpus("table", table_path, tmp_path / str(worker_count), ImportOptions(shard_size=2), worker_count)
    assert compute_file_digests(tmp_path / "2") == compute_file_digests(tmp_path / "1")


def test_changed_image_is_imported_again(table_path, tmp_path):
    import_corpus("table", table_path, tmp_path / "out", ImportOptions(), workers=1)
    new_image = make_noise_image(seed=9)
    save_image(table_path.with_name("0.png"), new_image)
    import_corpus("table", table_path, tmp_path / "out", ImportOptions(), workers=1, replace=True)
    assert np.array_equal(Dataset(tmp_path / "out")[0].image, new_image)


@pytest.mark.slow
def test_make_does_not_overwrite_imported_dataset(run_import, command, table_path):
    directory = run_import("table", table_path).directory
    digests = compute_file_digests(directory)
    message = command("make", directory, "--fonts", "unifont", "--workers", 1, fails=True)
    assert "inkmill import" in message
    assert compute_file_digests(directory) == digests
