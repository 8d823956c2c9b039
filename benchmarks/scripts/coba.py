"""Rows U1 and U2: the COBA network in BrainPy's classes, without noise and with it."""

from collections.abc import Callable
from typing import Any

import brainpy
import brainstate
import braintools
import brainunit as u
import jax.numpy as jnp
import script

EXCITATORY, NEURONS, STEPS, DT = 3200, 4000, 5000, 0.1 * u.ms


class Network(brainstate.nn.Module):
    def __init__(self, drive: Callable[[], Any]) -> None:
        super().__init__()
        self.drive = drive
        self.cells = brainpy.state.LIFRef(
            NEURONS,
            V_rest=-60 * u.mV,
            V_th=-50 * u.mV,
            V_reset=-60 * u.mV,
            tau=20 * u.ms,
            tau_ref=5 * u.ms,
            V_initializer=braintools.init.Normal(-55 * u.mV, 2 * u.mV),
        )
        self.excite = self._projection(EXCITATORY, 0.6 * u.siemens, 5 * u.ms, 0 * u.mV)
        self.inhibit = self._projection(
            NEURONS - EXCITATORY, 6.7 * u.siemens, 10 * u.ms, -80 * u.mV
        )

    def _projection(self, sources: int, weight: Any, tau: Any, reversal: Any) -> Any:
        return brainpy.state.AlignPostProj(
            comm=brainstate.nn.EventFixedProb(sources, NEURONS, 0.02, weight, seed=sources),
            syn=brainpy.state.Expon.desc(NEURONS, tau=tau),
            out=brainpy.state.COBA.desc(E=reversal),
            post=self.cells,
        )

    def update(self, step: Any) -> Any:
        with brainstate.environ.context(dt=DT, t=step * DT):
            spikes = self.cells.get_spike() != 0
            self.excite(spikes[:EXCITATORY])
            self.inhibit(spikes[EXCITATORY:])
            self.cells(self.drive() * u.mA)
            return self.cells.get_spike() != 0


def _simulation(seed: int, drive: Callable[[], Any]) -> Callable[[], Any]:
    brainstate.random.seed(seed)
    model = brainstate.nn.init_all_states(Network(drive))
    start = [(state, state.value) for state in model.states().values()]
    steps = jnp.arange(STEPS)
    loop = brainstate.transform.jit(lambda: brainstate.transform.for_loop(model.update, steps))

    def simulate() -> Any:
        for state, value in start:
            state.value = value
        return loop()

    return simulate


def steady(seed: int) -> Callable[[], Any]:
    return _simulation(seed, lambda: 20.0)


def noisy(seed: int) -> Callable[[], Any]:
    return _simulation(seed, lambda: 15 + 10 * brainstate.random.rand(NEURONS))


if __name__ == "__main__":
    script.main(steady, noisy, calls=6)
