"""The machine code between the engine's call (src/kernel/xla/native_kernel.cc) and a Numba kernel.

It is emitted with Numba's own models of arrays and calls, so it follows them in any
release, and it depends only on the signature, so kernels share it. It takes the GIL only after a
kernel has raised, to turn the exception into text.
"""

import ctypes
import functools
import itertools
import traceback
from typing import Any

from ranvier._runtime.packages import require

ir = require("llvmlite.ir")
cgutils = require("numba.core.cgutils")
types = require("numba.core.types")
compiler_lock = require("numba.core.compiler_lock").global_compiler_lock

MAX_ARRAYS = 256
_MESSAGE_BYTES = 4096

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_POINTER = ir.IntType(8).as_pointer()
_ARRAY = ir.LiteralStructType([_POINTER, _INT64.as_pointer()])

_serial = itertools.count()

# The exception of a parallel loop. Kernels that can set it run one at a time.
LOOP_ERROR = ctypes.create_string_buffer(_MESSAGE_BYTES)
REPORTING_RELEASE = "ranvier_numba_gil_release"


class NativeKernel(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("code", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("set_threads", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("exclusive", ctypes.c_int64),
        ("loop_error", ctypes.c_void_p),
    )


_raise_fetched = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(
    ("PyErr_Restore", ctypes.pythonapi)
)


@ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
def _report(message: int, *fetched: int | None) -> None:
    """Writes the exception that `PyErr_Fetch` gave into the engine's buffer."""
    text = "raised an exception in Python code that it called."
    try:
        _raise_fetched(*fetched)
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        text = f"raised {type(error).__name__}{where}: {error}"
    cut = text.encode(errors="replace")[: _MESSAGE_BYTES - 1].decode(errors="ignore").encode()
    (ctypes.c_char * _MESSAGE_BYTES).from_address(message).value = cut  # With the GIL held.


def _load_array(context: Any, builder: Any, arrays: Any, index: int, array_type: Any) -> Any:
    fields = builder.load(builder.gep(arrays, [_INT64(index)]))
    data, extents = (builder.extract_value(fields, field) for field in range(2))
    shape = [builder.load(builder.gep(extents, [_INT64(axis)])) for axis in range(array_type.ndim)]
    itemsize = _INT64(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides = list(itertools.accumulate(reversed(shape), builder.mul, initial=itemsize))[-2::-1]
    array = context.make_array(array_type)(context, builder)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def _arguments(context: Any, builder: Any, arrays: Any, given: Any, declared: Any) -> list[Any]:
    """The kernel's parameters: the arrays in order, then `*args` or defaults, if it has any."""
    pending = iter(enumerate(given))

    def take(wanted: Any) -> Any:
        if isinstance(wanted, types.Omitted):
            return context.get_constant_null(wanted)
        if isinstance(wanted, types.BaseTuple):
            return context.make_tuple(builder, wanted, [take(member) for member in wanted])
        index, array_type = next(pending)
        array = _load_array(context, builder, arrays, index, array_type)
        return context.cast(builder, array, array_type, wanted)

    return [take(wanted) for wanted in declared]


def _emit_report(python: Any, builder: Any, message: Any) -> None:
    """Moves the thread's exception into `message`."""
    slots = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*slots)
    report_type = ir.FunctionType(ir.VoidType(), [_POINTER, *[python.pyobj] * 3])
    address = _INT64(ctypes.cast(_report, ctypes.c_void_p).value)
    report = builder.inttoptr(address, report_type.as_pointer())
    builder.call(report, [message, *map(builder.load, slots)])


def _context() -> Any:
    """A copy of the shared context, with the memory management that frees a returned array."""
    return require("numba.core.registry").cpu_target.target_context.subtarget(enable_nrt=True)


@functools.cache
def reporting_release() -> Any:
    """A library whose function releases the GIL, after moving any exception to `LOOP_ERROR`."""
    context = _context()
    library = context.codegen().create_library(REPORTING_RELEASE)
    module = library.create_ir_module(REPORTING_RELEASE)
    release_type = ir.FunctionType(ir.VoidType(), [_INT32.as_pointer()])
    release = ir.Function(module, release_type, REPORTING_RELEASE)
    builder = ir.IRBuilder(release.append_basic_block())
    python = context.get_python_api(builder)
    with builder.if_then(cgutils.is_not_null(builder, python.err_occurred()), likely=False):
        message = builder.inttoptr(_INT64(ctypes.addressof(LOOP_ERROR)), _POINTER)
        _emit_report(python, builder, message)
    python.gil_release(release.args[0])
    builder.ret_void()
    library.add_ir_module(module)
    library.finalize()
    return library


@functools.cache
def _entry_library(given: Any, declared: Any, returned: Any) -> tuple[Any, str]:
    context = _context()
    name = f"ranvier_numba_entry_{next(_serial)}"
    library = context.codegen().create_library(name)
    module = library.create_ir_module(name)
    entry_type = ir.FunctionType(_INT32, [_POINTER, _ARRAY.as_pointer(), _POINTER])
    entry = ir.Function(module, entry_type, name)
    code, arrays, message = entry.args
    builder = ir.IRBuilder(entry.append_basic_block())

    arguments = _arguments(context, builder, arrays, given, declared)
    kernel_type = context.call_conv.get_function_type(returned, declared)
    kernel = builder.bitcast(code, kernel_type.as_pointer())
    status, result = context.call_conv.call_function(builder, kernel, returned, declared, arguments)
    with builder.if_then(status.is_error, likely=False):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        context.call_conv.raise_error(builder, python, status)
        _emit_report(python, builder, message)
        python.gil_release(gil)
        builder.ret(_INT32(1))
    context.nrt.decref(builder, returned, result)
    builder.ret(_INT32(0))

    library.add_ir_module(module)
    library.finalize()
    return library, name


def entry_point(compiled: Any, given: tuple[Any, ...]) -> int:
    """The address of the entry for a kernel that Numba has `compiled`."""
    function = compiled.fndesc
    with compiler_lock:
        library, name = _entry_library(given, tuple(function.argtypes), function.restype)
        return library.get_pointer_to_function(name)
