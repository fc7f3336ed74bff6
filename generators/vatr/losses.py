"""The losses of VATr++, and one step of its adversarial training."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import grad
from torch.nn import functional
from torch.optim import Adam, Optimizer

from inkmill.generators.recognition.alignment import to_classes
from inkmill.generators.recognition.batching import to_tensor
from inkmill.generators.recognition.ctc import Labels, ctc_loss
from inkmill.generators.recognition.networks.ctc_models import build_vatr_recogniser
from inkmill.generators.training.devices import to_device
from inkmill.generators.training.loop import Losses
from inkmill.generators.training.optimisation import step_optimiser
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.data.real_words import RealBatch
from inkmill.generators.vatr.discriminator import Discriminator
from inkmill.generators.vatr.model import VatrModel

type ReconstructFunction = Callable[[], tuple[Tensor, Tensor]]  # Returns a reconstruction loss and its logits.

_ADAM_BETAS = 0.0, 0.999
_CROP_PROBABILITY = 0.33
_MIN_CROP_WIDTH = 64
_MAX_CROP_WIDTH = 128
# At the compact size, noise keeps the generator from exploiting the recogniser and the classifier with faint patterns.
_COMPACT_MAX_NOISE_STD = 0.7  # Pixel values range from -1 to 1.


class FakeBatch(NamedTuple):
    """Generated words.

    Attributes:
        images: One word for each writer, as wide as the real words.
        labels: The grapheme IDs of each word.
        style: The encoded styles that the words were generated in.
    """

    images: Tensor
    labels: Labels
    style: Tensor


class AdversarialObjective:
    """Trains a generator against a discriminator, a recogniser and a writer classifier, which this class owns.

    Args:
        config: The learning rates, the gradient weights, and the switches of the ablations.
        model: The model whose generator is trained.
        writer_count: The number of classes of the writer classifier.
    """

    def __init__(self, config: VatrTrainingConfig, model: VatrModel, writer_count: int) -> None:
        self.config = config
        self.generator = model.generator
        self.device = model.device
        self.max_noise_std = _COMPACT_MAX_NOISE_STD if config.size == "compact" else 0.0
        class_count = len(model.alphabet) + 1
        self.recogniser = build_vatr_recogniser(model.architecture.recogniser_channels, class_count).to(self.device)
        self.discriminator = Discriminator(model.architecture, 1).to(self.device)
        self.classifier = Discriminator(model.architecture, writer_count).to(self.device)

        critics: dict[str, nn.Module] = {
            "discriminator": self.discriminator,
            "classifier": self.classifier,
            "recogniser": self.recogniser,
        }
        self.optimisers: dict[str, Optimizer] = {}
        self.checkpoint_components: dict[str, nn.Module | Optimizer] = {**critics}
        for name, network in {"generator": self.generator, **critics}.items():
            learning_rate = config.discriminator_lr if network is self.discriminator else config.lr
            self.optimisers[name] = Adam(network.parameters(), learning_rate, _ADAM_BETAS, fused=True)
            self.checkpoint_components[f"{name} optimiser"] = self.optimisers[name]

    def compute_discriminator_scores(self, images: Tensor) -> Tensor:
        """Return the discriminator's scores of `images`. The generator's adversarial loss is minus their mean."""
        scores: Tensor = self.discriminator(apply_random_crop(images) if self.config.crop else images)
        return scores

    def compute_recognition_loss(self, images: Tensor, labels: Labels) -> Tensor:
        """Return the mean CTC loss per word of `images`, whose grapheme IDs are `labels`."""
        log_probs: Tensor = self.recogniser(self._add_noise(images)[:, None])
        return ctc_loss(log_probs, to_classes(labels), "none").mean()

    def compute_writer_loss(self, images: Tensor, writer_ids: list[int]) -> Tensor:
        """Return the writer classifier's cross-entropy on `images`, whose writers are `writer_ids`."""
        return functional.cross_entropy(self.classifier(self._add_noise(images)), to_device(writer_ids, self.device))

    def compute_cycle_loss(self, images: Tensor, style: Tensor) -> Tensor:
        """Return the L1 distance between `style` and the style that is encoded from `images`.

        The tokens of the two styles show different words, so their means are compared.
        """
        training_modes = {module: module.training for module in self.generator.modules()}
        padding = self.generator.architecture.style_width - images.shape[-1]
        encoded_style = self.generator.eval().encode(functional.pad(images, (0, padding), value=1)[:, None])
        for module, is_training in training_modes.items():
            module.training = is_training
        return functional.l1_loss(encoded_style.mean(1), style.detach().mean(1))

    def run_iteration(
        self, real: RealBatch, generate: Callable[[int], FakeBatch], reconstruct: ReconstructFunction | None
    ) -> Losses:
        """Run one round with the recogniser and one with the writer classifier, and return all the losses.

        Args:
            real: The real words, and the writers to imitate.
            generate: Generates new words for the round of the given index, 0 or 1.
            reconstruct: If set, its loss is added to each update of the generator.
        """
        self.generator.train()
        if not self.config.is_from_scratch:
            # These batches are far smaller than those of the earlier training, so its statistics are kept.
            for module in self.generator.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

        def compute_content_losses(fake: FakeBatch) -> Losses:
            self.recogniser.eval()
            return {"ctc fake": self.compute_recognition_loss(fake.images, fake.labels)}

        def compute_style_losses(fake: FakeBatch) -> Losses:
            style_losses = {"writer fake": self.compute_writer_loss(fake.images, real.writers)}
            if self.config.cycle:
                style_losses["cycle"] = self.compute_cycle_loss(fake.images, fake.style)
            return style_losses

        real_images = to_tensor(real.images, self.device)
        losses = self._run_round(real_images, generate(0), compute_content_losses, reconstruct)
        self.recogniser.train()
        losses["ctc real"] = self.compute_recognition_loss(to_tensor(real.augmented, self.device), real.labels)
        step_optimiser(self.optimisers["recogniser"], losses["ctc real"])

        losses |= self._run_round(real_images, generate(1), compute_style_losses, reconstruct)
        losses["writer real"] = self.compute_writer_loss(real_images, real.word_writers)
        step_optimiser(self.optimisers["classifier"], losses["writer real"])
        return losses

    def balance_gradients(self, gradients: dict[str, Tensor]) -> Tensor:
        """Combine `gradients`, which are with respect to the pixels and keyed by loss name, into one.

        The CTC gradient is also added unscaled, as in the released code, so it dominates while the words are illegible.
        Without that, a new generator renders one shape for every letter, and a trained one loses its legibility.
        """
        adversarial = gradients["adversarial"]
        auxiliary = sum(
            _match_std(gradient, adversarial) for name, gradient in gradients.items() if name != "adversarial"
        )
        return adversarial + self.config.balance * auxiliary + gradients.get("ctc fake", 0)

    def _add_noise(self, images: Tensor) -> Tensor:
        """Add Gaussian noise to each of `images`, with a standard deviation of up to `self.max_noise_std`."""
        if not self.max_noise_std:
            return images
        return images + self.max_noise_std * torch.rand_like(images[:, :1, :1]) * torch.randn_like(images)

    def _run_round(
        self,
        real_images: Tensor,
        fake: FakeBatch,
        compute_auxiliary_losses: Callable[[FakeBatch], Losses],
        reconstruct: ReconstructFunction | None,
    ) -> Losses:
        """Update the generator, and then the discriminator."""
        # The gradients are balanced at the pixels, so the generator's backward pass runs only once.
        pixels = fake.images.detach().requires_grad_()
        fake_scores = self.compute_discriminator_scores(pixels)
        losses = {"adversarial": -fake_scores.mean()} | compute_auxiliary_losses(fake._replace(images=pixels))
        gradients = {name: grad(loss, pixels, retain_graph=True)[0] for name, loss in losses.items()}
        gradient = self.balance_gradients(gradients)
        reconstruction_loss = torch.zeros((), device=self.device)
        if reconstruct:
            reconstruction_loss, logits = reconstruct()
            losses["pixels"] = reconstruction_loss
            (reconstruction_gradient,) = grad(reconstruction_loss, logits, retain_graph=True)
            gradient = _match_std(gradient, reconstruction_gradient) / self.config.rehearsal
        step_optimiser(self.optimisers["generator"], reconstruction_loss + (fake.images * gradient).sum())

        real_scores = self.compute_discriminator_scores(real_images)
        losses["hinge"] = (1 - real_scores).relu().mean() + (1 + fake_scores).relu().mean()
        step_optimiser(self.optimisers["discriminator"], losses["hinge"])
        return losses


def compute_pixel_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy of tanh(`logits`) against `targets`, which range from -1 to 1."""
    return functional.binary_cross_entropy_with_logits(2 * logits, (targets + 1) / 2)  # sigmoid(2x) = (tanh(x) + 1) / 2


def apply_random_crop(images: Tensor) -> Tensor:
    """With probability 0.33, crop each of `images` to 64 to 128 columns: the paper's discriminator regulariser."""
    width = int(torch.randint(_MIN_CROP_WIDTH, _MAX_CROP_WIDTH + 1, ()))
    if torch.rand(()) > _CROP_PROBABILITY or width >= images.shape[-1]:
        return images
    offsets = torch.randint(images.shape[-1] - width + 1, (len(images),)).tolist()
    return torch.stack([image[:, offset : offset + width] for image, offset in zip(images, offsets, strict=True)])


def _match_std(gradient: Tensor, reference: Tensor) -> Tensor:
    """Scale `gradient` to the standard deviation of `reference`."""
    return gradient * (reference.std() / (gradient.std() + 1e-12))
