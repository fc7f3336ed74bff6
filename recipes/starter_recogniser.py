"""Trains the starter recogniser. Run it again to resume.

python recipes/starter_recogniser.py OPEN_HANDS_DIRECTORY DHSD/data.csv FONT_DIRECTORY WORK_DIRECTORY
"""

import html
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import STARTER_LANGUAGES, STARTER_RECOGNISER_PATH, RecogniserMetadata
from inkmill.generators.text.lines import add_punctuation
from inkmill.generators.training.weights import to_float16
from inkmill.pipelines.corpora.ingest import import_corpus
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset

ATTRIBUTIONS = {
    "wills": "Testaments de Poilus: de Champs, Clavaud, Charbonnier, Nougaret, Chagué, Clérice and others, 2023",
    "notaries": "LECTAUREP répertoires: Rostaing, Durand and Chagué, 2021",
    "courts": "TIME US: Chagué and others",
    "charters": "iForal: Matos, Neves, Monteiro, Coelho and Bastos, 2024",
    "stanford": "Memorials for Jane Lathrop Stanford: Guimarães, Maurel, Ozturk, Chagué and Clérice, 2022",
    "bronod": "LECTAUREP Bronod: Limon-Bonnet, Chagué and Rostaing, 2024",
    "dhsd": "Riaz, Saifullah, Agne, Dengel and Ahmed, 2024. Its names are © OpenStreetMap contributors, ODbL",
}
# Each dataset's weight in the batches.
REAL_WEIGHTS = {"wills": 18, "notaries": 9, "courts": 5, "charters": 6, "stanford": 3, "bronod": 1, "dhsd": 10}
FONT_WEIGHTS = {"western": 20, "others": 4, "capitals": 3, "marks": 3}
SPLICED_WEIGHTS = {"wills": 11, "notaries": 2, "courts": 1, "stanford": 2, "dhsd": 5}
LINES_PER_WEIGHT = 4000  # synthetic ones, for each unit of weight
WESTERN_LANGUAGES, OTHER_LANGUAGES = STARTER_LANGUAGES[:7], STARTER_LANGUAGES[7:]
LINE_OPTIONS = {"unit": "line", "height": 48, "line_length": 28, "look": ["manuscript"]}


def import_real_lines(open_hands, dhsd, work_directory, name):
    options = {"licence": f"{ATTRIBUTIONS[name]}. CC BY 4.0."}
    if name == "dhsd":
        import_corpus("table", dhsd, work_directory / name, ImportOptions(test_writers=["31-37"], **options))
        return
    table = pq.read_table(open_hands / f"{name}.parquet")
    # Some labels have "&amp;" for "&". With two apostrophes for one stroke, the network would write neither.
    labels = pa.array([html.unescape(text).replace("’", "'") for text in table["text"].to_pylist()])
    (file := work_directory / "open-hands" / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.drop_columns("text").append_column("text", labels), file)
    import_corpus("table", file, work_directory / name, ImportOptions(**options))


def make_font_lines(fonts, work_directory):
    def make_lines(name, **text):
        generator_options = {"fonts": [str(fonts)], "pen": "mixed", "writers": 10_000}
        make(
            work_directory / name,
            Recipe(count=LINES_PER_WEIGHT * FONT_WEIGHTS[name], **LINE_OPTIONS, **generator_options, **text),
        )

    charset = str(STARTER_RECOGNISER_PATH.with_name("charset.txt"))
    make_lines("western", language=WESTERN_LANGUAGES, charset=charset)
    make_lines("others", language=OTHER_LANGUAGES)
    labels = WeightedDataset(Dataset(work_directory / "western", "train")).read_labels(20_000)
    (capitals := work_directory / "capitals.txt").write_text("\n".join(labels).upper(), "utf-8")
    make_lines("capitals", text=capitals, charset=charset, min_count=0)
    marked = (add_punctuation(label, Rng(index), 0.3) for index, label in enumerate(labels))
    (marks := work_directory / "marks.txt").write_text("\n".join(marked), "utf-8")
    make_lines("marks", text=marks, charset=charset, min_count=0)


def make_spliced_lines(work_directory, name):
    """Splice other languages in the hands of corpus `name`, so that the network does not memorise its French."""
    generator_options = {"generator": "splice", "styles": work_directory / name, "model": work_directory / "first"}
    recipe = Recipe(
        language=WESTERN_LANGUAGES,
        count=LINES_PER_WEIGHT * SPLICED_WEIGHTS[name],
        min_count=0,
        **LINE_OPTIONS,
        **generator_options,
    )
    make(work_directory / f"spliced-{name}", recipe)


def build_mixture(work_directory, spliced):
    weights = (
        REAL_WEIGHTS | FONT_WEIGHTS | {f"spliced-{name}": weight for name, weight in SPLICED_WEIGHTS.items() if spliced}
    )
    return [WeightedDataset(Dataset(work_directory / name, "train"), weight) for name, weight in weights.items()]


def main(open_hands, dhsd, fonts, work_directory):
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(import_real_lines, open_hands, dhsd, work_directory), REAL_WEIGHTS))
        make_font_lines(fonts, work_directory)
        first = HtrTrainingConfig(arch="medium", steps=3000, batch_size=24)
        HtrTrainer(first, build_mixture(work_directory, spliced=False), texts=[]).train(work_directory / "first")
        list(pool.map(partial(make_spliced_lines, work_directory), SPLICED_WEIGHTS))
    second = HtrTrainingConfig(arch="medium", steps=11_000, batch_size=32, seed=1)
    HtrTrainer(
        second, build_mixture(work_directory, spliced=True), start=str(work_directory / "first"), texts=[]
    ).train(work_directory / "second")
    install_model(work_directory / "second")


def install_model(model):
    """Write the package's model at half precision. It stretches lines by 1.3, which helps on cramped hands."""
    metadata, arrays = RecogniserMetadata.load(model)
    attributions = [credit for credit in metadata.credits if credit.kind in ("corpus", "font") or credit.licence]
    STARTER_RECOGNISER_PATH.write_bytes(
        metadata.model_copy(update={"credits": attributions, "stretch": 1.3}).serialize(to_float16(arrays))
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
