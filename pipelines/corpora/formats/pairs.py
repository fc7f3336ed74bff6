"""Line images, each beside a .gt.txt file with its label, as kraken and tesstrain store them."""

from collections.abc import Iterator
from pathlib import Path

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageSource
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import format_relative_path, list_files_with_suffix
from inkmill.pipelines.corpora.splits import SPLIT_NAMES
from inkmill.shards import SkippedItem
from inkmill.shards.images import find_images
from inkmill.shards.text import read_text

_LABEL_SUFFIX = ".gt.txt"
_OCROPY_SUFFIXES = ".bin", ".nrm"  # ocropy names the images of x.gt.txt x.bin.png and x.nrm.png.


def read_pairs(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield an entry for each label file in `source`. This format has no `options` of its own."""
    label_paths = {
        Path(format_relative_path(path, source)[: -len(_LABEL_SUFFIX)]): path
        for path in list_files_with_suffix(source, _LABEL_SUFFIX)
    }
    image_paths: dict[Path, Path] = {}
    for image_path in sorted(find_images(source), key=lambda path: len(path.suffixes)):
        stem = Path(format_relative_path(image_path, source)).with_suffix("")
        if stem not in label_paths and stem.suffix in _OCROPY_SUFFIXES:
            stem = stem.with_suffix("")
        if stem not in label_paths:
            yield SkippedItem(f"image with no {_LABEL_SUFFIX}", format_relative_path(image_path, source))
        image_paths.setdefault(stem, image_path)

    for stem, label_path in label_paths.items():
        text = read_text(label_path).strip()
        page = format_relative_path(image_paths.get(stem, label_path), source)
        if stem not in image_paths:
            yield SkippedItem("missing image", page)
        elif len(text.splitlines()) > 1:
            yield SkippedItem("label of several lines", page)
        else:
            directory_names = Path(page.lower()).parent.parts
            split = next((SPLIT_NAMES[name] for name in directory_names if name in SPLIT_NAMES), None)
            yield CorpusEntry(stem.name, text, ImageSource(image_paths[stem]), page, split=split)
