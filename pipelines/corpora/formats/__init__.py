"""The reader of each corpus format. To add one, write its module, and list it here and in `options.CorpusFormat`."""

from inkmill.pipelines.corpora.entry import CorpusReader
from inkmill.pipelines.corpora.formats.cvl import read_cvl
from inkmill.pipelines.corpora.formats.hub import read_hub
from inkmill.pipelines.corpora.formats.iam.reader import read_iam
from inkmill.pipelines.corpora.formats.pages import read_pages
from inkmill.pipelines.corpora.formats.pairs import read_pairs
from inkmill.pipelines.corpora.formats.rimes import read_rimes
from inkmill.pipelines.corpora.formats.table import read_table
from inkmill.pipelines.corpora.options import CorpusFormat

READERS: dict[CorpusFormat, CorpusReader] = {
    "iam": read_iam,
    "page": read_pages,
    "alto": read_pages,
    "cvat": read_pages,
    "pairs": read_pairs,
    "table": read_table,
    "hub": read_hub,
    "cvl": read_cvl,
    "rimes": read_rimes,
}
