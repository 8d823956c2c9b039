"""Leaky integrators, with a threshold and without."""

import dataclasses
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

from ranvier import simulation
from ranvier.models._part import Part, Shape, expm1, filled, is_zero, plain, plus
from ranvier.models._spiking import Spiking


def _leak(v: jax.Array, share: Any, target: Any, jump: Any) -> jax.Array:
    """`v` after it has gone a share of the way to `target`, and jumped."""
    v = jnp.asarray(v)
    # Rounding 1 - share would change a long time constant.
    return plus(v - share * v if is_zero(target) else v + share * (target - v), jump)


@dataclasses.dataclass(frozen=True, eq=False)
class _Leaky(Spiking):
    tau: Any
    _: dataclasses.KW_ONLY
    rest: Any = 0.0
    threshold: Any = None
    reset: Any = None
    subtract: bool = False

    _STATIC: ClassVar[tuple[str, ...]] = (*Spiking._STATIC, "subtract")
    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is None and not is_zero(self.rest):
            raise TypeError(f"{self._named('threshold')} is needed unless rest is 0. Give it.")
        threshold = 1.0 if self.threshold is None else self.threshold
        vars(self).update(
            threshold=threshold, reset=self.rest if self.reset is None else self.reset
        )
        self._span("threshold", "reset")

    def _start(self, shape: Shape, v: Any, dtype: Any) -> jax.Array:
        return self._filled(shape, self.rest if v is None else v, dtype)

    def _spike(self, state: Any, v: jax.Array, threshold: Any) -> Any:
        """The state whose voltage would be `v`, but for refractoriness and the reset."""
        left, span = state.refractory, self._span("threshold", "reset")
        if self.subtract:  # What is left after a spike may be above the threshold.
            fired, spikes = self._fire(self._held(left, self.reset, v), threshold, span)
            v = self._held(left, state.v, v) - fired * span
        else:
            v = self._held(left, state.v, v)
            fired, spikes = self._fire(v, threshold, span)
            v = jnp.where(fired, self.reset, v)
        return state._replace(v=v, refractory=self._counted(left, fired), spikes=spikes)


class LIFState(NamedTuple):
    """`refractory` counts the steps that are left of that period. `spikes` are the last step's."""

    v: jax.Array
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class LIF(_Leaky):
    """The leaky integrate-and-fire neuron: `tau dv/dt = rest - v + current`.

    In each step:

    1. Unless the neuron is refractory, `v` follows the equation for `dt`, and then gains `jump`.
    2. If `v > threshold`, it spikes. `v` becomes `reset`, and stays there for `refractory`.

    Times have any one unit, and voltages any one. `current` is a voltage too: the current times
    the membrane's resistance. Input during the refractory period is lost.

    Args:
        dt: the length of a step.
        tau: the membrane's time constant. snnTorch's `beta` is `exp(-dt / tau)`, and its input
            is `jump`. A `current` moves `v` by only `1 - beta` of its size in a step.
        rest: where `v` settles without input.
        threshold: it must be above `reset`. If `rest` is 0, the default is 1.
        reset: the voltage after a spike; by default `rest`.
        subtract: whether a spike lowers `v` by `threshold - reset` instead.
        refractory: a time, which is rounded to whole steps.
        surrogate: gives the spikes their derivative; none passes through the reset. Spikes are
            floats, 0 or 1. With None they are booleans, which are faster and have no derivative.
        method: "exact" solves the equation with `current` held for the step, and "euler" takes a
            step of forward Euler.
    """

    _: dataclasses.KW_ONLY
    method: Literal["exact", "euler"] = "exact"

    _STATIC: ClassVar[tuple[str, ...]] = (*_Leaky._STATIC, "method")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in ("exact", "euler"):
            raise ValueError(f"LIF: method is {self.method!r}; expected 'exact' or 'euler'.")

    def init(self, shape: Shape, v: Any = None, dtype: Any = float) -> LIFState:
        """Neurons at rest, or at the voltages `v`."""
        return LIFState(self._start(shape, v, dtype), *self._quiet(shape, dtype))

    def step(self, state: LIFState, current: Any = 0, jump: Any = 0) -> tuple[LIFState, jax.Array]:
        """The next state, and the spikes."""
        current, jump = self._given("current", current), self._given("jump", jump)
        steps = self.dt / self._checked().tau
        share = steps if self.method == "euler" else -expm1(-steps)
        v = _leak(state.v, share, plus(self.rest, current), jump)
        state = self._spike(state, v, self.threshold)
        return state, state.spikes


