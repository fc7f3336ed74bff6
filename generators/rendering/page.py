"""The looks: paper, ink and effects that are applied to black-on-white text.

No layer is dark enough to be mistaken for writing, or to hide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.generators.options import LookName
from inkmill.generators.rendering.backgrounds import sample_background
from inkmill.generators.rendering.textures import render_page_layer, sample_texture
from inkmill.shards import Attribution, Image, InkmillError, Rng
from inkmill.shards.images import find_images
from inkmill.shards.storage.files import compute_file_sha256, compute_text_sha256

# The probability that a writer's page has each effect, with the `manuscript` look.
_MANUSCRIPT_EFFECT_PROBABILITIES: dict[LookName, float] = {
    "parchment": 0.85,
    "faded": 0.3,
    "bleed-through": 0.4,
    "stains": 0.35,
    "ruled": 0.25,
    "neighbours": 0.6,
    "scan": 0.15,
    "photo": 0.35,
}
# A tint is the reflectance of paper or ink in the blue, green and red channels.
_MODERN_PAPER_TINTS = ((1, 1, 1), (0.94, 0.99, 1), (1, 0.98, 0.97))
_AGED_PAPER_TINTS = ((0.68, 0.88, 1), (0.78, 0.92, 1), (0.85, 0.95, 1), (0.62, 0.8, 0.96))
_MODERN_INK_TINTS = ((0, 0, 0), (0.42, 0.08, 0), (0.2, 0.05, 0))
_AGED_INK_TINTS = ((0, 0.06, 0.16), (0, 0.02, 0.05), (0, 0.1, 0.24), (0, 0, 0.02))
_NEIGHBOUR_DEPTH = 0.11  # How far a neighbouring line extends into the image, as a fraction of the image height.


@dataclass(frozen=True, slots=True)
class PageStyle:
    """The paper and ink of one writer.

    Attributes:
        effects: The names of the looks that apply.
        paper_brightness: The reflectance of the paper, from 0 to 1.
        ink_brightness: The fraction of the light that full ink transmits, from 0 to 1.
        paper_tint: The paper's colour, as factors for the blue, green and red channels.
        ink_tint: The ink's colour, as the amounts by which it is lighter in those channels.
        background: The user's image of paper, if there is one.
    """

    effects: frozenset[str]
    paper_brightness: float
    ink_brightness: float
    paper_tint: Sequence[float]
    ink_tint: Sequence[float]
    background: Path | None

    @property
    def clearance(self) -> float:
        """The margin that the text must leave at the top and at the bottom, as a fraction of the image height."""
        return _NEIGHBOUR_DEPTH - 0.03 if "neighbours" in self.effects else 0


class TextRows(NamedTuple):
    """The vertical layout of a page: the `line_height` in pixels, and the row of each of its `baselines`."""

    line_height: int
    baselines: Sequence[int]


class PageRenderer:
    """Samples page styles, and applies them to images.

    Args:
        looks: The values of `--look`.
        colour: Whether the results have three channels (BGR) instead of one.
        backgrounds: An image of blank paper or a directory of such images, which replaces the paper's colour.
    """

    def __init__(self, looks: Sequence[LookName], colour: bool = False, backgrounds: Path | None = None) -> None:
        self.looks = looks
        self.colour = colour
        self.is_plain = "plain" in looks
        self.backgrounds: Sequence[Path] = []
        self.attributions: list[Attribution] = []
        if backgrounds:
            self.backgrounds = find_images(backgrounds)
            if not self.backgrounds:
                raise InkmillError(f"{backgrounds} holds no image to use as a background")
            for path in self.backgrounds:
                sample_background(path, 64, 64, colour, Rng())  # An unreadable image then fails before the run starts.
            checksum = compute_text_sha256("".join(map(compute_file_sha256, self.backgrounds)))
            self.attributions = [Attribution(kind="images", name=f"backgrounds: {backgrounds.name}", sha256=checksum)]

    def sample_style(self, rng: Rng) -> PageStyle:
        """Sample one writer's paper, ink and effects from `rng`."""
        effects = set(self.looks)
        if "manuscript" in effects:
            for effect, probability in _MANUSCRIPT_EFFECT_PROBABILITIES.items():
                if rng.bernoulli(probability):
                    effects.add(effect)
        is_aged = "parchment" in effects or "manuscript" in effects
        paper_brightness = rng.uniform(0.72, 0.95) if is_aged else rng.uniform(0.86, 1)
        paper_tints = _AGED_PAPER_TINTS if is_aged else _MODERN_PAPER_TINTS
        return PageStyle(
            effects=frozenset(effects),
            paper_brightness=1 if "scan" in effects or self.backgrounds else paper_brightness,
            ink_brightness=rng.uniform(0.36, 0.52) if "faded" in effects else rng.uniform(0, 0.3),
            paper_tint=(1, 1, 1) if self.backgrounds else rng.choice(paper_tints),
            ink_tint=rng.choice(_AGED_INK_TINTS if is_aged else _MODERN_INK_TINTS),
            background=rng.choice(self.backgrounds) if self.backgrounds else None,
        )

    def apply_style(self, text_image: Image, style: PageStyle, rng: Rng, rows: TextRows | None = None) -> Image:
        """Return `text_image` on the paper and in the ink of `style`.

        Args:
            text_image: A grey image that is 255 where there is no ink, and 0 on full ink.
            style: The paper, ink and effects.
            rng: The source of the textures' offsets and of the effects' parameters.
            rows: The layout of the lines if `text_image` is a whole page, or None if it is one line.
        """
        if self.is_plain:
            return cv2.cvtColor(text_image, cv2.COLOR_GRAY2BGR) if self.colour else text_image
        height, width = text_image.shape
        effects = style.effects
        line_height = rows.line_height if rows else height
        create_texture = partial(render_page_layer, line_height=line_height) if rows else sample_texture

        if "neighbours" in effects and not rows:
            text_image = _add_neighbouring_lines(text_image, rng)
        ink_layer = cv2.max(text_image, create_texture("wear" if "faded" in effects else "flow", text_image, rng))
        if "bleed-through" in effects:
            ink_layer = _multiply_layers(ink_layer, _render_bleed_through(text_image, line_height, rng))
        if "ruled" in effects:
            rules = _render_page_rules(text_image, rows, rng) if rows else _render_line_rule(height, width, rng)
            ink_layer = _multiply_layers(ink_layer, rules)

        paper_layer = create_texture("parchment" if "parchment" in effects else "paper", text_image, rng)
        for effect in "stains", "photo":
            if effect in effects:
                paper_layer = _multiply_layers(paper_layer, create_texture(effect, text_image, rng))

        image = self._blend_layers(ink_layer, paper_layer, style, rng)
        if style.background:
            image = _multiply_layers(image, sample_background(style.background, height, width, self.colour, rng))
        if "photo" in effects:
            image = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.5, 0.9) * min(1, line_height / 64))
        if "scan" in effects:  # A scanner's contrast curve makes the paper whiter and the ink blacker.
            image = cv2.addWeighted(image, 1.25, image, 0, -40)
        return image

    def _blend_layers(self, ink_layer: Image, paper_layer: Image, style: PageStyle, rng: Rng) -> Image:
        """Combine the two grey layers, with the brightness and, for colour images, the tints of `style`."""
        exposure = style.paper_brightness * rng.uniform(0.96, 1)
        channel_tints = zip(style.paper_tint, style.ink_tint, strict=True) if self.colour else [(1, 0)]
        channels = []
        for paper_tint, ink_tint in channel_tints:
            ink_level = style.ink_brightness + ink_tint * (0.6 - style.ink_brightness)
            paper_level = exposure * paper_tint
            offset = 255 * paper_level * (ink_level - 1)
            channels.append(cv2.addWeighted(ink_layer, paper_level * (1 - ink_level), paper_layer, paper_level, offset))
        return cv2.merge(channels) if self.colour else channels[0]


