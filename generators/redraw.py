"""Render one sample again from its dataset's manifest and its key."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inkmill.generators.font.font_set import FontSet
from inkmill.generators.make import REQUEST_BATCH_SIZE, Synthesiser
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.shards import Attribution, InkmillError, Manifest, Sample, read_manifest
from inkmill.shards.building.build import DatasetPlan
from inkmill.shards.storage.files import parse_path


def redraw(dataset: Path | str, key: str, **files: Any) -> Sample:
    """Return a sample of a synthetic dataset as it was before its image was encoded. No shard is read.

    Args:
        dataset: The path or URL of a dataset from `inkmill make` or `inkmill font-set`.
        key: The sample's key, such as `train-000000042`.
        **files: The paths of input files that are not in the working directory, by option name, as in
            `text="corpora/coptic.txt"`. The manifest stores only their file names.

    Raises:
        InkmillError: If the dataset has no such sample, or if the input files or the code have changed.
    """
    manifest = read_manifest(parse_path(dataset))
    if manifest.command not in ("make", "font-set"):
        raise InkmillError(f"{dataset} was imported or merged, so its samples cannot be drawn again")
    plan = _recreate_plan(manifest, files)
    changed_inputs = _collect_checksums(plan.attributions) ^ _collect_checksums(manifest.credits)
    if changed_inputs:
        changed_name, _ = min(changed_inputs)
        raise InkmillError(f"{changed_name} is not as it was when {dataset} was made")
    if plan.compute_fingerprint() != manifest.fingerprint:
        raise InkmillError(f"{dataset} was made by another version of inkmill or its libraries, or with other settings")
    sample = _render_sample(plan, key)
    if sample is None:
        raise InkmillError(f"{dataset} has no sample {key!r}")
    return sample


def _recreate_plan(manifest: Manifest, files: dict[str, Any]) -> DatasetPlan[range]:
    options = manifest.recipe | files
    if manifest.command == "make":
        return Synthesiser(Recipe(**options)).create_plan()
    options.pop("base_font_count", None)  # The manifest records it with the recipe, but it is not an option.
    return FontSet(FontSetRecipe(**options)).create_plan()


def _collect_checksums(attributions: Iterable[Attribution]) -> set[tuple[str, str]]:
    return {(attribution.name, attribution.sha256) for attribution in attributions}


def _render_sample(plan: DatasetPlan[range], key: str) -> Sample | None:
    """Return the sample of `plan` that has `key`, or None if there is none."""
    split_name, _, digits = key.partition("-")
    if not digits.isdecimal():
        return None
    index = int(digits)
    for _, split, shard_indices in plan.list_shards():
        if split != split_name or index not in shard_indices:
            continue
        # A network's sums are rounded differently in another batch, so the sample's whole batch is rendered.
        batch_start = shard_indices.index(index) // REQUEST_BATCH_SIZE * REQUEST_BATCH_SIZE
        for item in plan.generate_samples(split, shard_indices[batch_start : batch_start + REQUEST_BATCH_SIZE]):
            if isinstance(item, Sample) and item.key == key:
                return item
    return None
