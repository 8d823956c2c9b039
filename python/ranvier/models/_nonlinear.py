"""Integrate-and-fire neurons with an upswing of their own, and a slow variable."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ranvier.models._part import Shape, filled
from ranvier.models._spiking import Spiking


class IzhikevichState(NamedTuple):
    """As `LIFState`, with the recovery variable `u`."""

    v: jax.Array
    u: jax.Array
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Izhikevich(Spiking):
    """The neuron of Izhikevich (2003). The defaults are its regular-spiking cell.

        dv/dt = 0.04 v**2 + 5 v + 140 - u + current
        du/dt = a (b v - u)

    In each step:

    1. Both take a step of forward Euler from their old values, and `v` gains `jump`.
    2. If `v > peak`, the neuron spikes. `v` becomes `c`, and `u` gains `d`.

    Times are in ms and voltages in mV; `current` and `u` are in mV/ms. `refractory` and
    `surrogate` are as for `LIF`.
    """

    a: Any = 0.02
    b: Any = 0.2
    c: Any = -65.0
    d: Any = 8.0
    _: dataclasses.KW_ONLY
    peak: Any = 30.0

    def init(self, shape: Shape, v: Any = -65, dtype: Any = float) -> IzhikevichState:
        """Neurons at the voltages `v`, with `u = b v`."""
        v = self._filled(shape, v, dtype)
        return IzhikevichState(v, filled(shape, self.b * v, dtype), *self._quiet(shape, dtype))

    def step(
        self, state: IzhikevichState, current: Any = 0, jump: Any = 0
    ) -> tuple[IzhikevichState, jax.Array]:
        """The next state, and the spikes."""
        current, jump = self._given("current", current), self._given("jump", jump)
        v, u, left, _ = state
        new = self._held(left, v, v + self.dt * ((0.04 * v + 5) * v + 140 - u + current) + jump)
        u += self.dt * self.a * (self.b * v - u)
        fired, spikes = self._fire(new, self.peak, self._span("peak", "c"))
        v, u = jnp.where(fired, self.c, new), jnp.where(fired, u + self.d, u)
        return IzhikevichState(v, u, self._counted(left, fired), spikes), spikes


class AdExState(NamedTuple):
    """As `LIFState`, with the adaptation current `w`."""

    v: jax.Array
    w: jax.Array
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class AdEx(Spiking):
    """The adaptive exponential neuron, with the values of Brette and Gerstner (2005).

        capacitance dv/dt = leak (rest - v + slope exp((v - threshold) / slope)) - w + current
        tau_w dw/dt = a (v - rest) - w

    In each step:

    1. Both take a step of forward Euler from their old values, and `v` gains `jump`. A refractory
       neuron keeps its `v`.
    2. If `v > peak`, the neuron spikes. `v` becomes `reset`, and `w` gains `b`.

    The units are ms, mV, pF, nS (`leak` and `a`) and pA (`w`, `b` and `current`). `refractory` and
    `surrogate` are as for `LIF`.
    """

    _: dataclasses.KW_ONLY
    capacitance: Any = 281.0
    leak: Any = 30.0
    rest: Any = -70.6
    threshold: Any = -50.4
    slope: Any = 2.0
    tau_w: Any = 144.0
    a: Any = 4.0
    b: Any = 80.5
    reset: Any = -70.6
    peak: Any = 0.0

    _POSITIVE: ClassVar[tuple[str, ...]] = ("capacitance", "leak", "slope", "tau_w")

    def init(self, shape: Shape, v: Any = None, dtype: Any = float) -> AdExState:
        """Neurons at rest, or at the voltages `v`."""
        v = self._filled(shape, self.rest if v is None else v, dtype)
        return AdExState(v, filled(shape, 0, dtype), *self._quiet(shape, dtype))

    def step(
        self, state: AdExState, current: Any = 0, jump: Any = 0
    ) -> tuple[AdExState, jax.Array]:
        """The next state, and the spikes."""
        current, jump = self._given("current", current), self._given("jump", jump)
        p, (v, w, left, _) = self._checked(), state
        # Beyond 40 the spike is certain, and an overflow would make the gradient NaN.
        upswing = p.slope * jnp.exp(jnp.minimum((v - p.threshold) * (1 / p.slope), 40))
        total = p.leak * (p.rest - v + upswing) - w + current
        new = p._held(left, v, v + p.dt / p.capacitance * total + jump)
        w += p.dt / p.tau_w * (p.a * (v - p.rest) - w)
        fired, spikes = p._fire(new, p.peak, p._span("peak", "reset"))
        v, w = jnp.where(fired, p.reset, new), jnp.where(fired, w + p.b, w)
        return AdExState(v, w, p._counted(left, fired), spikes), spikes
