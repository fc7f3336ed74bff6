"""The filter that skips blank samples before they are written or streamed, and stops a run that has too many."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from inkmill.shards.building.blank import has_sharp_edge, is_blank
from inkmill.shards.errors import InkmillError
from inkmill.shards.sample import Sample, SkippedItem
from inkmill.shards.tracking.regions import split_region

BLANK_REASON = "sample with no ink"
ILLEGIBLE_REASON = "illegible sample"  # A generator yields a `SkippedItem` with this reason instead of the sample.
_MISALIGNED_REASON = "line of a page on which many lines have no ink"
_REASON_PREFIXES = BLANK_REASON, ILLEGIBLE_REASON, _MISALIGNED_REASON  # A reason may continue with details.

MAX_SKIPPED_FRACTION = 0.2  # A higher fraction has a systematic cause, so the other samples are suspect too.
_MIN_SKIPPED_COUNT = 10  # Fewer skipped samples never stop a run.
_MIN_EARLY_SKIPPED_COUNT = 100  # Fewer skipped samples never stop a run before its end.


def screen_samples(items: Iterable[Sample | SkippedItem], hint: str) -> Iterator[Sample | SkippedItem]:
    """Yield `items`, with a `SkippedItem` in place of each blank sample.

    Raise `InkmillError` as soon as many are blank or illegible. `hint` names the likely cause and the remedy.
    """
    skipped_counts: Counter[str] = Counter()
    sample_count = 0
    for page_id, group in groupby(items, _PageTracker()):
        for item in _screen_page(list(group)) if page_id else map(_screen_item, group):
            if isinstance(item, Sample):
                sample_count += 1
            elif item.reason.startswith(_REASON_PREFIXES):
                skipped_counts[item.reason] += 1
                if skipped_counts.total() >= _MIN_EARLY_SKIPPED_COUNT:
                    check_skipped_counts(skipped_counts, sample_count, hint)
            yield item


def check_skipped_counts(skipped_counts: Mapping[str, int], sample_count: int, hint: str) -> None:
    """Raise `InkmillError` if too many samples were blank or illegible.

    `skipped_counts` has the number of skipped items by reason, and `sample_count` is the number of accepted samples.
    `hint` names the likely cause and the remedy.
    """
    screened_counts = {reason: count for reason, count in skipped_counts.items() if reason.startswith(_REASON_PREFIXES)}
    skipped_count = sum(screened_counts.values())
    total_count = skipped_count + sample_count
    if _exceeds_skip_limit(skipped_count, total_count) or (screened_counts and not sample_count):
        details = "; ".join(f"{reason}: {count:,}" for reason, count in screened_counts.items())
        raise InkmillError(f"{skipped_count:,} of {total_count:,} samples were skipped ({details}). {hint}")


def _exceeds_skip_limit(skipped_count: int, total_count: int) -> bool:
    return skipped_count >= _MIN_SKIPPED_COUNT and skipped_count > MAX_SKIPPED_FRACTION * total_count


def _screen_item(item: Sample | SkippedItem) -> Sample | SkippedItem:
    if isinstance(item, SkippedItem) or (not item.is_real and has_sharp_edge(item.image)):
        return item
    return SkippedItem(BLANK_REASON, item.key) if is_blank(item.image, item.text) else item


def _screen_page(items: list[Sample | SkippedItem]) -> list[Sample | SkippedItem]:
    """Screen the `items` of one page, and skip them all if many are blank.

    In that case the polygons are misaligned, so those that are not blank enclose the ink of other lines.
    """
    screened = list(map(_screen_item, items))
    blank_count = sum(isinstance(item, SkippedItem) and item.reason == BLANK_REASON for item in screened)
    if not _exceeds_skip_limit(blank_count, len(screened)):
        return screened
    return [SkippedItem(_MISALIGNED_REASON, item.key) if isinstance(item, Sample) else item for item in screened]


class _PageTracker:
    """A key function for `groupby` that returns a cropped sample's page ID. A skipped item gets the previous ID."""

    def __init__(self) -> None:
        self._page_id = ""

    def __call__(self, item: Sample | SkippedItem) -> str:
        if isinstance(item, Sample):
            page_id, polygon = split_region(item.region)
            self._page_id = page_id if polygon else ""
        return self._page_id
