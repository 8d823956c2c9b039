"""Noise, queues and recordings give the bits of `lax.scan` in the generated CUDA source too."""

import numpy as np
import pytest
from fuse_cuda_cases import looped
from fuse_emulator import MODES, check_emulated

import ranvier
from ranvier import simulation as sim


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_noisy_network_with_delays(mode):
    matrix = ranvier.random.fixed_total((70, 70), 600, seed=0, weight=np.float32(-0.25))
    synapses = sim.DelayedMatrix.build(matrix, np.arange(600) % 4 + 1)

    def step(state, _):
        (axons, arrived), dendrites, clock = state[0].pop(), *state[1:]
        dendrites, current = dendrites.send(arrived, synapses).pop()
        spikes = current + sim.poisson(1, clock, 70, np.linspace(0, 3, 70)) > 1
        outputs = current, sim.normal(1, clock, 70), sim.record(spikes)
        return (axons.add(spikes, 2), dendrites, clock.tick()), outputs

    state = sim.Queue.empty(70, 2, bool), sim.Queue.empty(70, 4), sim.Clock.at(2**32 - 5)
    check_emulated(*looped(step, state, length=12), modes=[mode])
