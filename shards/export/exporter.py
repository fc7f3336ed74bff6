"""The steps that all exports share: option checks, staging, attributions, and the final move into place."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import InkmillError, UsageError
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.export.formats import FORMAT_WRITERS
from inkmill.shards.export.job import ExportJob
from inkmill.shards.manifest import ATTRIBUTIONS_FILE
from inkmill.shards.sample import ExportFormat
from inkmill.shards.storage.files import compute_text_sha256, format_json
from inkmill.shards.storage.output import STAGING_DIRECTORY_NAME, open_output_directory
from inkmill.shards.tracking.provenance import open_provenance_writer

_DEFAULT_PYLAIA_HEIGHT = 128  # PyLaia needs one height. This one is used if the dataset has several.


def export_dataset(
    export_format: ExportFormat,
    dataset: Dataset,
    output_directory: Path,
    height: int | None = None,
    min_confidence: float | None = None,
) -> str:
    """Export `dataset`, and return a summary with the sample count and the settings that the trainer needs.

    The files appear only once all are complete. The same call finishes a run that was killed while it moved them.

    Args:
        export_format: The file layout to write.
        dataset: The dataset to export, with all its splits.
        output_directory: A new or empty directory.
        height: The height in pixels to which images are resized, or None to keep their size.
        min_confidence: The confidence below which model-labelled samples are omitted.
    """
    if min_confidence is not None and not dataset.manifest.has_model_labels:
        raise UsageError(f"--min-confidence has no effect, since {dataset.path} has no model labels; remove it")
    if export_format == "pylaia" and not height:
        heights = {row.height for row in dataset.iter_rows()}
        height = heights.pop() if len(heights) == 1 else _DEFAULT_PYLAIA_HEIGHT
    fingerprint = compute_text_sha256(repr((export_format, dataset.checksum, height, min_confidence)))
    marker_files = [f"{STAGING_DIRECTORY_NAME}/{fingerprint}"]
    with open_output_directory(output_directory, "export", marker_files, resumable=True) as output:
        complete_directory = output.staging_directory / fingerprint
        summary_path = output.staging_directory / f"{fingerprint}.txt"
        if not complete_directory.exists():
            with _open_scratch_directory(output.staging_directory / "export") as scratch_directory:
                summary = _write_export(export_format, dataset, scratch_directory, height, min_confidence or 0)
                summary_path.write_text(summary, "utf-8")
                scratch_directory.rename(complete_directory)
        for path in complete_directory.iterdir():
            target_path = output_directory / path.name
            if target_path.exists():
                raise InkmillError(f"{target_path} is not part of the export; move it away")
            path.rename(target_path)
        return summary_path.read_text("utf-8")


@contextmanager
def _open_scratch_directory(directory: Path) -> Iterator[Path]:
    """Create `directory`, without any files that a killed run left in it, and delete it on exit."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _write_export(
    export_format: ExportFormat, dataset: Dataset, directory: Path, height: int | None, min_confidence: float
) -> str:
    """Write all the files of the export to `directory`, and return the summary for `export_dataset`."""
    with (
        track_progress(f"Exporting {dataset.path}", len(dataset)) as advance_progress,
        open_provenance_writer(directory) as write_provenance,
    ):
        job = ExportJob(dataset, directory, height, min_confidence, advance_progress, write_provenance)
        if not job.sample_counts:
            raise InkmillError(
                f"no label of {dataset.path} has a confidence of at least {min_confidence}; lower --min-confidence"
            )
        instructions = FORMAT_WRITERS[export_format](job)
    attributions = [attribution.model_dump() for attribution in dataset.manifest.credits]
    (directory / ATTRIBUTIONS_FILE).write_text(format_json(attributions), "utf-8")
    summary = f"{sum(job.sample_counts.values()):,} samples"
    if dataset.manifest.has_model_labels:
        summary += f", {sum(row.is_model_labelled for row in job.iter_rows()):,} of them model-labelled"
    return f"{summary}; {instructions}"
