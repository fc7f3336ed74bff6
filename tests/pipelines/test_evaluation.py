"""`inkmill evaluate` and `inkmill compare`: the distances, the protocol, the scores and the backbones."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RELEASED_DIRECTORY, make_noise_image

from inkmill.generators.make import make
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.vatr.config import PretrainingConfig
from inkmill.generators.vatr.pretrain import open_font_set, pretrain
from inkmill.pipelines.evaluation.backbones import load_fid_backbone, load_hwd_backbone
from inkmill.pipelines.evaluation.config import (
    CER_SCENARIOS,
    PER_WRITER_SCENARIOS,
    POOLED_SCENARIOS,
    SCENARIOS,
    EvaluationConfig,
)
from inkmill.pipelines.evaluation.distances import compute_fid, compute_kid, compute_ngram_jsd
from inkmill.pipelines.evaluation.evaluate import format_evaluation_table, open_evaluator
from inkmill.pipelines.evaluation.protocol import EvaluationProtocol, build_protocol
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image

OTHER_DATASET_PATH = RELEASED_DIRECTORY / "v3" / "dataset"
LABEL_LISTS = st.lists(st.text("abcⲛ̄", min_size=1), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("evaluation") / "dataset"
    make(path, Recipe(count=200, test=0.3, writers=3, min_count=0, height=32), workers=1)
    return path


@pytest.fixture(scope="module")
def encoder_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("evaluation") / "encoder"
    pretrain(path, open_font_set(FontSetRecipe(words=4, test_words=1)), PretrainingConfig(steps=1, batch_size=4))
    return path


@pytest.fixture(scope="module")
def protocol(dataset_path):
    return build_protocol(dataset_path, EvaluationConfig(words=3, count=300))


@pytest.fixture(scope="module")
def rows_by_key(dataset_path):
    return {row.key: row for row in Dataset(dataset_path).iter_rows()}


@pytest.fixture(scope="module")
def model_result(dataset_path, encoder_path, tmp_path_factory):
    """Return the scores of the packaged generator in every scenario."""
    networks = {"fid": str(encoder_path), "hwd": str(encoder_path), "reader": str(RELEASED_DIRECTORY / "v3/recogniser")}
    config = EvaluationConfig(words=2, count=2, test_count=4, **networks)
    with open_evaluator(tmp_path_factory.mktemp("scores"), dataset_path, config) as evaluator:
        return evaluator.score_images(evaluator.generate_images(None))


@pytest.fixture
def exported_protocol(command, dataset_path):
    """Export a protocol with 12 items to the directory "exported", and return the contents of its file."""
    command("evaluate", "exported", "--data", dataset_path, "--scenario", "test", "--test-count", 12, "--protocol-only")
    return json.loads(Path("exported/protocol.json").read_text("utf-8"))


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """Serve `tmp_path` over HTTP, and return its URL. It is deleted afterwards, since weight files are large."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    shutil.rmtree(tmp_path)


def sample_feature_sets(shape):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape), rng.normal(0.3, 1.5, shape)


def extract_feature_shapes(backbone):
    images = [make_noise_image(100, 32), make_noise_image(12, 40)]
    return [features.shape for features in backbone.extract_features(images)]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 20), (10, 64)])
def test_fid_agrees_with_torchmetrics(shape):
    from torchmetrics.image.fid import _compute_fid

    first, second = sample_feature_sets(shape)
    x, y = map(torch.from_numpy, (first, second))
    expected = float(_compute_fid(x.mean(0), x.T.cov(), y.mean(0), y.T.cov()))
    assert compute_fid(first, second) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 20), (10, 64)])
def test_kid_agrees_with_torchmetrics(shape):
    from torchmetrics.image.kid import poly_mmd

    first, second = sample_feature_sets(shape)
    expected = float(poly_mmd(torch.from_numpy(first), torch.from_numpy(second)))
    assert compute_kid(first, second) == pytest.approx(expected)


@given(LABEL_LISTS, LABEL_LISTS)
@pytest.mark.slow
def test_jsd_is_symmetric_and_between_zero_and_one(first, second):
    divergences = compute_ngram_jsd(first, second)
    assert divergences == pytest.approx(compute_ngram_jsd(second, first))
    assert all(-1e-9 <= divergence <= 1 + 1e-9 for divergence in divergences)


@given(LABEL_LISTS)
def test_jsd_of_equal_labels_is_zero(labels):
    assert set(compute_ngram_jsd(labels, labels)) == {0}


def test_jsd_counts_graphemes():
    assert compute_ngram_jsd(["ⲛ̄ⲁ"], ["ⲛⲁ"]) == [0.5, 1]


@pytest.mark.slow
def test_protocol_is_determined_by_seed(dataset_path, protocol):
    assert build_protocol(dataset_path, EvaluationConfig(words=3, count=300)) == protocol
    reseeded = build_protocol(dataset_path, EvaluationConfig(scenarios=["test"], seed=1))
    assert reseeded.scenarios["test"] != protocol.scenarios["test"]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_style_has_writer_of_expected_split_and_lacks_item_text(protocol, rows_by_key, scenario):
    for item in protocol.scenarios[scenario]:
        style = protocol.styles[item.style]
        assert style.writer.startswith("train" if scenario.endswith("-s") else "test")
        assert {rows_by_key[key].writer for key in style.keys} == {style.writer}
        assert item.text not in {rows_by_key[key].text for key in style.keys}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["test", "test-long-tail", "all", "long-tail"])
