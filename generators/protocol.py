"""The interface between `inkmill make` and a generator."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from inkmill.shards import Attribution, Sample, SkippedItem, Split


class SampleRequest(NamedTuple):
    """A request for one sample.

    Attributes:
        key: The sample's key, which ends in a hyphen and its index. With the recipe's seed, it seeds every random draw.
        text: The label to render.
    """

    key: str
    text: str


class Generator(Protocol):
    """A renderer of samples. It is opened for a set of graphemes, and then pickled and sent to each worker once.

    Attributes:
        missing_graphemes: The requested graphemes that none of its writers can write.
        missing_hint: The remedy in the error for a text that needs a missing grapheme. If it is None, there is no
            error, and the words that hold such a grapheme are left out.
        attributions: The fonts, models and images from which the samples are made.
        skipped_items: The inputs that were skipped while the generator was opened, such as broken fonts.
        modules: The modules whose code determines the samples. They are part of the dataset's fingerprint.
    """

    missing_graphemes: set[str]
    missing_hint: str | None
    attributions: list[Attribution]
    skipped_items: list[SkippedItem]
    modules: list[str]

    def can_write(self, text: str) -> bool:
        """Return whether a single writer has all the graphemes of `text`."""

    def write_samples(self, split: Split, requests: Sequence[SampleRequest]) -> Iterator[Sample | SkippedItem]:
        """Yield a sample of `split` for each of `requests`, in order, and a `SkippedItem` for each failed attempt.

        A request that stays illegible gets a `SkippedItem` with `screening.ILLEGIBLE_REASON` instead of a sample.
        """


def format_sample_key(split: Split, index: int) -> str:
    """Return the key of the sample at `index` in `split`, such as `train-000000042`."""
    return f"{split}-{index:09d}"


def parse_sample_index(key: str) -> int:
    """Return the index in a `key` from `format_sample_key`."""
    return int(key.rpartition("-")[2])
