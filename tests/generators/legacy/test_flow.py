"""Generating with a stored flow model."""

import numpy as np
import pytest
import torch
from support import get_packaged_font, make_verbatim_samples

from inkmill.generators.imitation.styles import Prompt, Style
from inkmill.generators.legacy.flow.config import FLOW_ARCHITECTURE
from inkmill.generators.legacy.flow.model import FlowModel
from inkmill.generators.model_types import select_model_type
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.shards import InkmillError

TEXT = "a bad cab"
CHARSET = list("abcdz")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """Return the path of a flow model with random weights and one writer, whose header lists "z" as illegible."""
    torch.manual_seed(0)
    model = FlowModel(FLOW_ARCHITECTURE, Alphabet.from_graphemes(CHARSET, set(CHARSET)), torch.device("cpu"))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # With the default statistics, fusing a norm changes nothing.
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.1, 0.3)
    model.styles = {"stored": torch.randn(80, 128)}
    path = tmp_path_factory.mktemp("flow") / "model.safetensors"
    path.write_bytes(model.serialize(CHARSET, ["z"]))
    return path


def write_sample(directory, model_path, **options):
    (sample,) = make_verbatim_samples(directory, [TEXT], generator="vatr", model=model_path, gate=False, **options)
    return sample


def make_style_dataset(directory, font_name):
    """Return a dataset of one line in the font `font_name`. Its writer has the same name for every font."""
    directory.mkdir()
    make_verbatim_samples(directory, [TEXT], fonts=[get_packaged_font(font_name)], writers=1)
    return directory / "written"


def test_sample_has_stored_writer_and_flow_origin(model_path, tmp_path):
    sample = write_sample(tmp_path, model_path, writers=1)
    assert (sample.text, sample.writer, sample.origin) == (TEXT, "stored", "flow")


@pytest.mark.slow
def test_image_depends_on_style_samples(model_path, tmp_path):
    print_styles = make_style_dataset(tmp_path / "print", "Delius")
    cursive_styles = make_style_dataset(tmp_path / "cursive", "Zeyada")
    first, repeated, other = (
        write_sample(tmp_path, model_path, styles=styles) for styles in (print_styles, print_styles, cursive_styles)
    )
    assert first.writer == other.writer
    assert np.array_equal(first.image, repeated.image)
    assert not np.array_equal(first.image, other.image)


def test_grapheme_recorded_as_illegible_is_rejected(model_path, tmp_path):
    with pytest.raises(InkmillError, match=r"U\+007A"):
        make_verbatim_samples(tmp_path, ["daz"], generator="vatr", model=model_path)


@pytest.mark.slow
def test_gate_rejects_lines_that_recogniser_cannot_read(model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(FlowModel, "compute_margins", lambda model, images, prompts: [np.array([np.inf])] * len(images))
    monkeypatch.setattr("inkmill.generators.legacy.flow.generator.FlowGenerator.max_render_attempts", 6)
    with pytest.raises(InkmillError, match="illegible"):
        make_verbatim_samples(tmp_path, ["a"], generator="vatr", model=model_path)


def test_cpu_optimisation_preserves_images_and_margins(model_path):
    optimised_model = FlowModel.load(model_path)
    plain_model = FlowModel.load(model_path, optimise_for_cpu=False)
    prompts = [Prompt(Style.from_single(plain_model.styles["stored"]), TEXT, 0)]
    (actual,) = optimised_model.render_lines(prompts)
    (expected,) = plain_model.render_lines(prompts)
    assert np.ptp(expected) > 50
    assert np.abs(actual.astype(int) - expected).max() <= 1
    (expected_margins,) = plain_model.compute_margins([expected], prompts)
    assert optimised_model.compute_margins([expected], prompts)[0] == pytest.approx(expected_margins, abs=1e-2)


def test_flow_model_is_rejected_as_start(model_path):
    with pytest.raises(InkmillError, match="flow"):
        select_model_type({"start": str(model_path)})
