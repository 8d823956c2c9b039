"""A loop whose step has a batch, in a program that XLA partitions: each device runs its own trials.

The engine finds the trials along the first axis of the state, and makes the program for a share of
them (src/fuse/ir/trials.h).
"""

import ctypes
import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._fuse.program import Program
from ranvier._fuse.roles import Role
from ranvier._runtime import native, placement
from ranvier._runtime.placement import Call, Dims
from ranvier._runtime.primitive import keeping_types

_share = native.function(
    "ranvier_fuse_share",
    *(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p),
)
_DEVICE_NUMBER = -1  # The source of the argument that holds it.

# Takes a program, its arguments, the positions of its carries and the types of its results.
RunProgram = Callable[[Program, Sequence[Any], Sequence[int], Sequence[Any]], Sequence[Any]]


class Form(enum.IntEnum):
    WHOLE = 0  # Every device has all of it.
    OWN = 1  # A device has the part of its own trials.
    PARTIAL = 2  # It is the sum of what the devices have.


@dataclasses.dataclass(frozen=True)
class Share:
    trials: int  # Of all devices.
    program: Program
    work: int
    arguments: list[tuple[int, int]]  # Each one's position in the whole program, and its form.
    results: list[int]  # Their forms.


def share_of(program: Program, trials: int, devices: int) -> Share | None:
    lists = native.ask(_share, program.words.ctypes.data, program.words.size, trials, devices)
    if not lists:
        return None
    words, work, sources, forms, results = ([*map(int, text.split())] for text in lists)
    arguments = list(zip(sources, forms, strict=True))
    return Share(trials, Program(np.array(words, np.int64), ()), sum(work), arguments, results)


def find_trials(program: Program, carries: Sequence[Any]) -> Share | None:
    """The share of one trial. Of several ways to divide a step, the right one repeats least."""
    counts = sorted({x.shape[0] for x in carries if x.shape and x.shape[0] > 1})
    found = filter(None, (share_of(program, count, count) for count in counts))
    return min(found, key=lambda share: share.work, default=None)


def _layout(shape: tuple[int, ...], is_stacked: bool, trials: int | None) -> tuple[Any, Dims]:
    """A shape for the same elements, in which the trials have an axis of their own; and which."""
    if trials is None:
        return shape, (None,) * len(shape)
    axis = next(k for k in range(is_stacked, len(shape)) if shape[k] != 1)
    if shape[axis] != trials:
        shape = (*shape[:axis], trials, math.prod(shape[axis:]) // trials)
    return shape, tuple("trial" if k == axis else None for k in range(len(shape)))


def _reshaped(arrays: Sequence[Any], shapes: Sequence[Any]) -> list[Any]:
    return [x if x.shape == s else x.reshape(s) for x, s in zip(arrays, shapes, strict=True)]


def gathered(name: str, loop: Any, args: Sequence[Any], whole: Call) -> Sequence[Any]:
    """For a loop without trials. Every device runs all of it."""
    dims = ([(None,) * x.ndim for x in arrays] for arrays in (args, loop.results))
    return placement.by_compiler(name, whole, whole, args, *dims)


def spread(
    name: str, loop: Any, args: Sequence[Any], whole: Call, run: RunProgram, one: Share
) -> Sequence[Any]:
    """`whole(*args)` is the loop on one device, and `one` is from `find_trials`."""
    trials, carries = one.trials, loop.roles.count(Role.CARRY)
    sliced = {k for k, role in enumerate(loop.roles) if role == Role.SLICED}
    # An argument that is also read whole arrives whole.
    cut = set(range(len(args))) & {k for k, _ in one.arguments}
    cut -= {k for k, form in one.arguments if form != Form.OWN}
    ins = [_layout(x.shape, k in sliced, trials if k in cut else None) for k, x in enumerate(args)]
    outs = [
        _layout(x.shape, k >= carries, trials if one.results[k] == Form.OWN else None)
        for k, x in enumerate(loop.results)
    ]
    (in_shapes, in_dims), (out_shapes, out_dims) = zip(*ins, strict=True), zip(*outs, strict=True)
    shapes = [x.shape for x in args]

    def all_trials(_: Any, *arrays: Any) -> list[Any]:
        return _reshaped(whole(*_reshaped(arrays, shapes)), out_shapes)

    def own_trials(numbers: Any, *arrays: Any) -> Sequence[Any]:
        devices, device = trials // len(numbers), numbers[0] // len(numbers)
        if devices == 1:
            return all_trials(numbers, *arrays)
        share: Any = share_of(loop.program, trials, devices)

        def argument(source: int, form: int) -> Any:
            if source == _DEVICE_NUMBER:
                return device
            x = (*arrays, *loop.program.constants)[source]
            if form == Form.PARTIAL:
                return jnp.where(device == 0, x, jnp.zeros_like(x))
            if form == Form.WHOLE or source in cut:
                return x
            steps = len(x) if source in sliced else 1
            return jnp.reshape(x, (steps, devices, x.size // (steps * devices)))[:, device]

        roles = dict(enumerate(loop.roles))
        carried = [k for k, x in enumerate(share.arguments) if roles.get(x[0]) == Role.CARRY]
        results = [
            jax.ShapeDtypeStruct(np.array(s, int) // [devices if d else 1 for d in dims], x.dtype)
            for (s, dims), x in zip(outs, loop.results, strict=True)
        ]
        with keeping_types(arrays):
            return run(share.program, [argument(*x) for x in share.arguments], carried, results)

    operands = [jnp.arange(trials, dtype=np.int32), *_reshaped(args, in_shapes)]
    alike = [k for k, form in enumerate(one.results) if form == Form.WHOLE]
    results = placement.by_compiler(
        name, all_trials, own_trials, operands, [("trial",), *in_dims], out_dims, alike
    )
    return _reshaped(results, [x.shape for x in loop.results])
