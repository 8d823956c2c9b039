"""Spikes whose derivative is a bump around the threshold, so that gradients pass through them."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _spike(_: "Surrogate", x: jax.Array) -> jax.Array:
    return (x > 0).astype(x.dtype)


@_spike.defjvp
def _spike_jvp(surrogate: "Surrogate", primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    bump = surrogate._bump(x * (1 / surrogate.width))
    return _spike(surrogate, x), dx * (surrogate.height * bump)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Surrogate:
    width: float
    height: float

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"{type(self).__name__}: {name} is {value}; expected above 0.")
            vars(self)[name] = float(value)

    def __call__(self, x: Any) -> jax.Array:
        """1 where `x` is above 0, and 0 elsewhere."""
        return _spike(self, jnp.asarray(x, jnp.result_type(x, float)))

    def _bump(self, u: jax.Array) -> jax.Array:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Triangle(Surrogate):
    """A spike with the derivative `height * max(0, 1 - |x| / width)` (Bellec et al. 2018).

    Pass it to a neuron as `surrogate=`, or call it on `x`. A neuron's `x` is its distance above
    the threshold, as a share of the way from reset to threshold. A larger `height` or `width` lets
    more gradient through, and makes it likelier to explode in a recurrent network.

    Far from the threshold this derivative is exactly 0, and `fused_scan` skips those neurons.
    """

    width: float = 1.0
    height: float = 0.3

    def _bump(self, u: jax.Array) -> jax.Array:
        return jnp.maximum(0, 1 - jnp.abs(u))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Boxcar(Surrogate):
    """A spike with the derivative `height` where `|x| < width`, and 0 elsewhere.

    It is used as `Triangle` is.
    """

    width: float = 0.5
    height: float = 0.3

    def _bump(self, u: jax.Array) -> jax.Array:
        return (jnp.abs(u) < 1).astype(u.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FastSigmoid(Surrogate):
    """A spike with the derivative `height / (1 + |x| / width)**2` (Zenke and Ganguli 2018).

    It is used as `Triangle` is. snnTorch's `slope` is `1 / width`, with a height of 1.
    """

    width: float = 0.2
    height: float = 0.75

    def _bump(self, u: jax.Array) -> jax.Array:
        return 1 / (1 + jnp.abs(u)) ** 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arctan(Surrogate):
    """A spike with the derivative `height / (1 + (x / width)**2)` (Fang et al. 2021).

    It is used as `Triangle` is.
    """

    width: float = 0.25
    height: float = 0.4

    def _bump(self, u: jax.Array) -> jax.Array:
        return 1 / (1 + u**2)
