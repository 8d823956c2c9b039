"""`fused_scan` keeps the contract of `lax.scan`, under transformations too, or refuses."""

import inspect
import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, check, fused_scan
from fused_plans import costs
from jax import lax
from jax.experimental import checkify, io_callback

import ranvier as rv
from ranvier import explain


def test_carries_that_swap_alias_or_pass_through():
    table = jnp.arange(9.0)

    def step(c, x):
        total = c["a"] + x
        new = {"a": c["b"], "b": c["a"], "same": c["same"], "twin": total, "other": total}
        new |= {"x": x, "table": table, "flipped": c["flipped"][::-1] + 1, "literal": 2.0}
        return new, (c, total, total, x, table, 7, None)

    names = ["a", "b", "same", "twin", "other", "x", "table", "flipped"]
    init = {name: table * k for k, name in enumerate(names)} | {"literal": 1.0}
    xs = jnp.arange(45.0).reshape(5, 9)
    for length in (0, 1, 4, 5):
        check(step, init, xs[:length])
    check(step, init, xs, reverse=True)
    np.testing.assert_array_equal(init["b"], table)


def test_weak_types_and_loops_with_nothing_to_do():
    check(lambda c, x: (c + x, c), 0, jnp.arange(3.0))
    check(lambda c, _: (c + 1, c * 2.0), 0, length=3)
    check(lambda c, _: (c, None), 1.5, length=3)
    check(lambda c, _: (c, None), None, length=3)
    check(lambda c, x: (c + x, c), jnp.zeros((0, 2)), jnp.zeros((3, 0, 2)))
    with jax.disable_jit():
        assert fused_scan(lambda c, _: (c + 1, c), 0, length=3)[0] == 3


def test_steps_are_counted_in_64_bits():
    with jax.enable_x64():
        last, _ = check(lambda t, _: (t + 1, t % 10), jnp.int64(2**40), length=12)
        assert last == 2**40 + 12


def test_mistakes_get_the_errors_of_scan():
    with pytest.raises(TypeError, match="carry input and carry output must have equal types"):
        fused_scan(lambda c, _: (c[1:], None), jnp.zeros(3), length=2)
    with pytest.raises(ValueError, match="length"):
        fused_scan(lambda c, x: (c, x), 0, jnp.zeros(3), length=2)


def test_a_donated_carry_that_is_also_a_constant():
    def run(scan, x):
        return scan(lambda c, _: (c + x[::-1], c), x, length=3)

    ours = jax.jit(lambda x: run(fused_scan, x), donate_argnums=0)(jnp.arange(9.0))
    assert_same(ours, run(lax.scan, jnp.arange(9.0)))


def test_equal_operands_stay_apart_when_carries_are_changed_in_place():
    def run(scan, x):
        def step(carry, row):
            a, b, ring = carry
            return (a + (x + 1)[::-1], b * 2 + row, ring.at[0].add(ring[1, ::-1])), a

        rings = jnp.stack([x, x, x])
        last, _ = scan(step, (x + 1, x + 1, rings), rings)
        return last, scan(lambda c, _: ((c[0] + 1, c[1] * 3), None), (x + 2, x + 2), length=2)

    lowered = jax.jit(lambda x: run(fused_scan, x)).lower(jnp.arange(9.0))
    assert lowered.as_text().count("#stablehlo.output_operand_alias") == 2
    assert_same(lowered.compile()(jnp.arange(9.0)), run(lax.scan, jnp.arange(9.0)))


def test_values_and_lengths_cause_no_rebuild(tmp_path):
    rv.set_cache_dir(tmp_path)
    try:
        for gain, length in [(2.0, 3), (1.0, 3), (3.0, 7)]:
            check(lambda c, _, g=gain: (c * g + 3.0, c), jnp.ones(123), length=length)
    finally:
        rv.set_cache_dir(None)
    assert len(list(tmp_path.rglob("*.so"))) == 1


@jax.custom_jvp
def spike(v):
    return (v > 0).astype(v.dtype)


spike.defjvps(lambda tangent, _, v: tangent / (1 + abs(v)) ** 2)


@jax.custom_vjp
def halve_gradient(x):
    return x


halve_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent / 2,))


def loss(scan, decay, weights, xs):
    matrix = rv.FixedNumPerPre((weights, np.arange(12).reshape(4, 3) % 4), shape=(4, 4))

    def step(carry, x):
        v, count = carry
        fired = jax.jit(spike)(v - 1)
        v = jax.checkpoint(halve_gradient)(v) * decay + x + rv.BinaryArray(fired) @ matrix - fired
        return (v, count + 1), fired

    (v, _), fired = scan(step, (jnp.zeros(4), 0), xs)
    return v.sum() + fired.sum()


