"""Choosing steps and trials of a recording."""

import jax
import numpy as np
import pytest

from ranvier import simulation

SPIKES = np.random.default_rng(0).random((4, 3, 40)) < 0.3


def test_a_step_or_trial_that_is_not_there_is_refused():
    recording = simulation.record(SPIKES)
    for index in (4, -5, (slice(None), 3), (..., np.array([0, 3]))):
        with pytest.raises(IndexError, match="out of bounds"):
            recording[index]
    np.testing.assert_array_equal([step.to_dense() for step in recording], SPIKES)


def test_a_traced_trial_is_checked():
    recording = simulation.record(SPIKES)
    choose = jax.jit(lambda trial: recording[:, trial])
    np.testing.assert_array_equal(choose(-1).to_dense(), SPIKES[:, -1])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index is 3"):
        choose(3).to_dense()
