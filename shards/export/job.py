"""The samples of one export, filtered and converted, as the writer of each format consumes them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from pathlib import Path

from inkmill.shards.dataset import Dataset
from inkmill.shards.execution.parallel import get_cpu_count
from inkmill.shards.images import decode, encode, resize
from inkmill.shards.sample import ImageFormat, Split
from inkmill.shards.shard import Row
from inkmill.shards.text import has_rtl, split_graphemes
from inkmill.shards.text.bidi import reorder_runs
from inkmill.shards.text.segmentation import split_clusters

_CONVERSION_BATCH_SIZE = 32  # A thread converts this many images in one task.
_MAX_PENDING_BATCHES_PER_THREAD = 8

type EncodedSample = tuple[Row, bytes]


@dataclass(frozen=True)
class ExportJob:
    """The input and output of one export.

    Attributes:
        dataset: The dataset to export.
        directory: The directory to write to.
        height: The height in pixels to which images are resized, or None to keep their size.
        min_confidence: The confidence below which model-labelled samples are omitted.
        advance_progress: A function that is called with the number of newly exported samples.
        write_provenance: A function that is called with each exported row and its image file.
    """

    dataset: Dataset
    directory: Path
    height: int | None
    min_confidence: float
    advance_progress: Callable[[int], None]
    write_provenance: Callable[[Row, bytes], None]

    @cached_property
    def has_rtl(self) -> bool:
        """Whether any label contains right-to-left characters."""
        return has_rtl(self.dataset.manifest.charset)

    @cached_property
    def sample_counts(self) -> dict[Split, int]:
        """The number of exported samples in each split that has any."""
        if not self.min_confidence:
            return self.dataset.manifest.samples
        counts = {split: sum(1 for _ in self.iter_rows(split)) for split in self.dataset.manifest.samples}
        return {split: count for split, count in counts.items() if count}

    def iter_rows(self, split: Split | None = None) -> Iterator[Row]:
        """Yield the rows of the exported samples of `split`, or of all splits."""
        return filter(self._is_exported, Dataset(self.dataset.path, split).iter_rows())

    def iter_samples(self, split: Split, force_png: bool = False) -> Iterator[EncodedSample]:
        """Yield the exported rows of `split` with their image files, which are PNG if `force_png` is set.

        An image is encoded again only if its format or height must change.
        """
        convert_batch = partial(self._convert_images, image_format=self._get_image_format(force_png))
        stored_samples = Dataset(self.dataset.path, split).iter_encoded()
        batches = batched((sample for sample in stored_samples if self._is_exported(sample[0])), _CONVERSION_BATCH_SIZE)
        with ThreadPoolExecutor(get_cpu_count()) as executor:  # OpenCV's codecs release the GIL.
            for pending_batches in batched(batches, _MAX_PENDING_BATCHES_PER_THREAD * get_cpu_count()):
                for converted_batch in executor.map(convert_batch, pending_batches):
                    for row, encoded_image in converted_batch:
                        self.write_provenance(row, encoded_image)
                        yield row, encoded_image
                    self.advance_progress(len(converted_batch))

    def write_images(self, split: Split, subdirectory: str, force_png: bool = False) -> Iterator[tuple[Row, str]]:
        """Write each image of `iter_samples(split, force_png)` to `subdirectory`, and yield its row and file name."""
        suffix = self._get_image_format(force_png)
        image_directory = self.directory / subdirectory
        image_directory.mkdir(exist_ok=True)
        for row, encoded_image in self.iter_samples(split, force_png):
            file_name = f"{row.key}.{suffix}"
            (image_directory / file_name).write_bytes(encoded_image)
            yield row, file_name

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        """Write `lines` to the UTF-8 text file `name`."""
        with (self.directory / name).open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for line in lines)

    def split_ctc_symbols(self, text: str) -> list[str]:
        """Return the symbols of `text` from left to right, as CTC needs them.

        Right-to-left runs are reversed by code point and are not mirrored, because the trainers restore them that way.
        """
        if not self.has_rtl:
            return list(split_graphemes(text))
        symbols: list[str] = []
        for run, is_rtl in reorder_runs(split_clusters(text)):
            symbols.extend(reversed("".join(run)) if is_rtl else run)
        return symbols

    def _is_exported(self, row: Row) -> bool:
        return row.confidence is None or row.confidence >= self.min_confidence

    def _get_image_format(self, force_png: bool) -> ImageFormat:
        return "png" if force_png or self.height else self.dataset.manifest.image_format

    def _convert_images(self, samples: Iterable[EncodedSample], image_format: ImageFormat) -> list[EncodedSample]:
        converted_samples = []
        for row, encoded_image in samples:
            if image_format != self.dataset.manifest.image_format or self.height not in (None, row.height):
                encoded_image = encode(resize(decode(encoded_image), self.height or row.height), image_format)
            converted_samples.append((row, encoded_image))
        return converted_samples
