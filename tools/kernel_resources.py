"""Prints the registers, local memory and access widths of the built-in CUDA kernels.

It compiles their main variants as the engine does, and reads the machine code. It needs NVRTC,
pytest, and `pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm` or a CUDA toolkit, but no GPU.
The exit status is 1 if a kernel uses local memory.
"""

import argparse
import collections
import ctypes
import dataclasses
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [
    str(ROOT / path) for path in ("python", "tests/python/cuda", "tests/python/pararnn")
]

# A name, and a function that compiles for an architecture into the disk cache.
Variants = Iterator[tuple[str, Callable[[int], object]]]


def products(every: bool) -> Variants:
    from cuda_cases import CASES, MAIN

    from ranvier._product import lowering
    from ranvier._runtime import cuda

    for case in CASES if every else MAIN:
        yield str(case), partial(cuda.compile_product, lowering.signature(*case.draw()))


def arrays(every: bool) -> Variants:
    from ranvier._runtime import native

    argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int
    compile_arrays = native.function("ranvier_cuda_compile_arrays", *argtypes)
    codes = native.dtype_codes()
    for dtype, batch in itertools.product(codes if every else ("bool", "float32"), (1, 5)):
        yield f"{dtype},batch={batch}", partial(compile_arrays, codes[dtype], batch)


def recurrences(works: dict[str, tuple[str, list[int]]]) -> Variants:
    from ranvier.pararnn._engine import prepare_cuda

    for (name, (kernel, fields)), bits in itertools.product(works.items(), (32, 64)):
        yield f"{name},float{bits}", partial(prepare_cuda, kernel, [bits == 64, *fields])


def scans(every: bool) -> Variants:
    from test_rnn_cuda import scan

    return recurrences({f"size={size}": scan(size) for size in range(1, 6)})


def cells(every: bool) -> Variants:
    from test_rnn_cuda import cell

    gru, lstm = slice(6, 9), slice(5, 9)  # Of the nonlinearities, which these take three and four.
    forward = {"GRU": cell(gru), "LSTM": cell(lstm)}
    backward = {"GRU,backward": cell(gru, [True]), "LSTM,backward": cell(lstm, [True, True])}
    return recurrences(forward | backward)


def layout(every: bool) -> Variants:
    from ranvier._runtime import native

    compile_layout = native.function("ranvier_layout_compile", ctypes.c_int, ctypes.c_int)
    yield "moves", partial(compile_layout, -1)
    for dtype, code in native.dtype_codes().items():
        # Signed integers are summed as unsigned.
        if "float" in dtype or (every and not dtype.startswith("int")):
            yield dtype, partial(compile_layout, code)


FAMILIES = {family.__name__: family for family in (products, arrays, scans, cells, layout)}


@dataclasses.dataclass(frozen=True)
class Usage:
    """Of one kernel. Sizes are in bytes."""

    registers: int
    stack: int
    spills: int  # Instructions that store to local memory, for a spill or for an indexed array.
    shared: int
    load: int  # The widest from global memory, for one thread.
    store: int  # The same for stores and atomic additions.


def widest(code: str, operations: str) -> int:
    """The bytes of the widest such instruction. One that names no size moves 32 bits."""
    sizes = [0]
    for suffixes in re.findall(rf"\s(?:{operations})(\.E\S*)", code):
        bits = re.search(r"\.[USF]?(8|16|64|128|256)\b", suffixes)
        sizes.append(int(bits[1]) // 8 if bits else 4)
    return max(sizes)


def usages(dump: str) -> Iterator[tuple[str, Usage]]:
    """Reads the output of `cuobjdump -res-usage -sass`."""
    listing = re.split(r"Function : (\w+)", dump)
    for kernel, code in zip(listing[1::2], listing[2::2], strict=True):
        (line,) = re.findall(rf"Function {kernel}:\s*(.*)", dump)
        sizes = {name: int(size) for name, size in re.findall(r"(\w+):(\d+)", line)}
        usage = Usage(
            sizes["REG"],
            sizes["STACK"],
            len(re.findall(r"\sSTL\b", code)),
            sizes["SHARED"],
            widest(code, "LDG?"),
            widest(code, "STG?|REDG?"),
        )
        yield kernel.removeprefix("ranvier_"), usage


def use_disassembler() -> None:
    """Puts NVIDIA's wheels on PATH, where cuobjdump also looks for nvdisasm."""
    wheels = [f"{folder}/nvidia/cu13/bin" for folder in sys.path]
    os.environ["PATH"] = os.pathsep.join([*wheels, os.environ["PATH"]])
    for program in ("cuobjdump", "nvdisasm"):
        if shutil.which(program) is None:
            sys.exit(f"{program} is missing. Install it with `pip install nvidia-cuda-{program}`.")


def measure(build: Callable[[int], object], architecture: int) -> Iterator[tuple[str, Usage]]:
    import ranvier

    with tempfile.TemporaryDirectory(prefix="ranvier-") as cache:
        ranvier.set_cache_dir(cache)
        build(architecture)
        for image in sorted(Path(cache).glob("*/*.cubin")):
            command = ("cuobjdump", "-res-usage", "-sass", str(image))
            yield from usages(subprocess.check_output(command, text=True))


def row(name: str, *columns: object) -> str:
    return f"{name:40}" + "".join(f"{column!s:>13}" for column in columns)


def span(numbers: tuple[int, ...]) -> str:
    return f"{min(numbers)}-{max(numbers)}" if min(numbers) < max(numbers) else str(numbers[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}; default all")
    parser.add_argument("--architecture", type=int, default=90, help="default 90, for sm_90")
    parser.add_argument("--all", action="store_true", help="every variant that the tests have")
    parser.add_argument("--only", default="", metavar="REGEX", help="variants whose name has it")
    parser.add_argument("--each", action="store_true", help="a line for each variant")
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"there is no family {unknown.pop()!r}; choose among {', '.join(FAMILIES)}")
    use_disassembler()
    from ranvier._runtime import cuda

    cuda.locate_nvrtc()
    print(row("kernel", "variants", *(field.name for field in dataclasses.fields(Usage))))
    local = []
    for family in args.families or FAMILIES:
        found = collections.defaultdict(list)
        for variant, build in FAMILIES[family](args.all):
            if not re.search(args.only, variant):
                continue
            for kernel, usage in measure(build, args.architecture):
                found[f"{family} {kernel}"].append(dataclasses.astuple(usage))
                if args.each:
                    print(row(kernel, 1, *dataclasses.astuple(usage)), variant, flush=True)
                if usage.stack:
                    local.append(f"{family} {kernel} ({variant}): {usage.stack} bytes")
        for name, each in sorted(found.items()):
            print(row(name, len(each), *map(span, zip(*each, strict=True))), flush=True)
    if local:
        print("These use local memory:", *local, sep="\n  ")
    return int(bool(local))


if __name__ == "__main__":
    sys.exit(main())
