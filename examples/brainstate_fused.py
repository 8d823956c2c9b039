"""A BrainPy and brainstate network, unchanged, stepped by `fused_scan`.

    pip install brainpy
    ranvier run --no-fuse examples/brainstate_fused.py

`ranvier run` makes the two libraries use Ranvier's matrices, which a fused loop needs. Without
`--no-fuse` it fuses their own loop too.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import brainpy
import brainstate
import braintools
import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np

import ranvier

EXCITATORY, NEURONS, STEPS, DT = 3200, 4000, 5000, 0.1 * u.ms


class Network(brainstate.nn.Module):
    """Integrate-and-fire neurons with conductance synapses, in the libraries' own classes."""

    def __init__(self) -> None:
        super().__init__()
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

    def update(self, step: jax.Array) -> jax.Array:
        with brainstate.environ.context(dt=DT, t=step * DT):
            spikes = self.cells.get_spike() != 0
            self.excite(spikes[:EXCITATORY])
            self.inhibit(spikes[EXCITATORY:])
            self.cells(20 * u.mA)
            return self.cells.get_spike() != 0


def own_for_loop(model: Any, xs: Any) -> Callable[[], Any]:
    """A function that updates the model for each of `xs`, and returns the stacked outputs."""
    return brainstate.transform.jit(lambda: brainstate.transform.for_loop(model.update, xs))


def fused_for_loop(model: Any, xs: Any) -> Callable[[], Any]:
    """The same, fused. A step must be a pure function, so the model's states become its carry."""
    pure = brainstate.transform.StatefulFunction(model.update, return_only_write=False)
    states = pure.make_jaxpr(xs[0]).get_states(xs[0])
    scan = jax.jit(lambda values: ranvier.fused_scan(pure.jaxpr_call, values, xs))

    def loop() -> Any:
        values, outputs = scan(tuple(state.value for state in states))
        for state, value in zip(states, values, strict=True):
            state.value = value
        return outputs

    return loop


def simulate(make_loop: Callable[..., Callable[[], Any]]) -> np.ndarray:
    model = Network()
    brainstate.nn.init_all_states(model)
    start = [(state, state.value) for state in model.states().values()]
    loop = make_loop(model, jnp.arange(STEPS))
    jax.block_until_ready(loop())  # Compiles.
    for state, value in start:
        state.value = value
    began = time.perf_counter()
    spikes = np.asarray(loop())
    microseconds = (time.perf_counter() - began) / STEPS * 1e6
    print(f"{make_loop.__name__:15} {spikes.mean() * 1e4:5.1f} Hz {microseconds:6.1f} us a step")
    return spikes


def main() -> int:
    runs = []
    for make_loop in (own_for_loop, fused_for_loop):
        brainstate.random.seed(0)
        runs.append(simulate(make_loop))
    # The network is chaotic, so a difference in rounding grows until the spikes differ.
    differing = np.flatnonzero((runs[0] != runs[1]).any(1))
    same = differing[0] if differing.size else STEPS
    print(f"The spikes are identical for {same} steps, which hold {runs[0][:same].sum()} of them.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
