"""Commands that train, test and run recognisers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.cli.app import CommandGroup, app
from inkmill.pipelines.cli.output import print_result, write_metrics
from inkmill.pipelines.cli.parameters import (
    DatasetArgument,
    DeviceOption,
    JsonOption,
    MetricsFileOption,
    RestartOption,
    RunDirectoryArgument,
    WorkersOption,
    make_dataset_option,
    make_directory_argument,
)
from inkmill.pipelines.htr.config import DecodingConfig, GainStudyConfig, HtrTrainingConfig
from inkmill.shards import InkmillError, UsageError
from inkmill.shards.errors import escape_controls
from inkmill.shards.storage.files import parse_path

htr = CommandGroup("Train, test and run recognisers, and measure the gain from synthetic data.")
app.add_typer(htr, name="htr")

_RecogniserArgument = Annotated[
    Path, Argument(metavar="MODEL", help="The directory of a recogniser, or 'starter' for the one in the package.")
]
_StudyDirectoryArgument = Annotated[Path, make_directory_argument("The directory for the runs and their results.")]
_ShareLanguageModelOption = Annotated[
    bool,
    Option(
        "--share-language-model",
        help="Copy the language model into the recogniser's directory. The training text can be recovered from it.",
    ),
]


@partial(htr.add_command, allow_extra_args=True)
def train(
    context: typer.Context,
    output_directory: RunDirectoryArgument,
    data: Annotated[list[Any], make_dataset_option("A dataset to train on. Repeatable, or followed by more datasets.")],
    config: HtrTrainingConfig,
    weight: Annotated[
        list[float] | None, Option(min=0, help="The sampling weight of each dataset, in order. Default: equal weights.")
    ] = None,
    start: Annotated[
        str | None, Option(help="The recogniser to fine-tune: its directory, 'starter', or a TrOCR on the hub.")
    ] = None,
    shares_language_model: _ShareLanguageModelOption = False,
    device: DeviceOption = None,
    restart: RestartOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a recogniser on a mix of datasets. Run it again to resume."""
    from inkmill.generators.recognition.config import LANGUAGE_MODEL_ARCHS
    from inkmill.generators.recognition.language_store import describe_language_model, share_language_model
    from inkmill.generators.recognition.recogniser import Recogniser
    from inkmill.generators.training.run_file import read_run_settings
    from inkmill.pipelines.htr.data import WeightedDataset
    from inkmill.pipelines.htr.leaks import exclude_held_out
    from inkmill.pipelines.htr.train import HtrTrainer, select_validation_split
    from inkmill.shards.dataset import Dataset

    weighted_paths = _pair_paths_with_weights(data, context.args, weight)
    sources = [WeightedDataset(Dataset(path, "train"), path_weight) for path, path_weight in weighted_paths]
    validation_split = select_validation_split(sources)
    line_count = sum(len(source.selected_indices) for source in sources)
    # A run that began with every line resumes with every line.
    fingerprints = [source.compute_fingerprint() for source in sources]
    if restart or read_run_settings(output_directory).get("data") != fingerprints:
        sources = exclude_held_out(sources)
    if not sources:
        raise InkmillError("every training line is in the test or validation split of another of the datasets")
    leaked_count = line_count - sum(len(source.selected_indices) for source in sources)

    trainer = HtrTrainer(config, sources, validation_split, start, device)
    cer = trainer.train(output_directory, restart, save_language_model=True)
    if shares_language_model:
        share_language_model(output_directory)
    language_model = None
    if trainer.config.arch in LANGUAGE_MODEL_ARCHS:
        language_model = Recogniser.load(output_directory, "cpu").language_model

    score = "trained, with no validation split to check it on" if cer is None else f"validation CER {cer:.2f}%"
    lines = [f"{output_directory}: {score}"]
    if leaked_count:
        lines.append(f"{leaked_count:,} lines were left out, since they repeat test or validation lines.")
    lm_weight = language_model.weight if language_model else 0
    if language_model:
        status = f"has weight {lm_weight}" if lm_weight else "is off unless you give --lm-weight"
        lines += [f"The language model {status}.", *describe_language_model(output_directory)]
    print_result({"validation_cer": cer, "lm_weight": lm_weight}, "\n".join(lines), as_json)


def _pair_paths_with_weights(
    option_paths: Sequence[Path], extra_arguments: Sequence[str], weights: Sequence[float] | None
) -> list[tuple[Path, float]]:
    """Return each dataset's path and weight. `extra_arguments` are the paths that follow a single `--data`."""
    if extra_arguments and len(option_paths) > 1:
        raise UsageError("name the datasets after one --data, or each after its own")
    paths = [*option_paths, *map(parse_path, extra_arguments)]
    weights = weights or [1.0] * len(paths)
    if len(weights) != len(paths) or not all(weights):
        raise UsageError(f"give --weight once for each of the {len(paths)} datasets, above zero")
    return list(zip(paths, weights, strict=True))


