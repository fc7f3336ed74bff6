"""The options of the conversion of a flow checkpoint, and the architecture that every such checkpoint has."""

from pathlib import Path

from inkmill.generators.training.run_file import CHECKPOINT_FILE, read_run_settings
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.config import VatrTrainingConfig

FLOW_ARCHITECTURE = ARCHITECTURES["compact"].model_copy(
    update={
        "latent": 24,
        "image_channels": (64, 40),
        "image_blocks": 2,
        "kernels": (3, 5),
        "recogniser_channels": (16, 32, 64, 80, 112, 112, 128),
    }
)


class FlowConversionConfig(VatrTrainingConfig):
    """The options of the `inkmill train` command that started a flow run, which had those of VATr++.

    Only the options that name the run's inputs, and the seed, affect the conversion.
    """

    model_type = "flow"
    font_pen = "mixed"
    requires_font_glyphs = False

    @property
    def uses_fonts(self) -> bool:
        return True

    def find_unused_options(self) -> dict[str, str]:
        return {}


def is_flow_run(directory: Path) -> bool:
    """Return whether `directory` holds a flow checkpoint. Only a flow run has a number as its `hand_steps` setting."""
    return read_run_settings(directory).get("hand_steps") is not None and (directory / CHECKPOINT_FILE).exists()
