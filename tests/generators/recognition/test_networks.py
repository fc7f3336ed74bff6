"""Every architecture trains, is stored and loaded exactly, and has its published size."""

from dataclasses import dataclass

import pytest
import torch
from support import make_unifont_dataset

from inkmill.generators.recognition.config import ARCH_DEFAULTS, RecogniserMetadata
from inkmill.generators.recognition.networks import build_network
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import resize
from inkmill.shards.text import split_graphemes

# The labels differ only in their order, so a network must locate each grapheme in the image to read both.
LABELS = ["aⲛ̄", "ⲛ̄a"]
MAX_STEPS = 400
DEFAULT_SETTINGS = {"shrink": 8, "height": 32, "lr": 1e-2}
ARCH_SETTINGS = {
    "htr-vt": {"lr": 3e-4},
    "kang": {"lr": 1e-3},
    "michael": {"height": 48},
    "lt": {"height": 80},
    "vlt": {"height": 80},
    "trocr": {"lr": 2e-3},
}
# For 90 characters and the reference code's four special tokens, in colour. docs/recognisers.md explains the gaps.
PUBLISHED_PARAMETER_COUNTS = {
    "van": 1_730_655,
    "crnn": 9_599_471,
    "csan": 1_742_575,
    "htr-vt": 53_501_087,
    "kang": 90_794_910,
    "michael": 5_030_693,
    "lt": 7_716_237,
    "vlt": 5_609_357,
}


@dataclass
class OverfitResult:
    """A recogniser, and the prepared lines and the labels on which it was trained."""

    recogniser: Recogniser
    lines: list
    labels: list[str]


def save_tiny_trocr(directory):
    """Save a small TrOCR model with random weights in the Hugging Face format, and return `directory`."""
    import transformers

    encoder_config = transformers.ViTConfig(
        hidden_size=48,
        image_size=32,
        patch_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        initializer_range=0.2,
    )
    decoder_config = transformers.TrOCRConfig(
        vocab_size=8,
        d_model=64,
        decoder_layers=1,
        decoder_attention_heads=2,
        decoder_ffn_dim=64,
        cross_attention_hidden_size=48,
        init_std=0.2,
        dropout=0.0,
    )
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder_config, decoder_config)
    torch.manual_seed(0)
    transformers.VisionEncoderDecoderModel(config).save_pretrained(directory)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", "b", "c"]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.RobertaTokenizer(vocab=vocabulary, merges=[]).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Dataset(make_unifont_dataset(tmp_path_factory.mktemp("words"), LABELS))


@pytest.fixture(scope="module", params=ARCH_DEFAULTS)
def overfit_result(request, dataset, tmp_path_factory):
    """Train a narrow network of each architecture on one batch, until it reads that batch or for `MAX_STEPS`."""
    arch = request.param
    settings = DEFAULT_SETTINGS | ARCH_SETTINGS.get(arch, {})
    config = HtrTrainingConfig(arch=arch, steps=MAX_STEPS, batch_size=len(LABELS), augment=False, **settings)
    start = str(save_tiny_trocr(tmp_path_factory.mktemp("trocr"))) if arch == "trocr" else None
    trainer = HtrTrainer(config, [WeightedDataset(dataset)], start=start)
    recogniser = trainer.recogniser
    labels = [sample.text for sample in dataset]
    lines = [resize(recogniser.prepare_image(sample.image), recogniser.metadata.height, 48) for sample in dataset]
    batch = trainer.loader.collate_batch(lines, list(map(split_graphemes, labels)), 0)
    for step in range(MAX_STEPS):
        trainer.train_step(step, batch)
        if step % 5 == 4 and recogniser.read_prepared(lines) == labels:
            break
    return OverfitResult(recogniser, lines, labels)


@pytest.mark.slow
def test_network_overfits_one_batch(overfit_result):
    assert overfit_result.recogniser.read_prepared(overfit_result.lines) == overfit_result.labels


@pytest.mark.slow
def test_loaded_recogniser_reads_like_saved_one(overfit_result, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(overfit_result.recogniser.serialize())
    expected = overfit_result.recogniser.read_prepared(overfit_result.lines)
    assert Recogniser.load(tmp_path).read_prepared(overfit_result.lines) == expected


@pytest.mark.slow
def test_encoder_output_is_independent_of_batch(overfit_result):
    metadata = overfit_result.recogniser.metadata
    encoder = overfit_result.recogniser.network.eval().encoder
    width = metadata.height if metadata.arch == "trocr" else 160
    images = torch.rand(3, 1, metadata.height, width)
    with torch.no_grad():
        torch.testing.assert_close(encoder(images)[:1], encoder(images[:1]), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("arch", "expected_count"), PUBLISHED_PARAMETER_COUNTS.items())
@pytest.mark.slow
def test_parameter_count_matches_publication(arch, expected_count):
    metadata = RecogniserMetadata(
        arch=arch, height=ARCH_DEFAULTS[arch].height, colour=True, shrink=1, classes=["x"] * 94, counts={}
    )
    with torch.device("meta"):
        parameter_count = sum(parameter.numel() for parameter in build_network(metadata).parameters())
    assert parameter_count == pytest.approx(expected_count, rel=0.002)