@htr.add_command
def test(
    model: _RecogniserArgument,
    dataset_path: DatasetArgument,
    decoding: DecodingConfig,
    page: Annotated[
        Path | None, Option(help="Write the worst lines and each grapheme's error rate to this HTML file.")
    ] = None,
    normalise: Annotated[
        Path | None, Option(help="A file of normalisation rules, which apply to both labels and readings.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a recogniser on a dataset's test split or, without one, on the whole dataset."""
    from inkmill.generators.recognition.recogniser import Recogniser
    from inkmill.pipelines.htr.testing import format_scores_summary, open_test_split, score_recogniser

    recogniser = Recogniser.load(model, **vars(decoding))
    scores = score_recogniser(recogniser, open_test_split(dataset_path), page, normalise)
    print_result(scores, format_scores_summary(scores), as_json)


@htr.add_command
def read(
    model: _RecogniserArgument,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", exists=True, help="The line images to read, or directories of them.")
    ],
    decoding: DecodingConfig,
    as_json: JsonOption = False,
) -> None:
    """Read line images, and print a path, a tab and the text for each line of writing."""
    from inkmill.generators.recognition.recogniser import Recogniser
    from inkmill.pipelines.htr.read import list_image_files, read_files

    image_paths = list_image_files(images)
    recogniser = Recogniser.load(model, **vars(decoding))
    for path, text in read_files(recogniser, image_paths):
        print_result({"file_name": str(path), "text": text}, f"{escape_controls(str(path))}\t{text}", as_json)


@htr.add_command
def transcribe(
    model: _RecogniserArgument,
    source: Annotated[
        Path, Argument(metavar="SRC", help="The PAGE or ALTO files with their scans: a directory, file or archive.")
    ],
    output_directory: Annotated[Path, make_directory_argument("The directory for the transcribed XML files.")],
    decoding: DecodingConfig,
    images: Annotated[Path | None, Option(help="The directory of the scans, if they are not with SRC.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Also replace the text of lines that have one.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Fill the empty lines of PAGE or ALTO files with readings and their confidences."""
    from inkmill.generators.recognition.recogniser import Recogniser
    from inkmill.pipelines.htr.transcribe import format_transcription_summary, transcribe_pages

    recogniser = Recogniser.load(model, **vars(decoding))
    counts = transcribe_pages(recogniser, source, output_directory, images, overwrite)
    print_result(counts, format_transcription_summary(output_directory, counts), as_json)


@app.add_command
def adapt(
    output_directory: Annotated[Path, make_directory_argument("The directory for the recogniser and its report.")],
    config: AdaptationConfig,
    shares_language_model: _ShareLanguageModelOption = False,
    metrics: MetricsFileOption = None,
    device: DeviceOption = None,
    restart: RestartOption = False,
    as_json: JsonOption = False,
) -> None:
    """Adapt a recogniser to one hand, from its scans and any labels or text. Run it again to resume."""
    from inkmill.generators.recognition.language_store import share_language_model
    from inkmill.pipelines.adaptation.adapt import run_adaptation
    from inkmill.pipelines.adaptation.report import compute_adaptation_metrics, format_adaptation_summary

    result = run_adaptation(output_directory, config, device, restart)
    if shares_language_model:
        share_language_model(output_directory / "recogniser")
    print_result(result, format_adaptation_summary(output_directory, result), as_json)
    if metrics:
        write_metrics(metrics, compute_adaptation_metrics(output_directory, config, result, device))


@htr.add_command
def gain(
    output_directory: _StudyDirectoryArgument,
    real: Annotated[Any, make_dataset_option("The real dataset to train and test on. It needs a test split.")],
    synthetic: Annotated[list[Any], make_dataset_option("A synthetic dataset whose gain is measured. Repeatable.")],
    config: GainStudyConfig,
    metrics: MetricsFileOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the same recogniser with and without synthetic data, and score both on real lines."""
    from inkmill.pipelines.htr.gain import format_gain_table, get_gain_metrics, measure_gain

    result = measure_gain(output_directory, real, synthetic, config, workers)
    print_result(result, format_gain_table(result), as_json)
    write_metrics(metrics, get_gain_metrics(result))


@htr.add_command
def cross(
    output_directory: _StudyDirectoryArgument,
    protocol_path: Annotated[
        Path,
        Argument(metavar="PROTOCOL", help="A YAML file that names the datasets, the recognisers and the training."),
    ],
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the SCAM protocol: train on each dataset and on all of them, and test on each."""
    from inkmill.pipelines.htr.config import CrossProtocol
    from inkmill.pipelines.htr.cross import format_cross_table, run_protocol
    from inkmill.pipelines.project.params import read_yaml

    protocol = CrossProtocol.model_validate(read_yaml(protocol_path))
    rows = run_protocol(output_directory, protocol, workers)
    print_result(rows, format_cross_table(rows), as_json)
