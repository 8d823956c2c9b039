"""The engine's builder of loops (include/ranvier/loop.h), through src/xla/loop_builder.cc."""

import ctypes
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranvier._fuse.program import Program
from ranvier._runtime import native
from ranvier._runtime.errors import UnsupportedOperationError

_Pointer, _Size = ctypes.c_void_p, ctypes.c_size_t
_new = native.function("ranvier_graph_new", _Pointer)
_delete = native.function("ranvier_graph_delete", _Pointer)
_call = native.function("ranvier_graph_call", _Pointer, ctypes.c_char_p, _Pointer, _Size, _Pointer)
_finish = native.function("ranvier_graph_finish", _Pointer, _Pointer, _Size, _Pointer, _Pointer)

_ON_CPU_ONLY = {"add_scan", "add_while", "add_branch", "call_routine"}
_ON_CPU_ONLY |= {"sort", "top_k", "cumulate", "solve_tridiagonal"}


class Refusal(Exception):
    """Why an operation cannot be fused, as words that follow its name."""


@dataclasses.dataclass(frozen=True)
class Value:
    handle: int
    dtype: np.dtype
    shape: tuple[int, ...]


def _numbers(argument: Any) -> list[int]:
    if argument is None:
        return []
    if isinstance(argument, Value):
        return [argument.handle]
    if isinstance(argument, int | np.integer):
        return [int(argument)]
    if isinstance(argument, str) or (hasattr(argument, "itemsize") and hasattr(argument, "name")):
        return list(getattr(argument, "name", argument).encode())
    if not isinstance(argument, Sequence | np.ndarray):
        raise Refusal(f"of the symbolic size {argument}")
    return [number for item in argument for number in _numbers(item)]


def _encode(*arguments: Any) -> np.ndarray:
    lists = map(_numbers, arguments)
    return np.array([number for items in lists for number in (len(items), *items)], np.int64)


class Graph:
    """A program in the making. Any other attribute is a function of the builder with one result."""

    def __init__(self, is_derivative: bool) -> None:
        self.is_derivative = is_derivative
        self._handle = _Pointer()
        _new(ctypes.byref(self._handle))
        weakref.finalize(self, _delete, self._handle)
        self._constants: list[Any] = []
        # Changes whenever a region is opened or closed, which ends the life of some arrays.
        self.region = 0
        self.needs_cpu = False

    def call(self, name: str, *arguments: Any) -> list[Value]:
        words = _encode(*arguments)
        self.region += name.startswith(("open_", "close"))
        self.needs_cpu |= name in _ON_CPU_ONLY
        try:
            replies = native.ask(_call, self._handle, name.encode(), words.ctypes.data, words.size)
        except UnsupportedOperationError as error:
            raise Refusal(error.args[0]) from None
        return [
            Value(int(handle), np.dtype(dtype), tuple(map(int, shape)))
            for handle, dtype, *shape in map(str.split, replies)
        ]

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return functools.partial(self._call_for_one, name)

    def _call_for_one(self, name: str, *arguments: Any) -> Value:
        (result,) = self.call(name, *arguments)
        return result

    def map(self, function: str, *operands: Value) -> Value:
        return self._call_for_one("map", function, operands)

    def known(self, value: Any, dtype: Any, shape: Sequence[int] = ()) -> Value:
        """One more argument, so that its value is no part of the program."""
        argument = self.constant(dtype, shape)
        self._constants.append(value if hasattr(value, "dtype") else np.asarray(value, dtype))
        return argument

    def finish(self, results: Sequence[Value]) -> Program:
        handles, words, count = (
            _encode(results, self.is_derivative),
            ctypes.POINTER(ctypes.c_int64)(),
            _Size(),
        )
        _finish(self._handle, handles.ctypes.data, handles.size, *map(ctypes.byref, (words, count)))
        return Program(np.ctypeslib.as_array(words, (count.value,)).copy(), tuple(self._constants))
