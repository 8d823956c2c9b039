"""A compiled Numba kernel's LLVM code: what identifies it, and where it would lose an exception."""

import hashlib
import itertools
import re
import secrets
from typing import Any

from ranvier._kernels.languages import numba_entry
from ranvier._runtime.packages import require

llvm = require("llvmlite.binding")

_SYMBOL = re.compile(r'@(?:"([^"]*)"|([-\w$.]+))')
# Variables through which the code reaches Python objects, large arrays or C functions by address.
_PROCESS_VARIABLES = ("_ZN08NumbaEnv", "numba.dynamic.globals")

_serial = itertools.count()


class KernelCode:
    """All that a call of the kernel can run, its helpers and their constants included."""

    def __init__(self, compiled: Any) -> None:
        self._library = compiled.library
        self._name = compiled.fndesc.llvm_func_name
        # Unlike the library's text, this module is there for code from Numba's disk cache too.
        self._module = self._library._get_module_for_linking()
        values = (*self._module.functions, *self._module.global_variables)
        defined = {value.name: value for value in values if not value.is_declaration}
        reached = [self._name]
        self._external: set[str] = set()

        def renumber(symbol: re.Match[str]) -> str:
            """Numba's names hold counters and addresses, which differ between processes."""
            name = symbol[1] or symbol[2]
            if name not in defined:
                self._external.add(name)
                return symbol[0]
            if name not in reached:
                reached.append(name)
            return f"@{reached.index(name)}"

        texts = [_SYMBOL.sub(renumber, str(defined[name])) for name in reached]
        if any(name.startswith(_PROCESS_VARIABLES) for name in (*reached, *self._external)):
            texts.append(secrets.token_hex())
        #: Equal, in any two processes, only for the same code.
        self.digest = hashlib.sha256("".join(texts).encode()).hexdigest()

    @property
    def raises_in_threads(self) -> bool:
        """Whether a parallel loop can fail.

        Other code returns its exceptions. A loop's body sets one on the thread that runs it, where
        nothing looks for it, and the kernel goes on.
        """
        return {"numba_parallel_for", "numba_do_raise"} <= self._external

    def address(self) -> tuple[int, Any]:
        """Of code that loses no exception; and the library, which must be kept."""
        if not self.raises_in_threads:
            return self._library.get_pointer_to_function(self._name), self._library
        name = f"ranvier_numba_kernel_{next(_serial)}"
        module = llvm.parse_bitcode(self._module.as_bitcode())
        for function in module.functions:
            if function.name == "numba_gil_release":
                function.name = numba_entry.REPORTING_RELEASE
            elif function.name == self._name:
                function.name, function.linkage = name, "external"
            elif not function.is_declaration:
                function.linkage = "internal"  # Or the linker would take Numba's own copy.
        library = self._library.codegen.create_library(name)
        with numba_entry.compiler_lock:
            library.add_llvm_module(module)
            library.add_linking_library(numba_entry.reporting_release())
            library.finalize()
            return library.get_pointer_to_function(name), library
