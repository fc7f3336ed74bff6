"""`inkmill htr gain`: its options, its leak guard and the gains that it reports."""

import json
from pathlib import Path

import pytest
from support import make_unifont_dataset

from inkmill.generators.recognition.config import RecogniserMetadata
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.htr import gain
from inkmill.pipelines.htr.config import GainStudyConfig
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import load_image

SYNTHETIC_LABELS = ["cab", "ϯ"]


@pytest.fixture(scope="module")
def synthetic_path(split_path, tmp_path_factory):
    """Return a dataset of `SYNTHETIC_LABELS`, a test label of `split_path`, and a label that contains it."""
    test_label = Dataset(split_path, "test")[0].text
    labels = [*SYNTHETIC_LABELS, test_label, f"and so {test_label} again"]
    return make_unifont_dataset(tmp_path_factory.mktemp("synthetic"), labels)


@pytest.fixture(scope="module")
def study_directory(split_path, synthetic_path):
    """Return the output of a study with 0 and 2 real lines, and two seeds."""
    directory = synthetic_path.with_name("study")
    config = GainStudyConfig(lines=[0, 2], seeds=2, steps=1, shrink=16, batch_size=2)
    gain.measure_gain(directory, split_path, [synthetic_path], config, workers=1)
    return directory


@pytest.fixture
def run_gain(command, split_path, synthetic_path):
    """Return a function that runs a one-step study with one seed, and returns its JSON output."""

    def run(*options):
        options += ("--real", split_path, "--synthetic", synthetic_path)
        options += ("--seeds", 1, "--steps", 1, "--batch-size", 2, "--workers", 1, "--json")
        return json.loads(command("htr", "gain", "study", *options))

    return run


def read_json(path):
    return json.loads(path.read_text("utf-8"))


@pytest.mark.slow
def test_each_arm_has_one_cer_per_seed(study_directory):
    rows = read_json(study_directory / "gain.json")["rows"]
    counts = [(row["lines"], len(row["real_only"]), len(row["without"]), len(row["with"])) for row in rows]
    assert counts == [(0, 0, 0, 2), (2, 2, 2, 2)]


@pytest.mark.slow
def test_synthetic_labels_with_test_text_are_dropped(study_directory):
    assert read_json(study_directory / "gain.json")["dropped"] == 2
    assert set(RecogniserMetadata.read(study_directory / "runs" / "0-with-0").classes) == set("cabϯ")


@pytest.mark.slow
def test_arms_differ_only_in_synthetic_source(study_directory):
    baseline = read_json(study_directory / "runs" / "2-without-1" / "run.json")["settings"]
    mixed = read_json(study_directory / "runs" / "2-with-1" / "run.json")["settings"]
    real_fingerprint, _ = mixed["data"]
    assert baseline == mixed | {"data": [real_fingerprint]}


@pytest.mark.slow
def test_study_stores_no_language_model(study_directory):
    assert {path.name for path in study_directory.rglob("*.safetensors")} == {"model.safetensors"}


@pytest.mark.slow
def test_plot_is_written(study_directory):
    assert load_image(study_directory / "gain.png").std() > 0


@pytest.mark.slow
def test_metrics_file_has_mean_cer_under_actual_line_count(run_gain, split_path):
    (row,) = run_gain("--lines", 500, "--lines", 900, "--shrink", 16, "--metrics", "metrics/gain.json")["rows"]
    line_count = len(Dataset(split_path, "train"))
    expected = {f"{line_count} real lines": {arm: row[arm][0] for arm in ("real_only", "without", "with")}}
    assert read_json(Path("metrics/gain.json"))["cer"] == expected


@pytest.mark.slow
def test_start_option_fine_tunes_given_recogniser(run_gain):
    run_gain("--lines", 0, "--start", "starter")
    assert RecogniserMetadata.read(Path("study/runs/0-with-0")).arch == "medium"


@pytest.mark.slow
def test_both_arms_fit_language_model_on_synthetic_labels(run_gain, monkeypatch):
    corpora = []
    fit_language_model = Recogniser.fit_language_model

    def record_corpus(recogniser, lines):
        corpora.append(set(lines))
        return fit_language_model(recogniser, lines)

    monkeypatch.setattr(Recogniser, "fit_language_model", record_corpus)
    run_gain("--lines", 1, "--shrink", 16)
    baseline_corpus, real_corpus, mixed_corpus = corpora
    assert len(real_corpus) == 1
    assert baseline_corpus == mixed_corpus == real_corpus | set(SYNTHETIC_LABELS)


@pytest.mark.slow
def test_reductions_compare_consecutive_arms(run_gain, monkeypatch):
    run_trials = gain.run_trials

    def run_trials_with_mock_cers(trials, workers):
        run_trials(trials, workers)
        return [[{"cer": 40}, {"cer": 50}], [{"cer": 10}]]

    monkeypatch.setattr(gain, "run_trials", run_trials_with_mock_cers)
    (row,) = run_gain("--lines", 1, "--shrink", 16)["rows"]
    assert (row["fewer_errors_from_text"], row["fewer_errors"]) == (20, 75)


@pytest.mark.parametrize(
    ("baseline_cer", "treatment_cer", "expected"), [(192, 92, None), (192, 40, 60), (50, 40, 20), (0, 5, None)]
)
def test_cer_reduction_ignores_unusable_models_and_excess_insertions(baseline_cer, treatment_cer, expected):
    assert gain.compute_cer_reduction([baseline_cer], [treatment_cer]) == expected
