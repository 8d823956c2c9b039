"""The derivatives of a fused loop are native calls, and agree with those of `lax.scan`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_random import random_loop
from fuse_support import seeds
from fuse_training import SPIKES, arguments, assert_close, native_loops, network
from jax import lax

import ranvier as rv
from ranvier import fused_scan
from ranvier._fuse import gradient

EVERYTHING = (0, 1, 2)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


def compare(transform, args, **options):
    """Returns the plans of the fused loops."""
    with native_loops() as plans:
        ours = jax.jit(transform(network(fused_scan, **options)))(*args)
    assert_close(ours, jax.jit(transform(network(lax.scan, **options)))(*args))
    assert all(np.isfinite(x).all() and np.any(x) for x in jax.tree.leaves(ours))
    return plans


def test_a_gradient_is_two_native_calls():
    differentiate = functools.partial(jax.value_and_grad, argnums=EVERYTHING)
    forward, backward = compare(differentiate, arguments())
    text = jax.jit(differentiate(network(fused_scan))).lower(*arguments()).as_text()
    assert text.count("custom_call @ranvier_cpu_fused_loop") == 2
    assert "stablehlo.while" not in text
    # The mask on the recurrent weights, and the decay, are transposed after the loop.
    assert backward["accumulating_products"] == 3
    assert backward["skipping_products"] == 2
    assert backward["groups"] > 1
    # For each neuron: the voltage, the adaptation and a byte of spikes; and then the output.
    assert forward["output_bytes"] * forward["groups"] <= 16 * (48 * (8 + 8 + 1) + 24 * 8)


@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({"product": jnp.matmul, "surrogate": "box", "reverse": True}, (16,)),
        ({"wrap": jax.checkpoint, "surrogate": "smooth"}, ()),
        slow({"product": lambda s, w: (w.T @ s.T).T}, (16,)),
        slow({"product": lambda s, w: jnp.einsum("...i,ij->...j", s, w)}, (4, 8)),
        slow({"product": lambda s, w: rv.BitPackedBinary(s) @ w}, (7,)),
        slow({"wrap": jax.jit, "product": jnp.matmul}, ()),
    ],
)
def test_other_ways_to_write_a_step(options, batch):
    compare(functools.partial(jax.grad, argnums=EVERYTHING), arguments(batch), **options)


def of_each_trial(function):
    return jax.vmap(function, (None, 0, 1))


def along_itself(loss):
    return lambda *args: jax.jvp(loss, args, args)


TRANSFORMS = {
    "grad of vmap": lambda f: jax.grad(lambda *args: of_each_trial(f)(*args).sum()),
    "vmap of grad": lambda f: of_each_trial(jax.grad(f)),
    "vmap of jvp": lambda f: of_each_trial(along_itself(f)),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "jvp of grad": lambda f: along_itself(jax.grad(f)),
    "grad of jvp": lambda f: jax.grad(lambda *args: along_itself(f)(*args)[1]),
    "grad of grad": lambda f: jax.grad(lambda *args: jnp.sum(jax.grad(f)(*args)["rec"] ** 2)),
    "linearize": lambda f: lambda *args: jax.linearize(f, *args)[1](*args),
}
QUICK = ("grad of vmap", "vmap of jvp", "jvp of grad")


@pytest.mark.parametrize("name", [x if x in QUICK else slow(x) for x in TRANSFORMS])
def test_transformations_compose(name):
    assert compare(TRANSFORMS[name], arguments((8,), 5), surrogate="smooth")


@pytest.mark.parametrize(("steps", "reverse"), [(11, False), slow(12, True), slow(11, True)])
def test_long_sequences_are_recomputed_in_chunks(steps, reverse, monkeypatch):
    monkeypatch.setattr(gradient, "MOST_STORED", 0)
    monkeypatch.setattr(gradient, "LEAST_CHUNK", 0)
    differentiate = functools.partial(jax.value_and_grad, argnums=EVERYTHING)
    assert len(compare(differentiate, arguments(steps=steps), reverse=reverse)) >= 3


def sparse_loss(scan, weights, targets, steps, batch=()):
    matrix = rv.FixedNumPerPre((weights, targets), shape=(len(targets),) * 2)
    drive = jnp.linspace(0.05, 0.3, len(targets), dtype=weights.dtype)

    def step(state, _):
        v, s, total = state
        v = 0.9 * v * (1 - lax.stop_gradient(s)) + drive + rv.BinaryArray(s) @ matrix
        s = SPIKES["triangle"](v - 1)
        return (v, s, total + s.mean()), None

    zeros = jnp.zeros((*batch, len(targets)), weights.dtype)
    return scan(step, (zeros + jnp.sin(drive * 99), zeros, zeros.sum()), length=steps)[0][2]


@pytest.mark.parametrize("batch", [(), slow((16,))])
def test_a_sparse_network(batch):
    random = np.random.default_rng(0)
    args = random.normal(0, 0.1, (200, 10)), random.integers(200, size=(200, 10))
    ours, theirs = (
        jax.grad(functools.partial(sparse_loss, scan, steps=30, batch=batch))
        for scan in (fused_scan, lax.scan)
    )
    with native_loops() as plans:
        assert_close(ours(*map(jnp.asarray, args)), theirs(*map(jnp.asarray, args)))
    assert plans[1]["accumulating_products"] == plans[1]["skipping_products"] == 1


@pytest.mark.parametrize(("steps", "most"), [(500, 16 * 4000 * 500 + 32 * 320_000), (10**5, 10**8)])
def test_the_memory_of_a_gradient(steps, most):
    shapes = [jax.ShapeDtypeStruct((4000, 80), dtype) for dtype in (np.float32, np.int32)]
    with jax.enable_x64(False):
        differentiate = jax.jit(jax.grad(functools.partial(sparse_loss, fused_scan, steps=steps)))
        assert differentiate.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < most


def test_a_gradient_that_cannot_fit_is_refused_with_its_size():
    def loss(gain):
        _, ys = fused_scan(lambda v, _: (v * gain, v), jnp.ones(10**5), length=10**8)
        return (ys**2).sum()

    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB .* there are"):
        jax.jit(jax.grad(loss)).lower(0.5)


def test_a_custom_vjp_and_what_it_cannot_fuse():
    def gradient_with(scan, backward):
        bent = jax.custom_vjp(jnp.sin)
        bent.defvjp(lambda x: (jnp.sin(x), x), lambda x, cotangent: (backward(x, cotangent),))
        loss = lambda x: scan(lambda c, _: (bent(c) * x, None), x, length=4)[0].sum()  # noqa: E731
        return jax.grad(loss)(jnp.linspace(0.5, 2, 5))

    def clipped(x, cotangent):
        return jnp.clip(cotangent * x, 0.2, 1)

    def odd(x, cotangent):
        return jnp.i0(cotangent * x / 9)

    with native_loops() as plans:
        assert_close(gradient_with(fused_scan, clipped), gradient_with(lax.scan, clipped))
    assert len(plans) == 2
    # Older releases of JAX give a backward rule the line of the forward call.
    named = f"derivative of a fused loop.*`(jnp.i0|bent)`.* at {__file__}"
    with pytest.warns(rv.PerformanceWarning, match=named):
        assert_close(gradient_with(fused_scan, odd), gradient_with(lax.scan, odd))


def test_loops_with_nothing_to_differentiate():
    def loss(scan, x, steps):
        (count, v), ys = scan(lambda c, _: ((c[0] + 1, c[1] * x), c[0] > x), (0, x), length=steps)
        return count + ys.sum() + v

    for steps in (0, 1):
        assert jax.grad(loss, 1)(fused_scan, 1.5, steps) == jax.grad(loss, 1)(lax.scan, 1.5, steps)
    assert jax.grad(lambda x: fused_scan(lambda c, _: (c, x > 0), 0.0, length=2)[0])(1.0) == 0


def smooth_loss(scan, seed, p, first, xs):
    """A random step of smooth operations, on values of the shape (trials, neurons)."""

    def step(carry, x):
        random, pool = np.random.default_rng(seed), [*carry, x]
        ring = rv.FixedNumPerPre((p["sparse"], random.integers(40, size=(40, 3))), shape=(40, 40))
        operations = [
            lambda a, b: a * b,
            lambda a, b: a - b * p["gain"],
            lambda a, b: a / (2 + jnp.cos(b)),
            lambda a, b: a @ p["dense"] + b,
            lambda a, b: a @ jnp.abs(p["dense"]).T / 4,
            lambda a, b: a @ ring * b,
            lambda a, b: a - b.mean(1, keepdims=True),
            lambda a, b: jnp.concatenate([a[:, 7:], b[:, :7]], 1),
            lambda a, b: lax.cond(x[0, 0] > 0, jnp.add, jnp.multiply, a, b),
            lambda a, b: lax.scan(lambda c, g: (c * g + b, None), a, p["gain"][:2])[0],
            lambda a, b: a + b.mean(0),
        ][: 8 + seed % 2 * 3]
        for _ in range(7):
            a, b = (pool[k] for k in random.integers(len(pool), size=2))
            pool.append(jnp.tanh(operations[random.integers(len(operations))](a, b)))
        return (pool[-1], pool[random.integers(len(pool))]), pool[-2].sum([None, 0, 1][seed % 3])

    last, ys = scan(step, first, xs, reverse=seed % 4 == 3)
    return jnp.sin(ys).sum() + jnp.sum(last[0] ** 2)


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_a_smooth_random_step_agrees_with_finite_differences(seed):
    random = np.random.default_rng(seed)
    shapes = {"gain": np.empty(40), "dense": np.empty((40, 40)), "sparse": np.empty((40, 3))}
    shapes = shapes, (np.empty((16, 40)),) * 2, np.empty((4, 16, 40))
    args, way = (jax.tree.map(lambda x: random.normal(0, 0.4, x.shape), shapes) for _ in "ab")
    plain = jax.jit(functools.partial(smooth_loss, lax.scan, seed))
    with native_loops():
        ours = jax.jit(jax.grad(functools.partial(smooth_loss, fused_scan, seed), EVERYTHING))(
            *args
        )
    assert_close(ours, jax.grad(plain, EVERYTHING)(*args))
    ends = [plain(*jax.tree.map(lambda x, d, h=h: x + h * d, args, way)) for h in (1e-6, -1e-6)]
    slope = sum(map(jnp.vdot, *map(jax.tree.leaves, (ours, way))))
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, 1e-5)


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_the_gradient_of_a_random_step(seed):
    batch = (16,) * (seed % 2)
    step, *args = random_loop(3000 + seed, batch, operations=8 if batch else 19)
    args = [[x.astype(np.float64) if x.dtype != bool else x for x in part] for part in args]

    def gradient_with(scan):
        def loss(constants, init, xs):
            run = lambda first: scan(functools.partial(step, constants), first, xs)  # noqa: E731
            results = jax.tree.leaves((jax.vmap(run) if batch else run)(init))
            return sum(jnp.sum(jnp.sin(x.astype(np.float64))) for x in results)

        return jax.jit(jax.grad(loss, EVERYTHING, allow_int=True))(*args)

    with native_loops():
        ours = gradient_with(fused_scan)
    # Some of the step's values are float32.
    assert_close(ours, gradient_with(lax.scan), 1e-5)


def test_a_carry_that_all_trials_share_gets_its_gradient():
    def loss(scan, v, gain):
        def step(state, _):
            v, gain = state
            return (jnp.tanh(v * gain), 0.5 * gain + 0.1), None

        return sum(x.sum() for x in scan(step, (v, gain), length=3)[0])

    args = np.linspace(-1, 2, 32 * 256).reshape(32, 256), np.linspace(0, 1, 256)
    with native_loops() as plans:
        ours = jax.grad(loss, (1, 2))(fused_scan, *args)
    assert plans[-1]["groups"] > 1
    assert_close(ours, jax.grad(loss, (1, 2))(lax.scan, *args))


def test_a_custom_vjp_of_a_weight_clips_in_every_step():
    clipped = jax.custom_vjp(lambda w: w)
    clipped.defvjp(lambda w: (w, None), lambda _, g: (jnp.clip(g, -0.1, 0.1),))

    def loss(w):
        return fused_scan(lambda v, _: (v + clipped(w), None), 0.0, length=5)[0]

    assert_close(jax.grad(loss)(1.0), np.float64(0.5))
