"""What Ranvier takes from JAX by another way than its documented one."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax._src import checkify, config, dispatch, source_info_util
from jax._src.checkify import checkify_jaxpr
from jax._src.core import jaxprs_in_params
from jax._src.interpreters import partial_eval
from jax._src.random import core as samplers
from jax._src.random import prng
from jax._src.source_info_util import user_context

if TYPE_CHECKING:
    from jax.extend.core import Primitive
else:
    # The same class, as `jaxprs_in_params` and `user_context` are the same functions. Importing
    # jax.extend also imports Pallas, which slows `import ranvier`.
    Primitive = type(jax.lax.sin_p)

__all__ = [
    "Primitive",
    "checkify_jaxpr",
    "checkify_rules",
    "frames_of",
    "is_being_linearized",
    "jaxprs_in_params",
    "lower_with_devices",
    "random_definition",
    "user_context",
    "without_varying_types",
]


def lower_with_devices(primitive: Primitive) -> None:
    """Lets a lowering use `custom_partitioning`. Without this, sharded trials are gathered."""
    if hasattr(dispatch, "prim_requires_devices_during_lowering"):
        dispatch.prim_requires_devices_during_lowering.add(primitive)


def without_varying_types() -> Any:
    """A context in which `shard_map` neither tracks nor checks what varies between devices."""
    return config._check_vma(False)


def checkify_rules() -> dict[Any, Callable[..., Any]]:
    """By primitive. `checkify` does not look into one that has none."""
    return checkify.error_checks


def frames_of(source_info: Any) -> list[Any]:
    """The calls that led to an equation, from the innermost on, with their lines and columns."""
    traceback = source_info.traceback
    frames = zip(*traceback.raw_frames(), strict=True) if traceback else ()
    return [source_info_util.raw_frame_to_frame(*frame) for frame in frames]


def random_definition(equation: Any, key: Any) -> Callable[..., Any] | None:
    """What JAX lowers a primitive of `jax.random` to, as a function of its keys' words.

    `key` is the abstract value of the keys that it takes, or else makes.
    """
    name, params = equation.primitive.name, dict(equation.params)
    if key is None or params.pop("out_sharding", None) is not None:
        return None
    if name == "random_poisson" and (draw := getattr(samplers, "_poisson_impl_local", None)):
        return lambda words, mean: draw(
            jax.random.wrap_key_data(words, dtype=key.dtype), mean, **params
        )
    if (function := getattr(prng, f"{name}_impl_base", None)) is None:
        return None
    if name == "random_seed":
        return functools.partial(function, **params)
    where = key.shape if name == "random_fold_in" else key.ndim
    return lambda *args: function(key.dtype._impl, *args, where, **params)


def is_being_linearized(tangent: Any) -> bool:
    """Whether a JVP rule that got this tangent serves reverse mode. Only speed may depend on it."""
    return isinstance(tangent, partial_eval.JaxprTracer)
