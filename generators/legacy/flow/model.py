"""Inference with a flow model. A style encodes some of the writer's own glyphs, each with the code of its shape."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, groupby, zip_longest

import numpy as np
import torch
from torch import Tensor

from inkmill.generators.imitation.gate import LEGIBILITY_THRESHOLD_NATS
from inkmill.generators.imitation.styles import Crop, Prompt, Style
from inkmill.generators.legacy.flow.aligned import SPACE_ID, AlignedLine, build_aligned_line, concatenate_lines
from inkmill.generators.legacy.flow.network import MIXER_RADIUS, FlowNetwork, GlyphPositions, decode_gap_pixels
from inkmill.generators.recognition.alignment import Alignment, align_lines, read_lines
from inkmill.generators.recognition.batching import batch_by_width, pad_batch, to_images, to_tensor
from inkmill.generators.recognition.networks.ctc_models import build_vatr_recogniser
from inkmill.generators.recognition.normalise import LINE_MARGIN, normalise_line
from inkmill.generators.training.devices import use_single_thread
from inkmill.generators.training.weights import Arrays, to_float16
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.archetype_model import ArchetypeModel
from inkmill.generators.vatr.architecture import VatrArchitecture
from inkmill.generators.vatr.cpu.fusion import fuse_layers
from inkmill.shards import Array, Image, Rng
from inkmill.shards.text import get_visual_graphemes, is_letter

_STYLE_GLYPH_COUNT = 79  # A style has a token for each of this many glyphs, and one for its images.
_STYLE_WINDOW_COUNT = 8  # The style encoder sees this many windows of a writer's line.
_MAX_STYLE_LINE_WIDTH = 2000  # Each crop is truncated to this many pixels.
# A glyph can be part of a style if it has a label and a small margin, or no label and a high probability.
_MAX_RELIABLE_MARGIN_NATS = 1.0
_MIN_RELIABLE_PROBABILITY = 0.75
_MIN_RELIABLE_FRACTION = 0.3
_GLYPHS_PER_BATCH = 1024
_TRIALS_PER_GRAPHEME = 24
_MIN_LEGIBLE_PROBABILITY = 0.1
_RETRY_NOISE_DECAY = 0.85  # Each retry of a glyph scales its noise by this.
_MAX_RETRIES_IN_STYLE = 3  # After this many retries, a glyph is rendered in one of the model's stored styles.


class FlowModel(ArchetypeModel):
    """A flow generator with its recogniser, alphabet and styles. The arguments are those of `ArchetypeModel`."""

    model_type = "flow"
    generator: FlowNetwork

    def __init__(self, architecture: VatrArchitecture, alphabet: Alphabet, device: torch.device) -> None:
        super().__init__(architecture, alphabet, device)
        self.generator = FlowNetwork(architecture).to(device)
        self.recogniser = build_vatr_recogniser(architecture.recogniser_channels, len(alphabet) + 1).to(device)

    def optimise_for_cpu(self) -> None:
        self.generator.image_decoder = fuse_layers(self.generator.image_decoder)
        self.recogniser.encoder = fuse_layers(self.recogniser.encoder)

    @torch.no_grad()
    @use_single_thread()
    def encode_style(self, crops: Sequence[Crop]) -> Tensor:
        """Return the style of `crops`. The recogniser supplies the label of a crop that has none."""
        labels = [self._encode_label(crop.text) for crop in crops]
        images = []
        for crop, label in zip(crops, labels, strict=True):
            archetypes = self.alphabet.archetypes[label] if label else None
            images.append(normalise_line(crop.image, archetypes).image[:, :_MAX_STYLE_LINE_WIDTH])
        lines = []
        is_reliable = []
        for image, label, prediction in zip(images, labels, read_lines(self.recogniser, images), strict=True):
            if grapheme_ids := label or prediction:
                (alignment,) = align_lines(self.recogniser, [image], [grapheme_ids])
                lines.append(build_aligned_line(image, grapheme_ids, alignment.centres))
                if label:
                    is_reliable += list(alignment.margins < _MAX_RELIABLE_MARGIN_NATS)
                else:
                    is_reliable += list(alignment.probabilities > _MIN_RELIABLE_PROBABILITY)
            else:
                lines.append(AlignedLine(image, np.array([SPACE_ID]), np.array([image.shape[1]])))
            is_reliable.append(False)  # This is for the space that ends the line.
        # In another script, or in very hard handwriting, the few confident glyphs are probably errors.
        reliable_indices = np.flatnonzero(is_reliable).tolist() if np.mean(is_reliable) > _MIN_RELIABLE_FRACTION else []
        return self.encode_aligned_style(concatenate_lines(lines), reliable_indices)

    def encode_aligned_style(self, line: AlignedLine, glyph_indices: Sequence[int]) -> Tensor:
        """Return the style of `line`, from its image and its glyphs at `glyph_indices`, which may be empty."""
        width = self.architecture.style_width
        image = np.tile(line.image, -(-width // line.image.shape[1]))
        offsets = np.linspace(0, image.shape[1] - width, _STYLE_WINDOW_COUNT).astype(int)
        windows = to_tensor(np.stack([image[:, offset : offset + width] for offset in offsets])[None], self.device)
        if not len(glyph_indices):
            return self.generator.encode(windows)[0].expand(_STYLE_GLYPH_COUNT + 1, -1)
        archetypes, codes = self._encode_glyphs(line)
        indices = _select_style_glyphs(line.grapheme_ids.tolist(), Rng("examples").shuffled(glyph_indices))
        return self.generator.encode(windows, (archetypes[indices][None], codes[indices][None]))[0]

    @torch.no_grad()
    @use_single_thread()
    def render_lines(self, prompts: Sequence[Prompt]) -> list[Image]:
        labels = [
            np.array([SPACE_ID, *self.alphabet.get_grapheme_ids(prompt.graphemes), SPACE_ID]) for prompt in prompts
        ]
        codes = list(self._sample_codes(prompts, labels))
        # The spaces at the ends are `LINE_MARGIN` from the canvas's edges, and the line is cropped at their centres.
        centres = [np.cumsum([LINE_MARGIN, *decode_gap_pixels(line_codes[1:]).tolist()]) for line_codes in codes]
        images: dict[int, Image] = {}
        for width, indices in batch_by_width([int(line_centres[-1]) + LINE_MARGIN for line_centres in centres]):
            lines = [AlignedLine(np.empty(0), labels[index], centres[index]) for index in indices]
            positions = GlyphPositions.from_lines(lines, self.device)
            shapes = torch.cat([codes[index] for index in indices])[:, :-1]
            logits = self.generator(shapes, positions, self.archetypes[positions.grapheme_ids], len(indices), width)
            for index, image in zip(indices, to_images(logits.tanh()), strict=True):
                images[index] = image[:, LINE_MARGIN : int(centres[index][-1]) + 1]
        return [images[index] for index in range(len(prompts))]

    def compute_margins(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Array]:
        return [alignment.margins for alignment in self._align_prompts(images, prompts)]

    @use_single_thread()
    def find_illegible_graphemes(self, charset: Sequence[str]) -> list[str]:
        """Return the graphemes of `charset` that are illegible in every trial, alone and between two letters."""
        rng = Rng("examination")
        styles = list(self.styles.values())
        letters = [grapheme for grapheme in charset if is_letter(grapheme)] or charset
        illegible = list(charset)
        for trial in range(_TRIALS_PER_GRAPHEME):
            if trial % 2:
                texts = [[rng.choice(letters), grapheme, rng.choice(letters)] for grapheme in illegible]
            else:
                texts = [[grapheme] for grapheme in illegible]
            index = trial % 2  # This is the index of the tested grapheme in each text.
            prompts = [Prompt(Style.from_single(rng.choice(styles)), text, trial) for text in texts]
            alignments = self._align_prompts(self.render_lines(prompts), prompts)
            illegible = [
                grapheme
                for grapheme, alignment in zip(illegible, alignments, strict=True)
                if not _is_legible(alignment, index)
            ]
            if not illegible:
                break
        return illegible

    def _export_weights(self) -> Arrays:
        return to_float16(super()._export_weights())

    def _encode_label(self, text: str | None) -> list[int]:
        """Return the grapheme IDs of `text`, or none if it is missing or has a grapheme outside the alphabet."""
        graphemes = get_visual_graphemes(text or "")
        if all(grapheme in self.alphabet for grapheme in graphemes):
            return self.alphabet.get_grapheme_ids(graphemes)
        return []

    def _encode_glyphs(self, line: AlignedLine) -> tuple[Tensor, Tensor]:
        """Return the archetype and the code of each glyph of `line`."""
        positions = GlyphPositions.from_lines([line], self.device)
        padded_width = -(-line.image.shape[1] // 256) * 256
        image = to_tensor(pad_batch([line.image], padded_width), self.device)
        archetypes = self.archetypes[positions.grapheme_ids]
        shapes = self.generator.glyph_encoder(image, positions, archetypes)
        return archetypes, torch.cat([shapes, positions.compute_gaps()], 1)

    def _align_prompts(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Alignment]:
        labels = [self.alphabet.get_grapheme_ids(prompt.graphemes) for prompt in prompts]
        return align_lines(self.recogniser, images, labels)

    def _sample_codes(self, prompts: Sequence[Prompt], labels: Sequence[Array]) -> Iterator[Tensor]:
        """Yield the codes of each line. The lines are concatenated, with masked positions between them."""
        code_size = self.architecture.latent + 1
        line_vectors = self._compute_letter_vectors(prompts, labels)
        line_ends = np.cumsum([len(label) + MIXER_RADIUS for label in labels])
        for _, group in groupby(range(len(prompts)), lambda index: line_ends[index] // _GLYPHS_PER_BATCH):
            indices = list(group)
            lengths = [len(labels[index]) for index in indices]
            line_masks = [np.arange(length + MIXER_RADIUS) >= MIXER_RADIUS for length in lengths]
            mask = torch.from_numpy(np.concatenate(line_masks))
            line_noise = [_sample_noise(prompts[index], code_size) for index in indices]
            noise = torch.zeros(len(mask), code_size)
            noise[mask] = torch.from_numpy(np.concatenate(line_noise))
            vectors = torch.cat([line_vectors[index] for index in indices])
            padded_vectors = vectors.new_zeros(len(mask), vectors.shape[1])
            padded_vectors[mask] = vectors
            codes = self.generator.flow.sample_codes(
                noise[None].to(vectors), padded_vectors[None], mask[:, None].to(vectors)
            )
            yield from codes[0, mask].split(lengths)

    def _compute_letter_vectors(self, prompts: Sequence[Prompt], labels: Sequence[Array]) -> Sequence[Tensor]:
        """Return (glyphs, channels) for each prompt. Each pair of an encoded style and a grapheme is computed once."""
        rows_by_style: dict[Tensor, dict[int, int]] = defaultdict(dict)  # Each maps grapheme IDs to rows of `table`.
        row_counter = count()
        rows = []  # These alternate between the first and the second style of each glyph.
        blend_weights = []
        stored_styles = list(self.styles.values())
        for prompt, label in zip(prompts, labels, strict=True):
            for grapheme_id, retry_count in zip_longest(label.tolist(), (0, *prompt.retry_counts), fillvalue=0):
                style = prompt.style
                if retry_count > _MAX_RETRIES_IN_STYLE:
                    style = Style.from_single(Rng(prompt.seed, retry_count).choice(stored_styles))
                for tokens in style.first, style.second:
                    if grapheme_id not in rows_by_style[tokens]:
                        rows_by_style[tokens][grapheme_id] = next(row_counter)
                    rows.append(rows_by_style[tokens][grapheme_id])
                blend_weights.append(style.blend_weight)
        table = torch.empty(next(row_counter), self.architecture.style_channels[-1], device=self.device)
        for tokens, style_rows in rows_by_style.items():
            archetypes = self.archetypes[list(style_rows)]
            table[list(style_rows.values())] = self.generator.compute_letter_vectors(tokens[None], archetypes[None])[0]
        vectors = torch.lerp(table[rows[::2]], table[rows[1::2]], table.new_tensor(blend_weights)[:, None])
        return vectors.split([len(label) for label in labels])  # type: ignore[no-any-return]


def _is_legible(alignment: Alignment, index: int) -> bool:
    return bool(
        alignment.margins[index] <= LEGIBILITY_THRESHOLD_NATS
        and alignment.probabilities[index] >= _MIN_LEGIBLE_PROBABILITY
    )


def _select_style_glyphs(grapheme_ids: Sequence[int], candidate_indices: Sequence[int]) -> list[int]:
    """Return `_STYLE_GLYPH_COUNT` of `candidate_indices`: one of each grapheme, then a second of each, and so on."""
    occurrence_counters: dict[int, Iterator[int]] = defaultdict(count)
    ranked_indices = sorted(candidate_indices, key=lambda index: next(occurrence_counters[grapheme_ids[index]]))
    return [ranked_indices[rank % len(ranked_indices)] for rank in range(_STYLE_GLYPH_COUNT)]


def _sample_noise(prompt: Prompt, code_size: int) -> Array:
    """Return a row of noise for each grapheme of `prompt` and each end space. A retry changes only its own row."""
    retry_counts = np.zeros(len(prompt.graphemes) + 2, int)
    retry_counts[1 : len(prompt.retry_counts) + 1] = prompt.retry_counts
    shape = retry_counts.max() + 1, len(retry_counts), code_size
    noise_by_retry = np.random.default_rng(prompt.seed).standard_normal(shape, np.float32)
    noise = noise_by_retry[retry_counts, np.arange(len(retry_counts))]
    deviations: Array = prompt.variation * _RETRY_NOISE_DECAY ** np.minimum(retry_counts, _MAX_RETRIES_IN_STYLE)
    return np.asarray(noise * deviations[:, None], np.float32)
