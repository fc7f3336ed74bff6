"""The learning-rate schedule."""

import pytest

from inkmill.generators.training.optimisation import get_learning_rate_factor


@pytest.mark.parametrize(("step", "expected"), [(0, 0.01), (49, 0.5), (99, 1), (4000, 1), (7000, 0.5), (10_000, 0)])
def test_schedule_warms_up_holds_and_decays(step, expected):
    assert get_learning_rate_factor(step, 10_000) == pytest.approx(expected)


def test_short_run_warms_up_over_a_tenth_of_its_steps():
    assert get_learning_rate_factor(4, 100) == pytest.approx(0.5)


@pytest.mark.parametrize(("step", "spent", "expected"), [(24, 0.001, 0.5), (3, 0.08, 0.8), (900, 0.65, 0.5)])
def test_schedule_follows_time_budget(step, spent, expected):
    factor = get_learning_rate_factor(step, budget=1, spent=spent, warmup_steps=50, decay_fraction=0.7)
    assert factor == pytest.approx(expected)
