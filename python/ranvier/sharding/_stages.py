"""Loops whose steps hold collectives, which a fused loop cannot."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ranvier._fuse.replay import within
from ranvier.sharding import _varying
from ranvier.sharding._program import COLLECTIVES, Program, variables

Loop = Callable[..., Any]  # With the arguments of `lax.scan`.

# The most that a device stacks over a loop's steps, so that the devices meet only after it.
_MOST_DEFERRED_BYTES = 2**26


def _communicates(equation: Any) -> bool:
    return any(inner.primitive.name in COLLECTIVES for inner in within([equation]))


def _made(equations: Sequence[Any]) -> list[Any]:
    return [var for equation in equations for var in equation.outvars]


def _read(equations: Sequence[Any], *more: Any) -> list[Any]:
    """What the equations take from elsewhere."""
    made = set(_made(equations))
    atoms = [*(atom for equation in equations for atom in equation.invars), *more]
    return [var for var in dict.fromkeys(variables(atoms)) if var not in made]


def _run(equations: Sequence[Any], known: dict[Any, Any], wanted: Sequence[Any]) -> list[Any]:
    return Program((), (), list(known), equations, wanted)(*known.values())


def _stages(equations: Sequence[Any]) -> list[list[Any]]:
    """Even stages compute on one device, and odd ones communicate. There are as few as can be."""
    stages: list[list[Any]] = [[]]
    stage_of: dict[Any, int] = {}
    for equation in equations:
        stage = max((stage_of.get(var, 0) for var in variables(equation.invars)), default=0)
        stage += stage % 2 != _communicates(equation)
        stages += [[] for _ in range(stage + 1 - len(stages))]
        stages[stage].append(equation)
        stage_of.update(dict.fromkeys(equation.outvars, stage))
    return stages


def _successors(
    equations: Sequence[Any], spent: set[Any], results: Sequence[Any]
) -> dict[Any, Any]:
    """For arrays that are `spent`, a result that may take their memory, as a ring's does."""
    source = {var: var for var in spent}
    for equation in equations:
        for var in equation.outvars:
            for operand in variables(equation.invars):
                is_alike = (operand.aval.size, operand.aval.dtype) == (
                    var.aval.size,
                    var.aval.dtype,
                )
                if is_alike and operand in source:
                    source.setdefault(var, source[operand])
    return {source[var]: var for var in results if var in source and source[var].aval == var.aval}


def _run_fused(
    loop: Loop, equations: Sequence[Any], known: dict[Any, Any], later: set[Any]
) -> dict[Any, Any]:
    """One stage, as a loop of one step. Gives those of its results that are used `later`."""
    results = [var for var in _made(equations) if var in later]
    carried = _successors(equations, set(_read(equations)) - later, results)
    others = [var for var in results if var not in carried.values()]

    def step(carry: Any, _: None) -> Any:
        given = known | dict(zip(carried, carry, strict=True))
        arrays = _run(equations, given, [*carried.values(), *others])
        return arrays[: len(carried)], arrays[len(carried) :]

    carry, stacked = loop(step, [known[var] for var in carried], None, 1)
    return dict(zip([*carried.values(), *others], [*carry, *(y[0] for y in stacked)], strict=True))


def scan(
    loop: Loop, step: Program, consts: Sequence[Any], init: Sequence[Any], xs: Any, **options: Any
) -> tuple[Any, Any]:
    """`loop` of `step(*consts, *carry, *x)`, which gives the next carry and then the outputs.

    Collectives that only outputs depend on run once, after the loop. If the carry depends on one,
    each stretch between collectives is fused by itself, and the arithmetic stays the fused loop's.
    """
    step, consts, xs = _varying.hoist(step, consts, xs)
    count, fixed = len(init), [*step.constvars, *step.invars[: len(consts)]]
    constants = dict(zip(fixed, [*step.consts, *consts], strict=True))

    def scan_with(loop: Loop, compute: Callable[[dict[Any, Any]], list[Any]]) -> Any:
        def one_step(carry: Any, x: Any) -> Any:
            changing = zip(step.invars[len(consts) :], [*carry, *x], strict=True)
            results = compute(constants | dict(changing))
            return results[:count], results[count:]

        return loop(one_step, list(init), list(xs), **options)

    stages = [step.eqns] if loop is jax.lax.scan else _stages(step.eqns)
    if len(stages) == 1:
        return scan_with(loop, lambda known: _run(step.eqns, known, step.outvars))

    late, outputs = [equation for stage in stages[1:] for equation in stage], step.outvars[count:]
    kept = [var for var in _read(late, *outputs) if var not in constants]
    extra = sum(
        var.aval.size * var.aval.dtype.itemsize for var in set(kept) - {*variables(outputs)}
    )
    is_small = extra * options["length"] <= _MOST_DEFERRED_BYTES
    if is_small and set(_made(late)).isdisjoint(variables(step.outvars[:count])):
        early = [*step.outvars[:count], *kept]
        carry, stacked = scan_with(loop, lambda known: _run(stages[0], known, early))

        def finish(*arrays: Any) -> list[Any]:
            return _run(late, constants | dict(zip(kept, arrays, strict=True)), outputs)

        return carry, jax.vmap(finish, axis_size=options["length"])(*stacked)

    def in_stages(known: dict[Any, Any]) -> list[Any]:
        for k, stage in enumerate(stages):
            if k % 2:
                known |= zip(_made(stage), _run(stage, known, _made(stage)), strict=True)
            elif stage:
                rest = [equation for each in stages[k + 1 :] for equation in each]
                later = {*_read(rest, *step.outvars), *constants}
                known |= _run_fused(loop, stage, known, later)
        return _run([], known, step.outvars)

    return scan_with(jax.lax.scan, in_stages)