ARGS = jnp.float32(0.5), jnp.arange(12.0).reshape(4, 3) / 16, jnp.arange(24.0).reshape(6, 4) / 8


def test_gradients_are_those_of_scan():
    def derivatives(scan):
        gradient = jax.value_and_grad(lambda *args: loss(scan, *args), (0, 1, 2))
        by_decay = jax.grad(lambda decay: loss(scan, decay, *ARGS[1:]))
        return loss(scan, *ARGS), jax.jit(gradient)(*ARGS), jax.vmap(by_decay)(jnp.ones(2) / 2)

    ours = derivatives(fused_scan)
    assert_same(ours, derivatives(lax.scan))
    assert all(np.any(gradient != 0) for gradient in ours[1][1])


def test_forward_and_second_derivatives():
    def power(x):
        return fused_scan(lambda c, _: (c * x, None), 1.0, length=4)[0]

    assert jax.jvp(power, (2.0,), (1.0,)) == (16, 32)
    assert jax.grad(jax.grad(power))(2.0) == 48


def test_vmap_over_parameters_and_trials():
    def run(scan):
        trials = jax.vmap(lambda *args: loss(scan, *args), (None, None, 2))
        sweep = jax.vmap(trials, (0, 0, None))
        xs = jnp.stack([ARGS[2], 1 - ARGS[2], ARGS[2] / 2], 2)
        return sweep(jnp.array([0.5, 0.25]), jnp.stack([ARGS[1], -ARGS[1]]), xs)

    assert_same(run(fused_scan), run(lax.scan))
    assert "ranvier_fused_scan" in str(jax.make_jaxpr(lambda: run(fused_scan))())


def test_inside_shard_map():
    def run(scan):
        mesh = jax.sharding.Mesh(jax.devices()[:1], "x")
        loop = jax.shard_map(
            lambda x: scan(lambda c, _: (c * 2 + x, None), x, length=3)[0],
            mesh=mesh,
            in_specs=jax.P("x"),
            out_specs=jax.P("x"),
        )
        return jax.jit(loop)(jnp.arange(4.0))

    assert_same(run(fused_scan), run(lax.scan))


