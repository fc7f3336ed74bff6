"""`inkmill adapt` from end to end, with a font in place of a writer's handwriting."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import INPUTS_DIRECTORY, make_noise_image, make_single_writer_dataset, read_manifest_json, read_tar_labels

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.adaptation import self_training, synthetic
from inkmill.pipelines.adaptation.adapt import run_adaptation
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image

pytestmark = pytest.mark.slow

LINE_COUNT = 30
ALLOCATE_MINUTES = self_training.SelfTrainer._allocate_minutes  # `shorten_rounds` replaces this method.
NO_SYNTHETIC_ARGS = ("--no-splice", "--no-font-lines")


@pytest.fixture(scope="module", autouse=True)
def shorten_rounds():
    """Train each round for one small step, and generate few synthetic lines."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(self_training.SelfTrainer, "_allocate_minutes", lambda self, round_number: 1e-9)
        patch.setattr(self_training, "_BATCH_SIZE", 2)
        patch.setattr(synthetic, "_MIN_LINE_COUNT", 20)
        patch.setattr("inkmill.generators.text.lines._SAMPLED_LINE_COUNT", 200)
        yield


@pytest.fixture(scope="module")
def writer_directory(tmp_path_factory):
    """Return a directory with a dataset "real", its unlabelled images "pairs", and an edition with "thx" for "the"."""
    directory = tmp_path_factory.mktemp("writer")
    labels = read_tar_labels(make_single_writer_dataset(directory, LINE_COUNT))
    (directory / "edition.txt").write_text(" ".join(labels).replace(" the ", " thx "), "utf-8")
    for label_path in directory.glob("pairs/*/*.txt"):
        label_path.unlink()
    return directory


@pytest.fixture(scope="module")
def edition_config(writer_directory):
    edition_path = writer_directory / "edition.txt"
    return AdaptationConfig(unlabelled=writer_directory / "pairs", edition=edition_path, minutes=0.01)


@pytest.fixture(scope="module")
def adapted_directory(writer_directory, edition_config, shorten_rounds):
    """Return the output of a finished adaptation with `edition_config`."""
    run_adaptation(writer_directory / "adapted", edition_config)
    return writer_directory / "adapted"


@pytest.fixture
def adapt_to_page(command):
    """Return a function that adapts to one labelled page in the directory "out", and returns the command's output."""
    page_path = INPUTS_DIRECTORY / "recognition" / "labelled-page"
    command("import", "page", page_path, "real", "--split-by", "line", "--test", 0.3, "--workers", 1)

    def run(*options, fails=False):
        return command("adapt", "out", "--real", "real", *NO_SYNTHETIC_ARGS, *options, fails=fails)

    return run


def read_result(directory):
    return json.loads((directory / "adapt.json").read_text("utf-8"))


def interrupt_round(monkeypatch, round_name):
    """Exit the first time that the round `round_name` starts to train, and return the list of started rounds.

    The directory "killed" is a copy of the output at that moment, which is the state that SIGKILL would leave.
    """
    started_rounds = []
    train = HtrTrainer.train

    def train_or_exit(trainer, output_directory):
        started_rounds.append(output_directory.name)
        if started_rounds.count(round_name) == 1 and output_directory.name == round_name:
            shutil.copytree("out", "killed")
            raise SystemExit(1)
        return train(trainer, output_directory)

    monkeypatch.setattr(HtrTrainer, "train", train_or_exit)
    return started_rounds


def test_most_lines_match_edition(adapted_directory):
    assert read_result(adapted_directory)["matched_lines"] > 0.8 * LINE_COUNT


def test_language_is_detected(adapted_directory):
    assert read_result(adapted_directory)["language"] == ["en"]


def test_most_pseudo_labels_are_correct_and_confident(adapted_directory, writer_directory):
    labels = read_tar_labels(writer_directory / "real")
    rows = list(Dataset(adapted_directory / "pseudo-labelled").iter_rows())
    confidences = [row.confidence for row, label in zip(rows, labels, strict=True) if row.text == label]
    assert len(confidences) > 2 / 3 * LINE_COUNT
    assert 0.7 < np.median(confidences) <= 1


def test_misprints_of_edition_are_corrected(adapted_directory, edition_config):
    assert " thx " in edition_config.edition.read_text("utf-8")
    assert " thx " not in " ".join(read_tar_labels(adapted_directory / "pseudo-labelled"))


def test_pseudo_labelled_dataset_is_marked_as_model_labelled(adapted_directory):
    dataset = Dataset(adapted_directory / "pseudo-labelled")
    with tarfile.open(dataset.path / "train-000000.tar") as tar:
        assert 0 < json.load(tar.extractfile(f"{dataset[0].key}.json"))["confidence"] == dataset[0].confidence
    assert "Model-labelled" in (dataset.path / "README.md").read_text("utf-8")
    assert "model-labelled" in read_manifest_json(dataset.path)["credits"][0]["name"]


