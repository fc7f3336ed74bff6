"""The generator registry, and what `Recipe` and `make` derive from it."""

import subprocess
import sys
from collections import Counter

import pytest
from pydantic import ValidationError
from support import make_noise_image, read_tar_labels

from inkmill.generators.make import Synthesiser, make
from inkmill.generators.recipe import Recipe
from inkmill.generators.registry import (
    GENERATOR_OPTION_NAMES,
    GENERATORS,
    GeneratorSpec,
    find_generators_with_option,
    get_generator_spec,
)
from inkmill.shards import Config, Sample, UsageError
from inkmill.shards.dataset import Dataset


class ToyGenerator:
    """Renders noise for any text that has no `x`."""

    missing_hint = None

    def __init__(self, graphemes, recipe):
        self.height = recipe.height
        self.missing_graphemes = {"x"} & set(graphemes)
        self.attributions = []
        self.skipped_items = []
        self.modules = []

    def can_write(self, text):
        return "x" not in text

    def write_samples(self, split, requests):
        for key, text in requests:
            yield Sample(key, text, "toy writer", make_noise_image(height=self.height), "toy")


TOY_SPEC = GeneratorSpec(
    name="toy",
    summary="Render noise.",
    config_class=Config,
    entry_point=f"{__name__}:ToyGenerator",
    skip_hint="The noise is too faint.",
    max_shard_sizes={"word": 40, "line": 10},
)


@pytest.fixture
def toy_options(tmp_path, monkeypatch):
    """Register the toy generator, and return recipe options for a corpus in which `z` is rare."""
    monkeypatch.setitem(GENERATORS, TOY_SPEC.name, TOY_SPEC)
    text_path = tmp_path / "text.txt"
    text_path.write_text("a bad cab " * 300 + "adz ax")
    return {"generator": "toy", "text": text_path, "count": 100, "height": 24}


def test_toy_generator_with_one_registry_entry_gives_balanced_dataset(tmp_path, toy_options):
    make(tmp_path / "natural", Recipe(min_count=0, **toy_options), workers=1)
    make(tmp_path / "balanced", Recipe(min_count=12, **toy_options), workers=1)

    natural_counts = Counter("".join(read_tar_labels(tmp_path / "natural")))
    balanced_counts = Counter("".join(read_tar_labels(tmp_path / "balanced")))
    assert natural_counts["z"] < 3
    assert balanced_counts.keys() == set("abcdz")
    assert min(balanced_counts.values()) >= 12
    assert [sample.origin for sample in Dataset(tmp_path / "balanced")] == ["toy"] * 100


def test_plan_takes_shard_size_hint_and_libraries_from_spec(toy_options):
    plan = Synthesiser(Recipe(**toy_options)).create_plan()
    assert [len(indices) for indices in plan.parts["train"]] == [34, 34, 32]
    assert plan.skip_hint == TOY_SPEC.skip_hint
    assert "torch" not in plan.libraries


def test_generator_without_options_leaves_all_generator_options_unused(toy_options):
    assert Recipe(**toy_options).find_unused_options().keys() >= GENERATOR_OPTION_NAMES


@pytest.mark.parametrize("name", GENERATORS)
def test_recipe_has_each_generator_option_as_declared(name):
    declared_fields = get_generator_spec(name).config_class.model_fields
    assert declared_fields
    for option_name, declared_field in declared_fields.items():
        recipe_field = Recipe.model_fields[option_name]
        assert (recipe_field.default, recipe_field.description) == (declared_field.default, declared_field.description)


@pytest.mark.parametrize("name", GENERATORS)
def test_entry_point_is_importable(name):
    assert callable(get_generator_spec(name).load_entry_point())


@pytest.mark.parametrize(
    ("option_name", "expected_generators"),
    [
        ("pen", ["fonts"]),
        ("boxes", ["fonts", "splice"]),
        ("writers", ["fonts", "exemplar", "vatr"]),
        ("gate", ["exemplar", "vatr"]),
        ("count", []),
    ],
)
def test_find_generators_with_option(option_name, expected_generators):
    assert find_generators_with_option(option_name) == expected_generators


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"variation": 0.1}, "--variation"),
        ({"gate": False}, "--no-gate"),
        ({"generator": "splice", "styles": "lines", "writers": 3}, "--writers"),
        ({"generator": "exemplar", "pen": "broad"}, "--pen"),
        ({"generator": "vatr", "boxes": True}, "--boxes"),
    ],
)
def test_option_of_another_generator_is_usage_error(options, flag):
    with pytest.raises(UsageError, match=flag):
        Recipe(**options).check_unused_options()


@pytest.mark.parametrize(
    ("options", "named_in_error"),
    [
        ({"generator": "quill"}, "exemplar.*'quill'"),
        ({"model": "model"}, "--model.*--generator vatr"),
        ({"generator": "splice"}, "--styles"),
        ({"generator": "splice", "styles": "lines", "test": 0.1}, "--test"),
    ],
)
def test_recipe_that_contradicts_spec_is_invalid(options, named_in_error):
    with pytest.raises(ValidationError, match=named_in_error):
        Recipe(**options)


def test_unknown_generator_name_is_usage_error():
    with pytest.raises(UsageError, match="'quill'"):
        get_generator_spec("quill")


def test_importing_recipe_imports_no_generator_code_and_no_torch():
    script = "import sys, inkmill.generators.recipe; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "inkmill.generators.registry" in module_names
    assert "torch" not in module_names
    assert [name for name in module_names if name.startswith("inkmill.") and name.endswith(".generator")] == []
