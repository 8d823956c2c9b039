"""The primitive that stands in for a `scan`, and its rules but for vmap, derivatives and lowering.

Each rule applies JAX's own to the `scan`, and fuses the result again.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import partial_eval as pe

from ranvier._fuse import automatic, callbacks, checks, costs
from ranvier._fuse.program import Program
from ranvier._fuse.replay import replay
from ranvier._fuse.roles import Role, by_role, roles_of
from ranvier._fuse.translate import ShardedBatchError, translate
from ranvier._runtime import backends, placement, typed_keys
from ranvier._runtime.errors import (
    CompilationError,
    KernelLoadError,
    KernelToolchainError,
    UnsupportedOperationError,
)
from ranvier._runtime.jax_private import Primitive, checkify_rules

# What `fallback=True` takes as a reason to run `lax.scan`.
CANNOT_FUSE = (UnsupportedOperationError, KernelToolchainError, CompilationError, KernelLoadError)

# True within a function that `fuse` has wrapped. It is part of jit's keys.
fuses_scans = jax.make_user_context(False)


@dataclasses.dataclass(frozen=True)
class Mode:
    """How much the user wants a loop fused."""

    may_fall_back: bool
    # Where a script has the loop, if nobody asked to fuse it. It then is only if that pays.
    unasked_at: str = ""
    # Of the whole loop, if this is a chunk of it.
    steps: int = 0


@dataclasses.dataclass(frozen=True)
class Loop:
    """A `scan` equation. Its operands are constants, carries and sliced arrays, in that order."""

    step: Any
    roles: tuple[Role, ...]
    results: tuple[Any, ...]
    length: int
    reverse: bool
    unroll: Any
    mode: Mode
    is_derivative: bool
    equation: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, equation: Any, mode: Mode, is_derivative: bool = False) -> "Loop":
        params = equation.params
        results = tuple(var.aval for var in equation.outvars)
        options = (params["length"], params["reverse"], params["unroll"], mode, is_derivative)
        return cls(params["jaxpr"], roles_of(equation), results, *options, equation)

    @property
    def name(self) -> str:
        return "The derivative of a fused loop" if self.is_derivative else "fused_scan"

    @property
    def mode_of_chunks(self) -> Mode:
        return dataclasses.replace(self.mode, steps=max(self.mode.steps, self.length))

    @property
    def mode_of_derivatives(self) -> Mode:
        return dataclasses.replace(self.mode_of_chunks, may_fall_back=True)

    @functools.cached_property
    def program(self) -> Program:
        return _translate(self.step, self.roles, self.is_derivative)

    def as_scan(self, *args: Any) -> Any:
        with fuses_scans(False):
            return self.equation.primitive.bind(*args, **self.equation.params)

    def decline(self, error: Exception, args: Sequence[Any]) -> Any:
        """Falls back if that is allowed, and raises `error` if not."""
        if not (self.mode.may_fall_back or isinstance(error, ShardedBatchError)):
            remedy = "Pass fallback=True to run lax.scan where the loop cannot be fused."
            error.args = (f"{error.args[0]} {remedy}", *error.args[1:])
            raise error
        if self.mode.unasked_at:
            reason = str(error.args[0]).partition("\n")[0].replace("fused_scan", "it", 1)
            automatic.say_left(self.mode.unasked_at, reason)
        else:
            backends.say_once(
                f"{self.name} runs lax.scan instead, which is slower: {error.args[0]}"
            )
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
    function: Callable[..., Any], args: Sequence[Any], mode: Mode, is_derivative: bool = False
) -> Any:
    """`function(*args)`, with its scans fused."""
    closed, tree = trace(function, *args)
    scans = scans_of(closed.jaxpr)

    def fuse(equation: Any, operands: list[Any]) -> Any:
        is_scan = any(equation is scan for scan in scans)
        return bind(Loop.of(equation, mode, is_derivative), operands) if is_scan else None

    results = replay(closed, closed.consts, jax.tree.leaves(args), fuse)
    return jax.tree.unflatten(tree, map(jax.numpy.asarray, results))


def _bind_words(loop: Loop, args: Sequence[Any]) -> Any:
    """The same loop, with the words of its keys for operands and results."""
    avals = by_role(loop.roles, [x.aval for x in loop.equation.invars])

    def scan(constants: Any, init: Any, xs: Any) -> Any:
        def step(carry: Any, x: Any) -> Any:
            typed = jax.tree.map(typed_keys.typed, [constants, carry, x], avals)
            results = replay(loop.step, loop.step.consts, jax.tree.leaves(typed), lambda *_: None)
            words = list(map(typed_keys.words, results))
            return words[: len(init)], words[len(init) :]

        last, ys = jax.lax.scan(step, init, xs, loop.length, loop.reverse, loop.unroll)
        return [*last, *ys]

    words = by_role(loop.roles, list(map(typed_keys.words, args)))
    results = call_fused(scan, words, loop.mode, loop.is_derivative)
    return list(map(typed_keys.typed, results, loop.results))


def without_callbacks(loop: Loop) -> Loop:
    """The loop that is fused in its place, which only notes their operands."""
    if not callbacks.are_in(loop.step):
        return loop
    avals = by_role(loop.roles, [x.aval for x in loop.equation.invars])
    closed, _ = trace(callbacks.quiet_scan(loop, loop.length), *avals)
    return Loop.of(scans_of(closed.jaxpr)[0], loop.mode, loop.is_derivative)


def bind(loop: Loop, args: Sequence[Any]) -> Any:
    # Translated now, so that a step with effects never hides inside the primitive.
    try:
        quiet = without_callbacks(loop)
        program = quiet.program
        must_wait = checks.must_wait(quiet)
    except UnsupportedOperationError as error:
        return loop.decline(error, args)
    if quiet is not loop:
        # Its chunks would slow a short loop even if they were never built.
        if loop.mode.unasked_at and not (
            automatic.may_gain(quiet) and automatic.build_now(quiet, counts_as_call=True)
        ):
            return loop.as_scan(*args)
        fused = functools.partial(
            call_fused, mode=loop.mode_of_chunks, is_derivative=loop.is_derivative
        )
        with fuses_scans(False):
            return callbacks.between_chunks(loop, args, quiet, costs.of(program).fused_step, fused)
    if any(typed_keys.is_key(x.aval) for x in (*loop.equation.invars, *loop.equation.outvars)):
        return _bind_words(loop, args)
    if must_wait:
        return checks.after_the_loop(loop, args, call_fused)
    return loop_p.bind(*args, loop=loop)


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
        params={"loop": Loop.of(scan, loop.mode, loop.is_derivative)},
    )


def _checked(*given: Any, loop: Loop) -> Any:
    """For `checkify`, whose checks become a part of the step. Later releases pass more first."""
    rule = checkify_rules()[loop.equation.primitive]
    count = len(given) - len(loop.roles)
    *more, error, enabled = given[:count]

    def scan(error: Any, *args: Any) -> Any:
        return rule(*more, error, enabled, *args, **loop.equation.params)

    return call_fused(scan, (error, *given[count:]), loop.mode_of_derivatives, loop.is_derivative)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(loop: Loop, *args: Any) -> Any:
    # To find where a NaN came from, JAX calls this again without `jit`.
    is_debugged = args and not isinstance(args[0], jax.core.Tracer)
    return loop.as_scan(*args) if is_debugged else loop_p.bind(*args, loop=loop)


def _run_eagerly(*args: Any, loop: Loop) -> Any:
    with jax.disable_jit(False):
        return _compiled(loop, *args)


loop_p = Primitive("ranvier_fused_scan")
loop_p.multiple_results = True
loop_p.def_impl(_run_eagerly)
loop_p.def_abstract_eval(lambda *avals, loop: placement.on_mesh_of(avals, loop.results))
pe.dce_rules[loop_p] = _drop_unused
checkify_rules()[loop_p] = _checked
