"""Runs the CUDA source of a fused loop under the emulator of tests/cpp/cuda."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from fuse_support import is_equal, python_scan

from ranvier._fuse import loop
from ranvier._fuse.program import Target
from ranvier._fuse.replay import replay
from ranvier._fuse.roles import Role, by_role

ROOT = Path(__file__).resolve().parents[3]

# Small devices, on which small arrays already take several trips, blocks and homes.
MODES = {
    "one block": Target(most_blocks=1, most_threads=96),
    "several blocks": Target(
        multiprocessors=3, most_blocks=3, most_threads=32, registers=32 * 48, one_block_work=0
    ),
    "device memory": Target(
        multiprocessors=2,
        most_blocks=4,
        most_threads=64,
        shared_bytes=0,
        registers=0,
        one_block_work=0,
    ),
}
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Each seed is another order of the threads.
SEEDS = 3


def _compile(*arguments, source=None):
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-ffp-contract=off", "-w", "-pipe"]
    command += [f"-I{ROOT}/include", f"-I{ROOT}/tests/cpp", *map(str, arguments)]
    run = subprocess.run(command, input=source, text=True, capture_output=True, timeout=600)
    assert run.returncode == 0, run.stderr[:4000]


@functools.cache
def _folder_with_emulator(flags):
    folder = Path(tempfile.mkdtemp(prefix="ranvier-emulator-"))
    atexit.register(shutil.rmtree, folder)
    sources = [ROOT / "tests/cpp/cuda" / name for name in ("emulator.cc", "loop/main.cc")]
    both = "".join(f'#include "{source}"\n' for source in sources)
    _compile(*flags, "-O1", "-c", "-o", folder / "emulator.o", "-xc++", "-", source=both)
    # GCC uses the precompiled header beside this one, and any other compiler the text.
    (folder / "prelude.h").write_text('#include "cuda/loop/prelude.h"\n')
    _compile(*flags, "-xc++-header", folder / "prelude.h", "-o", folder / "prelude.h.gch")
    return folder


def run_emulated(fused, args, target, flags=(), edit=None):
    """The results of a `Loop` under each seed."""
    kernel = fused.program.gpu_plan(target)
    folder = _folder_with_emulator(flags)
    source = edit(kernel.source) if edit else kernel.source
    files = (folder / "emulator.o", "-include", folder / "prelude.h", "-o", folder / "loop")
    _compile(*flags, *files, "-xc++", "-", source=source)

    given = [np.asarray(x).tobytes() for x in (*args, *fused.program.constants)]
    sizes = [x.size * x.dtype.itemsize for x in fused.results]
    head = [
        kernel.counts[name]
        for name in ("groups", "blocks", "threads", "shared_bytes", "scratch_bytes")
    ]
    head += [fused.length, fused.reverse, len(source), SEEDS, len(sizes), len(sizes) + len(given)]
    head += [fused.roles.count(Role.CONSTANT), fused.roles.count(Role.CARRY)]
    words = np.array([*head, *sizes, *map(len, given)], np.int64)
    run = subprocess.run(
        [folder / "loop"],
        input=b"".join([words.tobytes(), *given]),
        capture_output=True,
        timeout=600,
    )
    assert run.returncode == 0, f"{run.stderr.decode()[:4000]}\n{kernel.description}"
    parts = iter(np.split(np.frombuffer(run.stdout, np.uint8), np.cumsum(sizes * SEEDS, dtype=int)))
    return [
        [next(parts).view(x.dtype).reshape(x.shape) for x in fused.results] for _ in range(SEEDS)
    ]


def loop_of(function, *args):
    """The `Loop` of the one `lax.scan` in a function, and that scan's operands."""
    closed, _ = loop.trace(function, *args)
    (scan,) = loop.scans_of(closed.jaxpr)
    before = closed.jaxpr.eqns[: [x is scan for x in closed.jaxpr.eqns].index(True)]
    head = closed.jaxpr.replace(eqns=before, outvars=scan.invars)
    operands = jax.core.eval_jaxpr(head, closed.consts, *jax.tree.leaves(args))
    dtypes = [var.aval.dtype for var in scan.invars]
    return loop.Loop.of(scan, loop.Mode(False)), [
        np.asarray(*x) for x in zip(operands, dtypes, strict=True)
    ]


def in_python(fused, operands):
    """The results of a `Loop`, by a Python loop over its step."""
    constants, init, xs = by_role(fused.roles, operands)

    def step(carry, x):
        consts = getattr(fused.step, "consts", ())
        results = replay(fused.step, consts, [*constants, *carry, *x], lambda *_: None)
        return results[: len(init)], results[len(init) :]

    return jax.tree.leaves(python_scan(step, init, xs, fused.length, fused.reverse))


def check_emulated(function, *args, modes=MODES, **options):
    """Compares the scan in `function` with its emulation, in every bit."""
    fused, operands = loop_of(function, *args)
    expected = fused.as_scan(*operands)
    for mode in modes:
        for results in run_emulated(fused, operands, MODES[mode], **options):
            if not is_equal(results, expected):
                expected = in_python(fused, operands)
            for k, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
                np.testing.assert_array_equal(
                    ours, np.asarray(theirs), err_msg=f"result {k} in {mode}", strict=True
                )
