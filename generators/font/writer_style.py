"""The style of a synthetic writer: the parameters that are constant across all of that writer's samples."""

from dataclasses import dataclass

from inkmill.fonts.catalog import Axes, Font
from inkmill.fonts.strokes import Pen
from inkmill.generators.font.config import PenChoice
from inkmill.generators.rendering.warp import Geometry
from inkmill.shards import Rng

_NIB_PENS: tuple[Pen, ...] = ("round", "broad")
_MIXED_PENS: tuple[Pen, ...] = ("font", "font", *_NIB_PENS)  # Half of the writers keep the font's outline.
_IDENTITY_GEOMETRY = Geometry()


@dataclass(frozen=True, slots=True)
class WriterStyle:
    """How one writer renders a font. Lengths are in distance-field pixels; a lowercase letter is about 25 high.

    Attributes:
        axes: Coordinates of the variable font's instance.
        pen: Whether strokes keep the font's outline, or are re-inked with a round or a broad nib.
        weight: Distance that is added to each edge of a stroke.
        pressure: Amplitude by which `weight` varies along a stroke.
        softness: Width of the ramp from ink to paper at a stroke's edge.
        tracking: Extra space between letters.
        word_gap: Mean width of a space.
        has_uneven_gaps: Whether spaces between joined words range from 0 to `word_gap`, with most of them small.
        geometry: Slant, scale and distortion of the line.
    """

    axes: Axes = ()
    pen: Pen = "font"
    weight: float = 0.0
    pressure: float = 0.0
    softness: float = 1.2
    tracking: float = 0.0
    word_gap: float = 16.0
    has_uneven_gaps: bool = False
    geometry: Geometry = _IDENTITY_GEOMETRY


def sample_writer_style(font: Font, pen_choice: PenChoice, rng: Rng) -> WriterStyle:
    """Sample from `rng` a style for a writer who uses `font`, with a pen that `pen_choice` allows."""
    pen = rng.choice(_list_allowed_pens(font, pen_choice))
    return WriterStyle(
        axes=rng.choice(font.instances),
        pen=pen,
        weight=rng.uniform(-0.2, 0.5) if pen == "font" else rng.uniform(-0.1, 0.7),
        pressure=rng.uniform(0.1, 0.35),
        softness=rng.uniform(1.0, 2.0),
        tracking=rng.uniform(-0.3, 2.2),
        word_gap=rng.uniform(13, 28),
        geometry=Geometry(
            slant=rng.uniform(-0.25, 0.3),
            stretch=rng.uniform(0.85, 1.25),
            max_scale=rng.uniform(0.95, 1.35),
            distortion_level=1 + rng.randrange(3),
            baseline_rise=rng.uniform(-0.05, 0.05),
        ),
    )


def _list_allowed_pens(font: Font, pen_choice: PenChoice) -> tuple[Pen, ...]:
    if font.has_centre_lines and pen_choice in ("font", "mixed"):
        return _NIB_PENS  # A font of centre lines has no outline to keep.
    if pen_choice == "mixed":
        return _MIXED_PENS
    return (pen_choice,)
