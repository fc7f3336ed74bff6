"""Importing the released VATr++ weights. The state dicts have their layout, and come from torch's own modules."""

import shutil

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from support import make_noise_image, make_verbatim_samples
from torch import nn
from torch.nn import functional

from inkmill.fonts.unifont import Unifont
from inkmill.generators.imitation.styles import Crop, Prompt, Style
from inkmill.generators.recognition.batching import pad_batch
from inkmill.generators.recognition.preprocess import prepare_word
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.model import VatrModel
from inkmill.generators.vatr.released import import_released_weights
from inkmill.shards import InkmillError

# The input channels, output channels and kernel size of each convolution of the released image decoder.
DECODER_CONVS = {f"0.model.{block}.model.{index}": (512, 512, 3) for block in range(2) for index in range(2)}
DECODER_CONVS |= {"2": (512, 256, 5), "4": (256, 128, 5), "6": (128, 64, 5), "7": (64, 1, 7)}


@pytest.fixture(scope="module")
def released_modules():
    """Return the modules of the released generator, with random weights, by their released names."""
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18()
    resnet.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    resnet.fc = nn.Identity()
    resnet.avgpool = nn.Identity()
    transformer = nn.Transformer(512, 8, 3, 3, 512, norm_first=True)
    modules = {
        "Feat_Encoder": resnet,
        "encoder": transformer.encoder,
        "decoder": transformer.decoder,
        "query_embed.linear": nn.Linear(256, 512),
        "linear_q": nn.Linear(512, 4096),
    }
    for name, (in_channels, out_channels, kernel_size) in DECODER_CONVS.items():
        modules[f"DEC.model.{name}.conv"] = nn.Conv2d(
            in_channels, out_channels, kernel_size, padding=kernel_size // 2, padding_mode="reflect"
        )
    for name, parameter in transformer.named_parameters():
        if "norm" in name:  # Identical norms would hide a mistake in their order.
            parameter.data += 0.2 * torch.randn_like(parameter)
    return {name: module.eval() for name, module in modules.items()}


@pytest.fixture(scope="module")
def released_state(released_modules):
    state = {
        f"netG.{name}.{key}": tensor
        for name, module in released_modules.items()
        for key, tensor in module.state_dict().items()
    }
    assert len(state) == 234
    return state | {"netD.linear.bias": torch.zeros(1), "netG._muE.bias": torch.zeros(1)}


@pytest.fixture(scope="module")
def adopted_model(released_state, tmp_path_factory):
    """Yield the directory of a model that was imported from the layout of vatrpp.pth."""
    directory = tmp_path_factory.mktemp("adopt")
    torch.save({"model": released_state, "epoch": 9}, directory / "vatrpp.pth")
    import_released_weights(str(directory / "vatrpp.pth"), directory / "model")
    yield directory / "model"
    shutil.rmtree(directory)  # It holds over 300 MB.


@torch.no_grad()
def run_released_generator(modules, style_images, archetypes):
    """Return the grey levels that the released forward pass gives for `archetypes` in the style of `style_images`."""

    def apply_conv_norm(name, maps):
        return functional.instance_norm(modules[f"DEC.model.{name}.conv"](maps))

    features = modules["Feat_Encoder"](style_images[:, None])
    style = modules["encoder"](features.view(512, 90).T[:, None])
    embeddings = modules["query_embed.linear"](archetypes.flatten(1))[:, None]
    hidden = torch.zeros_like(embeddings)
    for layer in modules["decoder"].layers:
        normalised = layer.norm1(hidden)
        hidden = hidden + layer.self_attn(normalised + embeddings, normalised + embeddings, normalised)[0]
        hidden = hidden + layer.multihead_attn(layer.norm2(hidden) + embeddings, style, style)[0]
        hidden = hidden + layer.linear2(layer.linear1(layer.norm3(hidden)).relu())
    maps = modules["linear_q"](modules["decoder"].norm(hidden)).view(1, -1, 4, 512).permute(0, 3, 2, 1)
    for block in range(2):
        branch = apply_conv_norm(f"0.model.{block}.model.0", maps).relu()
        maps = maps + apply_conv_norm(f"0.model.{block}.model.1", branch)
    for name in "246":
        maps = apply_conv_norm(name, functional.interpolate(maps, scale_factor=2)).relu()
    return (modules["DEC.model.7.conv"](maps).tanh()[0, 0].numpy() + 1) * 127.5


@pytest.mark.slow
def test_adopted_model_matches_released_forward_pass(released_modules, adopted_model):
    images = [make_noise_image(40 + 9 * index, 32, index) for index in range(15)]
    style_images = torch.from_numpy(pad_batch(list(map(prepare_word, images)), 192)) / 127.5 - 1
    archetypes = torch.from_numpy(np.stack(list(map(Unifont().render_archetype, "Hi!")))).float()
    expected = run_released_generator(released_modules, style_images, archetypes)

    model = VatrModel.load(adopted_model)
    style = Style.from_single(model.encode_style(list(map(Crop, images))))
    (actual,) = model.render_lines([Prompt(style, "Hi!", 0)])

    assert np.abs(actual - expected).max() < 2


@pytest.mark.slow
def test_safetensors_layout_gives_same_weights(released_state, adopted_model):
    source = adopted_model.with_name("released.safetensors")
    save_file({f"model.{key}": tensor for key, tensor in released_state.items()}, source)
    metadata = import_released_weights(str(source), adopted_model.with_name("converted"))
    assert len(metadata.charset) == 79
    actual = read_arrays(adopted_model.with_name("converted"))
    assert all(np.array_equal(actual[name], array) for name, array in read_arrays(adopted_model).items())


@pytest.mark.slow
def test_adopted_model_requires_styles_option(adopted_model, tmp_path):
    with pytest.raises(InkmillError, match="--styles"):
        make_verbatim_samples(tmp_path, ["Hi"], generator="vatr", model=adopted_model)


@pytest.mark.parametrize(
    "contents",
    [{"netG.linear_q.bias": torch.zeros(3)}, {"model": shutil.rmtree}, None],
    ids=["other tensors", "pickled function", "missing file"],
)
def test_invalid_source_is_rejected_without_output(tmp_path, contents):
    if contents:
        torch.save(contents, tmp_path / "source.pth")
    with pytest.raises(InkmillError, match=r"source\.pth"):
        import_released_weights(str(tmp_path / "source.pth"), tmp_path / "model")
    assert not (tmp_path / "model").exists()
