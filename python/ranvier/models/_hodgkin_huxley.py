"""Neurons with sodium and potassium channels."""

import dataclasses
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

from ranvier.models._part import Shape
from ranvier.models._spiking import Spiking
from ranvier.simulation import exprel

Rates = list[tuple[jax.Array, jax.Array]]  # Of opening and closing, per ms, for m, h and n.


def _squid(v: jax.Array) -> Rates:
    u = v + 65
    return [
        (1 / exprel((25 - u) * (1 / 10)), 4 * jnp.exp(u * (-1 / 18))),
        (0.07 * jnp.exp(u * (-1 / 20)), 1 / (1 + jnp.exp((30 - u) * (1 / 10)))),
        (0.1 / exprel((10 - u) * (1 / 10)), 0.125 * jnp.exp(u * (-1 / 80))),
    ]


def _traub(v: jax.Array) -> Rates:
    u = v + 63
    return [
        (0.32 * 4 / exprel((13 - u) * (1 / 4)), 0.28 * 5 / exprel((u - 40) * (1 / 5))),
        (0.128 * jnp.exp((17 - u) * (1 / 18)), 4 / (1 + jnp.exp((40 - u) * (1 / 5)))),
        (0.032 * 5 / exprel((15 - u) * (1 / 5)), 0.5 * jnp.exp((10 - u) * (1 / 40))),
    ]


_KINETICS = {"squid": _squid, "traub": _traub}


class HodgkinHuxleyState(NamedTuple):
    """As `LIFState`, with the gates `m`, `h` and `n`."""

    v: jax.Array
    m: jax.Array
    h: jax.Array
    n: jax.Array
    refractory: jax.Array | None
    spikes: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class HodgkinHuxley(Spiking):
    """The neuron of Hodgkin and Huxley (1952). The defaults are the squid's axon.

        capacitance dv/dt = g_leak (e_leak - v) + g_na m**3 h (e_na - v) + g_k n**4 (e_k - v)
                            + current
        dx/dt = alpha(v) (1 - x) - beta(v) x, for each gate x

    In each step:

    1. All four take a step of exponential Euler from their old values.
    2. If `v` has risen through `threshold`, that is a spike. Nothing is reset.

    The units are ms and mV, with uF, mS and uA for each square centimetre; or with pF, nS and pA.
    The method is stable at any step, but of first order: for accurate times, try a `dt` of 0.01.

    Args:
        kinetics: the gates' rates. "squid" has those of 1952, for a rest of -65 mV. "traub" has
            those of Traub and Miles, as in the benchmark of Brette et al. (2007).
        refractory: with this time, any `v` above the threshold is a spike, unless the last one
            was within that time. It does not hold `v`.
        surrogate: as for `LIF`, with the way from `e_k` to `threshold` as its scale.
    """

    _: dataclasses.KW_ONLY
    capacitance: Any = 1.0
    g_leak: Any = 0.3
    g_na: Any = 120.0
    g_k: Any = 36.0
    e_leak: Any = -54.387
    e_na: Any = 50.0
    e_k: Any = -77.0
    threshold: Any = -20.0
    kinetics: Literal["squid", "traub"] = "squid"

    _STATIC: ClassVar[tuple[str, ...]] = (*Spiking._STATIC, "kinetics")
    _POSITIVE: ClassVar[tuple[str, ...]] = ("capacitance",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kinetics not in tuple(_KINETICS):
            raise ValueError(
                f"HodgkinHuxley: kinetics is {self.kinetics!r}; expected 'squid' or 'traub'."
            )

    def init(self, shape: Shape, v: Any = -65, dtype: Any = float) -> HodgkinHuxleyState:
        """Neurons at the voltages `v`, whose gates have settled there."""
        v = self._filled(shape, v, dtype)
        m, h, n = (a / (a + b) for a, b in _KINETICS[self.kinetics](v))
        return HodgkinHuxleyState(v, m, h, n, *self._quiet(shape, dtype))

    def step(
        self, state: HodgkinHuxleyState, current: Any = 0, conductance: Any = 0
    ) -> tuple[HodgkinHuxleyState, jax.Array]:
        """The next state, and the spikes.

        If `current` comes through synaptic conductances, pass their sum too. It keeps the step
        stable when they are large.
        """
        p, (v, m, h, n, left, _) = self._checked(), state
        current, conductance = p._given("current", current), p._given("conductance", conductance)
        sodium, potassium = p.g_na * m**3 * h, p.g_k * n**4
        total = p.g_leak * (p.e_leak - v) + sodium * (p.e_na - v) + potassium * (p.e_k - v)
        scale, conductance = p.dt / p.capacitance, p.g_leak + conductance + sodium + potassium
        new = v + scale * (total + current) * exprel(-scale * conductance)

        def gate(x: jax.Array, opening: jax.Array, closing: jax.Array) -> jax.Array:
            steady = opening / (opening + closing)
            return steady + (x - steady) * jnp.exp(-p.dt * (opening + closing))

        m, h, n = (gate(x, *r) for x, r in zip((m, h, n), _KINETICS[p.kinetics](v), strict=True))
        rising = jnp.where(v > p.threshold if left is None else left > 0, p.e_k, new)
        fired, spikes = p._fire(rising, p.threshold, p._span("threshold", "e_k"))
        return HodgkinHuxleyState(new, m, h, n, p._counted(left, fired), spikes), spikes
