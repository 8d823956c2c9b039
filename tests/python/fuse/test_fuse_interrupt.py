"""Ctrl-C stops a fused loop, unless the program has its own plans for it."""

import subprocess
import sys

SCRIPT = """
import os, signal, threading
import jax, jax.numpy as jnp, ranvier
from jax import lax

# A shell starts a background job with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

def step(c, _):
    return c + 1, None

def endless(c, _):
    return lax.while_loop(lambda c: c[0] != 1, lambda c: c + 2, c), None

def interrupted(loop):
    jax.block_until_ready(ranvier.fused_scan(step, jnp.zeros(9), length=1))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    return jax.block_until_ready(loop())

def compiled(step, init, length):
    run = jax.jit(lambda c: ranvier.fused_scan(step, c, length=length)[0]).lower(init).compile()
    return lambda: run(init)

for loop in [
    compiled(step, jnp.zeros(9), 10**13),
    compiled(step, jnp.zeros(10**6), 10**13),
    compiled(step, jnp.zeros((32, 512)), 10**13),
    compiled(endless, jnp.zeros(9, int), 2),
]:
    try:
        interrupted(loop)
    except KeyboardInterrupt:
        print("stopped", ranvier.fused_scan(step, jnp.zeros(9), length=5)[0][0])

seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print(interrupted(compiled(step, jnp.zeros(9, int), 2 * 10**8))[0])
while not seen:
    pass
"""


def test_each_kind_of_loop_stops_and_the_next_one_runs():
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300
    )
    assert (run.returncode, run.stdout) == (0, "stopped 5.0\n" * 4 + "200000000\n"), run.stderr
