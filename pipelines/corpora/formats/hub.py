"""A dataset that Hugging Face's `datasets` loads, by its name on the hub or from a directory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageFile, ImageSource
from inkmill.pipelines.corpora.formats.metadata import ImageCell, read_metadata
from inkmill.pipelines.corpora.formats.rows import format_cell
from inkmill.pipelines.corpora.formats.table import find_split_in_name, parse_provenance, parse_writer
from inkmill.pipelines.corpora.labels import TEXT_FIELDS
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.splits import SPLIT_NAMES
from inkmill.shards import Attribution, InkmillError, SkippedItem

_WRITER_COLUMNS = "writer_id", "writer", "author", "scribe", "json.writer"  # These are in order of priority.


class _Table(NamedTuple):
    """The rows of one split. A cell of an image column is a dictionary with the `bytes` or the `path` of its file."""

    columns: Sequence[str]
    image_columns: Sequence[str]
    string_columns: Sequence[str]
    rows: Iterable[dict[str, Any]]


def read_hub(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem | Attribution]:
    """Yield an entry for each row of the dataset `source`, from the columns that `options` names or that are usual."""
    dataset_name = source.resolve().name if source.exists() else source.as_posix()
    try:
        tables, metadata_licence = _load_tables(source, options)
    except InkmillError:
        raise
    except Exception as error:  # The hub, the network and each file format have their own exception types.
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise InkmillError(f"cannot load {source} as a directory or as a name on the hub: {reason}") from None
    licence = _read_card_licence(source) or metadata_licence or "See its dataset card."
    yield Attribution(kind="corpus", name=dataset_name, licence=licence)

    for split_name, table in tables.items():
        split = find_split_in_name(split_name)
        if not split and len(tables) > 1:
            raise InkmillError(f"{dataset_name} has the split {split_name!r}, which is not train, validation or test")
        text_columns = [column for column in TEXT_FIELDS if column in table.string_columns]
        writer_columns = [column for column in _WRITER_COLUMNS if column in table.columns]
        image_column = _select_column(table, options, "image_field", table.image_columns)
        text_column = _select_column(table, options, "text_field", text_columns[:1])
        writer_column = _select_column(table, options, "writer_field", writer_columns[:1] or [""])
        if image_column not in table.image_columns:
            raise InkmillError(f"the column {image_column!r} of {dataset_name} contains no images")
        for index, row in enumerate(table.rows):
            row_name = f"{split_name}-{index:06d}"
            image_cell = row.get(image_column) or {}
            file = image_cell.get("bytes") or _resolve_image_file(image_cell.get("path"))
            if not file:
                yield SkippedItem("missing image", row_name)
                continue
            # A dataset that is published as one split may store its actual splits in a column.
            row_split = find_split_in_name(str(row.get("split"))) if split in (None, "train") else None
            yield CorpusEntry(
                name=row_name,
                text=format_cell(row.get(text_column)),
                image_source=ImageSource(file),
                page=row_name,
                writer=parse_writer(row.get(writer_column)),
                split=row_split or split,
                provenance=parse_provenance({column.removeprefix("json."): cell for column, cell in row.items()}),
            )


def _load_tables(source: Path, options: ImportOptions) -> tuple[dict[str, _Table], str]:
    """Return each split's table by its name, and the licence in the dataset's own metadata."""
    try:
        import datasets
    except ImportError:
        raise InkmillError("`import hub` needs the `datasets` package; pip install datasets") from None
    if (source / "dataset_dict.json").exists():
        datasets_by_split = datasets.load_from_disk(source)
    elif (source / "state.json").exists():
        dataset = datasets.load_from_disk(source)
        # `train_test_split` leaves "train" in the state of both parts, so a directory's name has priority.
        directory_name = source.resolve().name
        is_split_directory = directory_name in SPLIT_NAMES or (source.resolve().parent / "dataset_dict.json").exists()
        datasets_by_split = {directory_name if is_split_directory else dataset.split or "train": dataset}
    else:
        path = source.resolve().as_posix() if source.exists() else source.as_posix()
        builder = datasets.load_dataset_builder(path, options.subset)
        if builder.name == "imagefolder" and (metadata := read_metadata(builder, options)):
            return {split: _convert_metadata(rows) for split, rows in metadata.items()}, builder.info.license
        datasets_by_split = datasets.load_dataset(path, options.subset)
    tables = {str(split): _convert_dataset(dataset) for split, dataset in datasets_by_split.items()}
    return tables, next(iter(datasets_by_split.values())).info.license


def _convert_metadata(rows: Sequence[dict[str, Any]]) -> _Table:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    image_columns = [column for column in columns if any(isinstance(row.get(column), ImageCell) for row in rows)]
    string_columns = [column for column in columns if any(isinstance(row.get(column), str) for row in rows)]
    return _Table(columns, image_columns, string_columns, rows)


def _convert_dataset(dataset: Any) -> _Table:
    import datasets

    if "json" in dataset.features:  # WebDataset shards store the writer in this column.
        dataset = dataset.flatten()
    features = dataset.features
    image_columns = [column for column, feature in features.items() if isinstance(feature, datasets.Image)]
    string_columns = [
        column
        for column, feature in features.items()
        if isinstance(feature, datasets.Value) and "string" in feature.dtype
    ]
    class_names = {
        column: feature.names for column, feature in features.items() if isinstance(feature, datasets.ClassLabel)
    }
    for column in image_columns:
        dataset = dataset.cast_column(column, datasets.Image(decode=False))

    def decode_classes(row: dict[str, Any]) -> dict[str, Any]:
        """Replace each class ID in `row` with its name. The ID -1 marks a row with no label."""
        return row | {
            column: None if row[column] in (None, -1) else names[row[column]] for column, names in class_names.items()
        }

    return _Table(list(features), image_columns, string_columns, map(decode_classes, dataset))


def _read_card_licence(source: Path) -> str:
    """Return the licence in the header of the dataset's README.md, or "" if there is none."""
    from huggingface_hub import DatasetCard

    cards: list[Path | str] = []
    if source.exists():
        card_paths = [source / "README.md"]
        if (source / "state.json").exists():  # `source` is one split of a saved dataset.
            card_paths.append(source.resolve().parent / "README.md")
        cards += [path for path in card_paths if path.is_file()]
    else:
        cards.append(source.as_posix())
    for card in cards:
        with suppress(Exception):  # The card is optional, and the hub, the network and YAML each have their errors.
            header = DatasetCard.load(card, repo_type="dataset").data.to_dict()
            terms = []
            for key in "license", "license_name", "license_link":
                if value := header.get(key):
                    terms += value if isinstance(value, list) else [value]
            if terms:
                return ", ".join(map(str, terms))
    return ""


def _select_column(table: _Table, options: ImportOptions, option_name: str, candidates: Sequence[str]) -> str:
    """Return the column that the option `option_name` names or, if that has its default value, the only candidate."""
    requested_column = getattr(options, option_name)
    is_explicit = requested_column != ImportOptions.model_fields[option_name].default
    # With no candidate, a column with the default name is used whatever its type, such as a numeric `text`.
    is_fallback = not candidates and requested_column in table.columns
    if is_explicit or is_fallback or requested_column in candidates:
        candidates = [requested_column] if requested_column in table.columns else []
    if len(candidates) != 1:
        flag = option_name.replace("_", "-")
        raise InkmillError(f"name one column with --{flag}; the dataset has {', '.join(table.columns)}")
    return candidates[0]


def _resolve_image_file(path: str | None) -> ImageFile | None:
    """Return the file at `path`, or None if it is missing. `datasets` gives a chained URL for an archive's member."""
    if path and "://" in path:
        import fsspec

        with fsspec.open(path) as file:
            return bytes(file.read())
    return Path(path) if path and Path(path).is_file() else None
