"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inkmill.generators.options import DEVICE_HELP, Device
from inkmill.shards import Config, declare_option
from inkmill.shards.storage.files import parse_path

_WORKERS_HELP = "The number of worker processes. Default: one for each core or, for a network on GPUs, for each GPU."


def make_dataset_option(help_text: str) -> Any:
    """Return an option for a path or URL, with `help_text`. Type its parameter as Any, or Typer makes a Path of it."""
    return Option(help=help_text, parser=parse_path, metavar="PATH")


def make_dataset_argument(metavar: str, help_text: str) -> Any:
    """Return an argument for a path or URL, which the help shows as `metavar` with `help_text`."""
    return Argument(metavar=metavar, help=help_text, parser=parse_path)


def make_directory_argument(help_text: str) -> Any:
    """Return the argument `OUT`, for a local output directory, with `help_text`."""
    return Argument(metavar="OUT", help=help_text)


OutputDatasetArgument = Annotated[
    Any, make_dataset_argument("OUT", "The dataset's directory or URL: new, empty, or written by this command before.")
]
DatasetArgument = Annotated[Any, make_dataset_argument("DATASET", "The directory or URL of a dataset.")]
RunDirectoryArgument = Annotated[
    Path, make_directory_argument("The directory for the model, its checkpoint and its loss curves.")
]
WorkersOption = Annotated[int | None, Option(min=1, help=_WORKERS_HELP)]
RestartOption = Annotated[
    bool, Option("--restart", help="If OUT holds a run with other settings, move it to a new OUT.superseded.")
]
DeviceOption = Annotated[Device | None, Option(help=DEVICE_HELP)]
MetricsFileOption = Annotated[
    Path | None, Option(dir_okay=False, help="Write the main results to this JSON file, which is replaced.")
]
JsonOption = Annotated[bool, Option("--json", help="Print the results as JSON.")]


class BuildConfig(Config):
    """How a dataset is written. None of these options changes its bytes."""

    workers: int | None = declare_option(None, _WORKERS_HELP, ge=1)
    scheduler: str | None = declare_option(None, "Run on the Dask cluster at this address, and not on this machine.")
    replace: bool = declare_option(False, "Replace a finished dataset in OUT that has other settings or inputs.")

    @property
    def arguments(self) -> tuple[int | None, str | None, bool]:
        """The last three positional arguments of the functions that write a dataset."""
        return self.workers, self.scheduler, self.replace
