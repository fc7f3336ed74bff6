"""Style samples of the writers to imitate, and prompts to write in an encoded style. torch is not imported here."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from inkmill.generators.imitation.printed import erase_print
from inkmill.generators.options import DEFAULT_VARIATION
from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.recognition.segment import find_lines
from inkmill.shards import Array, Attribution, Image, InkmillError, Rng, read_manifest
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import find_images, load_image, resize, to_grey

STYLE_IMAGE_COUNT = 15  # A writer's style is encoded from this many crops.
# A large sample has more crops of each writer if there are few writers, within these limits.
_LARGE_SAMPLE_MAX_CROPS = 1000
_LARGE_SAMPLE_MAX_CROPS_PER_WRITER = 100
_MAX_CROP_HEIGHT = 4 * LINE_HEIGHT


class Crop(NamedTuple):
    """The `image` of a handwritten word or line, and its `text` if that is known."""

    image: Image
    text: str | None = None


class Style(NamedTuple):
    """A blend of two encoded styles. Each is an `ExemplarSet`, or a tensor of shape (tokens, channels).

    Attributes:
        first: The first writer's encoded style.
        second: The second writer's encoded style.
        blend_weight: The weight of `second`, from 0 to 1.
    """

    first: Any
    second: Any
    blend_weight: float = 0

    @classmethod
    def from_single(cls, encoded_style: Any) -> Self:
        """Return `encoded_style`, unblended."""
        return cls(encoded_style, encoded_style)


class Prompt(NamedTuple):
    """A model's input for one line.

    Attributes:
        style: The style to write in.
        graphemes: The text, in visual order from left to right.
        seed: The seed of the line's random choices.
        variation: The standard deviation of the noise.
        retry_counts: How often the legibility gate has rejected each grapheme.
    """

    style: Style
    graphemes: Sequence[str]
    seed: int
    variation: float = DEFAULT_VARIATION
    retry_counts: Sequence[int] = ()


# The image of a prompt, or None if it stayed illegible; and the least legible grapheme of each rejected attempt.
type GatedImage = tuple[Image | None, list[str]]


class LineRenderer(Protocol):
    """A model that renders prompts, and scores the legibility of the results."""

    def render_lines(self, prompts: Sequence[Prompt]) -> list[Image]:
        """Return an image for each of `prompts`. The same prompts give the same pixels in any process."""

    def compute_margins(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Array]:
        """Return for each grapheme of `prompts` the nats by which a recogniser prefers another reading of `images`."""


def read_styles(
    path: Path, max_writers: int, seed: int, writer_names: Sequence[str] = (), use_large_sample: bool = False
) -> dict[str, list[Crop]]:
    """Return a random sample of each writer's crops, by writer name.

    Args:
        path: A dataset, whose training split is read; a directory of images, with a subdirectory for each writer; or
            one image.
        max_writers: The maximum number of writers to return.
        seed: The seed of the selection of writers and crops.
        writer_names: If not empty, only these writers are read.
        use_large_sample: Return more than `STYLE_IMAGE_COUNT` crops of each writer, if there are few writers.
    """
    rng = Rng(seed, "styles")

    def subsample[Item](items_by_writer: Mapping[str, list[Item]]) -> dict[str, list[Item]]:
        names = [name for name in items_by_writer if name in writer_names or not writer_names]
        item_count = STYLE_IMAGE_COUNT
        if use_large_sample:
            quota = _LARGE_SAMPLE_MAX_CROPS // max(1, min(max_writers, len(names)))
            item_count = max(STYLE_IMAGE_COUNT, min(_LARGE_SAMPLE_MAX_CROPS_PER_WRITER, quota))
        selected_names = sorted(rng.shuffled(names)[:max_writers])
        return {name: rng.shuffled(items_by_writer[name])[:item_count] for name in selected_names}

    if _is_dataset(path):
        dataset = Dataset(path, "train")
        return _read_dataset_crops(dataset, subsample(_group_indices_by_writer(dataset)))
    max_crops = _LARGE_SAMPLE_MAX_CROPS_PER_WRITER if use_large_sample else STYLE_IMAGE_COUNT
    files_by_writer = subsample(_group_files_by_writer(path))
    return {name: rng.shuffled(_read_file_crops(files))[:max_crops] for name, files in files_by_writer.items()}


def get_style_attributions(path: Path, crops_by_writer: Mapping[str, Sequence[Crop]]) -> list[Attribution]:
    """Return an attribution with the checksum of `crops_by_writer`, and those of `path` if it is a dataset."""
    digest = hashlib.sha256()
    for name, crops in crops_by_writer.items():
        for image, text in crops:
            digest.update(repr((name, text, image.shape)).encode() + image.tobytes())
    inherited = read_manifest(path).credits if _is_dataset(path) else []
    return [Attribution(kind="images", name=f"styles: {path.name}", sha256=digest.hexdigest()), *inherited]


def _is_dataset(path: Path) -> bool:
    return (path / "manifest.json").exists()


def _group_indices_by_writer(dataset: Dataset) -> dict[str, list[int]]:
    indices_by_writer = defaultdict(list)
    for index, row in enumerate(dataset.iter_rows()):
        indices_by_writer[row.writer].append(index)
    return indices_by_writer


def _read_dataset_crops(dataset: Dataset, indices_by_writer: Mapping[str, list[int]]) -> dict[str, list[Crop]]:
    """Read the samples in index order, so that each shard is opened once."""
    crops = {}
    for index in sorted(index for indices in indices_by_writer.values() for index in indices):
        sample = dataset[index]
        crops[index] = Crop(_limit_height(sample.image), sample.text)
    return {name: [crops[index] for index in indices] for name, indices in indices_by_writer.items()}


def _group_files_by_writer(path: Path) -> dict[str, list[Path]]:
    """Group the images under `path` by their directory, whose name is the writer's."""
    files_by_writer = defaultdict(list)
    for file in find_images(path):
        is_top_level = path in (file, file.parent)
        name = file.resolve().parent.name if is_top_level else file.parent.relative_to(path).as_posix()
        files_by_writer[name].append(file)
    if not files_by_writer:
        raise InkmillError(f"{path} holds no images; --styles takes a dataset, a directory of crops, or a page")
    return files_by_writer


def _read_file_crops(files: Sequence[Path]) -> list[Crop]:
    crops = [Crop(_limit_height(line)) for file in files for line in _find_handwritten_lines(load_image(file))]
    if not crops:
        raise InkmillError(f"no writing was found in {files[0]}; --styles needs dark ink on lighter paper")
    return crops


def _find_handwritten_lines(image: Image) -> list[Image]:
    lines = find_lines(image)
    if len(lines) < 2:
        return lines
    handwriting = erase_print(image)
    if handwriting is image:
        return lines
    return find_lines(handwriting) or lines


def _limit_height(image: Image) -> Image:
    """Return `image` in greyscale, scaled down if it is taller than `_MAX_CROP_HEIGHT`."""
    return resize(to_grey(image), min(len(image), _MAX_CROP_HEIGHT))
