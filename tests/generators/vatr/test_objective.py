"""The adversarial objective of VATr++, from random weights."""

import numpy as np
import pytest
import torch
from support import get_packaged_font, make_verbatim_samples

from inkmill.generators.training.optimisation import set_learning_rate
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.losses import apply_random_crop
from inkmill.generators.vatr.trainer import VatrTrainer
from inkmill.shards import Rng

CRITIC_NAMES = "recogniser", "classifier", "discriminator"


def make_config(directory, labels, **overrides):
    """Return the config of a run with no reconstruction phase, on a new dataset of `labels` by two writers."""
    make_verbatim_samples(directory, labels, writers=2)
    return VatrTrainingConfig(data=directory / "written", batch_size=2, style_images=1, warm_steps=0, **overrides)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    labels = ["ox", "xo", "lo", "ol", "xl", "lx"] * 4
    return make_config(tmp_path_factory.mktemp("objective"), labels, critic_steps=25, steps=4)


@pytest.fixture(scope="module")
def long_word_config(tmp_path_factory):
    """Return a config whose words are wide enough to be cropped, and have letters rare enough to be swapped in."""
    labels = ["abcdefghi", "aaaaaaaaa"] * 5
    return make_config(tmp_path_factory.mktemp("objective"), labels, critic_steps=0, steps=1)


@pytest.fixture(scope="module")
def critic_states(config):
    trainer = VatrTrainer(config)
    for step in range(config.critic_steps):
        trainer.train_step(step, trainer.phases[0].sample_batch(Rng(step)))
    return {name: trainer.checkpoint_components[name].state_dict() for name in CRITIC_NAMES}


def train_on_single_loss(config, critic_states, loss_name, gradient_sign):
    """Return the final value of `loss_name`, with the critics frozen and the other gradients replaced by noise."""
    trainer = VatrTrainer(config)
    for name, state in critic_states.items():
        trainer.checkpoint_components[name].load_state_dict(state)
        set_learning_rate(trainer.objective.optimisers[name], 0)
    generator = trainer.model.generator
    for module in (*generator.style_encoder.modules(), generator.encoder):
        module.requires_grad_(False)
        module.momentum = 0
    balance_gradients = trainer.objective.balance_gradients

    def balance_single_gradient(gradients):
        noise = {name: gradient.std() * torch.randn_like(gradient) for name, gradient in gradients.items()}
        if loss_name in gradients:
            noise[loss_name] = gradient_sign * gradients[loss_name]
        return balance_gradients(noise)

    trainer.objective.balance_gradients = balance_single_gradient
    phase = trainer.phases[-1]
    batch = phase.sample_batch(Rng(0))
    for step in range(phase.step_count):
        losses = phase.train_step(step, batch)
    return losses[loss_name].item()


def compute_first_step_weights(config):
    """Return the generator's and the recogniser's first weights, concatenated, after one adversarial step."""
    trainer = VatrTrainer(config)
    torch.manual_seed(0)
    trainer.train_step(0, trainer.phases[-1].sample_batch(Rng(0)))
    weights = trainer.model.generator.embed.weight, next(trainer.objective.recogniser.parameters())
    return torch.cat([weight.detach().flatten() for weight in weights])


@pytest.fixture(scope="module")
def default_first_step_weights(long_word_config):
    return compute_first_step_weights(long_word_config)


@pytest.mark.slow
@pytest.mark.parametrize("loss_name", ["adversarial", "ctc fake", "writer fake", "cycle"])
def test_generator_descends_gradient_of_each_loss(config, critic_states, loss_name):
    """If the gradient of the loss were dropped, reversing it would give the same run."""
    descent_loss = train_on_single_loss(config, critic_states, loss_name, 1)
    ascent_loss = train_on_single_loss(config, critic_states, loss_name, -1)
    assert descent_loss < ascent_loss


@pytest.mark.slow
def test_adversarial_step_is_deterministic(long_word_config, default_first_step_weights):
    assert torch.equal(compute_first_step_weights(long_word_config), default_first_step_weights)


@pytest.mark.slow
@pytest.mark.parametrize(("option", "value"), [("swap", 0), ("augment", False), ("crop", False), ("cycle", False)])
def test_ablation_option_changes_weights(long_word_config, default_first_step_weights, option, value):
    weights = compute_first_step_weights(long_word_config.model_copy(update={option: value}))
    assert not torch.equal(weights, default_first_step_weights)


def test_auxiliary_gradient_is_scaled_to_adversarial_gradient(config):
    gradients = {"adversarial": torch.randn(500), "writer fake": 100 * torch.randn(500)}
    assert VatrTrainer(config).objective.balance_gradients(gradients).std() < 2


def test_ctc_gradient_is_also_added_unscaled(config):
    gradients = {"adversarial": torch.randn(500), "ctc fake": 100 * torch.randn(500)}
    assert VatrTrainer(config).objective.balance_gradients(gradients).std() > 0.99 * gradients["ctc fake"].std()


@pytest.mark.slow
def test_generated_words_use_only_graphemes_of_real_labels(config):
    overrides = {"warm_steps": 1, "rehearsal": 0, "language": ["en"], "fonts": [get_packaged_font("Delius")]}
    trainer = VatrTrainer(config.model_copy(update=overrides))
    words = [word for seed in range(5) for word in trainer.phases[-1].sample_batch(Rng(seed)).words]
    assert "q" in trainer.data.charset
    assert set("".join(words)) == set("lox")


@pytest.mark.slow
def test_saved_weights_are_moving_average(config, tmp_path):
    trainer = VatrTrainer(config.model_copy(update={"critic_steps": 0, "steps": 6}))
    train_step = trainer.train_step
    biases = []

    def record_bias(step, batch):
        losses = train_step(step, batch)
        biases.append(trainer.model.generator.embed.bias.detach().numpy().copy())
        return losses

    trainer.train_step = record_bias
    trainer.train(tmp_path)

    saved_bias = read_arrays(tmp_path)["embed.bias"]
    averaged_biases = np.stack(biases[3:])  # The average equals the generator for the first four steps.
    assert not np.allclose(saved_bias, biases[-1])
    assert (averaged_biases.min(0) <= saved_bias).all()
    assert (saved_bias <= averaged_biases.max(0)).all()


def test_random_crop_has_papers_probability_and_widths():
    torch.manual_seed(0)
    widths = np.array([apply_random_crop(torch.zeros(1, 32, 200)).shape[-1] for _ in range(1000)])
    cropped_widths = widths[widths < 200]
    assert 280 < len(cropped_widths) < 380
    assert (cropped_widths.min(), cropped_widths.max()) == (64, 128)
