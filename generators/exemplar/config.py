"""The options of the exemplar generator and its trainer, and the geometry of its lines."""

from inkmill.generators.imitation.config import NeuralGeneratorConfig
from inkmill.generators.imitation.training_config import TrainingConfig

EXEMPLAR_LINE_HEIGHT = 72  # The model renders lines of this height, in pixels.
EXEMPLAR_MIDLINE_ROW = 39  # This row of such a line runs through the middle of its lowercase letters.


class ExemplarConfig(NeuralGeneratorConfig):
    """The options of `--generator exemplar`."""


class ExemplarTrainingConfig(TrainingConfig):
    """The options of `inkmill train --model-type exemplar`."""

    model_type = "exemplar"
