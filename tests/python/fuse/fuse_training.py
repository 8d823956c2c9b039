"""Networks to differentiate, and a view of the native calls that their derivatives make."""

import contextlib
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ranvier as rv
from ranvier._fuse.program import Program


def spike_with(surrogate):
    spike = jax.custom_jvp(lambda u: (u > 0).astype(u.dtype))
    spike.defjvps(lambda du, _, u: surrogate(du, u))
    return spike


SPIKES = {
    "smooth": spike_with(lambda du, u: du / (1 + 5 * jnp.abs(u)) ** 2),
    "triangle": spike_with(lambda du, u: du * (0.3 * jnp.maximum(0, 1 - 4 * jnp.abs(u)))),
    "box": spike_with(lambda du, u: jnp.where(jnp.abs(u) < 0.25, du, 0)),
}


def through_events(s, w):
    return rv.BinaryArray(s) @ w


def network(scan, product=through_events, surrogate="triangle", wrap=lambda step: step, **options):
    """The loss of an adaptive recurrent network, by its parameters, first voltages and inputs."""

    def loss(p, v, xs):
        def step(state, x):
            v, a, s = state
            decay = jnp.exp(-1 / p["tau"])
            recurrent = product(s, p["rec"] * (1 - jnp.eye(len(p["rec"]))))
            v = decay * v * (1 - lax.stop_gradient(s)) + product(x, p["in"]) + recurrent
            a = a / 2 + s
            s = SPIKES[surrogate](v - 1 - a / 4)
            return (v, a, s), (product(s, p["out"]), jnp.sqrt(a))

        first = v, jnp.zeros_like(v), v / 8
        (last, _, _), (out, _unused) = scan(wrap(step), first, xs, **options)
        return jnp.mean(out**2) + jnp.mean(last)

    return loss


def arguments(batch=(16,), steps=11, hidden=48, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"in": (30, hidden), "rec": (hidden, hidden), "out": (hidden, 24)}
    p = {name: random.normal(0.02, 0.2, shape) for name, shape in shapes.items()}
    p["tau"] = random.uniform(5, 9, hidden)
    arrays = p, random.random((*batch, hidden)), 1.0 * (random.random((steps, *batch, 30)) < 0.2)
    return jax.tree.map(jnp.asarray, arrays)


def assert_close(ours, theirs, tolerance=1e-9):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for k, (a, b) in enumerate(zip(*map(jax.tree.leaves, (ours, theirs)), strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"leaf {k}"
        if a.dtype != jax.dtypes.float0:
            scale = np.abs(np.nan_to_num(np.asarray(b, float))).max(initial=0)
            np.testing.assert_allclose(a, b, 0, tolerance * scale, err_msg=f"leaf {k}")


@contextlib.contextmanager
def native_loops():
    """Collects the counts of each loop's plan as it is lowered. No loop may fall back."""
    plans, prepare = [], Program.prepare

    def noting(program, platform):
        plans.append(program.cpu_plan().counts)
        return prepare(program, platform)

    def refuse(message):
        raise AssertionError(message)

    with (
        mock.patch.object(Program, "prepare", noting),
        mock.patch("ranvier._runtime.backends.say_once", refuse),
        warnings.catch_warnings(action="error", category=rv.PerformanceWarning),
    ):
        yield plans
