"""A fingerprint covers its inputs and all the source code that its modules can import."""

import ast

import pytest
from support import REPOSITORY_ROOT

from inkmill.generators.make import Synthesiser
from inkmill.generators.recipe import Recipe
from inkmill.shards.storage import fingerprint
from inkmill.shards.storage.fingerprint import compute_code_fingerprint

LAYERS = ["shards", "fonts", "generators", "pipelines"]


@pytest.fixture
def write_source_file(tmp_path, monkeypatch):
    """Replace inkmill's source tree by an empty one, and return a function that writes a file in it."""
    monkeypatch.setattr(fingerprint, "_SOURCE_ROOT", tmp_path)

    def write_file(relative_path, content="X = 1"):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        fingerprint._hash_source_files.cache_clear()

    return write_file


def compute_layer_fingerprints():
    return {layer: compute_code_fingerprint([f"inkmill.{layer}.module"]) for layer in LAYERS}


@pytest.mark.parametrize("edited_layer", LAYERS)
def test_edit_changes_the_fingerprints_of_its_layer_and_of_higher_layers(write_source_file, edited_layer):
    write_source_file(f"{edited_layer}/package/module.py", "X = 1")
    old_fingerprints = compute_layer_fingerprints()
    write_source_file(f"{edited_layer}/package/module.py", "X = 2")
    new_fingerprints = compute_layer_fingerprints()
    changed_layers = [layer for layer in LAYERS if old_fingerprints[layer] != new_fingerprints[layer]]
    assert changed_layers == LAYERS[LAYERS.index(edited_layer) :]


@pytest.mark.parametrize("relative_path", ["shards/__pycache__/module.pyc", "shards/.#module.py", "shards/notes.txt"])
def test_file_that_is_not_source_code_is_ignored(write_source_file, relative_path):
    write_source_file("shards/module.py")
    expected_fingerprint = compute_code_fingerprint([])
    write_source_file(relative_path)
    assert compute_code_fingerprint([]) == expected_fingerprint


def test_fingerprint_is_independent_of_the_installation_directory(write_source_file, tmp_path, monkeypatch):
    fingerprints = set()
    for root_name in ("first", "second"):
        write_source_file(f"{root_name}/shards/module.py")
        monkeypatch.setattr(fingerprint, "_SOURCE_ROOT", tmp_path / root_name)
        fingerprints.add(compute_code_fingerprint([]))
    assert len(fingerprints) == 1


def test_fingerprint_depends_on_inputs():
    assert compute_code_fingerprint([], {"seed": 0}) != compute_code_fingerprint([], {"seed": 1})


def test_dataset_fingerprint_covers_generator_code(write_source_file):
    plan = Synthesiser(Recipe(count=2), worker_count=1).create_plan()
    old_fingerprint = plan.compute_fingerprint()
    write_source_file("generators/rendering/warp.py")
    assert plan.compute_fingerprint() != old_fingerprint


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_no_higher_layer(layer):
    """Fingerprints rely on this rule."""
    imported_modules = set()
    for path in (REPOSITORY_ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                imported_modules.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                imported_modules.update(alias.name for alias in node.names)
    higher_layers = tuple(f"inkmill.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert imported_modules
    assert not [module for module in imported_modules if module.startswith(higher_layers)]
