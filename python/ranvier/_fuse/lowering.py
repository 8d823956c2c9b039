"""A fused loop as a call of XLA's."""

import _signal
import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from ranvier._fuse import automatic, costs, shares
from ranvier._fuse.loop import CANNOT_FUSE, Loop, loop_p
from ranvier._fuse.program import Program
from ranvier._fuse.roles import Role, by_role
from ranvier._runtime import native, placement
from ranvier._runtime.jax_private import lower_with_devices
from ranvier._runtime.memory import bytes_of, device_memory

# Only the largest carries are aliased: XLA took 39 s to compile a call with 1,200 aliases.
_MOST_ALIASES = 32

# It runs no Python code, in which the KeyboardInterrupt itself would be raised and lost.
_HANDLER_OF_SIGINT = ctypes.CFUNCTYPE(ctypes.py_object)(
    functools.partial(_signal.getsignal, _signal.SIGINT)
)
_stop_on_interrupt = native.function("ranvier_stop_on_interrupt", ctypes.c_void_p, ctypes.py_object)


def _aliases(
    args: Sequence[Any], carries: Sequence[int], harmless: Sequence[int]
) -> dict[int, int]:
    """The carries whose memory their results may take, so that a call does not copy them.

    XLA may hand over one buffer for two equal operands, even if one is changed in place. So a
    carry that could equal an operand which is only read keeps memory of its own, unless that is
    `harmless`.
    """
    kinds = [(x.size, x.dtype) for x in map(jax.typeof, args)]
    carried = {*carries, *harmless}
    only_read = {kind for k, kind in enumerate(kinds) if k not in carried}
    free = [(k, result) for result, k in enumerate(carries) if kinds[k] not in only_read]
    return dict(sorted(free, key=lambda pair: -kinds[pair[0]][0])[:_MOST_ALIASES])


def check_room(needed: int) -> None:
    memory = device_memory() * (1 if jax.default_backend() == "cpu" else jax.device_count())
    if needed > memory:
        raise MemoryError(
            f"The gradient of a fused loop needs {needed / 1e9:,.1f} GB for its steps, and there "
            f"are {memory / 1e9:,.1f} GB. Sum what the loss needs in the carry instead of "
            "returning it from each step, or take fewer trials or steps at a time."
        )


def _call(
    prepared: tuple[str, int],
    loop: Loop,
    program: Program,
    args: Sequence[Any],
    carries: Sequence[int],
    results: Sequence[Any],
    may_stop: bool = False,
) -> Any:
    if loop.is_derivative:
        check_room(bytes_of((*args, *results)) + prepared[1])
    settings = loop.length, loop.reverse, may_stop
    return call_program(prepared, program, args, carries, results, settings)


def call_program(
    prepared: tuple[str, int],
    program: Program,
    args: Sequence[Any],
    carries: Sequence[int],
    results: Sequence[Any],
    settings: tuple[int, bool, bool] = (1, False, False),
    read_first: Sequence[int] = (),
    never_shared: Sequence[int] = (),
) -> Any:
    """See src/xla/fused_loop.cc.

    Args:
        prepared: the FFI target and the bytes of scratch memory.
        read_first, never_shared: arguments that may have a result's memory, and that will not.
    """
    target, scratch_bytes = prepared
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    types.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    packed = {k: x for k, x in enumerate(args) if isinstance(x, np.ndarray) and x.size == 1}
    numbers = np.frombuffer(
        b"".join(x.tobytes().ljust(8, b"\0") for x in packed.values()), np.uint8
    )
    places = {k: place for place, k in enumerate(k for k in range(len(args)) if k not in packed)}
    operands = [*(args[k] for k in places), numbers]
    attributes = {
        "program": program.words,
        "loop": np.array(settings, np.int64),
        "read_first": np.array(read_first, np.int64),
        "packed": np.array([*packed], np.int64),
    }
    with jax.enable_x64():  # Types were fixed when the step was traced; none may be narrowed now.
        harmless = [places[k] for k in (*read_first, *never_shared)]
        aliases = _aliases(operands, [places[k] for k in carries], harmless)
        return jax.ffi.ffi_call(target, types, input_output_aliases=aliases)(
            *operands, **attributes
        )[:-1]


def _alone(platform: str | None, *args: Any, loop: Loop, may_stop: bool) -> Any:
    program = loop.program
    carries = [k for k, role in enumerate(loop.roles) if role == Role.CARRY]

    def call(prepared: tuple[str, int], *args: Any) -> Any:
        operands = (*args, *program.constants)
        return list(_call(prepared, loop, program, operands, carries, loop.results, may_stop))

    if loop.mode.unasked_at and not automatic.may_gain(loop):
        return loop.as_scan(*args)
    if loop.mode.unasked_at and not automatic.build_now(loop):
        if platform != "cpu":
            return loop.as_scan(*args)
        target = native.ffi_target("ranvier_cpu_build_when_repaid", "cpu")
        ask = jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((), bool), has_side_effect=True)
        with jax.enable_x64():
            is_built = ask(program=program.words, costs=np.array(automatic.repayment(loop)))
        target = native.ffi_target("ranvier_cpu_fused_loop", "cpu")
        fused = functools.partial(call, (target, costs.of(program).scratch_bytes))
        return jax.lax.cond(is_built, fused, lambda *args: list(loop.as_scan(*args)), *args)
    try:
        return call(program.prepare(platform), *args)
    except CANNOT_FUSE as error:
        return loop.decline(error, args)


def _spread(platform: str | None, *args: Any, loop: Loop, may_stop: bool) -> Any:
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

    def run(program: Program, *rest: Any) -> Any:
        return _call(program.prepare(platform), loop, program, *rest)

    return shares.spread(loop.name, loop, args, whole, run, one)


def _lower(platform: str | None, ctx: Any, *operands: Any, loop: Loop) -> Any:
    context = ctx.module_context
    # A device that stopped by itself would leave the others waiting.
    is_alone = getattr(context.axis_context, "num_devices", None) == 1
    if loop.mode.unasked_at and (not is_alone or context.lowering_parameters.for_export):
        automatic.leave(loop.mode.unasked_at, "it is exported, or runs on several devices")
        return mlir.lower_fun(loop.as_scan)(ctx, *operands)
    _stop_on_interrupt(_HANDLER_OF_SIGINT, _signal.default_int_handler)
    rule = placement.lowering(*(functools.partial(f, platform) for f in (_alone, _spread)))
    return rule(ctx, *operands, loop=loop, may_stop=is_alone)


lower_with_devices(loop_p)
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(loop_p, functools.partial(_lower, _platform), _platform)