def test_real_counterpart_has_item_text_and_writer(protocol, rows_by_key, scenario):
    for item in protocol.scenarios[scenario]:
        assert rows_by_key[item.real].text == item.text
        assert rows_by_key[item.real].writer == protocol.styles[item.style].writer


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "expected"), [("iv-s", True), ("iv-u", True), ("oov-s", False), ("oov-u", False)])
def test_only_in_vocabulary_scenarios_use_training_labels(protocol, dataset_path, scenario, expected):
    training_labels = {row.text for row in Dataset(dataset_path, "train").iter_rows()}
    assert {item.text in training_labels for item in protocol.scenarios[scenario]} == {expected}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["test-long-tail", "long-tail", "balanced"])
def test_long_tail_items_have_rare_grapheme(protocol, scenario):
    assert all(set(item.text) & set(protocol.long_tail) for item in protocol.scenarios[scenario])


@pytest.mark.slow
def test_gibberish_has_mean_length_of_about_eight(protocol):
    assert 7 < np.mean([len(item.text) for item in protocol.scenarios["gibberish"]]) < 9.5


@pytest.mark.slow
def test_distance_scenarios_have_positive_fid_and_hwd(model_result):
    for scenario in PER_WRITER_SCENARIOS + POOLED_SCENARIOS:
        assert model_result["scenarios"][scenario]["fid"] > 0
        assert model_result["scenarios"][scenario]["hwd"] > 0


@pytest.mark.slow
def test_real_cer_is_reported_only_for_real_counterparts(model_result):
    rows = model_result["scenarios"]
    assert tuple(name for name, row in rows.items() if "cer" in row) == CER_SCENARIOS
    assert [name for name, row in rows.items() if "real_cer" in row] == ["all", "long-tail"]


@pytest.mark.slow
def test_table_marks_nonstandard_networks(model_result):
    assert format_evaluation_table(model_result).count("not comparable") == 3


@pytest.mark.slow
def test_protocol_only_option_exports_each_style(exported_protocol):
    assert {path.name for path in Path("exported/styles").iterdir()} == {*exported_protocol["styles"], "credits.txt"}


@pytest.mark.slow
def test_real_images_have_zero_distance(exported_protocol, dataset_path, encoder_path, command):
    images_by_key = {sample.key: sample.image for sample in Dataset(dataset_path, "test")}
    for item in exported_protocol["scenarios"]["test"]:
        save_image(Path("images", "test", f"{item['id']}.png"), images_by_key[item["real"]])
    options = ("--protocol", "exported/protocol.json", "--images", "images", "--fid", encoder_path)
    result = json.loads(
        command("evaluate", "scores", "--data", dataset_path, *options, "--hwd", encoder_path, "--json")
    )
    assert result["scenarios"]["test"]["fid"] == result["scenarios"]["test"]["hwd"] == 0


@pytest.mark.slow
def test_missing_images_error_names_count_and_file(exported_protocol, dataset_path):
    with (
        pytest.raises(InkmillError, match=r"12 .*000000\.png"),
        open_evaluator(Path("scores"), dataset_path, EvaluationConfig(), Path("exported/protocol.json")) as evaluator,
    ):
        evaluator.score_images(Path("images"))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["style", "real"])
def test_protocol_with_unknown_reference_is_rejected(exported_protocol, dataset_path, key):
    exported_protocol["scenarios"]["test"][0][key] = "unknown"
    Path("edited.json").write_text(json.dumps(exported_protocol))
    with pytest.raises(InkmillError, match="'unknown'"):
        EvaluationProtocol.read(Path("edited.json"), Dataset(dataset_path))


@pytest.mark.slow
def test_protocol_of_another_dataset_is_rejected(exported_protocol):
    with pytest.raises(InkmillError, match="another dataset"):
        EvaluationProtocol.read(Path("exported/protocol.json"), Dataset(OTHER_DATASET_PATH))


@pytest.mark.slow
def test_different_datasets_have_positive_distances(dataset_path, encoder_path, command):
    options = ("--fid", encoder_path, "--hwd", encoder_path, "--count", 10, "--json")
    result = json.loads(command("compare", dataset_path, OTHER_DATASET_PATH, *options))
    assert result["fid"] > 0
    assert 0 < result["jsd"] < 1


@pytest.mark.slow
def test_standard_inception_loads_from_url(server_url, tmp_path):
    from torchvision.models import Inception3

    torch.save(Inception3(1008, aux_logits=False, init_weights=False).state_dict(), tmp_path / "fid.pth")
    backbone = load_fid_backbone(f"{server_url}/fid.pth")
    assert "standard" in backbone.name
    assert extract_feature_shapes(backbone) == [(1, 2048), (1, 2048)]


@pytest.mark.slow
def test_standard_vgg_loads_from_path(tmp_path):
    from torchvision.models.vgg import cfgs, make_layers

    state_dict = make_layers(cfgs["D"]).state_dict(prefix="features.")
    torch.save(state_dict | {"classifier.6.bias": torch.zeros(10_400)}, tmp_path / "hwd.pth")
    backbone = load_hwd_backbone(str(tmp_path / "hwd.pth"))
    assert "standard" in backbone.name
    assert extract_feature_shapes(backbone) == [(3, 512), (1, 512)]
    (tmp_path / "hwd.pth").unlink()


@pytest.mark.slow
def test_failed_download_error_names_url(server_url):
    with pytest.raises(InkmillError, match=r"absent\.pth"):
        load_fid_backbone(f"{server_url}/absent.pth")


@pytest.mark.slow
def test_weights_of_another_network_are_rejected(tmp_path):
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "other.pth")
    with pytest.raises(InkmillError, match=r"VGG-16.*features\.0\.weight"):
        load_hwd_backbone(str(tmp_path / "other.pth"))
