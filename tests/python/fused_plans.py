"""The facts of a fused loop's plan, which `explain` puts into words."""

import jax

from ranvier._fuse import loop


def program_of(function, *args):
    """Of the one `lax.scan` in a function."""
    (scan,) = loop.scans_of(loop.trace(function, *args)[0].jaxpr)
    return loop.Loop.of(scan, loop.Mode(False)).program


def costs(step, init, xs=None):
    """What the CPU's plan counts for a step: passes, barriers, copies and so on."""
    length = None if jax.tree.leaves(xs) else 2
    return program_of(lambda *args: jax.lax.scan(step, *args, length), init, xs).cpu_plan().counts
