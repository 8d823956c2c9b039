"""Synapses whose state is one for each neuron, so that a product can deliver their spikes."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from ranvier._matrices.events.arrays import unwrap
from ranvier.models._part import Part, Shape, is_zero, plus, require


@dataclasses.dataclass(frozen=True, eq=False)
class _Filter(Part):
    tau: Any
    reversal: Any = None

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau",)

    def current(self, g: jax.Array, v: Any = None) -> jax.Array:
        """`g (reversal - v)` for a conductance, and else `g`."""
        if self.reversal is None:
            return g
        if v is None:
            raise TypeError(f"{self._named('a conductance')} needs the neurons' voltage. Pass v.")
        v = self._given("v", v)
        return -(g * v) if is_zero(self.reversal) else g * (self.reversal - v)


@dataclasses.dataclass(frozen=True, eq=False)
class Exponential(_Filter):
    """A synapse that jumps at a spike and then decays: `tau dg/dt = -g`.

    The state is `g`, one for each postsynaptic neuron. In each step:

    1. `g` decays exactly for `dt`.
    2. It gains what is `arriving`, such as `BinaryArray(spikes) @ W`.
    3. The output is the current: `g`, or `g (reversal - v)` if there is a `reversal`.

    `g` has the unit of the weights. For a `LIF` neuron, a conductance is a multiple of the leak's.

    Args:
        dt: the length of a step.
        tau: the time constant, in the same unit.
        reversal: the reversal potential, which makes `g` a conductance.
    """

    def init(self, shape: Shape, dtype: Any = float) -> jax.Array:
        """Zeros."""
        return self._filled(shape, 0, dtype)

    def step(self, g: jax.Array, arriving: Any = 0, v: Any = None) -> tuple[jax.Array, jax.Array]:
        """The next `g`, and the current into neurons at the voltages `v`."""
        g = jnp.asarray(g) * self._decay(self._checked().tau)
        g = plus(g, self._given("arriving", arriving))
        return g, self.current(g, v)


class AlphaState(NamedTuple):
    """The current or conductance `g`, and the `rise` that feeds it."""

    g: jax.Array
    rise: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Alpha(_Filter):
    """A synapse that answers a weight w with `g = w (t / tau) exp(1 - t / tau)`.

    That peaks at w, `tau` after the spike.

        tau dg/dt = e rise - g
        tau d(rise)/dt = -rise

    In each step:

    1. Both follow their equations exactly for `dt`.
    2. `rise` gains what is `arriving`.
    3. The output is the current: `g`, or `g (reversal - v)` if there is a `reversal`.

    The arguments and units are those of `Exponential`.
    """

    def init(self, shape: Shape, dtype: Any = float) -> AlphaState:
        """Zeros."""
        return AlphaState(self._filled(shape, 0, dtype), self._filled(shape, 0, dtype))

    def step(
        self, state: AlphaState, arriving: Any = 0, v: Any = None
    ) -> tuple[AlphaState, jax.Array]:
        """The next state, and the current into neurons at the voltages `v`."""
        tau, arriving = self._checked().tau, self._given("arriving", arriving)
        g = (state.g + math.e * self.dt / tau * state.rise) * self._decay(tau)
        return AlphaState(g, state.rise * self._decay(tau) + arriving), self.current(g, v)


class TsodyksMarkramState(NamedTuple):
    """The share `u` of the resources that the last spike used, and the share `x` that is ready."""

    u: jax.Array
    x: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class TsodyksMarkram(Part):
    """Short-term depression and facilitation (Tsodyks, Pawelzik and Markram 1998).

        tau_fac du/dt = -u
        tau_rec dx/dt = 1 - x

    All synapses of a neuron see the same spikes, so the state is one for each presynaptic neuron.
    In each step:

    1. Both follow their equations exactly for `dt`.
    2. At a spike, `u` gains `use (1 - u)`. Then `u x` is released, and `x` loses it.

    The output is what was released, from 0 to 1. Deliver it with `WeightedArray(released) @ W`,
    which is event-driven.

    Args:
        dt: the length of a step.
        use: the share that a spike releases after a long silence, from 0 to 1.
        tau_rec: the time constant of recovery from depression, in the unit of `dt`.
        tau_fac: that of facilitation. Without it, every spike uses the same share.
    """

    use: Any
    tau_rec: Any
    tau_fac: Any = None

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau_rec", "tau_fac")

    def _checked(self) -> Self:
        part, expected = super()._checked(), "expected a share from 0 to 1."
        vars(part)["use"] = require(
            self._named("use"), self.use, lambda x: (x >= 0) & (x <= 1), expected
        )
        return part

    def init(self, shape: Shape, dtype: Any = float) -> TsodyksMarkramState:
        """Synapses after a long silence. `shape` is that of the presynaptic spikes."""
        return TsodyksMarkramState(self._filled(shape, 0, dtype), self._filled(shape, 1, dtype))

    def step(
        self, state: TsodyksMarkramState, spikes: Any
    ) -> tuple[TsodyksMarkramState, jax.Array]:
        """The next state, and what each neuron releases. Any value but 0 is one spike."""
        p, spikes = self._checked(), jnp.asarray(unwrap(spikes))
        if spikes.dtype != bool:
            spikes += jax.lax.stop_gradient((spikes != 0) - spikes)
        u = jnp.zeros_like(state.u) if p.tau_fac is None else state.u * p._decay(p.tau_fac)
        x = 1 - (1 - state.x) * p._decay(p.tau_rec)
        gain = p.use * (1 - u)
        released = (u + gain) * x * spikes
        return TsodyksMarkramState(u + gain * spikes, x - released), released
