"""Lines of text, about as long as a manuscript's, for training a language model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from inkmill.generators.options import DEFAULT_LINE_LENGTH
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.corpus import read_corpus
from inkmill.generators.text.plan import TextPlan
from inkmill.generators.text.sources import is_word_list
from inkmill.shards import Attribution, Rng
from inkmill.shards.text import canonicalise_label

_SAMPLED_LINE_COUNT = 20_000  # This many lines are sampled from the word lists of the languages.
_LINE_PATTERN = regex.compile(rf"(?! )(?:.{{1,{3 * DEFAULT_LINE_LENGTH // 2}}}(?= |$)|\X{{1,{DEFAULT_LINE_LENGTH}}})")
# wordfreq lists "l'eau" as "l" and "eau". Such a clitic is joined to the next word if that word starts with a vowel,
# and is deleted otherwise.
_ELIDING_LANGUAGES = frozenset({"fr", "it", "ca"})
_CLITIC_PATTERN = regex.compile(r"(?i)(?<!\S)([cdjlmnst]|qu|(?:a|da|de|ne|su)ll) (?=([aeiouhàâéèêîô])?)")
# Punctuation that occurs between words. A model that is not trained on it decodes it as background.
_SEPARATORS = " - ", " - ", " - ", "-", "-", " : ", " ; ", " ? ", " ! ", " = ", " / ", ". "


class AttributedLines(NamedTuple):
    """Text `lines`, with the `attributions` of their sources."""

    lines: list[str]
    attributions: list[Attribution]


def cut_lines(text: str) -> list[str]:
    """Split `text` into lines. A long line is wrapped between words, or between graphemes if it has no spaces."""
    return [line for paragraph in text.splitlines() for line in _LINE_PATTERN.findall(paragraph)]


def add_punctuation(line: str, rng: Rng, rate: float = 0.05) -> str:
    """Return `line` with random punctuation from `rng`.

    `rate` is the probability of a separator at each space, of a trailing hyphen, and of an uppercase line.
    """
    line = regex.sub(" ", lambda _: rng.choice(_SEPARATORS) if rng.bernoulli(rate) else " ", line)
    if rng.bernoulli(rate / 4):
        line = "-" + line
    if rng.bernoulli(rate):
        line += "-"
    return canonicalise_label(line.upper()) if rng.bernoulli(rate) else line


def collect_text_lines(text: Sequence[Path] = (), language: Sequence[str] = ()) -> AttributedLines:
    """Return the lines of the corpus files in `text`, and lines sampled from the word lists of the `language` codes."""
    lines = []
    attributions = []
    if text:
        corpus = read_corpus(*text)
        lines += cut_lines(corpus.text.replace("\n", " ") if is_word_list(corpus.text) else corpus.text)
        attributions += corpus.attributions
    if language:
        text_plan = TextPlan(Recipe(language=list(language), unit="line"))
        source = text_plan.create_source(set(), None)
        rng = Rng("language model")
        sampled_text = "\n".join(source.sample_text(rng) for _ in range(_SAMPLED_LINE_COUNT))
        if _ELIDING_LANGUAGES.intersection(map(str.lower, language)):
            sampled_text = _CLITIC_PATTERN.sub(lambda match: f"{match[1]}'" if match[2] else "", sampled_text)
        lines += [add_punctuation(line, rng) for line in sampled_text.splitlines()]
        attributions += text_plan.attributions
    return AttributedLines(lines, attributions)
