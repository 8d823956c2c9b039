"""Proves, from the types that Numba infers, that a kernel only reads an array.

Typing the array as read-only proves nothing, since `x.flat`, `np.nditer`, `x.ctypes` and others
drop that mark. So every variable that may hold the array's memory is followed, also into called
functions, and each use of one must be a read that is listed here. Any other use counts as a write.
"""

import collections
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ranvier._runtime.packages import require

types = require("numba.core.types")

# For a dispatcher and its argument types: its blocks, its variables' types, its calls' signatures.
Infer = Callable[[Any, tuple[Any, ...]], tuple[Any, Any, Any]]

_REDUCTIONS = {"all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "max", "mean"}
_REDUCTIONS |= {"min", "nonzero", "prod", "std", "sum", "var"}
# Attributes that are not the array's memory, and methods that only read it and return none of it.
_READING_ATTRIBUTES = {"shape", "size", "ndim", "dtype", "strides", "itemsize", "nbytes", "item"}
_READING_ATTRIBUTES |= {"astype", "copy", "flatten", "take", "dot", "clip", *_REDUCTIONS}
_VIEW_ATTRIBUTES = {"T", "real", "imag", "flat", "ravel", "reshape", "transpose", "view"}

# Functions that return none of their arguments' memory, and how many of the first they only read.
_READING_FUNCTIONS: dict[Any, int] = {
    **dict.fromkeys((len, abs, sum, int, float, bool), 1),
    **{getattr(np, name): 1 for name in _REDUCTIONS},
    **dict.fromkeys((np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.copy), 1),
    **dict.fromkeys((np.shape, np.size, np.count_nonzero, np.flatnonzero, np.argwhere), 1),
    **dict.fromkeys((np.sort, np.unique, np.median, np.linalg.norm, np.concatenate, np.stack), 1),
    **dict.fromkeys((np.dot, np.vdot, np.outer, np.searchsorted, np.take, np.bincount), 2),
    **dict.fromkeys((np.where, np.clip, np.interp), 3),
}
# Functions that only read all their arguments, but may return views of them.
_VIEW_FUNCTIONS = {enumerate, zip, iter, next, min, max, np.nditer, np.ndenumerate, np.transpose}
_VIEW_FUNCTIONS |= {np.asarray, np.ascontiguousarray, np.reshape, np.ravel, np.expand_dims}
_VIEW_OPERATIONS = {"cast", "phi", "build_tuple", "exhaust_iter", "getiter", "iternext"}
_VIEW_OPERATIONS |= {"pair_first", "pair_second"}


def _is(node: Any, *kinds: str) -> bool:
    """By name, since numba-cuda has its own copies of the classes of Numba's IR."""
    return type(node).__name__ in kinds


def _is_plain(kind: Any) -> bool:
    """Whether a value of this type holds no array's memory."""
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_plain, kind))
    return isinstance(kind, types.Number | types.Boolean | types.NoneType | types.SliceType)


@dataclasses.dataclass
class _Effects:
    """What a function may do to its arguments, which are known by their positions."""

    written: set[int] = dataclasses.field(default_factory=set)
    returned: set[int] = dataclasses.field(default_factory=set)
    seen: set[int] = dataclasses.field(default_factory=set)


