"""Noise as a pure function of a seed, a stream, a step and a neuron's number."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p

from ranvier._matrices.generated.generator import seed_words
from ranvier._product import structure
from ranvier._runtime import placement, traced, units
from ranvier._runtime.arguments import MAX_NEURONS, as_array, check_shape, is_traced, whole
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.simulation import _draws
from ranvier.simulation._time import Clock

_MOST_MEAN = 2.0**40
# A known mean is taken to be at most one of these, so that changing it seldom changes the program.
_BOUNDS = (0.25, 3.0, _draws.SMALL_MEAN, _MOST_MEAN)


def _numbers(where: str, name: str, value: Any, verdicts: list[Any]) -> Any:
    """`value` as uint32. If it is traced and may not fit, `verdicts` gains where it does."""
    array = structure.integers(where, name, value)
    if not is_traced(array):
        structure.check_range(where, name, np.atleast_1d(array), 2**32)
    elif not np.can_cast(array.dtype, np.uint32):
        fits = (array >= 0) & (array <= min(2**32 - 1, jnp.iinfo(array.dtype).max))
        rule = "expected 0 <= value < 2**32."
        verdicts.append(traced.require(f"{where}: {name}", array, fits, rule))
    return array.astype(np.uint32)


def _threefry(*words: Any) -> Any:
    arrays = jnp.broadcast_arrays(*words)
    return threefry2x32_p.bind(*placement.vary(arrays, arrays))


def _words(where: str, seed: Any, clock: Clock, neurons: Any, stream: Any) -> tuple[Any, list[Any]]:
    """Two random uint32 for each neuron, and the verdicts on traced numbers."""
    verdicts: list[Any] = []
    if not isinstance(clock, Clock):
        raise DTypeError(f"{where}: clock is {clock!r}; expected a Clock.")
    check_shape(where, "clock", clock.low, ())
    if is_traced(neurons) and neurons.ndim == 0:
        raise DTypeError(
            f"{where}: neurons is one traced number; expected a count that is not traced, or an "
            "array of neurons' numbers. Make the count static; for one neuron, pass number[None]."
        )
    if np.ndim(neurons) == 0:
        ids = jnp.arange(whole(where, "neurons", neurons, 0, MAX_NEURONS), dtype=np.uint32)
    else:
        ids = _numbers(where, "neurons", neurons, verdicts)
    stream = _numbers(where, "stream", stream, verdicts)
    check_shape(where, "stream", stream, ())
    with jax.ensure_compile_time_eval():
        first, second = _threefry(*seed_words(where, seed), stream, stream ^ stream)
    # Under vmap, JAX's Threefry needs both counter words mapped if one is: hence the two zeros.
    step = clock.low ^ (ids ^ ids) if is_traced(neurons) else clock.low
    return _threefry(first, second ^ clock.high, step, ids), verdicts


def _judged(draws: jax.Array, verdicts: list[Any]) -> jax.Array:
    for is_good in verdicts:
        draws = traced.or_nan(is_good, draws)
    return draws


def normal(seed: Any, clock: Clock, neurons: Any, *, stream: Any = 0) -> jax.Array:
    """A standard normal float32 for each neuron.

    Args:
        seed: an integer of up to 64 bits, or a JAX key.
        clock: the step.
        neurons: how many there are; or an array of their numbers, to draw a part of a population.
        stream: from 0 to 2**32 - 1. Give each source of noise its own.

    All but a count of neurons may be traced.
    """
    (_, word), verdicts = _words("normal", seed, clock, neurons, stream)
    return _judged(_normal(word), verdicts)


@jax.jit
def _normal(word: jax.Array) -> jax.Array:
    return _draws.Draws().normal(word)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _counts(word: jax.Array, mean: jax.Array, has_small: bool, most: float) -> jax.Array:
    draws = _draws.Draws()
    if mean.ndim:
        mean = _draws.as_changing(jnp.broadcast_to(mean, word.shape), word)
    if not has_small:
        return draws.large_count(word, mean)
    small = draws.small_count(word, mean, min(most, _draws.SMALL_MEAN))
    if most <= _draws.SMALL_MEAN:
        return small
    return jnp.where(mean > _draws.SMALL_MEAN, draws.large_count(word, mean), small)


def _populations(mean: np.ndarray, word: jax.Array) -> np.ndarray | None:
    """Where each stretch of equal means starts, if there are only a few, and long ones.

    A CPU then works out a mean's distribution once and not for each neuron, with the same bits. On
    a GPU or across devices, the cuts would cost more than that saves.
    """
    if mean.ndim != 1 or word.ndim != 1 or placement.whole_network.value:
        return None
    starts = np.flatnonzero(np.diff(mean, prepend=np.float32(-1)))
    are_few = 0 < len(starts) <= min(16, mean.size // 2048)
    return starts if are_few and jax.default_backend() == "cpu" else None


def poisson(
    seed: Any, clock: Clock, neurons: Any, mean: Any, *, stream: Any = 0, at_most: float = 2.0**40
) -> jax.Array:
    """A Poisson count for each neuron, as a float32. It is independent of `normal`.

    Args:
        seed, clock, neurons, stream: as for `normal`.
        mean: the expected events in this step, the rate times dt. One for all, or one each.
        at_most: a bound on `mean`. A low one makes a traced mean cheaper, and changes no count.

    A mean that is negative, NaN or above the bound is refused.
    """
    where = "poisson"
    (word, _), verdicts = _words(where, seed, clock, neurons, stream)
    at_most = units.in_unit(at_most, None, f"{where}: at_most", "Multiply a rate by dt.")
    if is_traced(at_most) or np.ndim(at_most) or not 0 <= at_most <= _MOST_MEAN:
        raise ValueError(f"{where}: at_most is {at_most}; expected an untraced number to 2**40.")
    bound = np.float32(at_most)
    mean = units.in_unit(mean, None, f"{where}: mean", "Multiply a rate by dt.")
    is_known = not is_traced(*jax.tree.leaves(mean))
    convert: Any = np.asarray if is_known else as_array
    mean = convert(mean)
    if jnp.iscomplexobj(mean) or not jnp.issubdtype(mean.dtype, jnp.number):
        raise DTypeError(f"{where}: mean has type {mean.dtype}; expected real numbers.")
    if mean.ndim > word.ndim or any(
        n not in (1, size) for n, size in zip(mean.shape[::-1], word.shape[::-1], strict=False)
    ):
        raise ShapeError(f"{where}: mean has shape {mean.shape}; expected () or {word.shape}.")
    with np.errstate(over="ignore"):
        mean = mean.astype(np.float32).reshape(() if mean.size == 1 else mean.shape)
    is_good = (mean >= 0) & (mean <= bound)
    rule = f"expected 0 to {at_most:g} a step."
    if not is_known:
        counts = _counts(word, jax.lax.stop_gradient(mean), True, float(bound))
        return _judged(counts, [*verdicts, traced.require(f"{where}: mean", mean, is_good, rule)])
    if not is_good.all():
        at = int(np.argmin(is_good))
        name = f"mean[{at}]" if mean.ndim else "mean"
        raise ValueError(f"{where}: {name} is {mean.flat[at]}; {rule}")
    most = next(limit for limit in _BOUNDS if mean.max(initial=0) <= limit)
    has_small = bool((mean <= _draws.SMALL_MEAN).any())
    if (starts := _populations(mean, word)) is None:
        return _judged(_counts(word, mean, has_small, most), verdicts)
    parts = zip(jnp.split(word, starts[1:]), mean[starts], strict=True)
    return _judged(jnp.concatenate([_counts(*part, has_small, most) for part in parts]), verdicts)
