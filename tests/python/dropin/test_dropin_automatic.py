"""Under the alias, loops are fused where that pays, and otherwise run as before."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dropin_support import python
from jax import lax

import ranvier as rv
from ranvier._fuse import automatic, everywhere

SCRIPT = """
import sys
import jax, jax.numpy as jnp, numpy as np
if sys.argv[1:] == ["off"]:
    import ranvier
    ranvier.alias_as_brainevent(fuse=False)
import brainevent

targets = np.arange(4000, dtype=np.int32).reshape(-1, 4) * 7 % 1000
synapses = brainevent.FixedNumPerPre((jnp.float32(1), targets), shape=(1000, 1000))

def step(v, _):
    return jnp.where(v > 8, 0, v + 1) + brainevent.BinaryArray(v > 8) @ synapses, None

run = jax.jit(lambda v: jax.lax.scan(step, v, length=200_000)[0].sum())
print("fused_loop" in run.lower(v := jnp.arange(1000.0) % 10).as_text())
print(jax.lax.scan(step, v, length=20)[0].sum(), jax.lax.scan(step, v, length=2)[0].sum())
"""


@pytest.fixture
def under_the_alias(monkeypatch):
    monkeypatch.setattr(automatic, "_left", {})
    monkeypatch.setattr(automatic, "_waiting", {})
    everywhere.fuse_scripts(True)
    yield
    everywhere.fuse_scripts(False)


def make_loss(size, steps, bend=lambda v: v):
    targets = np.arange(4 * size, dtype=np.int32).reshape(-1, 4) * 7 % size

    def loss(weights):
        synapses = rv.FixedNumPerPre((weights, targets), shape=(size, size))

        def step(v, _):
            return bend(jnp.where(v > 8, 0, v + 1) + rv.BinaryArray(v > 8) @ synapses), None

        return lax.scan(step, jnp.arange(float(size)) % 10, length=steps)[0].sum()

    return loss, jnp.ones((size, 4))


def test_a_script_by_default_with_each_switch_and_with_no_compiler(tmp_path):
    (path := tmp_path / "model.py").write_text(SCRIPT)
    fused = python("-m", "ranvier", "run", path)
    assert fused.stdout.startswith("True\n"), fused.stderr
    (line,) = fused.stderr.splitlines()
    assert f"{path}:17 (too short to repay its build" in line or f"{path}:17 (too small" in line

    unfused = fused.stdout.replace("True", "False")
    for words in (("-m", "ranvier", "run", "--no-fuse", path), (path, "off")):
        run = python(*words)
        assert (run.stdout, run.stderr) == (unfused, "")
    bare = {**os.environ, "CXX": str(tmp_path / "absent"), "PATH": str(tmp_path)}
    run = python("-W", "error::UserWarning", "-m", "ranvier", "run", path, env=bare)
    assert run.stdout == unfused
    assert f"loop at {path}:15 unfused" in run.stderr and "compiler" in run.stderr


@pytest.mark.parametrize("transform", [jax.jit, lambda f: jax.jit(jax.value_and_grad(f))])
def test_a_short_loop_is_built_once_its_calls_add_up(under_the_alias, monkeypatch, transform):
    loss, weights = make_loss(77 if transform is jax.jit else 78, 9)
    monkeypatch.setattr(automatic, "repayment", lambda loop: (1, 3))
    run, results, states = transform(loss), [], []
    for _ in range(4):
        results.append(jax.block_until_ready(run(weights)))
        (programs,) = automatic._waiting.values()
        states.append({program.is_built() for program in programs})
    assert states == [{False}, {False}, {True}, {True}]
    everywhere.fuse_scripts(False)
    expected = transform(lambda weights: loss(weights))(weights)
    for result in results:
        jax.tree.map(np.testing.assert_array_equal, result, expected)


def test_a_loop_with_a_progress_bar_is_judged_by_all_its_chunks(under_the_alias):
    loss, weights = make_loss(1000, 2_000_000, lambda v: jax.debug.callback(int, v[0]) or v)
    assert "ranvier_cpu_fused_loop" in (text := jax.jit(loss).lower(weights).as_text())
    assert "build_when_repaid" not in text


def test_a_short_loop_with_a_callback_is_not_cut_into_chunks(under_the_alias):
    loss, weights = make_loss(64, 50, lambda v: jax.debug.callback(int, v[0]) or v)
    assert "ranvier_fused_scan" not in str(jax.make_jaxpr(loss)(weights))


def test_a_sweep_of_short_loops_is_soon_left_to_xla(under_the_alias, monkeypatch):
    monkeypatch.setattr(automatic, "_MOST_WEIGHED", 2)
    sweep = (make_loss(79, steps) for steps in (10, 11, 12, 10**6))
    texts = [jax.jit(loss).lower(weights).as_text() for loss, weights in sweep]
    assert ["fused_loop" in text for text in texts] == [True, True, False, True]


def test_a_loop_of_functions_that_xla_has_faster_is_left(under_the_alias):
    loss, weights = make_loss(20_000, 10**6, lambda v: jnp.arcsinh(v) + jnp.sin(v))
    assert "fused_loop" not in jax.jit(loss).lower(weights).as_text()
    assert list(automatic._left.values()) == ["XLA is as fast at its operations"]


def test_a_loop_that_cannot_be_fused_is_named_once(under_the_alias, capsys):
    loss, weights = make_loss(64, 50, lambda v: v + (jnp.i0(v) < 0))
    results = {float(f(weights)) for f in (loss, loss, jax.jit(loss))}
    (line,) = capsys.readouterr().err.splitlines()
    assert "test_dropin_automatic.py" in line and "`jnp.i0`" in line
    assert results == {float(make_loss(64, 50)[0](weights))}


def test_other_loops_and_exports_are_left_alone(under_the_alias):
    plain = jax.make_jaxpr(lambda v: lax.scan(lambda v, _: (v / 2, None), v, length=10**6))
    assert "ranvier" not in str(plain(jnp.ones(999)))
    loss, weights = make_loss(64, 10**6)
    checks = [jax.export.DisabledSafetyCheck.custom_call("ranvier_cpu_product")]
    assert "ranvier_fused_scan" in str(jax.make_jaxpr(loss)(weights))
    exported = jax.export.export(jax.jit(loss), disabled_checks=checks)(weights)
    assert "fused_loop" not in exported.mlir_module()
