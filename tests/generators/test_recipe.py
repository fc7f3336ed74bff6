"""Validation of a `Recipe`, and the values that are derived from it."""

import pytest
from pydantic import ValidationError

from inkmill.generators.recipe import Recipe
from inkmill.shards import InkmillError


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"text": "text.txt", "language": "de"}, "--language"),
        ({"text": "text.txt", "verbatim": True, "pattern": r"\d"}, "--pattern"),
        ({"verbatim": True}, "--text"),
        ({"text": "text.txt", "verbatim": True, "min_count": 5}, "--min-count"),
        ({"validation": 0.5, "test": 0.5}, "--validation"),
        ({"look": ["plain", "ruled"]}, "--look"),
        ({"look": "plain", "backgrounds": "papers"}, "--backgrounds"),
    ],
)
def test_contradictory_options_error_names_flag(options, flag):
    with pytest.raises(ValidationError, match=flag):
        Recipe(**options)


def test_split_sizes_sum_to_count_and_no_split_is_empty():
    sizes = Recipe(validation=0.29, test=0.001).compute_split_sizes(100)
    assert sizes == {"train": 70, "validation": 29, "test": 1}


def test_count_that_leaves_no_training_sample_is_rejected():
    with pytest.raises(InkmillError, match=r"--test 0\.1"):
        Recipe(test=0.1).compute_split_sizes(1)


def test_portable_dict_has_file_names_without_directories():
    recipe = Recipe(text="/corpora/coptic.txt", fonts=["/b/second.ttf", "/c/first.ttf"], backgrounds="/scans/papers")
    options = recipe.to_portable_dict()
    assert options["text"] == "coptic.txt"
    assert options["fonts"] == ["first.ttf", "second.ttf"]
    assert options["backgrounds"] == "papers"
