"""The config of `inkmill adapt`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from inkmill.generators.options import FontSources, LanguageCodes, Seed, TextPaths
from inkmill.shards import Config, declare_option, mark_unused_unless
from inkmill.shards.storage.files import PathOrUrl


class AdaptationConfig(Config):
    """The inputs and the time budget of an adaptation. Each field's description is its option's help."""

    real: PathOrUrl | None = declare_option(None, "Dataset of transcribed lines. Its test split is not trained on.")
    unlabelled: Path | None = declare_option(
        None, "Lines without labels: a directory of line images, a dataset, or PAGE or ALTO files."
    )
    edition: Path | None = declare_option(
        None, "Running text of the manuscript. Unlabelled lines that are found in it take their labels from it."
    )
    text: Annotated[
        TextPaths, Field(description="Text similar to the manuscript's, for the language model and synthetic lines.")
    ] = []
    language: Annotated[
        LanguageCodes, Field(description="Language code of the manuscript. Default: detected from the text.")
    ] = []
    fonts: FontSources = declare_option(
        [], "Font file or directory for synthetic lines. Default: the packaged fonts or, for other scripts, Unifont."
    )
    normalise: Annotated[
        Path | None, Field(description="File of normalisation rules, which apply to the labels and to all text.")
    ] = None
    start: Path = declare_option(Path("starter"), "Recogniser to fine-tune.")
    minutes: float = declare_option(15, "Time budget of the whole adaptation in minutes.", gt=0, le=10_000)
    splice: bool = declare_option(True, "Train on new text that is spliced from the writer's own letters.")
    font_lines: bool | None = declare_option(
        None, "Train on lines rendered with fonts. Default: on for a script that --start lacks, or with --fonts."
    )
    seed: Seed = 0

    def find_unused_options(self) -> dict[str, str]:
        unused = mark_unused_unless(self.unlabelled, "without --unlabelled", "edition")
        return unused | mark_unused_unless(self.font_lines is not False, "with --no-font-lines", "fonts")
