"""Inference with a VATr++ model: encoding styles, rendering lines word by word, and scoring their legibility."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkmill.generators.imitation.gate import LEGIBILITY_THRESHOLD_NATS
from inkmill.generators.imitation.styles import STYLE_IMAGE_COUNT, Crop, Prompt, Style
from inkmill.generators.recognition.batching import batch_by_key, pad_batch, to_images, to_tensor
from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.training.devices import to_device, use_single_thread
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.archetype_model import ArchetypeModel
from inkmill.generators.vatr.architecture import SLOT_PIXELS, VatrArchitecture
from inkmill.generators.vatr.cpu.fusion import fuse_layers
from inkmill.generators.vatr.cpu.subpixel import build_subpixel_decoder
from inkmill.generators.vatr.legibility import SlotLegibilityScorer, build_trial_word
from inkmill.generators.vatr.network import VatrNetwork
from inkmill.generators.vatr.preprocess import resize_to_slots
from inkmill.shards import Array, Image, Rng

_RETRY_NOISE_STD = 0.6  # This noise is added to a style, whose tokens have a standard deviation of 1.
_TRIALS_PER_GRAPHEME = 10
_MIN_LEGIBLE_TRIALS = 2
_LETTERS_PER_BATCH = {"cpu": 64, "mps": 512, "cuda": 2048}


class _Word(NamedTuple):
    """Everything that determines the image of one word."""

    style: Style
    graphemes: tuple[str, ...]
    retry_count: int


class VatrModel(ArchetypeModel):
    """A VATr++ generator with its alphabet and styles. The arguments are those of `ArchetypeModel`."""

    model_type = "vatr"
    generator: VatrNetwork

    def __init__(self, architecture: VatrArchitecture, alphabet: Alphabet, device: torch.device) -> None:
        super().__init__(architecture, alphabet, device)
        self.generator = VatrNetwork(architecture).to(device)

    def optimise_for_cpu(self) -> None:
        optimise = build_subpixel_decoder if self.architecture.padding == "reflect" else fuse_layers
        self.generator.image_decoder = optimise(self.generator.image_decoder)

    @torch.no_grad()
    @use_single_thread()
    def encode_style(self, crops: Sequence[Crop]) -> Tensor:
        return self.encode_word_style([resize_to_slots(crop) for crop in crops])

    def encode_word_style(self, word_images: Sequence[Image]) -> Tensor:
        """Return the style of the first `STYLE_IMAGE_COUNT` prepared `word_images`, repeated if there are fewer."""
        repeated_images = [word_images[index % len(word_images)] for index in range(STYLE_IMAGE_COUNT)]
        batch = pad_batch(repeated_images, self.architecture.style_width)
        return self.generator.encode(to_tensor(batch[None], self.device))[0]

    @torch.no_grad()
    @use_single_thread()
    def render_lines(self, prompts: Sequence[Prompt]) -> list[Image]:
        """Render each distinct word of `prompts` once, and join the words of each line with a blank slot."""
        lines = [list(_split_words(prompt)) for prompt in prompts]
        word_images = self._render_words(list(dict.fromkeys(chain(*lines))))
        space = np.full((LINE_HEIGHT, SLOT_PIXELS), 255, np.uint8)
        return [np.hstack([piece for word in line for piece in (space, word_images[word])][1:]) for line in lines]

    def compute_margins(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Array]:
        return self._legibility_scorer.compute_margins(images, [prompt.graphemes for prompt in prompts])

    def find_illegible_graphemes(self, charset: Sequence[str]) -> list[str]:
        """Return the graphemes of `charset` that seldom pass the gate, in random words and several styles."""
        rng = Rng("examination")
        styles = list(self.styles.values())
        trials = [build_trial_word(grapheme, charset, rng) for grapheme in charset for _ in range(_TRIALS_PER_GRAPHEME)]
        prompts = [Prompt(Style.from_single(rng.choice(styles)), word, 0) for word, _ in trials]
        with use_single_thread():
            word_margins = self.compute_margins(self.render_lines(prompts), prompts)
        is_legible = [
            margins[index] <= LEGIBILITY_THRESHOLD_NATS
            for margins, (_, index) in zip(word_margins, trials, strict=True)
        ]
        pass_counts = np.reshape(is_legible, (-1, _TRIALS_PER_GRAPHEME)).sum(1)
        return [grapheme for grapheme, count in zip(charset, pass_counts, strict=True) if count < _MIN_LEGIBLE_TRIALS]

    @cached_property
    def _legibility_scorer(self) -> SlotLegibilityScorer:
        return SlotLegibilityScorer()

    def _render_words(self, words: Sequence[_Word]) -> dict[_Word, Image]:
        """Each batch has one word length and is padded to a fixed size, since rounding depends on the batch size."""
        letter_count = _LETTERS_PER_BATCH[self.device.type]
        images_by_word: dict[_Word, Image] = {}
        lengths = (len(word.graphemes) for word in words)
        for length, indices in batch_by_key(lengths, lambda length: letter_count // length):
            batch = [words[index] for index in indices]
            padded_batch = batch + batch[:1] * (letter_count // length - len(batch))
            grapheme_ids = [self.alphabet.get_grapheme_ids(word.graphemes) for word in padded_batch]
            styles = torch.stack([_compute_style_tokens(word) for word in padded_batch])
            images = self.generator(styles, self.archetypes[to_device(grapheme_ids, self.device)]).tanh()
            images_by_word |= zip(batch, to_images(images), strict=False)
        return images_by_word


def _split_words(prompt: Prompt) -> Iterator[_Word]:
    letters = zip_longest(prompt.graphemes, prompt.retry_counts, fillvalue=0)
    for is_space, word in groupby(letters, lambda letter: letter[0] == " "):
        if not is_space:
            graphemes, retry_counts = zip(*word, strict=True)
            yield _Word(prompt.style, graphemes, max(retry_counts))


def _compute_style_tokens(word: _Word) -> Tensor:
    """Return the blended style of `word`. The generator has no noise input, so a retry adds noise to the style."""
    tokens = torch.lerp(word.style.first, word.style.second, word.style.blend_weight)
    if not word.retry_count:
        return tokens
    noise = torch.randn(tokens.shape[-1], generator=torch.Generator().manual_seed(word.retry_count))
    return tokens + _RETRY_NOISE_STD * noise.to(tokens.device)
