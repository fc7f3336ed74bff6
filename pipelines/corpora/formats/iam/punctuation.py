"""Attaching punctuation marks and clitics, which are separate tokens in IAM, to their words."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from inkmill.pipelines.corpora.formats.iam.forms import IamLine, IamWord, compute_bounding_box

PUNCTUATION_MARKS = frozenset(".,!?():;\"'-")
_CLITIC = re.compile(r"'(s|ll|d|re|m|ve|t)|n't", re.IGNORECASE)


class WordGroup(NamedTuple):
    """Consecutive `words` of a line that form one sample, with the label `text`."""

    text: str
    words: list[IamWord]


def is_punctuation(word: IamWord) -> bool:
    """Return whether `word` is a single punctuation mark or an ellipsis."""
    return word.text in PUNCTUATION_MARKS or word.text == "..."


def restore_word_spacing(line: IamLine) -> list[str]:
    """Return the text of each word of `line` as it appears in the line's text, including a preceding space."""
    characters = re.findall(r" ?[^ ]", " ".join((line.text or "").split()))  # Each includes its preceding space.
    if "".join(characters).replace(" ", "") != "".join(word.text for word in line.words).replace(" ", ""):
        return [
            f" {word.text}" if has_leading_space else word.text
            for word, has_leading_space in zip(line.words, _infer_leading_spaces(line.words), strict=True)
        ]
    offsets = accumulate((len(word.text.replace(" ", "")) for word in line.words), initial=0)
    return ["".join(characters[start:end]) for start, end in pairwise(offsets)]


def _infer_leading_spaces(words: Sequence[IamWord]) -> list[bool]:
    """Return whether a space precedes each of `words`, by the type of mark and, for a quote, the nearer neighbour."""
    has_leading_space = [True] * len(words)
    for index, word in enumerate(words):
        if _is_opening_mark(words, index) and index + 1 < len(words):
            has_leading_space[index + 1] = False
        elif (is_punctuation(word) and word.text != "-") or _CLITIC.fullmatch(word.text):
            has_leading_space[index] = False
    return has_leading_space


def _is_opening_mark(words: Sequence[IamWord], index: int) -> bool:
    """Return whether `words[index]` is an opening parenthesis or an opening quote."""
    word = words[index]
    if word.text not in ('"', "'"):
        return word.text == "("
    if index == 0:
        return True
    if index + 1 == len(words) or is_punctuation(words[index + 1]):
        return False
    return _measure_gap([word], [words[index + 1]]) <= _measure_gap([words[index - 1]], [word])


def attach_punctuation(line: IamLine) -> list[WordGroup]:
    """Group the words of `line` at its spaces. A mark with a space on both sides joins its nearer neighbour."""
    groups: list[WordGroup] = []
    for word, spaced_text in zip(line.words, restore_word_spacing(line), strict=True):
        if spaced_text.startswith(" ") or not groups:
            groups.append(WordGroup(spaced_text.strip(), [word]))
        else:
            groups[-1] = WordGroup(groups[-1].text + spaced_text.strip(), [*groups[-1].words, word])
    while len(groups) > 1:
        mark_index = next((index for index, group in enumerate(groups) if all(map(is_punctuation, group.words))), None)
        if mark_index is None:
            break
        gaps = [_measure_gap(left.words, right.words) for left, right in pairwise(groups)]
        adjacent_gap_indices = [index for index in (mark_index - 1, mark_index) if 0 <= index < len(gaps)]
        gap_index = min(adjacent_gap_indices, key=gaps.__getitem__)
        left, right = groups[gap_index : gap_index + 2]
        groups[gap_index : gap_index + 2] = [WordGroup(f"{left.text} {right.text}", left.words + right.words)]
    return groups


def _measure_gap(left_words: Sequence[IamWord], right_words: Sequence[IamWord]) -> float:
    """Return the horizontal distance in pixels between two runs of words, or infinity if either has no box."""
    left_boxes = [box for word in left_words for box in word.component_boxes]
    right_boxes = [box for word in right_words for box in word.component_boxes]
    if not (left_boxes and right_boxes):
        return math.inf
    return compute_bounding_box(right_boxes).left - compute_bounding_box(left_boxes).right
