"""The primitive that stands in for a `scan` equation, and its rules but for derivatives.

Each rule applies JAX's own to the `scan`, and fuses the result again.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import batching
from jax.interpreters import partial_eval as pe

from ranvier._fuse import checks, shares
from ranvier._fuse.program import Program
from ranvier._fuse.replay import replay
from ranvier._fuse.translate import Role, ShardedBatchError, by_role, roles_of, translate
from ranvier._runtime import backends, placement, trials
from ranvier._runtime.errors import (
    CompilationError,
    KernelLoadError,
    KernelToolchainError,
    UnsupportedOperationError,
)
from ranvier._runtime.jax_private import Primitive
from ranvier._runtime.memory import device_memory

# What `fallback=True` takes as a reason to run `lax.scan`.
CANNOT_FUSE = (UnsupportedOperationError, KernelToolchainError, CompilationError, KernelLoadError)

# True within a function that `fuse` has wrapped. It is part of jit's keys.
fuses_scans = jax.make_user_context(False)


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
    is_derivative: bool
    equation: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, equation: Any, fallback: bool, is_derivative: bool = False) -> "Loop":
        params = equation.params
        results = tuple(var.aval for var in equation.outvars)
        options = (params["length"], params["reverse"], params["unroll"], fallback, is_derivative)
        return cls(params["jaxpr"], roles_of(equation), results, *options, equation)

    @property
    def name(self) -> str:
        return "The derivative of a fused loop" if self.is_derivative else "fused_scan"

    @property
    def program(self) -> Program:
        return _translate(self.step, self.roles, self.is_derivative)

    def as_scan(self, *args: Any) -> Any:
        with fuses_scans(False):
            return self.equation.primitive.bind(*args, **self.equation.params)

    def decline(self, error: Exception, args: Sequence[Any]) -> Any:
        """Falls back if that is allowed, and raises `error` if not."""
        if not (self.fallback or isinstance(error, ShardedBatchError)):
            remedy = "Pass fallback=True to run lax.scan where the loop cannot be fused."
            error.args = (f"{error.args[0]} {remedy}", *error.args[1:])
            raise error
        backends._say_once(f"{self.name} runs lax.scan instead, which is slower: {error.args[0]}")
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
    in_step = placement.in_fused_step(jax.device_count() > 1)
    with jax.disable_jit(False), fuses_scans(False), in_step:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    return closed, jax.tree.structure(shapes)


def call_fused(
    function: Callable[..., Any], args: Sequence[Any], fallback: bool, is_derivative: bool = False
) -> Any:
    """`function(*args)`, with its scans fused."""
    closed, tree = trace(function, *args)
    scans = scans_of(closed.jaxpr)

    def fuse(equation: Any, operands: list[Any]) -> Any:
        is_scan = any(equation is scan for scan in scans)
        return _bind(Loop.of(equation, fallback, is_derivative), operands) if is_scan else None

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
    return loop_p.bind(*args, loop=loop)


def _aliases(args: Sequence[Any], carries: Sequence[int]) -> dict[int, int]:
    """The carries whose memory their results may take, so that a call does not copy them.

    XLA may hand over one buffer for two equal operands, even if one is changed in place. So a
    carry that could equal an operand which is only read keeps memory of its own.
    """
    kinds = [(x.size, x.dtype) for x in map(jax.typeof, args)]
    only_read = {kind for k, kind in enumerate(kinds) if k not in carries}
    return {k: result for result, k in enumerate(carries) if kinds[k] not in only_read}


def check_room(needed: int) -> None:
    memory = device_memory() * (1 if jax.default_backend() == "cpu" else jax.device_count())
    if needed > memory:
        raise MemoryError(
            f"The gradient of a fused loop needs {needed / 1e9:,.1f} GB for its steps, and there "
            f"are {memory / 1e9:,.1f} GB. Sum what the loss needs in the carry instead of "
            "returning it from each step, or take fewer trials or steps at a time."
        )


def _call(
    platform: str | None,
    loop: Loop,
    program: Program,
    args: Sequence[Any],
    carries: Sequence[int],
    results: Sequence[Any],
) -> Any:
    target, scratch_bytes = program.prepare(platform)
    if loop.is_derivative:
        check_room(sum(x.size * x.dtype.itemsize for x in (*args, *results)) + scratch_bytes)
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    types.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    settings = np.array([loop.length, loop.reverse], np.int64)
    with jax.enable_x64():  # Types were fixed when the step was traced; none may be narrowed now.
        call = jax.ffi.ffi_call(target, types, input_output_aliases=_aliases(args, carries))
        return call(*args, program=program.words, loop=settings)[:-1]


def _lower(platform: str | None, *args: Any, loop: Loop) -> Any:
    program = loop.program
    carries = [k for k, role in enumerate(loop.roles) if role == Role.CARRY]
    try:
        return _call(platform, loop, program, (*args, *program.constants), carries, loop.results)
    except CANNOT_FUSE as error:
        return loop.decline(error, args)


def _lower_spread(platform: str | None, *args: Any, loop: Loop) -> Any:
    whole = functools.partial(loop_p.bind, loop=loop)
    one = shares.find_trials(loop.program, by_role(loop.roles, args)[1])
    if one is None:
        return shares.gathered(loop.name, loop, args, whole)
    # Once XLA has cut the arrays it is too late to fall back, so the likeliest share is built now.
    likeliest: Any = shares.share_of(
        loop.program, one.trials, math.gcd(one.trials, jax.device_count())
    )
    try:
        likeliest.program.prepare(platform)
    except CANNOT_FUSE as error:
        return loop.decline(error, args)
    run = functools.partial(_call, platform, loop)
    return shares.spread(loop.name, loop, args, whole, run, one)


def _drop_unused(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """Later releases of JAX pass more before the equation."""
    *more, equation = rest
    loop = equation.params["loop"]
    rule: Any = pe.dce_rules[loop.equation.primitive]
    needed, scan = rule(used, *more, loop.equation)
    if scan is None or not scan.outvars:
        return [False] * len(equation.invars), None
    if len(scan.invars) == len(equation.invars) and len(scan.outvars) == len(equation.outvars):
        return needed, equation
    own = dict(zip(loop.equation.outvars, equation.outvars, strict=True))
    return needed, equation.replace(
        invars=[x for x, is_needed in zip(equation.invars, needed, strict=True) if is_needed],
        outvars=[own[x] for x in scan.outvars],
        params={"loop": Loop.of(scan, loop.fallback, loop.is_derivative)},
    )


def _batch(args: Sequence[Any], axes: Sequence[Any], *, loop: Loop) -> tuple[Any, Any]:
    def mapped(*args: Any) -> Any:
        scan = jax.vmap(loop.as_scan, tuple(axes))
        return call_fused(scan, args, loop.fallback, loop.is_derivative)

    out_axes = [0] * len(loop.results)
    dims = map(trials.mapped_along, (axes, out_axes))
    return trials.split(mapped, args, *dims, name=loop.name, is_loop=True), out_axes


@functools.partial(jax.jit, static_argnums=0)
def _compiled(loop: Loop, *args: Any) -> Any:
    return loop_p.bind(*args, loop=loop)


def _run_eagerly(*args: Any, loop: Loop) -> Any:
    with jax.disable_jit(False):
        return _compiled(loop, *args)


loop_p = Primitive("ranvier_fused_scan")
loop_p.multiple_results = True
loop_p.def_impl(_run_eagerly)
loop_p.def_abstract_eval(lambda *avals, loop: placement.on_mesh_of(avals, loop.results))
backends.register(loop_p, _lower, _lower_spread)
pe.dce_rules[loop_p] = _drop_unused
batching.primitive_batchers[loop_p] = _batch
