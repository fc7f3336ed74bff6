"""The legibility gate of a VATr++ model."""

import cv2
import numpy as np
import pytest
import torch
from support import get_packaged_font, make_verbatim_samples, read_manifest_json

from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.imitation.gate import LEGIBILITY_THRESHOLD_NATS
from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import ARCHITECTURES, SLOT_PIXELS
from inkmill.generators.vatr.data.slots import compute_font_metrics, render_in_slots
from inkmill.generators.vatr.legibility import SlotLegibilityScorer
from inkmill.generators.vatr.model import VatrModel
from inkmill.shards import InkmillError
from inkmill.shards.storage.files import compute_file_sha256

LATIN = list("abdehnrs")
CHARSET = [*LATIN, *"ⲁⲃⲛ"]
WORDS = ["hand", "bread", "sand", "shed", "hare", "hard", "dear", "head"]


@pytest.fixture(scope="module")
def untrained_model(tmp_path_factory):
    """Return the path of a model with random weights. Every token of writer n's style has the value n."""
    torch.manual_seed(0)
    model = VatrModel(ARCHITECTURES["compact"], Alphabet.from_graphemes(CHARSET, set(CHARSET)), torch.device("cpu"))
    model.styles = {f"writer-{index}": torch.full((4, 128), float(index)) for index in range(2)}
    path = tmp_path_factory.mktemp("gate") / "model.safetensors"
    path.write_bytes(model.serialize(CHARSET))
    return path


@pytest.fixture(scope="module")
def render_slots():
    """Return a function that renders a text in a font, with one letter in each slot."""
    face = Face(open_font_library([get_packaged_font("Delius")], LATIN).fonts[0])
    metrics = compute_font_metrics(face, LATIN)
    return lambda text: render_in_slots(face, WriterStyle(), metrics, text)


@pytest.fixture
def patch_renderer(monkeypatch, render_slots):
    """Return a function that makes the model render `get_rendered_text(writer_index, label)` in a font."""

    def install_renderer(get_rendered_text):
        def render_lines(model, prompts):
            texts = [get_rendered_text(int(prompt.style.first[0, 0]), "".join(prompt.graphemes)) for prompt in prompts]
            return [render_slots(text) for text in texts]

        monkeypatch.setattr(VatrModel, "render_lines", render_lines)

    return install_renderer


@pytest.mark.slow
@pytest.mark.parametrize("label", ["hand", "ⲁⲛⲃ"])
def test_untrained_model_writes_no_dataset(untrained_model, tmp_path, label):
    with pytest.raises(InkmillError, match="illegible"):
        make_verbatim_samples(tmp_path, [label], generator="vatr", model=untrained_model)
    assert not (tmp_path / "written" / "manifest.json").exists()


def test_illegible_sample_is_redrawn_by_another_writer(untrained_model, patch_renderer, tmp_path):
    patch_renderer(lambda writer_index, label: label if writer_index else "n" * len(label))
    samples = make_verbatim_samples(tmp_path, WORDS, generator="vatr", model=untrained_model)
    assert [(sample.text, sample.writer) for sample in samples] == [(word, "writer-1") for word in WORDS]


@pytest.mark.slow
def test_sample_illegible_for_every_writer_is_skipped_and_counted(untrained_model, patch_renderer, tmp_path):
    patch_renderer(lambda _, label: label.replace("b", "n"))
    samples = make_verbatim_samples(tmp_path, WORDS * 2, generator="vatr", model=untrained_model)
    assert [sample.text for sample in samples] == [word for word in WORDS * 2 if word != "bread"]
    assert read_manifest_json(tmp_path / "written")["refusals"]["illegible sample"] == {"count": 2, "items": ["bread"]}


def test_gate_recogniser_checksum_is_credited(untrained_model, patch_renderer, tmp_path):
    patch_renderer(lambda _, label: label)
    make_verbatim_samples(tmp_path, WORDS[:1], generator="vatr", model=untrained_model)
    checksums = {credit["sha256"] for credit in read_manifest_json(tmp_path / "written")["credits"]}
    assert compute_file_sha256(STARTER_RECOGNISER_PATH) in checksums


def test_find_illegible_returns_misdrawn_grapheme(untrained_model, patch_renderer):
    patch_renderer(lambda _, label: label.replace("b", "n"))
    assert VatrModel.load(untrained_model).find_illegible_graphemes(list("abdh")) == ["b"]


def test_blank_slot_is_illegible_in_unknown_script(render_slots):
    image = render_slots("hand")
    image[:, 2 * SLOT_PIXELS : 3 * SLOT_PIXELS] = 255
    (margins,) = SlotLegibilityScorer().compute_margins([image], ["ⲁⲃⲛⲁ"])
    assert (margins > LEGIBILITY_THRESHOLD_NATS).tolist() == [False, False, True, False]


def test_one_shape_for_all_letters_is_illegible_in_unknown_script():
    blob = cv2.circle(np.full((32, SLOT_PIXELS), 255, np.uint8), (8, 16), 6, 0, -1)
    (margins,) = SlotLegibilityScorer().compute_margins([np.tile(blob, 3)], ["ⲁⲃⲛ"])
    assert (margins > LEGIBILITY_THRESHOLD_NATS).all()


def test_latin_word_is_read_beside_word_of_unknown_script(render_slots):
    image = np.hstack([render_slots("shed"), np.full((32, SLOT_PIXELS), 255, np.uint8), render_slots("hand")])
    correct, wrong = SlotLegibilityScorer().compute_margins([image, image], ["ⲁⲃⲛⲁ hand", "ⲁⲃⲛⲁ habd"])
    assert correct.max() <= LEGIBILITY_THRESHOLD_NATS < wrong[7]
