"""Callbacks run between native calls, with the values and in the order of `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, fused_scan
from fuse_training import native_loops
from jax import lax

import ranvier as rv
from ranvier._fuse import callbacks


def noisy_run(scan, gain, **options):
    seen = []

    def tell(name, x):
        jax.debug.callback(lambda x: seen.append((name, np.asarray(x).tolist())), x, ordered=True)

    @jax.jit
    def grow(v):
        tell("jit", v[0])
        return v * gain + 1

    def reset(v):
        tell("reset", v.sum())
        return v % 3

    def step(v, t):
        tell("step", t)
        lax.cond(t % 4 == 0, lambda: tell("rare", t), lambda: None)
        v = lax.cond(v[0] > 9, reset, grow, v)
        return lax.scan(lambda v, k: (v + k, tell("inner", k + t)), v, jnp.arange(2.0))[0], v[-1]

    results = scan(step, jnp.arange(100.0), jnp.arange(11), **options)
    jax.effects_barrier()
    return results, seen


@pytest.mark.parametrize(("chunk_bytes", "reverse"), [(1 << 20, False), (150, False), (150, True)])
def test_values_and_order(chunk_bytes, reverse, monkeypatch):
    monkeypatch.setattr(callbacks, "_CHUNK_BYTES", chunk_bytes)
    with native_loops() as plans:
        ours, seen = noisy_run(fused_scan, 2.0, reverse=reverse)
    theirs, expected = noisy_run(lax.scan, 2.0, reverse=reverse)
    assert_same(ours, theirs)
    assert seen == expected and {"reset", "rare", "jit"} < {name for name, _ in seen}
    assert len(plans) == (1 if chunk_bytes > 150 else 2)


def test_a_gradient_prints_each_step_once(capsys):
    def loss(scan, gain):
        def step(v, t):
            jax.debug.print("{} {}", t, v[0], ordered=True)
            return v * gain + 1, None

        return scan(step, jnp.ones(3), jnp.arange(3))[0].sum()

    with native_loops() as plans:
        assert jax.grad(loss, 1)(rv.fuse(lambda *args: lax.scan(*args)), 2.0) == 51
    jax.effects_barrier()
    assert capsys.readouterr().out == "0 1.0\n1 3.0\n2 7.0\n"
    assert len(plans) == 2


def test_under_vmap_a_callback_on_shared_values_runs_once_and_only_in_its_branch():
    seen = []

    def step(v, t):
        lax.cond(t % 3 == 0, lambda: jax.debug.callback(seen.append, t), lambda: None)
        return v * 2, None

    assert jax.vmap(lambda v: fused_scan(step, v, jnp.arange(6))[0])(jnp.ones(2)).sum() == 128
    jax.effects_barrier()
    assert sorted(map(int, seen)) == [0, 3]


@pytest.mark.parametrize("kind", ["jvp", "vjp", "vjp in a branch"])
def test_a_callback_in_a_custom_derivative_is_made(kind):
    seen = []

    def note(x):
        return jax.debug.callback(seen.append, x) or x

    if kind == "jvp":
        spy = jax.custom_jvp(lambda x: x)
        spy.defjvp(lambda x, t: (note(x[0]), t[0]))
    else:
        spy = jax.custom_vjp(lambda x: x)
        spy.defvjp(lambda x: (x, None), lambda _, g: (note(g),))

    def step(v, _):
        return 2 * (lax.cond(v > 0, spy, jnp.negative, v) if "branch" in kind else spy(v)), None

    rv._runtime.backends.say_once.cache_clear()
    with pytest.warns(rv.PerformanceWarning, match="callback in a custom derivative"):
        assert jax.grad(lambda v: fused_scan(step, v, length=3)[0])(1.0) == 8
    jax.effects_barrier()
    assert sorted(map(float, seen)) == ([1, 2, 4] if kind == "jvp" else [2, 4, 8])


def test_an_error_in_a_callback_reaches_the_caller():
    def complain(t):
        raise ValueError(f"bad step {t}")

    def step(c, t):
        lax.cond(t == 5, lambda: jax.debug.callback(complain, t), lambda: None)
        return c + t, None

    with pytest.raises(Exception, match="bad step 5"):
        jax.block_until_ready(jax.jit(lambda: fused_scan(step, 0, jnp.arange(9)))())
    jax._src.dispatch.runtime_tokens.clear()


def test_a_callback_in_a_while_loop_is_refused():
    def step(c, _):
        return lax.while_loop(lambda c: c < 3, lambda c: jax.debug.print("!") or c + 1, c), None

    with pytest.raises(rv.UnsupportedOperationError, match="`while` with a callback inside"):
        fused_scan(step, 0, length=2)
