"""`inkmill adopt`: converting the weights that the authors of VATr++ released into a model of the paper's size."""

import re
from pathlib import Path

from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.training.devices import select_device
from inkmill.generators.training.published import fetch_weights, read_tensors
from inkmill.generators.training.weights import MODEL_FILE
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.model import VatrModel
from inkmill.shards import Attribution, InkmillError
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.storage.output import open_output_directory

_IAM_CHARSET = sorted("!\"#%&'()*+,-./0123456789:;?ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")
_GENERATOR_KEY = re.compile(r"(?:model\.)?netG\.(.*)")
_DECODER_CONV_INDICES = {2: 3, 4: 7, 6: 11, 7: 14}  # From the released image decoder's indices to `VatrNetwork`'s.
# These substitutions, applied in order, turn a released tensor name into the name in `VatrNetwork`.
_KEY_SUBSTITUTIONS = {
    r"Feat_Encoder\.": "style_encoder.",
    r"encoder\.norm\.": "encoder.3.",
    r"decoder\.norm\.": "norm.",
    r"\.layers\.": ".",
    r"self_attn": "attentions.0",
    r"multihead_attn": "attentions.1",
    r"\.linear1": ".feed_forward.0",
    r"\.linear2": ".feed_forward.3",
    **{rf"\.norm{index + 1}": f".norms.{index}" for index in range(3)},
    r"query_embed\.linear": "embed",
    r"linear_q": "to_map",
    r"DEC\.model\.0\.model\.(\d)\.model\.0\.conv": r"image_decoder.\1.branch.0",
    r"DEC\.model\.0\.model\.(\d)\.model\.1\.conv": r"image_decoder.\1.branch.3",
    **{rf"DEC\.model\.{source}\.conv": f"image_decoder.{target}" for source, target in _DECODER_CONV_INDICES.items()},
}


def import_released_weights(source: str, output_directory: Path, unifont: Path | None = None) -> GeneratorMetadata:
    """Write the released weights as a model, and return its header.

    Args:
        source: A file, a URL, or a repository name on the Hugging Face hub.
        output_directory: A new directory for the model.
        unifont: The Unifont file from which the archetypes are rendered. The default is the system's.
    """
    with open_output_directory(output_directory, "model") as output:
        output.write(MODEL_FILE, _load_released_model(source, unifont).serialize(_IAM_CHARSET))
    return GeneratorMetadata.read(output_directory)


def _load_released_model(source: str, unifont: Path | None) -> VatrModel:
    path = fetch_weights(source)
    weights = {}
    for name, tensor in read_tensors(path).items():
        if match := _GENERATOR_KEY.match(name):
            weights[_convert_key(match[1])] = tensor
    architecture = ARCHITECTURES["paper"].model_copy(update={"scrambled": True})
    alphabet = Alphabet.from_graphemes(_IAM_CHARSET, set(_IAM_CHARSET), unifont_path=unifont)
    model = VatrModel(architecture, alphabet, select_device("cpu"))
    shapes = {name: tensor.shape for name, tensor in model.generator.state_dict().items()}
    mismatch_count = sum(name not in weights or weights[name].shape != shape for name, shape in shapes.items())
    if mismatch_count:
        raise InkmillError(
            f"{source} is not the released VATr++: {mismatch_count} generator tensors are missing or have another shape"
        )
    model.generator.load_state_dict({name: weights[name] for name in shapes})
    model.attributions = [
        Attribution(
            kind="model", name="VATr++ as released by Vanherle and others (2024)", sha256=compute_file_sha256(path)
        ),
        Attribution(kind="corpus", name="IAM (Marti and Bunke, 2002)", licence="Non-commercial research only."),
    ]
    return model


def _convert_key(name: str) -> str:
    for pattern, replacement in _KEY_SUBSTITUTIONS.items():
        name = re.sub(pattern, replacement, name)
    return name