class CurrentLIFState(NamedTuple):
    """As `LIFState`, with the synaptic current `g`: a tuple, if `tau_syn` is one."""

    v: jax.Array
    g: Any
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class CurrentLIF(_Leaky):
    """A LIF neuron with exponential synaptic currents, solved exactly.

        tau dv/dt = rest - v + g + current
        tau_syn dg/dt = -g

    In each step:

    1. `g` gains what is `arriving`, such as `BinaryArray(spikes) @ W`.
    2. `g` follows its equation for `dt`. So does `v`, unless the neuron is refractory.
    3. If `v > threshold`, it spikes. `v` becomes `reset`, and stays there for `refractory`.

    The units and the other arguments are those of `LIF`; `g` is a voltage. This is NEST's
    `iaf_psc_exp`.

    Args:
        tau_syn: the synapses' time constant. A tuple gives each kind of synapse its own, and
            `arriving` is then a tuple too.
    """

    tau_syn: Any

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau", "tau_syn")

    def _converted(self, name: str, value: Any) -> Any:
        if name == "tau_syn" and isinstance(value, tuple) and value:
            return tuple(plain(self._named(name), tau) for tau in value)
        return super()._converted(name, value)

    def init(self, shape: Shape, v: Any = None, dtype: Any = float) -> CurrentLIFState:
        """Neurons at rest, or at the voltages `v`."""
        g = jax.tree.map(lambda _: filled(shape, 0, dtype), self.tau_syn)
        return CurrentLIFState(self._start(shape, v, dtype), g, *self._quiet(shape, dtype))

    def step(
        self, state: CurrentLIFState, arriving: Any = None, current: Any = 0
    ) -> tuple[CurrentLIFState, jax.Array]:
        """The next state, and the spikes."""
        p, is_several = self._checked(), isinstance(self.tau_syn, tuple)
        gs = jax.tree.leaves(state.g)
        if arriving is not None:
            inputs = arriving if is_several else (arriving,)
            if not isinstance(inputs, tuple) or len(inputs) != len(gs):
                raise TypeError(f"CurrentLIF: expected a tuple of {len(gs)} as arriving.")
            gs = [g + p._given("arriving", x) for g, x in zip(gs, inputs, strict=True)]
        factors = [simulation.propagators(p.dt, p.tau, tau) for tau in jax.tree.leaves(p.tau_syn)]
        v = factors[0].v_to_v * state.v
        for f, g in zip(factors, gs, strict=True):
            v += f.g_to_v * g
        v = plus(v, factors[0].drive_to_v * plus(p.rest, p._given("current", current)))
        gs = [f.g_to_g * g for f, g in zip(factors, gs, strict=True)]
        decayed = tuple(gs) if is_several else gs[0]
        state = self._spike(state._replace(g=decayed), v, p.threshold)
        return state, state.spikes


class AdaptiveLIFState(NamedTuple):
    """As `LIFState`, with the `rise` of the threshold."""

    v: jax.Array
    rise: jax.Array
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class AdaptiveLIF(_Leaky):
    """A LIF neuron whose threshold rises at each spike (Bellec et al. 2018), solved exactly.

        tau dv/dt = rest - v + current
        tau_adapt d(rise)/dt = -rise

    In each step:

    1. `rise` decays. Unless the neuron is refractory, `v` follows its equation and gains `jump`.
    2. If `v > threshold + rise`, it spikes. `v` is reset, and `rise` gains `adaptation`.

    The units and the other arguments are those of `LIF`.

    Args:
        tau_adapt: the time constant of the threshold.
        adaptation: a voltage.
    """

    tau_adapt: Any
    adaptation: Any

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau", "tau_adapt")

    def init(self, shape: Shape, v: Any = None, dtype: Any = float) -> AdaptiveLIFState:
        """Neurons at rest, or at the voltages `v`."""
        rise = filled(shape, 0, dtype)
        return AdaptiveLIFState(self._start(shape, v, dtype), rise, *self._quiet(shape, dtype))

    def step(
        self, state: AdaptiveLIFState, current: Any = 0, jump: Any = 0
    ) -> tuple[AdaptiveLIFState, jax.Array]:
        """The next state, and the spikes."""
        current, jump = self._given("current", current), self._given("jump", jump)
        p = self._checked()
        rise = state.rise * p._decay(p.tau_adapt)
        v = _leak(state.v, -expm1(-p.dt / p.tau), plus(p.rest, current), jump)
        state = self._spike(state, v, p.threshold + rise)
        return state._replace(rise=rise + p.adaptation * state.spikes), state.spikes


@dataclasses.dataclass(frozen=True, eq=False)
class LeakyReadout(Part):
    """A leaky integrator that never spikes: `tau dv/dt = -v + current`.

    In each step `v` follows the equation exactly for `dt`, and then gains `jump`. It is both the
    state and the output, in the unit of the input.

    Args:
        dt: the length of a step.
        tau: the time constant, in the same unit.
    """

    tau: Any

    _POSITIVE: ClassVar[tuple[str, ...]] = ("tau",)

    def init(self, shape: Shape, dtype: Any = float) -> jax.Array:
        """Zeros."""
        return self._filled(shape, 0, dtype)

    def step(self, v: jax.Array, current: Any = 0, jump: Any = 0) -> tuple[jax.Array, jax.Array]:
        """The next `v`, as both the state and the output."""
        current, jump = self._given("current", current), self._given("jump", jump)
        v = _leak(v, -expm1(-self.dt / self._checked().tau), current, jump)
        return v, v
