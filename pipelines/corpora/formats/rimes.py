"""RIMES 2011 lines, as Teklia distributes them: the directories Images, Transcriptions and Sets.

The corpus has no writer IDs, so each document counts as one writer.
"""

from collections.abc import Iterator
from pathlib import Path

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageSource
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import list_files_with_suffix
from inkmill.shards import SPLITS, Attribution, SkippedItem
from inkmill.shards.images import find_images
from inkmill.shards.text import read_text


def read_rimes(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem | Attribution]:
    """Yield an entry for each line that a split's list in `source` names. This format has no `options` of its own."""
    yield Attribution(kind="corpus", name="RIMES 2011 lines", licence="Grosicki and El Abed, 2011. See its terms.")
    image_paths = {path.stem: path for path in find_images(source)}
    text_paths = {path.stem: path for path in list_files_with_suffix(source, ".txt")}
    for split in SPLITS:
        list_path = text_paths.get(f"{split.title()}Lines")
        if not list_path:
            continue
        for name in read_text(list_path).split():
            if name not in image_paths:
                yield SkippedItem("missing image", name)
            elif name not in text_paths:
                yield SkippedItem("missing transcription", name)
            else:
                document = name.rpartition("_")[0]
                text = read_text(text_paths[name])
                yield CorpusEntry(
                    name, text, ImageSource(image_paths[name]), page=document, writer=document, split=split
                )
