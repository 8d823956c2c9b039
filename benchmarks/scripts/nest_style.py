"""A balanced network of NEST's neurons with Poisson input, in brainspikes."""

from collections.abc import Callable
from typing import Any

import brainspike
import brainstate
import brainunit as u
import script


def brunel(seed: int) -> Callable[[], Any]:
    brainstate.environ.set(precision=64)
    brainstate.random.seed(seed)
    sim = brainspike.Simulator(dt=0.1 * u.ms)
    excitatory, inhibitory = (sim.create(brainspike.iaf_psc_alpha, n) for n in (800, 200))
    background = sim.create(brainspike.poisson_generator, rate=5000 * u.Hz)
    recorder = sim.create(brainspike.spike_recorder)
    for cells in (excitatory, inhibitory):
        sim.connect(background, cells, weight=15.0 * u.pA, delay=1.5 * u.ms)
        for sources, count, weight in ((excitatory, 80, 15.0), (inhibitory, 20, -75.0)):
            rule = brainspike.fixed_indegree(count)
            sim.connect(
                sources,
                cells,
                rule=rule,
                weight=weight * u.pA,
                delay=1.5 * u.ms,
                comm="sparse",
                seed=seed,
            )
    sim.connect(excitatory, recorder)
    return lambda: sim.simulate(2000 * u.ms).spikes(recorder) > 0


if __name__ == "__main__":
    script.main(brunel)
