"""Reading one variant of IAM from any part of the official download."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageSource, InvalidSampleError
from inkmill.pipelines.corpora.formats.iam.forms import (
    FilesByName,
    IamLine,
    IamWord,
    compute_bounding_box,
    read_ascii_lines,
    read_xml_lines,
)
from inkmill.pipelines.corpora.formats.iam.image_sources import FixedWidth, FromPage, FromWordImages
from inkmill.pipelines.corpora.formats.iam.punctuation import (
    PUNCTUATION_MARKS,
    attach_punctuation,
    is_punctuation,
    restore_word_spacing,
)
from inkmill.pipelines.corpora.options import IamVariant, ImportOptions
from inkmill.pipelines.corpora.sources import is_archive
from inkmill.shards import Attribution, InkmillError, SkippedItem, Split
from inkmill.shards.storage.files import list_files_recursively

STAND_IN_MARKER_FILE = "STAND-IN.txt"  # This file marks a synthetic corpus in IAM's layout.
_LICENCE = "Marti and Bunke, University of Bern. Non-commercial research only."
_ATTRIBUTION = Attribution(kind="corpus", name="IAM Handwriting Database", licence=_LICENCE)
_STAND_IN_ATTRIBUTION = Attribution(kind="corpus", name="a stand-in for IAM, drawn from fonts")
_FORM_XML_NAME = re.compile(r"[a-z]\d\d-\d{3}[a-z]?\.xml")


def _parse_writer_ids(ranges: str) -> list[str]:
    """Return the three-digit IDs in `ranges`, which has numbers and inclusive ranges such as "0-56 171"."""
    writer_ids: list[str] = []
    for id_range in ranges.split():
        first, _, last = id_range.partition("-")
        writer_ids += (f"{writer_id:03d}" for writer_id in range(int(first), int(last or first) + 1))
    return writer_ids


# The 339 training and 161 test writers on which GANwriting (Kang and others, 2020) and its successors report.
TRAIN_WRITER_IDS = _parse_writer_ids(
    "0-56 58-100 102-167 171 174 176 178 182 184 192-193 197 202 210-270 272-275 278 289-290 301 310 317 320 "
    "323-324 326-344 511 515 519 521 527 529 531 533 540-541 544 548-549 551 559 566-567 574-576 582 586 595 "
    "604-606 611-613 621 624-628 632 635-645 647-655 658-671 "
)
TEST_WRITER_IDS = _parse_writer_ids(
    "168-170 172-173 175 177 179-181 183 185-191 194-196 198-201 203-209 276-277 279-283 285-288 291-293 295-300 "
    "302-305 307-309 312-316 318-319 321-322 325 506 508-510 512-514 516-518 520 522-526 528 530 532 534-539 "
    "542-543 545-547 550 552-558 560-565 568-573 577-581 583-585 587-594 596-603 607-610 614-620 622-623 629-631 "
    "633-634 "
)
_SPLITS_BY_WRITER: dict[str, Split] = {
    **dict.fromkeys(TRAIN_WRITER_IDS, "train"),
    **dict.fromkeys(TEST_WRITER_IDS, "test"),
}


def find_iam_archives(directory: Path, variant: IamVariant) -> list[Path]:
    """Return the archives in `directory` that `variant` needs: the ground truth, and the best source of images.

    An archive that is already extracted in `directory` is omitted.
    """

    def list_archives(prefix: str) -> list[Path]:
        if (directory / prefix).is_dir():
            return []
        return [path for path in sorted(directory.glob(f"{prefix}*")) if is_archive(path)]

    archives = list_archives("ascii") + list_archives("xml")
    image_prefixes = ("lines", "forms", "words") if variant == "l" else ("words", "forms", "lines")
    for prefix in image_prefixes:
        if list_archives(prefix) or (directory / prefix).is_dir():
            return archives + list_archives(prefix)
    return archives


def read_iam(
    source: Path, options: ImportOptions, extracted_directory: Path | None = None
) -> Iterator[CorpusEntry | SkippedItem | Attribution]:
    """Yield the samples of `options.variant`, from the files in `source` and in `extracted_directory`."""
    roots = [extracted_directory, source] if extracted_directory else [source]
    files = {path.name: path for root in roots for path in list_files_recursively(root)}
    lines_by_form = read_ascii_lines(files)
    for name in sorted(filter(_FORM_XML_NAME.fullmatch, files)):
        try:
            lines_by_form[name.removesuffix(".xml")] = read_xml_lines(files[name])
        except InvalidSampleError as error:
            yield SkippedItem(str(error), name)
    if not lines_by_form:
        raise InkmillError(f"{source} has none of IAM's ground truth; put xml.tgz or ascii.tgz beside the images")

    attribution = _STAND_IN_ATTRIBUTION if STAND_IN_MARKER_FILE in files else _ATTRIBUTION
    fallback_writers = _select_fallback_test_writers(lines_by_form, files, options)
    if fallback_writers:
        name = f"part of the {attribution.name}, with writers {', '.join(fallback_writers)} held out"
        attribution = attribution.model_copy(update={"name": name})
    yield attribution

    splits_by_writer = dict(_SPLITS_BY_WRITER)
    for writer in fallback_writers:
        splits_by_writer[writer] = "test"
    for form_id, lines in sorted(lines_by_form.items()):
        for line in lines:
            for name, text, words in _list_samples(line, options.variant):
                try:
                    image_source = _select_image_source(files, line, words, options.variant)
                    _validate_words(line, words, options)
                except InvalidSampleError as error:
                    yield SkippedItem(str(error), name)
                    continue
                if options.variant != "w":
                    check_width = options.variant != "l" and not all(map(is_punctuation, words))
                    image_source = FixedWidth(image_source.file, image_source, len(text), check_width)
                split = splits_by_writer.get(line.writer)
                yield CorpusEntry(name, text, image_source, form_id, line.writer, split or "unused")


def _select_fallback_test_writers(
    lines_by_form: Mapping[str, Sequence[IamLine]], files: FilesByName, options: ImportOptions
) -> list[str]:
    """Return the last `options.fallback_test` fraction of the writers, if no image is by a standard test writer.

    The choice depends only on which forms have images, so every variant holds out the same writers.
    """
    if not options.fallback_test or options.test or options.test_writers or options.test_list:
        return []
    # An image's name begins with its form's ID, as in a01-000u-00-01.png.
    form_ids = {"-".join(name.removesuffix(".png").split("-")[:2]) for name in files if name.endswith(".png")}
    writers = {line.writer for form_id in form_ids & lines_by_form.keys() for line in lines_by_form[form_id]}
    training_writers = sorted(writers.intersection(TRAIN_WRITER_IDS))
    if writers.intersection(TEST_WRITER_IDS) or len(training_writers) < 2:
        return []
    test_count = min(len(training_writers) - 1, max(1, round(options.fallback_test * len(training_writers))))
    return training_writers[-test_count:]


def _list_samples(line: IamLine, variant: IamVariant) -> list[tuple[str, str, Sequence[IamWord]]]:
    """Return the name, the label and the words of each sample that `variant` makes from `line`."""
    if variant == "l":
        return [(line.id, "".join(restore_word_spacing(line)).strip(), line.words)]
    if variant == "wattp":
        return [
            (max(words, key=lambda word: len(word.text)).id, text, words) for text, words in attach_punctuation(line)
        ]
    return [(word.id, word.text, [word]) for word in line.words]


def _validate_words(line: IamLine, words: Sequence[IamWord], options: ImportOptions) -> None:
    """Raise `InvalidSampleError` if `options.variant` excludes the sample that consists of `words`."""
    if options.variant == "l":
        return  # A line's label is correct even if its words are wrongly segmented.
    if not (line.is_segmentation_ok or options.keep_err):
        raise InvalidSampleError("word of a line that IAM marks as wrongly cut")
    if any(word.text == "#" for word in words):
        raise InvalidSampleError("crossed-out word")
    if any(word.text.startswith("----") for word in words):
        raise InvalidSampleError("rule of hyphens")
    if options.variant == "wnop" and words[0].text in PUNCTUATION_MARKS:
        raise InvalidSampleError("lone mark")
    if options.variant == "wattp" and all(map(is_punctuation, words)):
        raise InvalidSampleError("lone mark")


def _select_image_source(
    files: FilesByName, line: IamLine, words: Sequence[IamWord], variant: IamVariant
) -> ImageSource:
    """Return the best source of the image of `words` among the word, line and form images in `files`."""
    line_image = files.get(f"{line.id}.png")
    form_image = files.get(f"{line.id.rpartition('-')[0]}.png")
    if variant == "l" and line_image:
        return ImageSource(line_image)
    if not (line_image or form_image or any(f"{word.id}.png" in files for word in words)):
        raise InvalidSampleError("missing image")
    boxed_words = [word for word in words if word.component_boxes]
    # In a wrongly segmented line, the ink of a word with no box is in another word's box, so the line is complete.
    is_complete_line = variant == "l" and boxed_words and line.text is not None
    if len(boxed_words) < len(words) and not is_complete_line:
        raise InvalidSampleError("word with no box")

    word_images = [files[f"{word.id}.png"] for word in boxed_words if f"{word.id}.png" in files]
    if len(word_images) == len(boxed_words) and not (variant == "l" and form_image):
        word_boxes = [compute_bounding_box(word.component_boxes) for word in boxed_words]
        return FromWordImages(word_images[0], word_images[1:], word_boxes)
    component_boxes = [box for word in boxed_words for box in word.component_boxes]
    if form_image:
        return FromPage(form_image, (0, 0), component_boxes, line.threshold)
    if line_image:
        line_box = compute_bounding_box([box for word in line.words for box in word.component_boxes])
        return FromPage(line_image, (line_box.left, line_box.top), component_boxes, line.threshold)
    raise InvalidSampleError("missing image")