def _multiply_layers(first: Image, second: Image) -> Image:
    return cv2.multiply(first, second, scale=1 / 255)


def _roll_horizontally(image: Image, rng: Rng) -> Image:
    """Return `image` shifted cyclically by 20% to 80% of its width."""
    shift = int(image.shape[1] * rng.uniform(0.2, 0.8))
    return np.concatenate((image[:, shift:], image[:, :shift]), axis=1)


def _add_neighbouring_lines(text_image: Image, rng: Rng) -> Image:
    """Simulate the lines above and below, by copying the text's lowest and highest strokes to the opposite edges."""
    height = len(text_image)
    _, text_top, _, text_height = cv2.boundingRect(cv2.threshold(text_image, 200, 255, cv2.THRESH_BINARY_INV)[1])
    text_bottom = text_top + text_height

    def sample_depth(margin: int) -> int:
        # Two rows of paper always separate the copies from the text, so that they cannot be mistaken for its marks.
        return min(int(height * _NEIGHBOUR_DEPTH * rng.uniform(0.6, 1.3)), margin - 2, text_height // 3)

    result = text_image.copy()
    top_depth = sample_depth(text_top)
    if top_depth > 0:
        result[:top_depth] = _roll_horizontally(text_image[text_bottom - top_depth : text_bottom], rng)
    bottom_depth = sample_depth(height - text_bottom)
    if bottom_depth > 0:
        result[-bottom_depth:] = _roll_horizontally(text_image[text_top : text_top + bottom_depth], rng)
    return result


def _render_line_rule(height: int, width: int, rng: Rng) -> Image:
    """Return a layer with one faint rule. It lies low in the image, where it cannot be mistaken for an overline."""
    layer = np.full((height, width), 255, np.uint8)
    left_y = height * rng.uniform(0.66, 0.85)
    right_y = left_y + height * rng.uniform(-0.04, 0.04)
    grey_level = int(rng.uniform(150, 205))
    thickness = max(1, height // 64)
    return cv2.line(layer, (0, int(left_y)), (width, int(right_y)), grey_level, thickness, cv2.LINE_AA)


def _render_page_rules(page_image: Image, rows: TextRows, rng: Rng) -> Image:
    """Return a layer with the shape of `page_image`, and a faint rule at each baseline of `rows`."""
    layer = np.full_like(page_image, 255)
    grey_level = int(rng.uniform(150, 205))
    thickness = max(1, rows.line_height // 64)
    for baseline in rows.baselines:
        cv2.line(layer, (0, baseline), (layer.shape[1], baseline), grey_level, thickness, cv2.LINE_AA)
    return layer


def _render_bleed_through(text_image: Image, line_height: int, rng: Rng) -> Image:
    """Return a layer that simulates the writing on the reverse: `text_image` shifted, mirrored, blurred and faded."""
    vertical_shift = rng.randrange(len(text_image))
    shifted = np.concatenate((text_image[vertical_shift:], text_image[:vertical_shift]))
    mirrored = cv2.flip(_roll_horizontally(shifted, rng), 1)
    opacity = rng.uniform(0.12, 0.28)
    kernel_size = line_height // 16 + 1
    blurred = cv2.blur(mirrored, (kernel_size, kernel_size))
    return cv2.convertScaleAbs(blurred, alpha=opacity, beta=255 * (1 - opacity))
