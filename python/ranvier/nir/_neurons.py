"""NIR's neurons, stepped by forward Euler. Classes and fields have the names that NIR gives them.

In each step the synaptic current moves first, if there is one. The voltage then moves with the new
current, and where it is above the threshold the neuron spikes and is reset.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from ranvier.models._part import filled, require
from ranvier.models._spiking import Spiking
from ranvier.nir._nodes import Dims, Node

# A neuron that forgets all in a step has `tau == dt`, which may have been rounded to float32.
_SLACK = 1e-6


class NeuronState(NamedTuple):
    """The voltage, and the synaptic current if the neuron has one."""

    v: jax.Array
    i: jax.Array | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Threshold(Node, Spiking):
    threshold: Any

    _STATIC: ClassVar[tuple[str, ...]] = (*Spiking._STATIC, "refractory")

    def __call__(self, x: jax.Array) -> jax.Array:
        return self._fire(x, self.threshold, 1)[1]


@dataclasses.dataclass(frozen=True, eq=False)
class I(Node):  # noqa: E742
    """`dv/dt = r x`"""

    r: Any

    def stable(self) -> Self:
        """As `_checked`, for the time constants beside `dt`. A shorter one makes `v` overshoot."""
        part, least = self._checked(), self.dt * (1 - _SLACK)
        rule = f"forward Euler needs at least dt, {self.dt:g}. Shorten dt, or keep it above that."
        for name in self._POSITIVE:
            tau = getattr(part, name)
            vars(part)[name] = require(self._named(name), tau, lambda x: x >= least, rule)
        return part

    def init(self, shape: Dims) -> NeuronState:
        return NeuronState(filled(shape, 0, float))

    def _moved(self, state: NeuronState, x: jax.Array) -> NeuronState:
        return NeuronState(state.v + self.dt * self.r * x)

    def step(self, state: NeuronState, x: jax.Array) -> tuple[NeuronState, jax.Array]:
        state = self.stable()._moved(state, x)
        return state, state.v


@dataclasses.dataclass(frozen=True, eq=False)
class _Leaky(I):
    v_leak: Any

    def init(self, shape: Dims) -> NeuronState:
        return NeuronState(filled(shape, self.v_leak, float))

    def _leaked(self, v: jax.Array, tau: Any, current: jax.Array) -> jax.Array:
        return v + self.dt / tau * (self.v_leak - v + self.r * current)


@dataclasses.dataclass(frozen=True, eq=False)
class LI(_Leaky):
    """`tau dv/dt = v_leak - v + r x`"""

    tau: Any

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau",)

    def _moved(self, state: NeuronState, x: jax.Array) -> NeuronState:
        return NeuronState(self._leaked(state.v, self.tau, x))


@dataclasses.dataclass(frozen=True, eq=False)
class CubaLI(_Leaky):
    """`tau_syn di/dt = -i + w_in x`, and `tau_mem dv/dt = v_leak - v + r i`"""

    tau_syn: Any
    tau_mem: Any
    w_in: Any

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau_syn", "tau_mem")

    def init(self, shape: Dims) -> NeuronState:
        return super().init(shape)._replace(i=filled(shape, 0, float))

    def _moved(self, state: Any, x: jax.Array) -> NeuronState:
        i = state.i + self.dt / self.tau_syn * (self.w_in * x - state.i)
        return NeuronState(self._leaked(state.v, self.tau_mem, i), i)


@dataclasses.dataclass(frozen=True, eq=False)
class _Firing(I, Spiking):
    v_threshold: Any
    v_reset: Any

    _STATIC: ClassVar[tuple[str, ...]] = Threshold._STATIC

    def step(self, state: NeuronState, x: jax.Array) -> tuple[NeuronState, jax.Array]:
        state, v = super().step(state, x)
        span = self.v_threshold - self.v_reset  # NIR lets it be 0 or less, which is no scale.
        fired, spikes = self._fire(v, self.v_threshold, jnp.where(span > 0, span, 1))
        return state._replace(v=jnp.where(fired, self.v_reset, v)), spikes


@dataclasses.dataclass(frozen=True, eq=False)
class IF(_Firing):
    """`I` with a threshold."""


@dataclasses.dataclass(frozen=True, eq=False)
class LIF(_Firing, LI):
    """`LI` with a threshold."""


@dataclasses.dataclass(frozen=True, eq=False)
class CubaLIF(_Firing, CubaLI):
    """`CubaLI` with a threshold."""
