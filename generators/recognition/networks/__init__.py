"""The recognition networks of the SCAM benchmark at their published sizes, and inkmill's two small ones."""

from inkmill.generators.recognition.config import RecogniserMetadata
from inkmill.generators.recognition.networks.attention_models import build_kang, build_lt, build_michael, build_vlt
from inkmill.generators.recognition.networks.ctc_models import (
    build_crnn,
    build_csan,
    build_htr_vt,
    build_medium,
    build_quick,
    build_van,
)
from inkmill.generators.recognition.networks.parts import Network, NetworkConfig

_BUILDERS = {
    "quick": build_quick,
    "medium": build_medium,
    "van": build_van,
    "crnn": build_crnn,
    "csan": build_csan,
    "htr-vt": build_htr_vt,
    "kang": build_kang,
    "michael": build_michael,
    "lt": build_lt,
    "vlt": build_vlt,
}


def build_network(metadata: RecogniserMetadata) -> Network:
    """Return the network that `metadata` describes, with random weights."""
    config = NetworkConfig(
        class_count=len(metadata.classes) + 1,
        in_channels=3 if metadata.colour else 1,
        height=metadata.height,
        shrink=metadata.shrink,
    )
    if metadata.arch == "trocr":
        from inkmill.generators.recognition.networks.trocr import build_trocr

        return build_trocr(config, metadata.backbone)
    return _BUILDERS[metadata.arch](config)
