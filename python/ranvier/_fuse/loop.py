"""The primitive that stands in for a `scan` equation, and its rules.

Each rule applies JAX's own to the `scan`. Batching then fuses the result again.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad, batching

from ranvier._fuse import checks
from ranvier._fuse.program import Program
from ranvier._fuse.replay import replay
from ranvier._fuse.translate import Role, ShardedBatchError, roles_of, translate
from ranvier._runtime import backends, placement, trials
from ranvier._runtime.errors import (
    CompilationError,
    KernelLoadError,
    KernelToolchainError,
    UnsupportedOperationError,
)
from ranvier._runtime.jax_private import Primitive

# What `fallback=True` takes as a reason to run `lax.scan`.
CANNOT_FUSE = (UnsupportedOperationError, KernelToolchainError, CompilationError, KernelLoadError)


@dataclasses.dataclass(frozen=True)
class Loop:
    """A `scan` equation. Its operands are constants, carries and sliced arrays, in that order."""

    step: Any
    roles: tuple[Role, ...]
    results: tuple[Any, ...]
    length: int
    reverse: bool
    unroll: Any
    fallback: bool
    equation: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, equation: Any, fallback: bool) -> "Loop":
        params = equation.params
        results = tuple(var.aval for var in equation.outvars)
        options = (params["length"], params["reverse"], params["unroll"], fallback)
        return cls(params["jaxpr"], roles_of(equation), results, *options, equation)

    @property
    def program(self) -> Program:
        return _translate(self.step, self.roles)

    def as_scan(self, *args: Any) -> Any:
        return self.equation.primitive.bind(*args, **self.equation.params)

    def decline(self, error: Exception, args: Sequence[Any]) -> Any:
        """Falls back if that is allowed, and raises `error` if not."""
        if not (self.fallback or isinstance(error, ShardedBatchError)):
            remedy = "Pass fallback=True to run lax.scan where the loop cannot be fused."
            error.args = (f"{error.args[0]} {remedy}", *error.args[1:])
            raise error
        backends._say_once(f"fused_scan runs lax.scan instead, which is slower: {error.args[0]}")
        return self.as_scan(*args)

    def __repr__(self) -> str:
        return f"{self.length} steps"


_translate = functools.lru_cache(maxsize=16)(translate)


def scans_of(jaxpr: Any) -> list[Any]:
    found = [equation for equation in jaxpr.eqns if equation.primitive.name == "scan"]
    if not found:
        raise UnsupportedOperationError(
            f"fused_scan does not know how JAX {jax.__version__} traces a scan; upgrade Ranvier."
        )
    return found


def trace(function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """The closed jaxpr of a function that calls `lax.scan`, and its result's structure."""
    with jax.disable_jit(False):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    return closed, jax.tree.structure(shapes)


def call_fused(function: Callable[..., Any], args: Sequence[Any], fallback: bool) -> Any:
    """`function(*args)`, with its scan fused."""
    closed, tree = trace(function, *args)
    scans = scans_of(closed.jaxpr)

    def fuse(equation: Any, operands: list[Any]) -> Any:
        is_scan = any(equation is scan for scan in scans)
        return _bind(Loop.of(equation, fallback), operands) if is_scan else None

    results = replay(closed, closed.consts, jax.tree.leaves(args), fuse)
    return jax.tree.unflatten(tree, map(jax.numpy.asarray, results))


def _bind(loop: Loop, args: Sequence[Any]) -> Any:
    # Translated now, so that a step with effects never hides inside the primitive.
    try:
        _ = loop.program
        must_wait = checks.must_wait(loop)
    except UnsupportedOperationError as error:
        return loop.decline(error, args)
    if must_wait:
        return checks.after_the_loop(loop, args, call_fused)
    call = functools.partial(_loop_p.bind, loop=loop)
    return trials.split(call, args, name="fused_scan", plain=loop.as_scan)


def _aliases(loop: Loop, args: Sequence[Any]) -> dict[int, int]:
    """The carries whose memory their results may take, so that a call does not copy them.

    XLA may hand over one buffer for two equal operands, even if one is changed in place. So a
    carry that could equal an operand which is only read keeps memory of its own.
    """
    kinds = [(x.size, x.dtype) for x in map(jax.typeof, args)]
    carries = [k for k, role in enumerate(loop.roles) if role == Role.CARRY]
    only_read = {kind for k, kind in enumerate(kinds) if k not in carries}
    return {k: result for result, k in enumerate(carries) if kinds[k] not in only_read}


def _lower(platform: str | None, *args: Any, loop: Loop) -> Any:
    program = loop.program
    try:
        target, scratch_bytes = program.prepare(platform)
    except CANNOT_FUSE as error:
        return loop.decline(error, args)
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in loop.results]
    results.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    args = (*args, *program.constants)
    settings = np.array([loop.length, loop.reverse], np.int64)
    with jax.enable_x64():  # Types were fixed when the step was traced; none may be narrowed now.
        call = jax.ffi.ffi_call(target, results, input_output_aliases=_aliases(loop, args))
        return call(*args, program=program.words, loop=settings)[:-1]


def _scan_of(loop: Loop, args: Sequence[Any], chosen: Sequence[int]) -> Callable[..., Any]:
    """`lax.scan` as a function of some of its arguments."""

    def scan(*values: Any) -> Any:
        replaced = dict(zip(chosen, values, strict=True))
        return loop.as_scan(*(replaced.get(k, x) for k, x in enumerate(args)))

    return scan


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, loop: Loop) -> tuple[Any, Any]:
    moving = [
        k
        for k, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero) and jax.typeof(tangent).dtype != jax.dtypes.float0
    ]

    scan = _scan_of(loop, primals, moving)
    return jax.jvp(scan, [primals[k] for k in moving], [tangents[k] for k in moving])


def _transpose(cotangents: Sequence[Any], *args: Any, loop: Loop) -> list[Any]:
    linear = [k for k, x in enumerate(args) if ad.is_undefined_primal(x)]
    zeros = [ad.instantiate_zeros(ad.Zero(args[k].aval)) for k in linear]
    _, pullback = jax.vjp(_scan_of(loop, args, linear), *zeros)
    pulled = pullback([ad.instantiate_zeros(cotangent) for cotangent in cotangents])
    found = dict(zip(linear, pulled, strict=True))
    return [found.get(k) for k in range(len(args))]


def _batch(args: Sequence[Any], axes: Sequence[Any], *, loop: Loop) -> tuple[Any, Any]:
    results = call_fused(jax.vmap(loop.as_scan, tuple(axes)), args, loop.fallback)
    return results, [0] * len(results)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(loop: Loop, *args: Any) -> Any:
    return _loop_p.bind(*args, loop=loop)


def _run_eagerly(*args: Any, loop: Loop) -> Any:
    with jax.disable_jit(False):
        return _compiled(loop, *args)


_loop_p = Primitive("ranvier_fused_scan")
_loop_p.multiple_results = True
_loop_p.def_impl(_run_eagerly)
_loop_p.def_abstract_eval(lambda *avals, loop: placement.on_mesh_of(avals, loop.results))
backends.register(_loop_p, _lower)
ad.primitive_jvps[_loop_p] = _jvp
ad.primitive_transposes[_loop_p] = _transpose
batching.primitive_batchers[_loop_p] = _batch