@pytest.mark.parametrize(
    ("words", "function"),
    [
        ("`jnp.i0`, which needs `bessel_i0e`", lambda x: jnp.i0(x)),
        ("`jnp.i0`", lambda x: lax.cond(x[0] > 0, lambda: jnp.i0(x), lambda: x)),
        ("`pure_callback`", lambda x: jax.pure_callback(np.sin, jax.typeof(x), x)),
        ("`mul` on float16", lambda x: x.astype(jnp.float16) * 2),
        ("of type complex64", lambda x: x.astype(jnp.complex64)),
        ("with a function to apply", lambda x: x.at[1].apply(jnp.sin)),
        ("the limit is 2\\*\\*40", lambda x: jnp.broadcast_to(x, (2**20, 2**20, 3)).sum()),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(words, function):
    line = f"{os.path.basename(__file__)}:{inspect.getsourcelines(function)[1]}"
    jnp.i0(jnp.ones(3))  # An earlier use must not be the one that is blamed.
    with pytest.raises(rv.UnsupportedOperationError, match=f"{words}.*{line}.*fallback=True"):
        fused_scan(lambda c, _: (c, function(c)), jnp.ones(3), length=2)


def test_fallback_says_so_once_and_keeps_effects():
    seen = []

    def step(c, _):
        return io_callback(
            lambda x: seen.append(int(x)) or x + 1, jax.typeof(c), c, ordered=True
        ), c

    with pytest.warns(rv.PerformanceWarning, match="runs lax.scan instead.*io_callback"):
        assert fused_scan(step, 0, length=3, fallback=True)[0] == 3
    with warnings.catch_warnings(action="error"):
        jax.jit(lambda: fused_scan(step, 5, length=2, fallback=True))()
    jax.effects_barrier()
    assert seen == [0, 1, 2, 5, 6]


@pytest.mark.parametrize(
    ("platform", "words"),
    [("tpu", "only on CPUs and NVIDIA GPUs"), ("cuda", "this GPU: it is off")],
)
def test_a_device_that_cannot_run_it_is_refused_or_falls_back(platform, words, monkeypatch):
    monkeypatch.setattr("ranvier._runtime.cuda.unavailable_reason", lambda: "it is off")

    def lower(**options):
        run = jax.jit(lambda x: fused_scan(lambda c, _: (c + 1, c), x, length=3, **options))
        return run.trace(1.0).lower(lowering_platforms=(platform,)).as_text()

    with pytest.raises(rv.UnsupportedOperationError, match=words):
        lower()
    with pytest.warns(rv.PerformanceWarning, match=words):
        assert "stablehlo.while" in lower(fallback=True)


def test_a_missing_compiler(tmp_path):
    script = """
import pytest, ranvier
from ranvier import fused_scan
step = lambda c, _: (c + 1, c)
with pytest.raises(ranvier.HostCompilerNotFoundError, match="fallback=True"):
    fused_scan(step, 0, length=3)
with pytest.warns(ranvier.PerformanceWarning, match="compiler"):
    assert fused_scan(step, 0, length=3, fallback=True)[0] == 3
"""
    environment = {**os.environ, "CXX": str(tmp_path / "absent"), "PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


def test_plans_need_only_shapes():
    loop = lambda v, _: (v - v.mean(), v > 0), jax.ShapeDtypeStruct((10**9,), np.float32)
    counts = costs(*loop)
    assert [counts[f"{kind}_bytes"] for kind in ("state", "spare", "output")] == [4e9, 0, 1e9]
    assert str(10**9) in explain(*loop)


def test_populations_of_one_model_share_their_code():
    def step(state, _):
        state = [jnp.where(v > k, -v, v * 2 + v[0] + k) for k, v in enumerate(state)]
        return state, [v.sum() for v in state]

    def populations(sizes):
        return [jnp.arange(float(n)) % 7 for n in sizes]

    for sizes in (range(300, 340), [300] * 60):
        assert costs(step, populations(sizes))["functions"] <= 6
    check(step, populations([*range(300, 310), *[300] * 45]), length=3)


def test_an_expression_that_is_traced_twice_is_computed_once():
    def step(v, _, other=0.5):
        return jnp.exp(v - 0.5), jnp.exp(v - other) > 1

    twice, apart = (costs(lambda *x, y=y: step(*x, y), jnp.ones(99)) for y in (0.5, 0.25))
    assert apart["operations"] > 1.5 * twice["operations"]


def test_a_step_traced_in_64_bit_mode_keeps_its_types_after_that_ends():
    def run(scan, x):
        with jax.enable_x64():
            start = x.astype(np.float64), x.astype(np.int64)
            return scan(lambda c, _: ((c[0] * 1.5 + 0.25, c[1] + 2**40), None), start, length=3)[0]

    ours, theirs = (
        jax.jit(run, static_argnums=0)(s, jnp.arange(4.0)) for s in (fused_scan, lax.scan)
    )
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)


def test_a_linear_loop_can_be_transposed():
    def transposed(scan):
        def smooth(xs):
            return scan(lambda c, x: (c * 0.5 + x, c), 0.0, xs)[1]

        return jax.jit(jax.linear_transpose(smooth, jnp.ones(3)))(jnp.arange(3.0))

    assert_same(transposed(fused_scan), transposed(lax.scan))


def test_an_update_that_runs_once_leaves_what_the_steps_read():
    def run(scan, w):
        def step(v, x):
            doubled = w * 2
            return v + doubled, doubled.at[0].set(0) * x

        return scan(step, jnp.zeros(4), jnp.ones(3))

    assert_same(*(run(scan, jnp.arange(1.0, 5)) for scan in (fused_scan, jax.lax.scan)))


def test_vmap_keeps_a_shared_result_shared():
    def run(v):
        return fused_scan(lambda c, _: ((c[0] * 2, c[1] + 1), None), (v, 0.0), length=3)[0]

    v, count = jax.vmap(run, out_axes=(0, None))(jnp.arange(4.0))
    assert (v.tolist(), count.tolist()) == ([0, 8, 16, 24], 3)


def test_checkify_and_debug_nans_see_into_the_step():
    def run(v):
        return fused_scan(lambda v, _: (jnp.log(v), None), v, length=3)[0]

    checked = jax.jit(checkify.checkify(run, checkify.nan_checks))
    assert checked(1e9)[0].get() is None and "log" in checked(2.0)[0].get()
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        run(2.0)


def test_a_slice_of_a_slice_of_an_array_that_the_step_updates():
    random = np.random.default_rng(0)
    shared = rv.random.fixed_fan_out((32, 9), 3, seed=0)

    def step(history, x):
        new, old = history.at[0].set(x), history[1][5:37]
        counted = lax.fori_loop(0, 2, lambda _, n: n + old, jnp.zeros(32, int))
        return new[::-1], (rv.BinaryArray(old) @ shared, old.astype(float) @ shared, counted)

    args = random.random((2, 40)) < 0.5, random.random((5, 40)) < 0.5
    assert_same(fused_scan(step, *args), lax.scan(step, *args))
