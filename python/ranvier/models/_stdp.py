"""Spike-timing-dependent plasticity, on the synapses of the neurons that spike."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ranvier._matrices.events.arrays import unwrap
from ranvier._runtime import units
from ranvier._runtime.arguments import is_traced
from ranvier.models._part import Part, filled, require

Traces = tuple[jax.Array, ...]


class STDPState(NamedTuple):
    """The `weights`, in the order of the matrix's `data`, and the traces of either side's spikes.

    `synapses.with_data(state.weights)` is the matrix that has been learned.
    """

    weights: jax.Array
    pre: Traces
    post: Traces


def _change(weight: jax.Array, pre: Any, post: Any, bounds: tuple[Any, Any]) -> jax.Array:
    return jnp.clip(weight + pre * post, *bounds)


def _deliver_and_change(weight: jax.Array, *rest: Any) -> tuple[jax.Array, jax.Array]:
    return _change(weight, *rest), weight


@dataclasses.dataclass(frozen=True, eq=False)
class _STDP(Part):
    synapses: Any
    _: dataclasses.KW_ONLY
    w_min: Any = 0.0
    w_max: Any = math.inf

    # The time constants of the traces.
    _PRE: ClassVar[tuple[str, ...]]
    _POST: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if jnp.ndim(self.w_min) or jnp.ndim(self.w_max):
            raise ValueError(f"{self._named('w_min')} and w_max must each be one number.")
        room = self.w_max - self.w_min
        require(self._named("w_max - w_min"), room, lambda x: x >= 0, "expected 0 or more.")
        if not is_traced(self.synapses.data, room):  # The first spike would clip them.
            require(
                self._named("a weight"),
                self.synapses.data,
                lambda w: (w >= w.dtype.type(self.w_min)) & (w <= w.dtype.type(self.w_max)),
                f"expected from w_min to w_max, which are {self.w_min} and {self.w_max}.",
            )

    def _converted(self, name: str, value: Any) -> Any:
        if name != "synapses":
            return super()._converted(name, value)
        if not hasattr(value, "deliver_on_pre") or units.split(value.data)[1] is not None:
            raise TypeError(
                f"{self._named(name)} is {type(value).__name__}; expected a stored matrix without "
                "units, such as a CSR or a ranvier.Dense."
            )
        if not hasattr(value, "build_weight_indices"):
            return value
        with jax.ensure_compile_time_eval():  # A shared weight becomes one for each synapse.
            value = value.apply(lambda data: jnp.broadcast_to(data, value._stored_shape()))
            return value.build_weight_indices()

    def init(self, *, trials: int | None = None) -> STDPState:
        """The matrix's weights, and no traces. With `trials`, each trial learns by itself."""
        data, batch = self.synapses.data, () if trials is None else (trials,)
        pre, post = (
            tuple(filled((*batch, size), 0, data.dtype) for _ in taus)
            for size, taus in zip(self.synapses.shape, (self._PRE, self._POST), strict=True)
        )
        return STDPState(filled((*batch, *data.shape), data, data.dtype), pre, post)

    def step(self, state: STDPState, spikes: tuple[Any, Any]) -> tuple[STDPState, jax.Array]:
        """The next state, and each postsynaptic neuron's input. `spikes` is `(pre, post)`."""
        if not isinstance(spikes, tuple | list) or len(spikes) != 2:
            raise TypeError(f"{self._named('spikes')} must be a pair: (pre, post).")
        spikes = unwrap(spikes[0]), unwrap(spikes[1])
        if state.pre[0].ndim > 1:
            return jax.vmap(self.step)(state, spikes)
        p, (fired_pre, fired_post) = self._checked(), (x != 0 for x in spikes)
        pre, post = (
            tuple(x * p._decay(getattr(p, tau)) for x, tau in zip(traces, taus, strict=True))
            for traces, taus in [(state.pre, p._PRE), (state.post, p._POST)]
        )
        depression, potentiation = p._amplitudes(pre, post)
        bounds, new_pre = (p.w_min, p.w_max), tuple(x + fired_pre for x in pre)
        weights, delivered = p.synapses.deliver_on_pre(
            _deliver_and_change,
            spikes[0],
            edge_state=state.weights,
            pre_vals=jnp.broadcast_to(-depression, pre[0].shape),
            post_vals=post[0],
            params=bounds,
        )
        weights = p.synapses.apply_on_post(
            _change,
            fired_post,
            edge_state=weights,
            pre_vals=new_pre[0],
            post_vals=jnp.broadcast_to(potentiation, post[0].shape),
            params=bounds,
        )
        return STDPState(weights, new_pre, tuple(x + fired_post for x in post)), delivered

    def _amplitudes(self, pre: Traces, post: Traces) -> tuple[Any, Any]:
        """Of depression by presynaptic neuron, and of potentiation by postsynaptic neuron."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class PairSTDP(_STDP):
    """Additive STDP between all pairs of spikes (Song, Miller and Abbott 2000).

    Each neuron has a trace: `tau_pre dx/dt = -x` before the synapse, and `tau_post dy/dt = -y`
    after it. In each step:

    1. The traces decay exactly for `dt`.
    2. At a presynaptic spike, each synapse delivers its weight, and then loses `depression * y`.
       `x` gains 1.
    3. At a postsynaptic spike, each synapse gains `potentiation * x`. `y` gains 1.

    So two spikes of one step count as pre before post, as in Brian2. Each change is clipped. The
    output is the sum that each postsynaptic neuron was delivered.

    Args:
        dt: the length of a step. The default time constants are in ms.
        synapses: a stored matrix, with the first weights.
        potentiation: in the unit of the weights.
        depression: likewise. Positive values weaken.
        w_min: the least weight.
        w_max: the greatest.
    """

    potentiation: Any
    depression: Any
    _: dataclasses.KW_ONLY
    tau_pre: Any = 20.0
    tau_post: Any = 20.0

    _PRE, _POST = ("tau_pre",), ("tau_post",)
    _POSITIVE = _PRE + _POST

    def _amplitudes(self, pre: Traces, post: Traces) -> tuple[Any, Any]:
        return self.depression, self.potentiation


@dataclasses.dataclass(frozen=True, eq=False)
class TripletSTDP(_STDP):
    """The triplet rule of Pfister and Gerstner (2006), with their fit to the visual cortex.

    It is `PairSTDP` with a second, slow trace on each side: `x2`, which decays in `tau_pre_slow`,
    and `y2`, in `tau_post_slow`. Each gains 1 at its neuron's spike, after the weights change.

    - A presynaptic spike takes `y (depression + triplet_depression * x2)` from a weight.
    - A postsynaptic spike adds `x (potentiation + triplet_potentiation * y2)`.

    The order of events, the units and the other arguments are those of `PairSTDP`.
    """

    _: dataclasses.KW_ONLY
    potentiation: Any = 5e-10
    depression: Any = 7e-3
    triplet_potentiation: Any = 6.2e-3
    triplet_depression: Any = 2.3e-4
    tau_pre: Any = 16.8
    tau_post: Any = 33.7
    tau_pre_slow: Any = 101.0
    tau_post_slow: Any = 125.0

    _PRE, _POST = ("tau_pre", "tau_pre_slow"), ("tau_post", "tau_post_slow")
    _POSITIVE = _PRE + _POST

    def _amplitudes(self, pre: Traces, post: Traces) -> tuple[Any, Any]:
        return (
            self.depression + self.triplet_depression * pre[1],
            self.potentiation + self.triplet_potentiation * post[1],
        )