class _Function:
    """The analysis of one typed function. It takes no account of the order of statements."""

    def __init__(self, typed: tuple[Any, Any, Any], effects_of: Callable[..., _Effects]) -> None:
        self._blocks, self._types, self._signatures = typed
        self._effects_of = effects_of
        self._held: dict[str, set[int]] = collections.defaultdict(set)
        self._effects = _Effects()

    def effects(self) -> _Effects:
        known = -1
        while (found := sum(map(len, self._held.values()))) > known:
            known = found
            for block in self._blocks.values():
                for statement in block.body:
                    self._visit(statement)
        return self._effects

    def _holds(self, variables: Iterable[Any]) -> set[int]:
        return set().union(*(self._held[v.name] for v in variables if _is(v, "Var")))

    def _give_up(self, variables: Iterable[Any]) -> set[int]:
        held = self._holds(variables)
        self._effects.written |= held
        return held

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self._types[variable.name], types.Array)

    def _visit(self, statement: Any) -> None:
        if _is(statement, "Assign"):
            held = self._evaluate(statement.value)
            if held and not _is_plain(self._types[statement.target.name]):
                self._held[statement.target.name] |= held
        elif _is(statement, "Return"):
            self._effects.returned |= self._holds([statement.value])
        elif _is(statement, "SetItem", "StaticSetItem"):
            # An array takes the values of another, whereas a list would keep the array itself.
            target = statement.target
            self._give_up([target] if self._is_array(target) else statement.list_vars())
        elif not _is(statement, "Del", "Print"):
            self._give_up(statement.list_vars())

    def _evaluate(self, value: Any) -> set[int]:
        """The arguments whose memory the value may hold."""
        if _is(value, "Arg"):
            self._effects.seen.add(value.index)
            return {value.index}
        if _is(value, "Var"):
            return self._holds([value])
        if _is(value, "Const", "Global", "FreeVar"):
            return set()
        operands, operation = value.list_vars(), getattr(value, "op", None)
        if not self._holds(operands):
            return set()
        if operation in _VIEW_OPERATIONS:
            return self._holds(operands)
        if operation == "call" and value.vararg is None:
            return self._call(value)
        if operation == "getattr" and self._is_array(value.value):
            if value.attr in _READING_ATTRIBUTES:
                return set()
            if value.attr in _VIEW_ATTRIBUTES:
                return self._holds(operands)
        if operation in ("getitem", "static_getitem"):
            if self._is_array(value.value):
                return self._holds([value.value])
            if isinstance(self._types[value.value.name], types.BaseTuple | types.NumpyFlatType):
                return self._holds(operands)
        is_arithmetic = operation in ("binop", "unary", "inplace_binop") and all(
            self._is_array(operand) or _is_plain(self._types[operand.name]) for operand in operands
        )
        if is_arithmetic:
            return self._give_up([value.lhs]) if operation == "inplace_binop" else set()
        return self._give_up(operands)

    def _call(self, call: Any) -> set[int]:
        callee = self._types[call.func.name]
        keywords = dict(call.kws)
        if isinstance(callee, types.Dispatcher) and hasattr(callee.dispatcher, "py_func"):
            bound = inspect.signature(callee.dispatcher.py_func).bind(*call.args, **keywords)
            bound.apply_defaults()
            given = [
                self._holds(v if isinstance(v, tuple) else [v]) for v in bound.arguments.values()
            ]
            effects = self._effects_of(callee.dispatcher, tuple(self._signatures[call].args))
            self._effects.written.update(*(given[place] for place in effects.written))
            return set().union(*(given[place] for place in effects.returned))
        if isinstance(callee, types.BoundFunction):  # It holds an array if it gives a view of it.
            is_dot = callee.typing_key in ("array.dot", (types.Array, "dot"))
            return self._holds([call.func]) | self._give_up(
                [*call.args[is_dot:], *keywords.values()]
            )
        function = getattr(callee, "typing_key", None)
        if function in _VIEW_FUNCTIONS:
            return self._holds([*call.args, *keywords.values()])
        read = (
            function.nin if isinstance(function, np.ufunc) else _READING_FUNCTIONS.get(function, 0)
        )
        return self._give_up([call.func, *call.args[read:], *keywords.values()])


def unproven_inputs(
    dispatcher: Any, declared: Sequence[Any], inputs: int, infer: Infer
) -> set[int]:
    """Those of a kernel's first `inputs` arrays that it is not proven only to read.

    `declared` has the types of its parameters, of which the last may be a tuple for `*args`.
    """
    known: dict[tuple[Any, ...], _Effects] = {}

    def effects_of(function: Any, arguments: tuple[Any, ...]) -> _Effects:
        if (function, arguments) not in known:
            # This stands for a function that calls itself, or that cannot be followed.
            everything = set(range(len(arguments)))
            known[function, arguments] = _Effects(everything, everything)
            with contextlib.suppress(Exception):
                typed = infer(function, arguments)
                effects = _Function(typed, effects_of).effects()
                if effects.seen:  # If not, this release of Numba has another IR.
                    known[function, arguments] = effects
        return known[function, arguments]

    written = effects_of(dispatcher, tuple(declared)).written
    return {index for index in range(inputs) if min(index, len(declared) - 1) in written}


def infer_on_cpu(dispatcher: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Runs Numba's compiler as far as the types. That is before it rewrites `prange` loops."""
    compiler = require("numba.core.compiler")

    class Typing(compiler.CompilerBase):  # type: ignore[name-defined]
        def define_pipelines(self) -> list[Any]:
            passes = compiler.DefaultPassBuilder.define_untyped_pipeline(self.state)
            passes.add_pass(require("numba.core.typed_passes").NopythonTypeInference)
            passes.finalize()
            self.state.cr = self.state  # What the compiler returns.
            return [passes]

    flags = compiler.Flags()
    dispatcher.targetdescr.options.parse_as_flags(flags, dispatcher.targetoptions)
    contexts = dispatcher.typingctx, dispatcher.targetctx
    with require("numba.core.compiler_lock").global_compiler_lock:
        typing = Typing(*contexts, None, arguments, None, flags, dispatcher.locals)
        state = typing.compile_extra(dispatcher.py_func)
    return state.func_ir.blocks, state.typemap, state.calltypes
