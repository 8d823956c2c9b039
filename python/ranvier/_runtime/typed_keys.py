"""JAX's typed keys of random numbers. The engine sees their words, along one more axis."""

from typing import Any

import jax


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def words(x: Any) -> Any:
    """Of a key. Any other array stays."""
    return jax.random.key_data(x) if hasattr(x, "dtype") and is_key(x) else x


def typed(x: Any, aval: Any) -> Any:
    """Undoes `words`."""
    return jax.random.wrap_key_data(x, dtype=aval.dtype) if is_key(aval) else x


def type_of_words(aval: Any) -> Any:
    if not is_key(aval):
        return aval
    return jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
