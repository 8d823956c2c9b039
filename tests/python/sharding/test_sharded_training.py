"""Gradients of fused loops on several devices, against those of `lax.scan` on one."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from sharding_support import assert_close, gathered, mesh_of, on_four_devices, unsharded

import ranvier as rv
from ranvier import sharding
from ranvier._fuse import gradient

slow = pytest.mark.slow
TRIALS, STEPS, INPUTS, NEURONS = 8, 6, 20, 32
RANDOM = np.random.default_rng(0)
X = (RANDOM.random((TRIALS, STEPS, INPUTS)) < 0.4).astype("f")
SPARSE = RANDOM.normal(0, 0.4, (NEURONS, NEURONS)) * (RANDOM.random((NEURONS, NEURONS)) < 0.3)
PARAMS = {
    "in": RANDOM.normal(0.2, 0.4, (INPUTS, NEURONS)).astype("f"),
    "recurrent": SPARSE[SPARSE != 0].astype("f"),
    "tau": RANDOM.uniform(3, 9, NEURONS).astype("f"),
}
SIZES = sorted(x.size for x in PARAMS.values())

spike = jax.custom_jvp(lambda u: (u > 0).astype(u.dtype))
spike.defjvps(lambda du, _, u: du / (1 + jnp.abs(u)) ** 2)


def network(scan, p, x, extra=lambda v, t: v):
    """The cost of one trial, or of each in a batch."""
    W = rv.CSR.fromdense(SPARSE.astype("f")).with_data(p["recurrent"])

    def step(state, x):
        v, s, t = state
        v = extra(jnp.exp(-1 / p["tau"]) * v - s + x @ p["in"] + rv.BinaryArray(s) @ W, t)
        # Nothing uses the square root, whose derivative is infinite.
        return (v, spike(v - 0.5), t + 1), (v, jnp.sqrt(s))

    rest = 0 * x[..., 0, :1] + jnp.zeros(NEURONS)
    (_, last, t), (vs, _) = scan(step, (rest, rest, 0), jnp.moveaxis(x, -2, 0))
    return (vs**2).sum((0, -1)) / t + last.sum(-1)


def batched(scan, **options):
    return lambda p, x: network(scan, p, x, **options).sum()


def mapped(scan, **options):
    one = functools.partial(network, scan, **options)
    return lambda p, x: jax.vmap(one, (None, 0))(p, x).sum()


@functools.cache
def expected(**options):
    return jax.jit(jax.value_and_grad(batched(jax.lax.scan, **options)))(PARAMS, X)


def placed(x, kind="Auto", spec=P("x")):  # noqa: B008
    return jax.device_put(x, jax.NamedSharding(mesh_of(4, kind), spec))


def survey(compiled):
    """The number of fused calls, and the sizes of the arrays that pass between devices: outside
    all loops, and inside one. Of those, any that is not summed has a negative size."""
    text = compiled.as_text()
    loops, entry = text.split("\nENTRY")

    def sizes(text):
        names = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
        return sorted(
            int(np.prod([*map(int, re.findall(r"\d+", shape))])) * (-1) ** (name != "all-reduce")
            for types, name in re.findall(rf"= (\(.*?\)|\S+) ({names})(?:-start)?\(", text)
            for shape in re.findall(r"\[([\d,]*)\]", types)
        )

    return text.count('custom_call_target="ranvier_cpu_fused_loop"'), sizes(entry), sizes(loops)


def check(function, x, sums=(1, *SIZES), want=None, **jit):
    """Two native calls give the loss and its gradient, and each is summed once."""
    compiled = jax.jit(function, **jit).lower(PARAMS, x).compile()
    assert_close(compiled(PARAMS, x), want or expected())
    assert survey(compiled) == (2, list(sums), [])


@pytest.mark.parametrize("form", [batched, mapped])
@on_four_devices
def test_with_nothing_sharded_the_calls_are_those_of_one_device(form):
    check(jax.value_and_grad(form(rv.fused_scan)), X, sums=())


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@on_four_devices
def test_the_gradient_of_mapped_trials_is_summed_once(kind):
    want = expected()
    with jax.set_mesh(mesh_of(4, kind)):
        check(jax.value_and_grad(mapped(rv.fused_scan)), placed(X, kind), want=want)


@slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@on_four_devices
def test_the_gradients_of_each_trial_stay_on_its_device(kind):
    def each(scan):
        return jax.vmap(jax.value_and_grad(functools.partial(network, scan)), (None, 0))

    want = jax.jit(each(jax.lax.scan))(PARAMS, X)
    with jax.set_mesh(mesh_of(4, kind)):
        check(each(rv.fused_scan), placed(X, kind), (), want)


@pytest.mark.parametrize("where", ["outside", pytest.param("inside", marks=slow)])
@pytest.mark.parametrize("form", [batched, pytest.param(mapped, marks=slow)])
@on_four_devices
def test_shard_map_sums_the_gradient_once(form, where):
    def loss(p, x):
        return jax.lax.psum(form(rv.fused_scan)(p, x), "x")

    over = jax.shard_map(mesh=mesh_of(4), in_specs=(P(), P("x")), out_specs=P())
    both = jax.value_and_grad(over(loss)) if where == "outside" else over(jax.value_and_grad(loss))
    check(both, placed(X))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@on_four_devices
def test_a_batch_in_the_step_stays_sharded(kind):
    want = expected()
    with jax.set_mesh(mesh_of(4, kind)):
        check(jax.value_and_grad(batched(rv.fused_scan)), placed(X, kind), want=want)


@slow
@pytest.mark.parametrize("form", [batched, mapped])
@on_four_devices
def test_trials_that_only_the_compiler_shards(form):
    everywhere = placed(X, spec=P()).sharding
    shardings = {"in_shardings": (everywhere, placed(X).sharding), "out_shardings": everywhere}
    check(jax.value_and_grad(form(rv.fused_scan)), X, **shardings)


@slow
@pytest.mark.parametrize("form", [batched, mapped])
@on_four_devices
def test_fuse_keeps_trials_sharded(form):
    check(rv.fuse(jax.value_and_grad(form(jax.lax.scan))), placed(X))
    check(jax.value_and_grad(rv.fuse(jax.jit(form(jax.lax.scan)))), placed(X))


@slow
@pytest.mark.parametrize("form", [batched, mapped])
@on_four_devices
def test_eager_forward_and_second_derivatives(form):
    def along(loss):
        return lambda p, x: jax.jvp(lambda p: loss(p, x), (p,), (PARAMS,))

    ours, theirs = form(rv.fused_scan), batched(jax.lax.scan)
    assert_close(jax.value_and_grad(ours)(PARAMS, placed(X)), expected())
    for way in (along, lambda loss: along(jax.grad(loss))):
        assert_close(jax.jit(way(ours))(PARAMS, placed(X)), jax.jit(way(theirs))(PARAMS, X))


@slow
@pytest.mark.parametrize("form", [batched, mapped])
@on_four_devices
def test_a_gradient_in_chunks_gathers_nothing(form):
    with mock.patch.multiple(gradient, MOST_STORED=0, LEAST_CHUNK=0):
        both = jax.jit(jax.value_and_grad(form(rv.fused_scan)))
        compiled = both.lower(PARAMS, placed(X)).compile()
    assert_close(compiled(PARAMS, placed(X)), expected())
    calls, outside, inside = survey(compiled)
    assert calls > 2 and min(outside + inside) > 0
    assert inside == ([] if form is mapped else SIZES)


def _branch(v, t):
    return jax.lax.cond(t % 2 == 0, jnp.tanh, lambda v: v, v)


@slow
@on_four_devices
def test_a_step_that_the_engine_cannot_divide_needs_vmap():
    want = expected(extra=_branch)
    check(jax.value_and_grad(mapped(rv.fused_scan, extra=_branch)), placed(X), want=want)
    both = jax.jit(jax.value_and_grad(batched(rv.fused_scan, extra=_branch)))
    with pytest.warns(rv.PerformanceWarning, match="gathers.*jax.vmap"):
        assert_close(both(PARAMS, placed(X)), want)


@slow
@on_four_devices
def test_sums_over_a_sharded_batch_and_arrays_that_all_trials_share():
    def run(scan, x):
        def step(state, x):
            v, rate = state
            noise = jnp.sin(jnp.arange(v.size, dtype="f")).reshape(v.shape)
            v, rate = 0.5 * v + x + noise + X[:, 0], 0.5 * rate + v.sum(0)
            return (v, rate), (rate, v.ravel())

        return scan(step, (x[:, 0], jnp.ones(INPUTS)), jnp.moveaxis(x, 1, 0))

    compiled = jax.jit(functools.partial(run, rv.fused_scan)).lower(placed(X)).compile()
    assert_close(compiled(placed(X)), run(jax.lax.scan, X))
    assert survey(compiled) == (1, [INPUTS, STEPS * INPUTS], [])


@slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("form", ["batched", "mapped"])
@on_four_devices
def test_a_bad_value_under_grad_raises_on_all_devices(form, kind):
    def loss(w, tau):
        def step(v, _):
            return jnp.tanh(w * v + rv.simulation.propagators(0.1, 10, tau).g_to_v), None

        return rv.fused_scan(step, jnp.ones_like(tau), length=3)[0].sum()

    total = loss if form == "batched" else lambda *args: jax.vmap(loss, (None, 0))(*args).sum()
    run, w, good = jax.jit(jax.grad(total)), np.float32(0.5), np.ones((TRIALS, 3), "f")
    bad = good.copy()
    bad[5, 1] = -2
    want = run(w, good)
    with jax.set_mesh(mesh_of(4, kind)):
        with pytest.raises(jax.errors.JaxRuntimeError, match="tau_syn is -2"):
            run(w, placed(bad, kind)).block_until_ready()
        assert_close(run(w, placed(good, kind)), want)


@slow
@on_four_devices
def test_a_backward_pass_that_sums_in_every_step_says_so_and_the_remedy_fuses_it():
    def loss(scan, gain, v):
        return scan(lambda v, x: (jnp.tanh(v + gain * x), None), v, X[0])[0].sum()

    def gradient_with(mark):
        @jax.shard_map(mesh=mesh_of(4), in_specs=(P(), P("x")), out_specs=P())
        def total(gain, v):
            return jax.lax.psum(loss(rv.fused_scan, mark(gain), v), "x")

        compiled = jax.jit(jax.grad(total)).lower(0.5, X[:, 0]).compile()
        assert_close(compiled(0.5, X[:, 0]), jax.grad(loss, 1)(jax.lax.scan, 0.5, X[:, 0]))
        return survey(compiled)

    with pytest.warns(rv.PerformanceWarning, match="derivative of a fused loop runs lax.scan"):
        gradient_with(lambda gain: gain)
    assert gradient_with(lambda gain: jax.lax.pcast(gain, "x", to="varying")) == (2, [1], [])


@slow
@on_four_devices
def test_a_bad_index_leaves_no_device_of_a_batch_waiting():
    @jax.jit
    def total(indices, v):
        W = rv.FixedNumPerPre((jnp.float32(1), indices), shape=(3, 3))
        return rv.fused_scan(lambda v, _: (v + rv.BinaryArray(v > 0) @ W, None), v, length=1)[0]

    v = np.zeros((TRIALS, 3), "f")
    v[5, 1] = 1
    each = total(np.int32([[0], [7], [0]]), placed(v))
    assert np.isnan(each.sum()) and np.isnan(np.asarray(each)[5]).any()


@pytest.mark.parametrize("mean", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("fuse", [True, pytest.param(False, marks=slow)])
@on_four_devices
def test_a_network_cut_by_neurons_sums_a_shared_gradient_once(fuse, mean):
    def step(params, v, arrived, x):
        W, shared = params
        v = jnp.exp(-1 / shared["tau"]).mean() * v + x @ shared["in"] + rv.BinaryArray(arrived) @ W
        v = v - 0.1 * v.mean() if mean else v
        return v, spike(v - 0.5), v

    W, v = rv.CSR.fromdense(SPARSE.astype("f")), jnp.zeros(NEURONS)
    flying, shared = (
        sharding.silence(NEURONS, 2, "f"),
        {"tau": PARAMS["tau"][:7], "in": PARAMS["in"]},
    )
    own, first = sharding.partition((W, v), 4)

    def ours(data, shared):
        params = own.with_data(data), shared
        vs = sharding.scan(step, params, (first, flying), X[0], fuse=fuse)[1]
        return sharding.on_shards(lambda vs: (vs**2).sum(), vs)

    def theirs(data, shared):
        return (unsharded(step, (W.with_data(data), shared), v, flying, X[0])[1] ** 2).sum()

    compiled = jax.jit(jax.grad(ours, (0, 1))).lower(own.data, shared).compile()
    by_data, by_shared = compiled(own.data, shared)
    want = jax.jit(jax.grad(theirs, (0, 1)))(W.data, shared)
    assert_close((gathered(own.with_data(by_data)).data, by_shared), want)
    calls, outside, inside = survey(compiled)
    assert calls >= 2 if fuse else calls == 0
    assert [size for size in outside if size > 1] == [7, INPUTS * NEURONS]
    # Only the cotangents of an epoch's spikes, and of the mean, are summed in the loop.
    assert {size for size in inside if size > 0} <= {2 * NEURONS, *[1] * mean}
