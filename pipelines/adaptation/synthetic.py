"""The synthetic training data of `inkmill adapt`: lines rendered with fonts, or spliced from the writer's letters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inkmill.fonts.library import open_font_library
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.sources import restrict_to_charset
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.text import count_graphemes, format_graphemes

_LINES_PER_MINUTE = 600  # Training consumes about this many lines of each synthetic dataset.
_MIN_LINE_COUNT = 200
_MAX_LINE_COUNT = 100_000
_MIN_PARALLEL_LINE_COUNT = 20_000  # A smaller dataset is generated in this process.
_MIN_FONT_COVERAGE = 0.9  # The fonts must have glyphs for this fraction of the text.
_LINE_LENGTH = 30  # The unit is characters.


def make_font_dataset(output_directory: Path, text_lines: Sequence[str], config: AdaptationConfig) -> Dataset:
    """Render `text_lines` into `output_directory`, without the words that have a grapheme that no font has.

    The fonts are `config.fonts`. By default they are the packaged fonts or, if those cover too little, Unifont.
    """
    counts = count_graphemes(text_lines)
    del counts[" "]
    font_choices = [config.fonts] if config.fonts else [["default"], ["unifont"]]
    for fonts in font_choices:
        library = open_font_library(fonts, sorted(counts), worker_count=1)
        covered_graphemes = frozenset(
            grapheme for grapheme in counts if any(grapheme not in font.missing_graphemes for font in library.fonts)
        )
        if sum(counts[grapheme] for grapheme in covered_graphemes) >= _MIN_FONT_COVERAGE * counts.total():
            covered_text = restrict_to_charset("\n".join(text_lines), covered_graphemes)[0]
            return _make_dataset(
                output_directory, covered_text.splitlines(), config, fonts=fonts, pen="mixed", height=48
            )
    missing_graphemes = [grapheme for grapheme, _ in counts.most_common() if grapheme not in covered_graphemes]
    raise InkmillError(
        f"No font has {format_graphemes(missing_graphemes)}. Pass one as --fonts, or pass --no-font-lines."
    )


def make_spliced_dataset(
    output_directory: Path, text_lines: Sequence[str], config: AdaptationConfig, styles_path: Path, aligner_path: Path
) -> Dataset:
    """Splice `text_lines` into `output_directory`, with the seed and the time budget of `config`.

    The letters come from the dataset at `styles_path`, which the recogniser at `aligner_path` segments.
    """
    return _make_dataset(
        output_directory, text_lines, config, generator="splice", styles=styles_path, model=aligner_path
    )


def _make_dataset(
    output_directory: Path, text_lines: Sequence[str], config: AdaptationConfig, **recipe_options: Any
) -> Dataset:
    """Return the dataset in `output_directory`. It is generated unless an earlier round has finished it."""
    if not (output_directory / "manifest.json").exists():
        corpus_path = output_directory.with_suffix(".txt")
        corpus_path.write_text("\n".join(text_lines), "utf-8")
        line_count = int(min(max(_MIN_LINE_COUNT, _LINES_PER_MINUTE * config.minutes), _MAX_LINE_COUNT))
        recipe_options |= {"unit": "line", "line_length": _LINE_LENGTH, "look": ["manuscript"]}
        recipe = Recipe(text=[corpus_path], count=line_count, seed=config.seed, **recipe_options)
        make(output_directory, recipe, workers=1 if line_count < _MIN_PARALLEL_LINE_COUNT else None, replace=True)
    return Dataset(output_directory, "train")
