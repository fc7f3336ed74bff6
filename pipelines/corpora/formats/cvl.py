"""The CVL database 1.1 (Kleber, Fiel, Diem and Sablatnig, 2013): trainset and testset, each with words, lines and xml.

Labels come from the XML, since file names corrupt hyphens, dots and umlauts. The XML is Latin-1 whatever it declares.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageSource, InvalidSampleError
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import format_relative_path, list_files_with_suffix, parse_xml
from inkmill.shards import Attribution, SkippedItem, Split
from inkmill.shards.images import find_images

_LICENCE = "Kleber, Fiel, Diem and Sablatnig, TU Wien. See its terms."


def read_cvl(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem | Attribution]:
    """Yield the word images or the line images in `source`, according to `options.unit`."""
    yield Attribution(kind="corpus", name="CVL database", licence=_LICENCE)
    id_field_count = 4 if options.unit == "word" else 3  # An ID has the form WRITER-PAGE-LINE-WORD.
    words_by_sample: dict[str, dict[int, str]] = defaultdict(dict)
    for xml_path in list_files_with_suffix(source, ".xml"):
        try:
            root = parse_xml(xml_path, "ISO-8859-1")
        except InvalidSampleError as error:
            yield SkippedItem(str(error), format_relative_path(xml_path, source))
            continue
        for region in root.iter("{*}AttrRegion"):
            id_fields = region.get("id", "").split("-")
            word = region.get("text")
            if region.get("attrType") == "1" and word and len(id_fields) >= 4 and id_fields[3].isdigit():
                words_by_sample["-".join(id_fields[:id_field_count])][int(id_fields[3])] = word

    for image_path in find_images(source):
        if image_path.parent.parent.name != f"{options.unit}s":
            continue
        id_fields = image_path.stem.split("-")[:id_field_count]
        sample_id = "-".join(id_fields)
        words = words_by_sample.get(sample_id)
        if not words:
            yield SkippedItem("image with no label in the XML", image_path.name)
            continue
        text = " ".join(words[index] for index in sorted(words))
        split: Split = "test" if "testset" in image_path.parts[-4:] else "train"
        page = "-".join(id_fields[:2])
        yield CorpusEntry(sample_id, text, ImageSource(image_path), page, writer=id_fields[0], split=split)
