"""The JAX primitive under users' kernels and the built-in operators."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import batching
from jax.tree_util import PyTreeDef

from ranvier._runtime import placement, trials
from ranvier._runtime.jax_private import Primitive
from ranvier._runtime.rules import general_batching_rule

Avals = tuple[ShapedArray, ...]

_WIDE = frozenset(map(np.dtype, ("float64", "int64", "uint64", "complex128")))


def keeping_types(values: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """64-bit mode, if any of the JAX arrays or abstract values has such a type.

    A call that was traced in `jax.enable_x64()` may be batched, differentiated or lowered after
    that context has ended.
    """
    typed = (x for x in values if isinstance(x, jax.Array | ShapedArray))
    if jax.enable_x64.value or not any(x.dtype in _WIDE for x in typed):
        return contextlib.nullcontext()
    return jax.enable_x64()


def _has_shape_and_dtype(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def flatten_outs(outs: Any, caller: str) -> tuple[Avals, PyTreeDef]:
    """The shapes and types that a pytree of outputs describes, and its structure."""
    leaves, tree = jax.tree.flatten(outs, is_leaf=_has_shape_and_dtype)
    if not leaves or not all(map(_has_shape_and_dtype, leaves)):
        raise TypeError(
            f"{caller}: `outs` must hold at least one object with `shape` and `dtype`, such as "
            f"jax.ShapeDtypeStruct((3,), jnp.float32), and nothing else; got {outs!r}."
        )
    avals = tuple(
        ShapedArray(tuple(leaf.shape), jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves
    )
    for aval in avals:
        if any(isinstance(extent, int) and extent < 0 for extent in aval.shape):
            raise ValueError(f"{caller}: an output cannot have the shape {aval.shape}.")
    return avals, tree


def describe(arrays: Sequence[Any]) -> str:
    """Types and shapes for a message: `(float32[3], int32[])`."""
    each = (f"{array.dtype}[{','.join(map(str, array.shape))}]" for array in arrays)
    return f"({', '.join(each)})"


def vary_alike(args: Sequence[Any]) -> Sequence[Any]:
    """Marks each input as varying wherever another does."""
    return placement.vary(args, args)


class KernelPrimitive(Primitive):
    """A primitive whose results are those that its `outs` parameter describes.

    It runs eagerly, batches by looping and works in `shard_map`; its owner adds the lowering.
    """

    multiple_results = True
    # `trace_on_cpu(*arrays, **params)` traces what a CPU runs, for a fused loop to take it in.
    trace_on_cpu: Callable[..., Sequence[Any]] | None = None

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._was_used = False
        self._compiled = jax.jit(self._bind_static, static_argnums=0)
        self.def_impl(self._run_eagerly)
        self.def_outputs(lambda *avals, outs, **params: outs)
        rule = functools.partial(general_batching_rule, self)
        batching.primitive_batchers[self] = trials.split_rule(name, rule)

    def bind(self, *args: Any, **params: Any) -> Any:
        self._was_used = True
        with keeping_types((*args, *params.get("outs", ()))):
            return super().bind(*vary_alike(args), **params)

    def call(self, ins: Sequence[Any], **params: Any) -> Sequence[jax.Array]:
        """Binds the primitive to what a user passed."""
        for name, value in params.items():
            try:
                hash(value)
            except TypeError as error:
                raise TypeError(
                    f"{self.name}: keyword {name!r} is static, so it must be hashable, but got a "
                    f"{type(value).__name__}. Use a tuple, or pass arrays positionally."
                ) from error
        return self.bind(
            *(x if isinstance(x, jax.Array) else jnp.asarray(x) for x in ins), **params
        )

    def def_outputs(self, rule: Any) -> None:
        """Sets `rule(*input_avals, **params)`, which gives each result's shape and type."""

        def abstract_eval(*avals: Any, **params: Any) -> list[ShapedArray]:
            where: dict[str, Any] = {}
            if varying := placement.varying_axes(avals):
                mesh = next(a.sharding.mesh for a in avals if a.manual_axis_type.varying)
                where["sharding"] = jax.NamedSharding(mesh, jax.P())
                where["manual_axis_type"] = jax.sharding.ManualAxisType(varying=varying)
            outs, _ = flatten_outs(rule(*avals, **params), self.name)
            results = [ShapedArray(out.shape, out.dtype, **where) for out in outs]
            return placement.on_mesh_of(avals, results)

        self.def_abstract_eval(abstract_eval)
        self.forget_programs()

    def forget_programs(self) -> None:
        """Makes a changed kernel or rule take effect. JAX can only forget all programs at once."""
        if self._was_used:
            jax.clear_caches()

    def _bind_static(self, params: tuple[tuple[str, Any], ...], *args: Any) -> Any:
        return self.bind(*args, **dict(params))

    def _run_eagerly(self, *args: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return self._compiled(tuple(sorted(params.items())), *args)
