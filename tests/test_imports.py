"""The import graph of the source files. Imports inside functions and under `TYPE_CHECKING` count too."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from support import REPOSITORY_ROOT

PACKAGES_BY_LAYER = ["shards", "fonts", "generators", "pipelines"]  # Each may import only from those before it.


def build_import_graph(root, packages):
    """Map the name of each module in `packages` under `root` to the names of those modules that it imports."""
    paths = {}
    for package in packages:
        for path in sorted((root / package).rglob("*.py")):
            parts = path.relative_to(root).with_suffix("").parts
            paths[".".join(["inkmill", *parts]).removesuffix(".__init__")] = path
    return {name: list_imported_modules(path, paths.keys()) for name, path in paths.items()}


def list_imported_modules(path, module_names):
    imported = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}:{node.lineno} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imported.add(submodule if submodule in module_names else node.module)
    return imported & module_names


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def find_imports(graph, importer, imported):
    """Return the edges of `graph` that lead from the package `importer` to the package `imported`."""
    return [
        (source, target)
        for source, targets in graph.items()
        for target in sorted(targets)
        if f"{source}.".startswith(f"inkmill.{importer}.") and f"{target}.".startswith(f"inkmill.{imported}.")
    ]


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph(REPOSITORY_ROOT, PACKAGES_BY_LAYER)


def test_source_files_have_no_import_cycle(import_graph):
    assert "inkmill.generators.recipe" in import_graph["inkmill.generators.make"]
    assert find_cycle(import_graph) is None


def test_cycle_through_import_inside_function_is_detected(tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / "first.py").write_text("from inkmill.shards import second")
    (tmp_path / "shards" / "second.py").write_text("def run():\n    from inkmill.shards.first import name")
    cycle = find_cycle(build_import_graph(tmp_path, ["shards"]))
    assert set(cycle) == {"inkmill.shards.first", "inkmill.shards.second"}


@pytest.mark.parametrize("layer_index", range(1, len(PACKAGES_BY_LAYER)), ids=PACKAGES_BY_LAYER[1:])
def test_package_is_not_imported_by_lower_layers(import_graph, layer_index):
    package = PACKAGES_BY_LAYER[layer_index]
    assert find_imports(import_graph, package, PACKAGES_BY_LAYER[layer_index - 1])
    for lower_package in PACKAGES_BY_LAYER[:layer_index]:
        assert find_imports(import_graph, lower_package, package) == []


@pytest.mark.parametrize("generator_package", ["font", "splice", "exemplar", "vatr"])
def test_rendering_imports_no_generator(import_graph, generator_package):
    assert find_imports(import_graph, "generators.rendering", f"generators.{generator_package}") == []
