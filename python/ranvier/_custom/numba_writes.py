"""Finds the arrays that a Numba kernel writes to, in its optimised LLVM code.

Numba's types do not tell: `x.flat`, `np.nditer` and `np.ascontiguousarray` give writable views of
a read-only array, and a stated signature calls every array mutable. An address is followed through
arithmetic and calls, but not through memory, which is how it reaches the body of a `prange` loop
and how a function that is not inlined returns a view.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

# For each instruction that derives an address, the operands that it may come from.
_DERIVING = {
    **dict.fromkeys(("getelementptr", "bitcast", "ptrtoint", "inttoptr", "freeze"), slice(1)),
    **dict.fromkeys(("add", "phi"), slice(None)),
    "select": slice(1, None),
}
# For each instruction or intrinsic that writes, the operand that says where.
_WRITING = {
    **dict.fromkeys(("store", "llvm.masked.store", "llvm.masked.scatter"), 1),
    **dict.fromkeys(("atomicrmw", "cmpxchg", "llvm.memset", "llvm.memcpy", "llvm.memmove"), 0),
}


def _address_positions(array_types: Sequence[Any]) -> Iterator[int]:
    """Numba passes two pointers for the outcome, then each array field by field."""
    start = 2
    for array_type in array_types:
        yield start + 4  # After its owner, its parent, its size and its item size.
        start += 5 + 2 * array_type.ndim


def written_arrays(compiled: Any, array_types: Sequence[Any]) -> set[int]:
    """The positions, among `array_types`, of the arrays that `compiled` is seen to write to."""
    # Unlike the library's text, this module is there for code from Numba's disk cache too.
    module = compiled.library._get_module_for_linking()
    functions = {f.name: f for f in module.functions if not f.is_declaration}

    @functools.cache
    def flow_of(name: str) -> tuple[list[Any], dict[Any, list[Any]], set[Any]]:
        """A function's parameters, where each value goes, and the addresses that it writes to."""
        goes_to: dict[Any, list[Any]] = collections.defaultdict(list)
        written = set()
        for block in functions[name].blocks:
            for instruction in block.instructions:
                opcode = instruction.opcode
                if opcode in _DERIVING:
                    for operand in list(instruction.operands)[_DERIVING[opcode]]:
                        goes_to[operand].append((name, instruction))
                elif opcode in _WRITING:
                    written.add(list(instruction.operands)[_WRITING[opcode]])
                elif opcode == "call":
                    *arguments, callee = instruction.operands
                    called = callee.name
                    written |= {
                        arguments[i] for s, i in _WRITING.items() if called.startswith(f"{s}.")
                    }
                    parameters = functions[called].arguments if called in functions else ()
                    for argument, parameter in zip(arguments, parameters, strict=False):
                        goes_to[argument].append((called, parameter))
        return list(functions[name].arguments), goes_to, written

    def is_written(position: int) -> bool:
        kernel = compiled.fndesc.llvm_func_name
        pending = [(kernel, flow_of(kernel)[0][position])]
        seen = set(pending)
        while pending:
            name, value = pending.pop()
            _, goes_to, written = flow_of(name)
            if value in written:
                return True
            pending += set(goes_to[value]) - seen
            seen.update(goes_to[value])
        return False

    return {i for i, position in enumerate(_address_positions(array_types)) if is_written(position)}
