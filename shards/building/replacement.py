"""A description of how a finished dataset differs from the plan that would replace it."""

import json
from collections.abc import Sequence
from typing import Any

from inkmill.shards.manifest import FORMAT_VERSION, Attribution, Manifest


def describe_difference(
    manifest: Manifest,
    command: str,
    recipe: dict[str, Any],
    attributions: Sequence[Attribution],
    versions: dict[str, str],
) -> str:
    """Return a noun phrase for the dataset of `manifest` that names its first difference from a new plan.

    `command`, `recipe`, `attributions` and `versions` are those of the new plan.
    """
    if manifest.command != command:
        return f"a dataset from `inkmill {manifest.command}`"
    # Another version may record the same settings and inputs differently, so versions are compared first.
    stored_version = manifest.versions.get("inkmill")
    if stored_version != versions.get("inkmill"):
        return "a dataset from another version of inkmill" + (f" ({stored_version})" if stored_version else "")
    if manifest.format_version != FORMAT_VERSION:
        return f"a dataset from another version of inkmill (format version {manifest.format_version})"
    for name, value in json.loads(json.dumps(recipe)).items():
        if manifest.recipe.get(name, value) != value:
            return f"a dataset in which {name} is {_format_value(manifest.recipe[name])}, not {_format_value(value)}"
    changed_checksums = {source.sha256 for source in manifest.credits} ^ {source.sha256 for source in attributions}
    for source in (*manifest.credits, *attributions):
        if source.sha256 in changed_checksums:
            return f"a dataset from other inputs ({source.name})"
    for name, version in manifest.versions.items():
        if versions.get(name, version) != version:
            return f"a dataset made with {name} {version}, not {versions[name]}"
    return "a dataset from other inputs, or from other source code of inkmill"


def _format_value(value: object) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.60}"
