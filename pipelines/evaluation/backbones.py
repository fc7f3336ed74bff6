"""The networks that compute FID, KID, HWD and CER. The name of each says whether it is the VATr++ paper's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from inkmill.generators.recognition.batching import pad_batch, to_tensor
from inkmill.generators.recognition.config import DEFAULT_TROCR_MODEL, LINE_HEIGHT
from inkmill.generators.recognition.preprocess import prepare_word
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.training.devices import select_device
from inkmill.generators.training.layers import load_arrays
from inkmill.generators.training.published import fetch_weights, read_tensors
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.architecture import EncoderMetadata
from inkmill.generators.vatr.network import StyleEncoder
from inkmill.pipelines.evaluation.config import is_trocr_source
from inkmill.pipelines.evaluation.distances import FeatureVectors
from inkmill.shards import Image, InkmillError
from inkmill.shards.errors import require_extra
from inkmill.shards.images import resize

_NONSTANDARD_SUFFIX = ", not comparable with the paper's"
_BATCH_SIZE = 16
_INCEPTION_INPUT_SIZE = (299, 299)
_TROCR_LINE_HEIGHT = 64
# The standard weights are recognised by the number of classes that they were trained on.
_STANDARD_INCEPTION_CLASS_COUNT = 1008
_STANDARD_VGG_CLASS_COUNT = 10_400


class Backbone(NamedTuple):
    """A feature extractor.

    Attributes:
        name: The description that is reported with the scores.
        extract_features: Returns an array of shape (vector_count, feature_count) for each image.
    """

    name: str
    extract_features: Callable[[Sequence[Image]], list[FeatureVectors]]


class Transcriber(NamedTuple):
    """A recogniser for the CER. `name` is reported with the scores, and `read` yields the text of each image."""

    name: str
    read: Callable[[Iterable[Image]], Iterator[str]]


def load_fid_backbone(source: str) -> Backbone:
    """Load the backbone for FID and KID, which gives one vector for each image.

    `source` is the file, URL or hub name of an Inception-v3, or the directory of a font encoder. Inception sees only an
    image's leftmost square, as in the HWD package.
    """
    if Path(source).is_dir():
        encoder = _load_font_encoder(Path(source))

        def extract_mean_features(images: Sequence[Image]) -> list[FeatureVectors]:
            return [vectors.mean(0, keepdims=True) for vectors in encoder.extract_features(images)]

        return Backbone(encoder.name, extract_mean_features)
    with require_extra("judges"):
        from torchvision.models import Inception3

    state_dict = read_tensors(fetch_weights(source))
    device = select_device(None)
    network: Any = Inception3(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    _load_weights(network, state_dict, source, "an Inception-v3")
    network.to(device, memory_format=torch.channels_last)
    if len(state_dict.get("fc.bias", ())) == _STANDARD_INCEPTION_CLASS_COUNT:
        _use_tensorflow_pooling(network)
        name = "the standard FID Inception"
    else:
        name = f"ImageNet Inception ({_format_source_name(source)}){_NONSTANDARD_SUFFIX}"

    @torch.inference_mode()
    def extract_features(images: Sequence[Image]) -> list[FeatureVectors]:
        squares = torch.stack([_resize_to_tensor(_crop_left_square(image), LINE_HEIGHT) for image in images])
        features = [
            network(2 * functional.interpolate(batch, _INCEPTION_INPUT_SIZE, mode="bilinear") - 1)
            for batch in squares.to(device).split(_BATCH_SIZE)
        ]
        return list(torch.cat(features).cpu().numpy()[:, None])

    return Backbone(name, extract_features)


def load_hwd_backbone(source: str) -> Backbone:
    """Load the backbone for HWD, which gives one vector for each square of an image.

    `source` is the file, URL or hub name of a VGG-16, or the directory of a font encoder.
    """
    if Path(source).is_dir():
        return _load_font_encoder(Path(source))
    with require_extra("judges"):
        from torchvision.models.vgg import cfgs, make_layers

    state_dict = read_tensors(fetch_weights(source))
    device = select_device(None)
    network = make_layers(cfgs["D"])
    _load_weights(nn.ModuleDict({"features": network}), state_dict, source, "a VGG-16")
    network.to(device)
    if len(state_dict.get("classifier.6.bias", ())) == _STANDARD_VGG_CLASS_COUNT:
        name = "the standard HWD VGG-16"
    else:
        name = f"VGG-16 ({_format_source_name(source)}){_NONSTANDARD_SUFFIX}"

    @torch.inference_mode()
    def extract_image_features(image: Image) -> FeatureVectors:
        padding = max(0, len(image) - image.shape[1])
        image = _pad_horizontally(image, padding // 2, padding - padding // 2, 255)
        tensor = _resize_to_tensor(image, LINE_HEIGHT * image.shape[1] // len(image))
        return np.asarray(network(tensor[None].to(device))[0, :, 0].T.cpu())

    return Backbone(name, lambda images: list(map(extract_image_features, images)))


def load_transcriber(source: str) -> Transcriber:
    """Load `source`: a TrOCR on the hub or in a directory, or an inkmill recogniser without its language model."""
    if not is_trocr_source(source):
        name = "the starter recogniser" if source == "starter" else "an inkmill recogniser"
        return Transcriber(name + _NONSTANDARD_SUFFIX, Recogniser.load(Path(source), greedy=True).read)
    with require_extra("judges"):
        from transformers import TrOCRProcessor, VisionEncoderDecoderModel

    device = select_device(None)
    processor: Any = TrOCRProcessor.from_pretrained(source)
    network: Any = VisionEncoderDecoderModel.from_pretrained(source)
    network.to(device)

    def read_images(images: Iterable[Image]) -> Iterator[str]:
        for batch in batched((_to_rgb(resize(image, _TROCR_LINE_HEIGHT)) for image in images), _BATCH_SIZE):
            inputs = processor.image_processor(batch, return_tensors="pt", input_data_format="channels_last")
            token_ids = network.generate(inputs.pixel_values.to(device), max_new_tokens=64, use_cache=True)
            yield from processor.batch_decode(token_ids, skip_special_tokens=True)

    name = _format_source_name(source)
    if source != DEFAULT_TROCR_MODEL:
        name += _NONSTANDARD_SUFFIX
    return Transcriber(name, read_images)


def _load_font_encoder(directory: Path) -> Backbone:
    device = select_device(None)
    encoder = StyleEncoder(EncoderMetadata.read(directory).size)
    load_arrays(encoder.to(device).eval(), read_arrays(directory))

    @torch.inference_mode()
    def extract_image_features(image: Image) -> FeatureVectors:
        word = prepare_word(image)
        batch = pad_batch([word], max(LINE_HEIGHT, word.shape[1]))
        return np.asarray(encoder(to_tensor(batch, device))[0].cpu())

    name = f"inkmill's font encoder{_NONSTANDARD_SUFFIX}"
    return Backbone(name, lambda images: list(map(extract_image_features, images)))


def _load_weights(network: nn.Module, state_dict: dict[str, Tensor], source: str, description: str) -> None:
    """Load `state_dict` into `network`, and put it in evaluation mode. Extra tensors, such as a head's, are ignored."""
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and (name not in state_dict or state_dict[name].shape != tensor.shape):
            raise InkmillError(
                f"{source} is not {description} with torchvision's tensor names:"
                f" it has no tensor {name} of shape {tuple(tensor.shape)}."
            )
    network.load_state_dict(state_dict, strict=False)
    network.eval()


