"""`inkmill make --generator exemplar`: its writers, its legibility gate, and rendering by phrase."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import compute_file_digests, compute_foreground_mask, get_skip_counts, make_verbatim_samples

from inkmill.generators.exemplar.config import EXEMPLAR_LINE_HEIGHT
from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.exemplar.phrases import render_by_phrase
from inkmill.generators.imitation.gate import LEGIBILITY_THRESHOLD_NATS, render_legible_lines
from inkmill.generators.imitation.metadata import STARTER_EXEMPLAR_PATH
from inkmill.generators.imitation.styles import Prompt, Style
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.shards.dataset import Dataset

# The high variation makes many letters illegible, so that the gate has an effect on a small dataset.
GATED_RECIPE = Recipe(
    generator="exemplar", count=40, min_count=0, shard_size=20, variation=2, look="plain", image_format="png"
)
WORD_LISTS = st.lists(st.text("ab", min_size=1, max_size=6), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def gated_dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("gated") / "dataset"
    make(path, GATED_RECIPE, workers=1)
    return path


@pytest.fixture(scope="module")
def ungated_dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("ungated") / "dataset"
    make(path, GATED_RECIPE.model_copy(update={"gate": False}), workers=1)
    return path


@pytest.fixture
def model_that_rejects_x():
    """The packaged model, with a recogniser that never predicts "x"."""
    model = ExemplarModel.load(STARTER_EXEMPLAR_PATH)
    recogniser = model.aligner.recogniser
    recogniser.network.head.bias.data[recogniser.class_ids["x"]] = -1000
    return model


def render_placeholder_phrases(style, text):
    """Render each phrase of `text` as a bar with one rejection. Return the phrases, the line and the rejections."""
    phrases = []

    def render_phrases(prompts):
        phrases.extend("".join(prompt.graphemes) for prompt in prompts)
        return [(np.zeros((EXEMPLAR_LINE_HEIGHT, 5), np.uint8), ["x"]) for _ in prompts]

    ((image, rejected_graphemes),) = render_by_phrase(render_phrases, [Prompt(style, list(text), 0)])
    return phrases, image, rejected_graphemes


@pytest.mark.slow
def test_worker_count_does_not_change_output(gated_dataset, tmp_path):
    make(tmp_path / "dataset", GATED_RECIPE, workers=2)
    assert len(list(gated_dataset.glob("*.tar"))) == 2  # One shard would be written without a worker process.
    assert compute_file_digests(tmp_path / "dataset") == compute_file_digests(gated_dataset)


@pytest.mark.slow
def test_sample_origin_is_exemplar(ungated_dataset):
    assert {sample.origin for sample in Dataset(ungated_dataset)} == {"exemplar"}


@pytest.mark.slow
def test_extra_writers_are_blends_of_styles_and_stored_sets(lowercase_dataset, tmp_path):
    samples = make_verbatim_samples(
        tmp_path,
        ["over the dog"] * 12,
        generator="exemplar",
        styles=lowercase_dataset,
        writers=6,
        look="plain",
        gate=False,
    )
    assert len({sample.writer for sample in samples}) > 3
    assert np.ptp([sample.image.shape[1] for sample in samples]) > 20


@pytest.mark.slow
def test_gate_lowers_character_error_rate(gated_dataset, ungated_dataset, read_texts):
    def compute_cer(path):
        samples = list(Dataset(path))
        predictions = read_texts(sample.image for sample in samples)
        return ErrorRates(zip((sample.text for sample in samples), predictions, strict=True)).cer

    assert compute_cer(gated_dataset) < 0.9 * compute_cer(ungated_dataset)


@pytest.mark.slow
def test_gate_preserves_texts_and_writers(gated_dataset, ungated_dataset):
    actual = [(sample.text, sample.writer) for sample in Dataset(gated_dataset)]
    expected = [(sample.text, sample.writer) for sample in Dataset(ungated_dataset)]
    assert actual == expected


@pytest.mark.slow
def test_manifest_counts_gate_retries(gated_dataset, ungated_dataset):
    assert get_skip_counts(Dataset(gated_dataset).manifest)["redrawn: an illegible letter"] > 3
    assert get_skip_counts(Dataset(ungated_dataset).manifest) == {}


@pytest.mark.parametrize(
    ("rendered_word", "label_word"), [("1738", "1788"), ("Tur", "Tür"), ("pres", "près"), ("mümmel", "mummel")]
)
@pytest.mark.slow
def test_gate_detects_wrong_digit_or_diacritic(starter_model, starter_styles, rendered_word, label_word):
    prompts = [Prompt(style, f"in {rendered_word} und", 0) for style in starter_styles[:10]]
    images = [image for image, _ in render_legible_lines(starter_model, prompts)]
    mislabelled_prompts = [prompt._replace(graphemes=f"in {label_word} und") for prompt in prompts]
    line_margins = starter_model.compute_margins(images, mislabelled_prompts)
    assert sum(margins.max() > LEGIBILITY_THRESHOLD_NATS for margins in line_margins) >= 6


def test_illegible_letter_falls_back_to_font_after_six_attempts(model_that_rejects_x):
    style = Style.from_single(model_that_rejects_x.styles["1"])
    ((image, rejected_graphemes),) = render_legible_lines(model_that_rejects_x, [Prompt(style, "axe", 0)])
    assert image is not None
    assert rejected_graphemes.count("x") == 6


def test_illegible_letter_without_font_fallback_yields_no_image(model_that_rejects_x):
    model = model_that_rejects_x
    real_sets = [exemplar_set for exemplar_set in model.exemplar_sets if not exemplar_set.is_font]
    model.set_exemplar_sets(real_sets, list(model.styles))
    prompt = Prompt(Style.from_single(model.styles["1"]), "axe", 0)
    ((image, _),) = render_legible_lines(model, [prompt], 8)  # A font would be used in the seventh round.
    assert image is None


@settings(max_examples=30)
@given(words=WORD_LISTS)
def test_phrases_partition_text_with_minimum_length(starter_styles, words):
    phrases, _, _ = render_placeholder_phrases(starter_styles[0], " ".join(words))
    assert " ".join(phrases) == " ".join(words)
    assert len(phrases) == 1 or min(map(len, phrases)) >= 4


@settings(max_examples=30)
@given(words=WORD_LISTS)
def test_joined_phrases_keep_gaps_and_rejections(starter_styles, words):
    phrases, image, rejected_graphemes = render_placeholder_phrases(starter_styles[0], " ".join(words))
    bar_count = np.count_nonzero(np.diff(compute_foreground_mask(image)[0].astype(int), prepend=0) == 1)
    assert bar_count == len(phrases)
    assert len(rejected_graphemes) == len(phrases)
