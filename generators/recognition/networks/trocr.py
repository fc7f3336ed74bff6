"""TrOCR (Li et al., 2021), with grapheme classes in place of its English subword tokens."""

from typing import Any

import torch
from torch import Tensor, nn

from inkmill.generators.recognition.networks.parts import Decoder, Network, NetworkConfig
from inkmill.shards import InkmillError
from inkmill.shards.errors import require_extra

with require_extra("trocr"):
    from transformers import AutoTokenizer, VisionEncoderDecoderConfig, VisionEncoderDecoderModel


class _Encoder(nn.Module):
    """The vision transformer of the Hugging Face `model`, adapted to prepared lines."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vit = model.encoder
        self.project = getattr(model, "enc_to_dec_proj", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        pixel_values = (1 - 2 * images).expand(-1, 3, -1, -1)  # TrOCR expects RGB, with ink at -1 and paper at 1.
        return self.project(self.vit(pixel_values).last_hidden_state)  # type: ignore[no-any-return]


class _Decoder(Decoder):
    """The text decoder of the Hugging Face `model`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.language = model.decoder

    def forward(self, frames: Tensor, tokens: Tensor) -> Tensor:
        return self.language(input_ids=tokens, encoder_hidden_states=frames, use_cache=False).logits  # type: ignore[no-any-return]


def build_trocr(config: NetworkConfig, backbone: dict[str, Any]) -> Network:
    """Return an untrained TrOCR with the Hugging Face configuration `backbone` and the class count of `config`."""
    model_config: Any = VisionEncoderDecoderConfig.from_dict(backbone)
    model_config.decoder.vocab_size = config.class_count
    model_config.decoder.pad_token_id = None
    model = VisionEncoderDecoderModel(model_config)
    return Network(_Encoder(model), None, _Decoder(model))


def load_pretrained_trocr(name: str, classes: list[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the configuration and the weights of the Hugging Face repository or directory `name`.

    The embedding of each grapheme in `classes` is initialised to the mean embedding of its subword tokens.
    """
    try:
        model: Any = VisionEncoderDecoderModel.from_pretrained(name, use_safetensors=True)
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InkmillError(f"Cannot load the TrOCR model {name}: {str(error).splitlines()[0]}") from None
    class_token_ids = [[tokenizer.eos_token_id]]
    class_token_ids += [tokenizer.encode(grapheme, add_special_tokens=False) or [0] for grapheme in classes]
    weights = Network(_Encoder(model), None, _Decoder(model)).state_dict()
    for key, weight in weights.items():
        if key.endswith(("embed_tokens.weight", "output_projection.weight")):
            weights[key] = torch.stack([weight[token_ids].mean(0) for token_ids in class_token_ids])
    return model.config.to_dict() | {"_name_or_path": ""}, weights
