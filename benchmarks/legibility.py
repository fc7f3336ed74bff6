"""How well TrOCR reads a model's words: python benchmarks/legibility.py [--model DIRECTORY] [--count 200] [--seed 0]"""

import argparse
import tempfile
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import DEFAULT_TROCR_MODEL
from inkmill.pipelines.evaluation.backbones import load_transcriber
from inkmill.shards.dataset import Dataset


def compute_cer(labels, readings):
    return 100 * sum(map(Levenshtein.distance, labels, readings)) / sum(map(len, labels))


def find_misread_indices(label, reading):
    """Return the indices in `label` that `reading` changed or left out, ignoring case and spaces."""
    edits = Levenshtein.editops(label.lower(), reading.replace(" ", "").lower())
    return {edit.src_pos for edit in edits if edit.tag != "insert"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        recipe = Recipe(generator="vatr", model=args.model, count=args.count, seed=args.seed)
        make(f"{directory}/words", recipe)
        make(f"{directory}/numbers", recipe.model_copy(update={"pattern": [r"[1-9]\d{3}"], "count": args.count // 5}))
        samples = [*Dataset(f"{directory}/words"), *Dataset(f"{directory}/numbers")]
    labels, readings = (
        [sample.text for sample in samples],
        list(load_transcriber(DEFAULT_TROCR_MODEL).read(s.image for s in samples)),
    )
    letter_errors = [
        (x, index in errors)
        for label, errors in zip(labels, map(find_misread_indices, labels, readings), strict=True)
        for index, x in enumerate(label)
    ]
    for name, is_kind in {"Small letters": str.islower, "Capitals": str.isupper, "Digits": str.isdigit}.items():
        misreads = [errors for letter, errors in letter_errors if is_kind(letter)]
        print(f"{name}: {sum(misreads)} of {len(misreads)} misread, {100 * sum(misreads) / len(misreads):.1f}%")
    labels, readings = labels[: args.count], readings[: args.count]
    print(
        *(f"{label} -> {reading}" for label, reading in zip(labels, readings, strict=True) if label != reading),
        sep=" | ",
    )
    print(f"CER on {len(labels)} words, with case and punctuation counted:")
    print(f"  {compute_cer(labels, readings):.1f}% as TrOCR gives them")
    # It learned from IAM's lines, which put a space before each mark and mostly end in a full stop.
    without_spaces = [reading.replace(" ", "") for reading in readings]
    print(f"  {compute_cer(labels, without_spaces):.1f}% without its spaces")
    without_stops = [text.removesuffix(".") for text in labels], [text.removesuffix(".") for text in without_spaces]
    print(f"  {compute_cer(*without_stops):.1f}% without its spaces, and with a final full stop ignored on both sides")
    print(
        f"  {compute_cer(*([text.lower() for text in side] for side in without_stops)):.1f}% with case ignored as well"
    )


if __name__ == "__main__":
    main()
