"""`inkmill compare`: the distances between the images, the handwriting styles and the labels of two datasets."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from inkmill.pipelines.evaluation.backbones import load_fid_backbone, load_hwd_backbone
from inkmill.pipelines.evaluation.config import BackboneConfig
from inkmill.pipelines.evaluation.distances import compute_fid, compute_kid, compute_mean_distance, compute_ngram_jsd
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import to_grey


def compare_datasets(
    first_path: Path, second_path: Path, config: BackboneConfig, max_count: int, grey: bool = False
) -> dict[str, Any]:
    """Return FID, KID, HWD and the labels' n-gram divergence between two datasets.

    Args:
        first_path: One dataset.
        second_path: The other dataset.
        config: The feature extractors.
        max_count: The maximum number of samples of each dataset. They are evenly spaced.
        grey: Whether to convert colour images to grey.
    """
    datasets = [Dataset(first_path), Dataset(second_path)]
    for dataset in datasets:
        if len(dataset) < 2:
            raise InkmillError(f"Each dataset needs 2 samples or more, but {dataset.path} has {len(dataset)}.")
    fid_backbone = load_fid_backbone(config.fid)
    hwd_backbone = load_hwd_backbone(config.hwd)

    labels = []
    fid_features = []
    hwd_features = []
    for dataset in datasets:
        indices = np.linspace(0, len(dataset) - 1, min(max_count, len(dataset)))
        samples = [dataset[int(index)] for index in indices]
        images = [to_grey(sample.image) if grey else sample.image for sample in samples]
        labels.append([sample.text for sample in samples])
        fid_features.append(np.vstack(fid_backbone.extract_features(images)))
        hwd_features.append(np.vstack(hwd_backbone.extract_features(images)))

    divergences = compute_ngram_jsd(*labels)
    distances = {
        "fid": compute_fid(*fid_features),
        "kid": 100 * compute_kid(*fid_features),
        "hwd": compute_mean_distance(*hwd_features),
        "jsd": fmean(divergences),
    }
    rounded_distances = {
        name: round(value, 3) + 0 for name, value in distances.items()
    }  # Adding 0 turns -0.0 into 0.0.
    return rounded_distances | {
        "jsd_by_length": [round(divergence, 3) for divergence in divergences],
        "judges": {"fid": fid_backbone.name, "hwd": hwd_backbone.name},
    }


def format_comparison_summary(result: dict[str, Any]) -> str:
    """Return the `result` of `compare_datasets` as text for the terminal."""
    lines = [
        "FID {fid}, KID x 100 {kid}, by {judges[fid]}",
        "HWD {hwd}, by {judges[hwd]}",
        "JSD {jsd}, over n-grams of 1 to 5 graphemes",
    ]
    return "\n".join(lines).format(**result)
