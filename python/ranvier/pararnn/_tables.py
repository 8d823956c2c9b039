"""The nonlinearities and initialisers of the cells, by name."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from ranvier.pararnn._engine import Array

Function = Callable[[Any], Array]
Shape = tuple[int, ...]
Entry = TypeVar("Entry")


def _with_derivative(function: Function) -> tuple[Function, Function]:
    def derivative(x: Any) -> Array:
        x = jnp.asarray(x, jnp.result_type(float, x))
        return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    return function, derivative


# In the order of the engine's Activation.
FUNCTIONS: dict[str, Function] = {
    "identity": jnp.asarray,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "selu": jax.nn.selu,
    "elu": jax.nn.elu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "half_sigmoid": lambda x: jax.nn.sigmoid(x) / 2,
    "exp": jnp.exp,
    "softplus": jax.nn.softplus,
}
NONLINEARITIES = {name: _with_derivative(function) for name, function in FUNCTIONS.items()}
NATIVE_CODES = {function: code for code, function in enumerate(FUNCTIONS.values())}


def _uniform(key: Array, shape: Shape, low: float, high: float | None = None) -> Array:
    low, high = (-low, low) if high is None else (low, high)
    return jax.random.uniform(key, shape, minval=low, maxval=high)


def _cut_normal(key: Array, shape: Shape, sd: float, bound: float) -> Array:
    return sd * jax.random.truncated_normal(key, -bound / sd, bound / sd, shape)


def _first_row(row: Callable[[Array, Shape], Any]) -> Callable[..., Array]:
    return lambda key, shape, n, m: jnp.zeros(shape).at[0].set(row(key, shape[1:]))


def _ramp(start: float, stop: float) -> Callable[..., Array]:
    return _first_row(lambda _, s: jnp.linspace(start, stop, math.prod(s)).reshape(s))


def _with_fans(draw: Callable[..., Array]) -> Callable[..., Array]:
    def initializer(key: Array, shape: Shape, fan_in: int = 1, fan_out: int | None = None) -> Array:
        if not fan_in > 0 or (fan_out is not None and not fan_out > 0):
            raise ValueError(f"initialize: the fans must be above 0, got {fan_in} and {fan_out}.")
        return draw(key, tuple(shape), fan_in, fan_out or fan_in)

    return initializer


# Users store seeds, so no entry's draws may change. n and m are the fans in and out.
_DRAWS: dict[str, Callable[..., Array]] = {
    "xavier_uniform": lambda key, shape, n, m: _uniform(key, shape, math.sqrt(6 / (n + m))),
    "kaiming_uniform": lambda key, shape, n, m: _uniform(key, shape, math.sqrt(3 / n)),
    "uniform": lambda key, shape, n, m: _uniform(key, shape, 0.9),
    "gazillion": lambda key, shape, n, m: _uniform(key, shape, -9e4, 9e5),
    "xlstm": lambda key, shape, n, m: 2 / math.sqrt(5 * n) * jax.random.normal(key, shape),
    "xavier_gaussian": lambda key, shape, n, m: _cut_normal(key, shape, 1 / math.sqrt(n), 0.9),
    "small_gaussian": lambda key, shape, n, m: _cut_normal(key, shape, 0.01, 0.02),
    "negative_exponential": lambda key, shape, n, m: jnp.exp(-_uniform(key, shape, 0, 8)),
    "negative_exponential_mamba": lambda key, shape, n, m: jnp.exp(-_uniform(key, shape, 1, 16)),
    "zero": lambda key, shape, n, m: jnp.zeros(shape),
    "constant_zero": lambda key, shape, n, m: jnp.zeros(shape),
    "bias_uniform": _first_row(lambda key, shape: _uniform(key, shape, 0.9)),
    "bias_linspace": _ramp(3, 6),
    "bias_minus_linspace": _ramp(0, -1),
    "bias_minus_linspace_small": _ramp(0, -1),
    "bias_constant_1": _first_row(lambda key, shape: 1),
    "bias_constant_minus_1": _first_row(lambda key, shape: -1),
    "bias_constant_2": _first_row(lambda key, shape: 2),
}
INITIALIZERS = {name: _with_fans(draw) for name, draw in _DRAWS.items()}


def _look_up(table: Mapping[str, Entry], kind: str, name: str) -> Entry:
    if not isinstance(name, str) or name not in table:
        raise KeyError(f"There is no {kind} {name!r}. Choose among {', '.join(table)}.")
    return table[name]


def get_nonlinearity(name: str) -> tuple[Function, Function]:
    """An elementwise function and its derivative, each of the same argument."""
    return _look_up(NONLINEARITIES, "nonlinearity", name)


def initialize(
    name: str, key: Array, shape: Shape, fan_in: int = 1, fan_out: int | None = None
) -> Array:
    """Draws an array with one of `INITIALIZERS`. `fan_out` is `fan_in` by default."""
    return _look_up(INITIALIZERS, "initializer", name)(key, shape, fan_in, fan_out)
