"""Generating with a trained VATr++ model."""

import numpy as np
import pytest
from support import compute_file_digests, make_verbatim_samples

from inkmill.generators.imitation.styles import Prompt, Style
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.preprocess import prepare_word
from inkmill.generators.vatr.model import VatrModel
from inkmill.generators.vatr.network import VatrNetwork
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import UsageError
from inkmill.shards.images import resize, save_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(vatr_run):
    return VatrModel.load(vatr_run)


def get_style(model, index):
    return Style.from_single(list(model.styles.values())[index])


def tint_brown(image):
    return (image[..., None] * [0.35, 0.55, 0.7]).astype(np.uint8)


def test_word_image_is_independent_of_batch(model):
    prompt = Prompt(get_style(model, 0), "head", 0)
    other_prompts = [Prompt(get_style(model, 1)._replace(blend_weight=index / 99), "ache", 0) for index in range(21)]
    (expected,) = model.render_lines([prompt])
    assert np.array_equal(model.render_lines([*other_prompts, prompt])[-1], expected)


def test_word_image_depends_on_style(model):
    first, second = model.render_lines([Prompt(get_style(model, index), "head", 0) for index in range(2)])
    assert not np.array_equal(first, second)


def test_sample_origin_is_vatr(vatr_run, tmp_path):
    (sample,) = make_verbatim_samples(tmp_path, ["bad"], generator="vatr", model=vatr_run, gate=False)
    assert sample.origin == "vatr"


def test_worker_count_leaves_shards_unchanged(word_dataset, vatr_run, tmp_path):
    recipe = Recipe(
        generator="vatr",
        model=vatr_run,
        styles=word_dataset,
        text=word_dataset.with_name("text.txt"),
        gate=False,
        unit="line",
        count=6,
        shard_size=2,
    )
    make(tmp_path / "serial", recipe, workers=1)
    make(tmp_path / "parallel", recipe, workers=2)
    assert compute_file_digests(tmp_path / "parallel") == compute_file_digests(tmp_path / "serial")


@pytest.mark.parametrize("height", [40, 90, 200])
def test_prepared_word_is_invariant_to_height_and_paper_colour(word_dataset, height):
    image = Dataset(word_dataset)[0].image
    difference = prepare_word(tint_brown(resize(image, height)), 64).astype(int) - prepare_word(image, 64)
    assert np.abs(difference).mean() < 20


def test_style_directory_is_encoded_once_for_all_shards(word_dataset, vatr_run, tmp_path, monkeypatch):
    for index, height in enumerate((40, 90, 200)):
        save_image(tmp_path / "scribe" / f"{index}.png", tint_brown(resize(Dataset(word_dataset)[index].image, height)))
    encoded_batches = []
    encode = VatrNetwork.encode

    def record_encode(network, images):
        encoded_batches.append(images)
        return encode(network, images)

    monkeypatch.setattr(VatrNetwork, "encode", record_encode)
    options = {"generator": "vatr", "model": vatr_run, "styles": tmp_path / "scribe", "gate": False}
    samples = make_verbatim_samples(tmp_path, ["bad", "a head ache"] * 3, shard_size=2, **options)
    assert {sample.writer for sample in samples} == {"scribe"}
    assert len(encoded_batches) == 1


def test_grapheme_outside_charset_is_named_in_error(vatr_run, tmp_path):
    with pytest.raises(InkmillError, match=r"U\+007A"):
        make_verbatim_samples(tmp_path, ["daze"], generator="vatr", model=vatr_run, gate=False)


def test_checkpoint_is_rejected_as_model(vatr_run, tmp_path):
    with pytest.raises(InkmillError, match=r"checkpoint\.pt"):
        make_verbatim_samples(tmp_path, ["a"], generator="vatr", model=vatr_run / "checkpoint.pt")


def test_variation_option_is_rejected(vatr_run, tmp_path):
    with pytest.raises(UsageError, match="--variation"):
        make_verbatim_samples(tmp_path, ["a"], generator="vatr", model=vatr_run, variation=0.1)
