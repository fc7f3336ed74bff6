"""The configs of `inkmill evaluate` and `inkmill compare`."""

from pathlib import Path
from typing import Literal, get_args

from inkmill.generators.options import LanguageCodes, Seed, TextPaths
from inkmill.generators.recognition.config import DEFAULT_TROCR_MODEL
from inkmill.shards import Config, declare_option, mark_unused_unless

Scenario = Literal[
    "iv-s", "iv-u", "oov-s", "oov-u", "test", "test-long-tail", "all", "long-tail", "balanced", "gibberish"
]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
# FID and KID are averaged over the writers in the per-writer scenarios, and computed once in the pooled ones.
PER_WRITER_SCENARIOS: tuple[Scenario, ...] = ("iv-s", "iv-u", "oov-s", "oov-u")
POOLED_SCENARIOS: tuple[Scenario, ...] = ("test", "test-long-tail")
CER_SCENARIOS: tuple[Scenario, ...] = ("all", "long-tail", "balanced", "gibberish")
_CORPUS_SCENARIOS: tuple[Scenario, ...] = ("oov-s", "oov-u", "balanced")
_SCENARIOS_BY_OPTION = {
    "fid": PER_WRITER_SCENARIOS + POOLED_SCENARIOS,
    "hwd": PER_WRITER_SCENARIOS + POOLED_SCENARIOS,
    "reader": CER_SCENARIOS,
    "reader_steps": CER_SCENARIOS,
    "count": CER_SCENARIOS,
    "text": _CORPUS_SCENARIOS,
    "language": _CORPUS_SCENARIOS,
    "words": PER_WRITER_SCENARIOS,
    "test_count": POOLED_SCENARIOS,
}

_STANDARD_INCEPTION_URL = (
    "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
)
_STANDARD_VGG_URL = "https://github.com/aimagelab/font_square/releases/download/VGG-16/VGG16_class_10400.pth"


def is_trocr_source(reader: str) -> bool:
    """Return whether `reader` names a TrOCR, on the hub or in a directory, and not one of inkmill's recognisers."""
    return Path(reader, "config.json").exists() or not (reader == "starter" or Path(reader).exists())


class BackboneConfig(Config):
    """The feature extractors for FID, KID and HWD. Each field's description is its option's help."""

    fid: str = declare_option(
        _STANDARD_INCEPTION_URL,
        "Network for FID and KID: the file, URL or hub name of an Inception-v3, or the output of `inkmill pretrain`.",
    )
    hwd: str = declare_option(
        _STANDARD_VGG_URL,
        "Network for HWD: the file, URL or hub name of a VGG-16, or the output of `inkmill pretrain`.",
    )


class EvaluationConfig(BackboneConfig):
    """The scenarios of an evaluation and their sizes. The defaults are those of the VATr++ paper."""

    reader: str = declare_option(
        DEFAULT_TROCR_MODEL, "Recogniser for the CER: a TrOCR, 'starter', or the output of `inkmill htr train`."
    )
    reader_steps: int | None = declare_option(
        None, "Train the recogniser for the CER on --data for this many steps. It replaces --reader.", ge=1
    )
    scenarios: list[Scenario] = declare_option(list(SCENARIOS), "Scenario to score.", min_length=1)
    words: int = declare_option(500, "Number of words for each writer in the iv and oov scenarios.", ge=2)
    count: int = declare_option(10_000, "Number of texts in each scenario that is scored by CER.", ge=1)
    test_count: int | None = declare_option(
        None, "Number of samples in the scenarios test and test-long-tail. Default: all.", ge=2
    )
    text: TextPaths = []
    language: LanguageCodes = []
    seed: Seed = 0

    def find_unused_options(self) -> dict[str, str]:
        unused = mark_unused_unless(not self.reader_steps, "with --reader-steps", "reader")
        for option, scenarios in _SCENARIOS_BY_OPTION.items():
            if set(scenarios).isdisjoint(self.scenarios):
                unused[option] = "in these scenarios"
        return unused
