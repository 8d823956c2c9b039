"""Runs what JAX lowers for CUDA through the engine's CUDA handlers, with no GPU.

XLA's CPU runtime executes the program and builds each call's frame. On the way to the handler, the
frame gets a stream, and its buffers move between pages that cannot be touched. The driver builds
each kernel's source for the emulator. The engine keeps its driver, so this takes over a process.
"""

import collections
import ctypes
import functools
import itertools
import math
import mmap
import os
import re
import subprocess
import threading
import traceback
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import jax

from ranvier._runtime import native

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
PRELUDE = """
#include "cuda/loop/prelude.h"
#include "ranvier/cuda/kernels.h"
namespace ranvier::fuse {}
template <class T> void run(void (*kernel)(T), void* parameter) { kernel(*(T*)parameter); }
"""
JUNK = 0x7B
ALIGNMENT = 16  # The least that XLA promises on a GPU.


def _struct(**fields):
    """A structure of xla/ffi/api/c_api.h."""
    fields = {"struct_size": c_size_t, "extension": c_void_p, **fields}
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Buffer = _struct(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Buffers = _struct(size=c_int64, types=c_void_p, items=POINTER(POINTER(Buffer)))
Frame = _struct(api=c_void_p, context=c_void_p, stage=c_int, args=Buffers, rets=Buffers)
StreamQuery = _struct(context=c_void_p, stream=c_void_p)
STREAM_GET = 10  # Its word in XLA_FFI_Api.
ELEMENT_BYTES = {3: 2, 7: 2, 10: 2, 16: 2, 4: 4, 8: 4, 11: 4, 5: 8, 9: 8, 12: 8, 15: 8, 18: 16}
Handler = CFUNCTYPE(c_void_p, POINTER(Frame))

_protect = CFUNCTYPE(c_int, c_void_p, c_size_t, c_int)(("mprotect", ctypes.CDLL(None)))


def _compile(folder, output, *arguments, source=None):
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-ffp-contract=off", "-w", "-fPIC"]
    command += [f"-I{ROOT / name}" for name in ("include", "src", "tests/cpp")]
    command += ["-pipe", "-o", folder / output, *arguments]
    subprocess.run(command, input=source, text=True, check=True, timeout=600)


def build(folder):
    """Fills the folder that `StandInGpu` takes."""
    sources = HERE / "stand_in_gpu.cc", ROOT / "tests/cpp/cuda/emulator.cc"
    _compile(folder, "libcuda.so.1", "-O1", "-shared", "-Wl,-soname,libcuda.so.1", *sources)
    (folder / "prelude.h").write_text(PRELUDE)
    _compile(folder, "prelude.h.gch", "-xc++-header", folder / "prelude.h")


class DeviceCopy:
    """A buffer that ends, but for its alignment, at a page that cannot be touched."""

    def __init__(self, host, size, is_argument, is_result):
        self.host, self.size, self.is_result = host, size, is_result
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.memory = mmap.mmap(-1, pages + 2 * mmap.PAGESIZE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.start, self.end = base + mmap.PAGESIZE, base + mmap.PAGESIZE + pages
        self.data = (self.end - size) // ALIGNMENT * ALIGNMENT
        ctypes.memset(self.start, JUNK, pages)
        ctypes.memmove(self.data, host, size if is_argument else 0)
        _protect(base, len(self.memory), 0)
        _protect(self.start, pages, mmap.PROT_READ | is_result * mmap.PROT_WRITE)

    def fetch(self):
        """Copies a result back. Says whether the bytes around the buffer are as they were."""
        ctypes.memmove(self.host, self.data, self.size if self.is_result else 0)
        margins = (self.start, self.data), (self.data + self.size, self.end)
        return all(set(ctypes.string_at(low, high - low)) <= {JUNK} for low, high in margins)


class StandInGpu:
    def __init__(self, folder):
        self.folder, self.calls, self.faults = folder, collections.Counter(), []
        self._lock, self._handlers, self._kernels = threading.Lock(), [], {}
        self._library = os.environ["RANVIER_NVRTC"] = str(folder / "libcuda.so.1")
        os.environ["RANVIER_CACHE_DIR"] = str(folder / "cache")
        self._driver = ctypes.CDLL(self._library)
        self._driver.start.restype = c_void_p
        self._find = CFUNCTYPE(c_size_t, c_char_p, c_char_p)(self._find_kernel)
        stream = self._driver.start(self._find)
        self._give_stream = CFUNCTYPE(c_void_p, POINTER(StreamQuery))(
            lambda query: setattr(query.contents, "stream", stream)
        )
        register = jax.ffi.register_ffi_target

        def register_here(name, capsule, platform):
            if platform == "CUDA":
                pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
                handler = Handler(
                    pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
                )
                self._handlers.append(Handler(functools.partial(self._call, name, handler)))
                capsule, platform = jax.ffi.pycapsule(self._handlers[-1]), "cpu"
            register(name, capsule, platform=platform)

        jax.ffi.register_ffi_target = register_here
        native.ffi_target.cache_clear()  # Importing Ranvier has registered them for CUDA alone.

    def run(self, function, *args):
        lowered = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",))
        assert "@ranvier_cpu" not in lowered.as_text()
        results = jax.block_until_ready(lowered.compile()(*args))
        faults, self.faults = self.faults, []
        assert not faults, faults
        return results

    def _find_kernel(self, source, name):
        try:
            return ctypes.cast(self._load(source)[f"run_{name.decode()}"], c_void_p).value
        except Exception:  # None may pass through the driver.
            traceback.print_exc()
            return 0

    def _load(self, source):
        if source not in self._kernels:
            text = source.decode() + "using namespace ranvier::fuse;\n"
            for entry in re.findall(r"\b(ranvier_\w+)\(const ", text):
                text += f'extern "C" void run_{entry}(void* p) {{ ::run({entry}, p); }}\n'
            file = f"kernels_{os.getpid()}_{len(self._kernels)}.so"
            inputs = "-include", self.folder / "prelude.h", "-xc++", "-", "-xnone", self._library
            _compile(self.folder, file, "-shared", *inputs, source=text)
            self._kernels[source] = ctypes.CDLL(self.folder / file)
        return self._kernels[source]

    def _call(self, name, handler, pointer):
        frame = pointer.contents
        if frame.extension:  # XLA asks for metadata.
            return handler(pointer)
        with self._lock:
            args, rets = (
                [x.contents for x in side.items[: side.size]] for side in (frame.args, frame.rets)
            )
            given = [(buffer, buffer.data) for buffer in args + rets]
            copies = _move_to_device(args, rets)
            cpu_api = frame.api
            words = c_size_t.from_address(cpu_api).value // 8
            api = (c_void_p * words).from_buffer_copy(ctypes.string_at(cpu_api, 8 * words))
            api[STREAM_GET] = ctypes.cast(self._give_stream, c_void_p)
            frame.api = ctypes.addressof(api)
            launches, modules = self._driver.launches(), self._driver.modules()
            error = handler(pointer)
            frame.api = cpu_api
            for buffer, data in given:
                buffer.data = data
            checks = {
                "wrote beside a buffer": all([copy.fetch() for copy in copies]),
                # Some versions of XLA refuse to capture a call that enqueues nothing.
                "launched nothing": self._driver.launches() > launches,
                # Loading can wait for a device, whose collective can be waiting for this thread.
                "was not loaded when it was lowered": self._driver.modules() == modules,
                "left a context open": self._driver.open_contexts() == 0,
            }
            self.faults += [f"{name} {fault}" for fault, holds in checks.items() if not holds]
            self.calls[name] += 1
            return error


def _move_to_device(args, rets):
    """Buffers that XLA gave one address keep one. An empty one becomes null."""
    sizes, read, written = collections.Counter(), set(), set()
    for buffer, role in [*zip(args, itertools.repeat(read)), *zip(rets, itertools.repeat(written))]:
        size = math.prod(buffer.dims[: buffer.rank]) * ELEMENT_BYTES.get(buffer.dtype, 1)
        if size == 0:
            buffer.data = None
        else:
            sizes[buffer.data] = max(sizes[buffer.data], size)
            role.add(buffer.data)
    copies = {at: DeviceCopy(at, size, at in read, at in written) for at, size in sizes.items()}
    for buffer in args + rets:
        buffer.data = buffer.data and copies[buffer.data].data
    return list(copies.values())
