"""The packaged starter recogniser, and the text from which it gets a language model."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import make_single_writer_dataset, make_unifont_dataset, make_verbatim_samples

from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH, RecogniserMetadata
from inkmill.generators.recognition.ctc import compute_confidence
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.text.language import guess_language
from inkmill.generators.text.lines import collect_text_lines
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset


@pytest.fixture(scope="module")
def starter():
    return Recogniser.load(Path("starter"))


@pytest.fixture(scope="module")
def french_lines():
    return collect_text_lines(language=["fr"]).lines


def test_model_file_is_under_10_mb():
    assert STARTER_RECOGNISER_PATH.stat().st_size < 10**7


def test_package_contains_no_training_text():
    _, arrays = RecogniserMetadata.load(STARTER_RECOGNISER_PATH)
    assert list(STARTER_RECOGNISER_PATH.parent.glob("*.safetensors")) == [STARTER_RECOGNISER_PATH]
    assert all(name.startswith(("encoder.", "head.", "trained_on")) for name in arrays)


def test_metadata_attributes_every_corpus(starter):
    corpora = [attribution for attribution in starter.metadata.credits if attribution.kind == "corpus"]
    assert len(corpora) == 7
    assert all("CC BY 4.0" in attribution.licence for attribution in corpora)


@pytest.mark.slow
def test_language_option_lowers_cer_on_unseen_real_writer(real_data, command, tmp_path):
    table = pq.read_table(real_data / "scribes" / "peraire.parquet")
    pq.write_table(table.take(list(range(0, len(table), len(table) // 24))), tmp_path / "peraire.parquet")
    command("import", "table", "peraire.parquet", "peraire", "--workers", 1)
    greedy_metrics = json.loads(command("htr", "test", "starter", "peraire", "--json"))
    french_metrics = json.loads(command("htr", "test", "starter", "peraire", "--json", "--language", "fr"))
    assert french_metrics["training_lines"] == 0
    assert greedy_metrics["lm_weight"] == 0
    assert french_metrics["lm_weight"] == 0.5
    assert french_metrics["cer"] < greedy_metrics["cer"] < 30


def test_faint_ink_beside_dark_page_edge_is_read(starter, tmp_path):
    samples = list(Dataset(make_single_writer_dataset(tmp_path, 6, font="Delius", look=["plain"])))
    faint_images = [np.pad(170 + sample.image // 6, ((12, 0), (0, 0)), constant_values=60) for sample in samples]
    references = [sample.text for sample in samples]
    assert ErrorRates(zip(references, starter.read(faint_images), strict=True)).cer < 10


@pytest.mark.slow
def test_text_option_lowers_cer(command, tmp_path):
    dataset_path = make_single_writer_dataset(tmp_path, 8)
    (tmp_path / "labels.txt").write_text(" ".join(sample.text for sample in Dataset(dataset_path)), "utf-8")
    greedy_metrics = json.loads(command("htr", "test", "starter", dataset_path, "--json"))
    text_metrics = json.loads(command("htr", "test", "starter", dataset_path, "--json", "--text", "labels.txt"))
    assert text_metrics["cer"] < greedy_metrics["cer"]


def test_text_in_another_script_is_rejected(tmp_path):
    (tmp_path / "greek.txt").write_text("ἐν ἀρχῇ ἦν ὁ λόγος", "utf-8")
    with pytest.raises(InkmillError, match=r"greek\.txt"):
        Recogniser.load(STARTER_RECOGNISER_PATH, text=[tmp_path / "greek.txt"])


def test_language_option_with_greedy_is_rejected(command, tmp_path):
    dataset_path = make_unifont_dataset(tmp_path, ["cab"])
    assert "--language" in command("htr", "test", "starter", dataset_path, "--language", "en", "--greedy", fails=True)


def test_lm_weight_without_language_model_is_rejected():
    with pytest.raises(InkmillError, match="--lm-weight"):
        Recogniser.load(STARTER_RECOGNISER_PATH, lm_weight=0.25)


@pytest.mark.slow
def test_fine_tuning_learns_new_script(command, tmp_path):
    dataset_path = make_unifont_dataset(tmp_path / "coptic", ["ⲛ̄ⲁ", "ϣⲉ"])
    options = "--steps", 40, "--batch-size", 2, "--no-augment"
    command("htr", "train", "model", "--start", "starter", "--data", dataset_path, *options)
    assert json.loads(command("htr", "test", "model", dataset_path, "--json"))["cer"] == 0


def test_confidence_decreases_with_edit_distance(starter, tmp_path):
    texts = "the river froze", "the rover froze", "a quiet day"
    lines = [starter.prepare_image(sample.image) for sample in make_verbatim_samples(tmp_path, [texts[0]] * 4)]
    line_log_probs = dict(starter.iter_log_probs(lines))
    assert len(line_log_probs) == 4
    for log_probs in line_log_probs.values():
        correct, similar, unrelated = (compute_confidence(log_probs, label) for label in starter.encode_labels(texts))
        assert correct > similar > unrelated


@pytest.mark.slow
def test_french_lines_contain_elisions(french_lines):
    text = "\n".join(french_lines)
    assert " l'a" in text
    assert " l " not in text


@pytest.mark.slow
def test_language_of_french_lines_is_detected(french_lines):
    assert guess_language(french_lines[:50], ["en", "fr", "it"]) == "fr"


def test_no_language_is_detected_in_random_letters():
    assert guess_language(["xqzv wrtk plmn bvcx"] * 50, ["en", "fr"]) is None


def test_short_text_lines_are_unchanged(tmp_path):
    lines = ["Terra autem erat inanis et vacua et tenebrae"] * 3
    (tmp_path / "verse.txt").write_text("\n".join(lines), "utf-8")
    assert collect_text_lines([tmp_path / "verse.txt"]).lines == lines


def test_long_unspaced_text_is_wrapped_without_loss(tmp_path):
    text = "天地玄黃宇宙洪荒" * 100
    (tmp_path / "long.txt").write_text(text, "utf-8")
    lines = collect_text_lines([tmp_path / "long.txt"]).lines
    assert "".join(lines) == text
    assert max(map(len, lines)) <= 60
