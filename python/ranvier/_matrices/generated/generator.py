"""From a user's probability and seed to the engine's generator. `where` names the caller."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import units
from ranvier._runtime.arguments import is_traced
from ranvier._runtime.errors import DTypeError, ShapeError


def _scalar(where: str, name: str, value: Any, kinds: tuple[Any, ...], expected: str) -> Any:
    """A 0-d array, which is NumPy's unless it is traced."""
    value = units.in_unit(value, None, f"{where}: {name}")
    array = value if is_traced(value) else np.asarray(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in kinds):
        raise DTypeError(f"{where}: {name} is {value!r}; expected {expected}.")
    if array.size != 1:
        raise ShapeError(
            f"{where}: {name} has shape {array.shape}; expected one value. Use jax.vmap for more."
        )
    return array.reshape(())


def probability(where: str, prob: Any) -> Any:
    """`prob` as a float32. The kernels check a traced one."""
    array = _scalar(where, "prob", prob, (jnp.floating, jnp.integer), "a number from 0 to 1")
    if is_traced(array):
        return jax.lax.stop_gradient(array).astype(np.float32)
    with np.errstate(over="ignore"):
        rounded = array.astype(np.float32)
    if not 0 <= rounded <= 1:
        raise ValueError(f"{where}: prob is {array}; expected a probability from 0 to 1.")
    return rounded


def seed_words(where: str, seed: Any) -> tuple[Any, Any]:
    """The seed's low and high uint32."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            seed = jax.random.key_data(seed)
    if getattr(seed, "shape", None) == (2,) and seed.dtype == np.uint32:
        high, low = seed if is_traced(seed) else np.asarray(seed)
        return low, high
    expected = "an integer from -2**63 to 2**64 - 1, or a JAX key of two words"
    array = _scalar(where, "seed", seed, (jnp.integer,), expected)
    if not is_traced(array):
        high, low = divmod(int(array) % 2**64, 2**32)
        return np.uint32(low), np.uint32(high)
    high = array >> 32 if array.dtype.itemsize == 8 else -(array < 0).astype(np.int32)
    return array.astype(np.uint32), high.astype(np.uint32)


def seed_leaf(where: str, seed: Any) -> Any:
    """`seed` in a form that jit cannot narrow. None draws one."""
    if seed is None:
        return int(np.random.randint(2**31))
    low, high = seed_words(where, seed)
    if isinstance(seed, jax.Array) or (
        np.size(seed) == 1 and -(2**31) <= np.ravel(seed)[0] < 2**31
    ):
        return seed
    return np.array([high, low], np.uint32)


def generator_of(where: str, prob: Any, seed: Any) -> Any:
    """Three uint32: the seed's words and the probability's bits. NumPy's, unless it is traced."""
    words = *seed_words(where, seed), probability(where, prob).view(np.uint32)
    if not is_traced(*words):
        return np.stack(words)
    # Unlike a stack, this lets vmap shard one word and not the others.
    place = jnp.arange(3)
    return jnp.where(place == 0, words[0], jnp.where(place == 1, words[1], words[2]))


def refuse_bad(generator: Any, weights: jax.Array) -> jax.Array:
    """`weights`, or NaN if a traced probability is bad and the kernels cannot raise."""
    if not is_traced(generator):
        return weights
    bits = generator[2]
    return jnp.where((bits <= 0x3F800000) | (bits == np.uint32(1 << 31)), weights, jnp.nan)