def test_spliced_lines_are_exported(adapted_directory):
    dataset = Dataset(adapted_directory / "synthetic")
    assert len(dataset) == read_result(adapted_directory)["rounds"][-1]["lines"]["splice"]
    assert not dataset.find_damage()


def test_report_gives_no_cer_without_held_out_lines(adapted_directory):
    assert read_result(adapted_directory)["cer"] is None
    assert "unknown" in (adapted_directory / "report.html").read_text("utf-8").partition("<h2>")[0]


def test_report_lists_lines_to_transcribe(adapted_directory):
    last_section = (adapted_directory / "report.html").read_text("utf-8").rpartition("<h2>")[2]
    lines = read_result(adapted_directory)["transcribe_next"]
    assert len(lines) == 20
    assert all(line["key"] in last_section for line in lines)


def test_language_model_is_stored_outside_recogniser_directory(adapted_directory):
    assert [path.name for path in (adapted_directory / "recogniser").iterdir()] == ["model.safetensors"]
    assert Recogniser.load(adapted_directory / "recogniser").language_model.weight > 0


def test_finished_run_returns_stored_result(adapted_directory, edition_config, monkeypatch):
    started_rounds = interrupt_round(monkeypatch, "round-1")
    assert run_adaptation(adapted_directory, edition_config) == read_result(adapted_directory)
    assert started_rounds == []


def test_run_with_other_settings_is_rejected(adapted_directory, edition_config):
    with pytest.raises(InkmillError, match="--restart"):
        run_adaptation(adapted_directory, edition_config.model_copy(update={"seed": 1}))


def test_initial_recogniser_is_kept_if_rounds_are_worse(writer_directory, command, monkeypatch):
    monkeypatch.setattr(self_training, "_LEARNING_RATE", 50.0)
    result = json.loads(command("adapt", "out", "--real", writer_directory / "real", *NO_SYNTHETIC_ARGS, "--json"))
    assert result["rounds"][-1]["cer"] > result["start_cer"] >= result["cer"]
    assert result["chosen_round"] == 0
    assert result["held_out_lines"] == 6
    assert result["rounds"][1]["lines"] == {"real": LINE_COUNT - 6}


def test_killed_run_resumes_at_unfinished_round(adapt_to_page, monkeypatch):
    started_rounds = interrupt_round(monkeypatch, "round-2")
    adapt_to_page(fails=True)
    shutil.rmtree("out")
    Path("killed").rename("out")
    adapt_to_page()
    assert started_rounds == ["round-1", "round-2", "round-2"]
    expected_names = {"adapt.json", "language-models", "recogniser", "report.html"}
    assert {path.name for path in Path("out").glob("[!.]*")} == expected_names


def test_restart_moves_unfinished_run_to_backup(adapt_to_page, monkeypatch):
    interrupt_round(monkeypatch, "round-2")
    adapt_to_page(fails=True)
    adapt_to_page("--seed", 1, "--restart")
    assert any(Path("out.superseded").glob(".*/work/round-1/model.safetensors"))


def test_rounds_share_remaining_time_budget(adapt_to_page, monkeypatch):
    allocated_minutes = []

    def record_allocation(trainer, round_number):
        allocated_minutes.append(ALLOCATE_MINUTES(trainer, round_number))
        return 1e-9

    monkeypatch.setattr(self_training.SelfTrainer, "_allocate_minutes", record_allocation)
    adapt_to_page("--minutes", 900)
    # Round 1 gets a ninth. Since it does not use its time here, round 2 gets all of it.
    assert allocated_minutes == pytest.approx([100, 900], abs=5)


def test_metrics_file_has_test_split_cer(adapt_to_page, command):
    adapt_to_page("--metrics", "metrics/adapt.json")
    expected = json.loads(command("htr", "test", "out/recogniser", "real", "--json"))["cer"]
    assert json.loads(Path("metrics/adapt.json").read_text())["test_cer"] == expected


@pytest.mark.parametrize(
    ("options", "expected_term"),
    [
        ([], "--unlabelled"),
        (["--unlabelled", "empty"], "kraken"),
        (["--unlabelled", "noise"], "confidence"),
        (["--unlabelled", "pairs", "--edition", "other.txt"], "other.txt"),
        (["--real", "real", "--edition", "other.txt"], "--edition"),
        (["--real", "real", "--unlabelled", "pairs"], "line that is in --real"),
    ],
    ids=["no-lines", "no-images", "illegible", "wrong-edition", "unused-edition", "all-labelled"],
)
def test_unusable_inputs_are_reported_and_leave_no_output(writer_directory, command, options, expected_term):
    for name in ("pairs", "real"):
        shutil.copytree(writer_directory / name, name)
    for seed in range(4):
        save_image(Path("noise", f"{seed}.png"), make_noise_image(300, 40, seed))
    Path("empty").mkdir()
    Path("other.txt").write_text("Call me when the river freezes, and bring a ladder. " * 20, "utf-8")
    assert expected_term in command("adapt", "out", *options, *NO_SYNTHETIC_ARGS, fails=True)
    assert not Path("out").exists()
