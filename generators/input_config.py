"""The text, font and seed options that `make`, `font-set`, `train` and several other commands share."""

from pathlib import Path
from typing import Any

from inkmill.generators.font.config import FontSourceConfig
from inkmill.generators.options import LanguageCodes, Seed, TextPaths
from inkmill.shards import Config, declare_option


class TextConfig(Config):
    """Options that select the text and its charset."""

    text: TextPaths = []
    language: LanguageCodes = []
    charset: str | None = declare_option(
        None, "Graphemes that labels may hold: a file of them, a dataset, a model, a Unicode script, or 'sahidic'."
    )


class TextAndFontConfig(FontSourceConfig, TextConfig):
    """Options that select the text, the fonts and the random seed.

    The order of the fields (those of `TextConfig` first) is part of stored run identities, so it must not change.
    """

    seed: Seed = 0

    def to_portable_dict(self) -> dict[str, Any]:
        """Return the options as JSON values, with each path reduced to its file name.

        Outputs store this form. The checksums in their attributions identify the contents of the files.
        """
        options = self.model_dump(mode="json")
        for name, value in self:
            is_path = hasattr(value, "suffix")  # A local path or a URL.
            if is_path or (name == "charset" and value):
                options[name] = Path(options[name]).name
        options["text"] = _unwrap_list([path.name for path in self.text])
        options["language"] = _unwrap_list(self.language)
        options["fonts"] = sorted(Path(source).name for source in self.fonts)
        return options


def _unwrap_list(values: list[str]) -> list[str] | str | None:
    """Return None if `values` is empty, its item if it has one, and otherwise the list."""
    if len(values) > 1:
        return values
    return values[0] if values else None