def _use_tensorflow_pooling(network: nn.Module) -> None:
    """Make the Inception-v3 `network` pool like the standard FID network, which was ported from TensorFlow.

    Its average pooling excludes the padding, and its last block uses max pooling. torchvision pools with a function
    call, so one hook pools each block's input, and another substitutes the result for the input of `branch_pool`.
    """
    pooled_inputs: list[Tensor] = []

    def pool_input(pool: nn.Module, block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        pooled_inputs.append(pool(inputs[0]))

    for block in network.children():
        if not hasattr(block, "branch_pool"):
            continue
        pool = nn.MaxPool2d(3, 1, 1) if block is network.Mixed_7c else nn.AvgPool2d(3, 1, 1, count_include_pad=False)
        block.register_forward_pre_hook(partial(pool_input, pool))
        block.get_submodule("branch_pool").register_forward_pre_hook(lambda *_: pooled_inputs.pop())


def _crop_left_square(image: Image) -> Image:
    """Return the leftmost square of `image`. A narrower image is padded with black."""
    height, width = image.shape[:2]
    return _pad_horizontally(image[:, :height], 0, max(0, height - width), 0)


def _pad_horizontally(image: Image, left: int, right: int, value: int) -> Image:
    return cv2.copyMakeBorder(image, 0, 0, left, right, cv2.BORDER_CONSTANT, value=[value] * 3)


def _resize_to_tensor(image: Image, width: int) -> Tensor:
    """Resize `image` by nearest neighbour to an RGB tensor of shape (3, LINE_HEIGHT, width) with values from 0 to 1."""
    resized = cv2.resize(image, (width, LINE_HEIGHT), interpolation=cv2.INTER_NEAREST_EXACT)
    return torch.from_numpy(_to_rgb(resized)).permute(2, 0, 1) / 255


def _to_rgb(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.ndim == 3 else cv2.COLOR_GRAY2RGB)


def _format_source_name(source: str) -> str:
    """Return the last component of the path or URL `source`. A hub name is returned whole."""
    return Path(source).name if Path(source).exists() or "://" in source else source
