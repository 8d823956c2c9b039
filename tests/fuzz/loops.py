"""Fuzzes the loop compiler: random steps must give the same bits in `fused_scan` and `lax.scan`.

Each build fuses several independent steps into one loop, since starting the compiler is much of
the cost. A Python loop over the step settles any difference. Exits with 1 if Ranvier was wrong.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import jax

import ranvier

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python" / "fuse"))

from fuse_random import random_loop, random_shapes
from fuse_support import is_equal, python_scan


def programs_of(build, count, operations):
    """Steps, each with its first carry and xs. One build in five is under `vmap`."""
    batch = (3,) if build % 5 == 4 else ()
    # Threads of doubtful gain are first tried after 16 steps.
    steps = 40 if build % 14 == 3 else 5
    programs = []
    for k in range(count):
        # Arrays of one size share passes, which are what takes time to compile.
        shapes = random_shapes(build, is_large=k < 2 and not batch)
        seed = build * count + k
        beyond = "cpu" if build % 2 else None
        step, constants, init, xs = random_loop(seed, batch, steps, shapes, operations, beyond)
        step = functools.partial(step, constants)
        programs.append((jax.vmap(step, (0, None)) if batch else step, init, xs))
    return programs


def verdicts_of(build, count, operations):
    """For each program: "same", "lax.scan is wrong" or "RANVIER IS WRONG"."""
    steps, inits, all_xs = zip(*programs_of(build, count, operations), strict=True)
    reverse = build % 4 == 0

    def together(carries, inputs):
        results = [step(c, x) for step, c, x in zip(steps, carries, inputs, strict=True)]
        return tuple(zip(*results, strict=True))

    ours, scanned = (
        zip(*scan(together, inits, all_xs, reverse=reverse), strict=True)
        for scan in (ranvier.fused_scan, jax.lax.scan)
    )
    for our, their, *program in zip(ours, scanned, steps, inits, all_xs, strict=True):
        if is_equal(our, their):
            yield "same"
        elif is_equal(our, python_scan(*program, reverse=reverse)):
            yield "lax.scan is wrong"
        else:
            yield "RANVIER IS WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first build's number and seed")
    parser.add_argument("--builds", type=int, default=250)
    parser.add_argument("--programs", type=int, default=8, help="in each build")
    parser.add_argument("--operations", type=int, default=19, help="the most that a step draws")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none later")
    options = parser.parse_args()
    start, verdicts = time.monotonic(), []
    for build in range(options.first, options.first + options.builds):
        with jax.enable_x64(build % 3 == 2):
            for k, verdict in enumerate(verdicts_of(build, options.programs, options.operations)):
                verdicts.append(verdict)
                if verdict != "same":
                    print(f"Build {build}, program {k}: {verdict}", flush=True)
        if time.monotonic() - start > options.seconds:
            break
    wrong = verdicts.count("RANVIER IS WRONG")
    print(
        f"{len(verdicts)} programs in builds {options.first} to {build}: Ranvier was wrong in "
        f"{wrong}, and lax.scan in {verdicts.count('lax.scan is wrong')}."
    )
    return int(wrong > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        ranvier.set_cache_dir(cache)
        sys.exit(main())
