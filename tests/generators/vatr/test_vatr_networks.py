"""The VATr++ networks, and their faster equivalents."""

import pytest
import torch
from torch.nn import functional

from inkmill.generators.recognition.networks.ctc_models import build_vatr_recogniser
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.cpu.subpixel import build_subpixel_decoder
from inkmill.generators.vatr.discriminator import Discriminator, _PooledConv
from inkmill.generators.vatr.network import VatrNetwork, build_image_decoder


@pytest.fixture(scope="module")
def render_word():
    """Return a function that renders two random archetypes in the style of the given indices of 20 random images."""
    torch.manual_seed(0)
    network = VatrNetwork(ARCHITECTURES["compact"]).eval().requires_grad_(False)
    images = torch.rand(1, 20, 32, 64)
    archetypes = torch.rand(1, 2, 16, 16)
    return lambda indices: network(network.encode(images[:, indices]), archetypes)


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.slow
def test_paper_architecture_has_released_parameter_counts():
    architecture = ARCHITECTURES["paper"]
    with torch.device("meta"):
        assert count_parameters(VatrNetwork(architecture)) == 39_771_585
        assert count_parameters(build_vatr_recogniser(architecture.recogniser_channels, 80)) == 5_592_400
        assert count_parameters(Discriminator(architecture, 1)) == 36_286_785


@pytest.mark.parametrize("image_count", [1, 20])
def test_style_accepts_any_image_count(render_word, image_count):
    assert render_word(list(range(image_count))).shape == (1, 32, 32)


def test_style_is_invariant_to_image_order(render_word):
    expected = render_word([0, 1, 2])
    permutation_error = (render_word([2, 0, 1]) - expected).abs().max()
    substitution_error = (render_word([3, 4, 5]) - expected).abs().max()
    assert permutation_error < 0.1 * substitution_error


@pytest.mark.slow
@torch.no_grad()
def test_subpixel_decoder_matches_plain_decoder():
    torch.manual_seed(0)
    decoder = build_image_decoder(ARCHITECTURES["paper"], 8)
    subpixel_decoder = build_subpixel_decoder(decoder)
    for maps in torch.randn(2, 512, 4, 2), torch.randn(1, 512, 4, 6):
        assert (subpixel_decoder(maps).tanh() - decoder(maps).tanh()).abs().max() < 1 / 255


@pytest.mark.parametrize("width", [8, 9])
def test_pooled_convolution_matches_convolution_then_pooling(width):
    conv = _PooledConv(3, 5, 3, 1, 1)
    inputs = torch.randn(2, 3, 6, width)
    torch.testing.assert_close(conv(inputs), functional.avg_pool2d(torch.nn.Conv2d.forward(conv, inputs), 2))
