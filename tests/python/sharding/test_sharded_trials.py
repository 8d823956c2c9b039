"""Trials over devices, by `shard_map` and under plain `jit`, against the same on one device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from sharding_support import assert_close, collectives, mesh_of, on_four_devices

import ranvier as rv

TRIALS, PRE, POST = 8, 40, 33
RANDOM = np.random.default_rng(0)
DENSE = (RANDOM.integers(-4, 5, (PRE, POST)) * (RANDOM.random((PRE, POST)) < 0.2)).astype("f") / 4
X = RANDOM.choice(np.float32([0, 0, -1, 0.5, 2]), (TRIALS, PRE))


def stored(make, wrap=rv.BinaryArray, way="batch"):
    matrix = make()

    def product(data, x):
        W = matrix.with_data(data)
        if way == "right":
            return (W.T @ wrap(x.T)).T
        return jax.vmap(lambda x: wrap(x) @ W)(x) if way == "vmap" else wrap(x) @ W

    return matrix.data, product


def generated():
    def product(w, x):
        return rv.BinaryArray(x) @ rv.JITCNormalR((w[0], w[1], 0.2, 7), shape=DENSE.shape)

    return np.float32([0.5, 0.25]), product


def exported():
    def one(w, x):
        seed = (x > 0).sum()
        return x @ rv.JITCScalarR((w, 0.2, seed), shape=DENSE.shape).todense()

    return np.float32(0.5), jax.vmap(one, (None, 0))


def plasticity():
    W = csr()

    def one(data, x):
        grown = W.with_data(data).update_on_pre(x, x[:POST], -0.8, 0.8)
        return grown.update_on_post(x, x[:POST]).data + W.dt2t(x, data)

    return W.data, jax.vmap(one, (None, 0))


def delays():
    layout = csr().delay_layout(1 + np.arange(csr().nse) % 3, n_slots=4)

    def one(data, x):
        return layout.with_data(data).deliver(jnp.ones((4, POST)), x, 5)

    return csr().data, jax.vmap(one, (None, 0))


def loop():
    W = csr()

    def one(data, x):
        def step(v, _):
            return 0.5 * v + rv.BitPackedBinary(x) @ W.with_data(data), v.sum()

        last, sums = rv.fused_scan(step, x[:POST], length=3)
        return last + sums.sum()

    return W.data, jax.vmap(one, (None, 0))


SOURCE = """
#include "ranvier/kernel.h"
// @BE times
void times(const ranvier::Tensor& a, const ranvier::Tensor& b, ranvier::Tensor out) {
  for (int64_t i = 0; i < out.numel(); ++i)
    out.data_ptr<float>()[i] = a.data_ptr<float>()[i] * b.data_ptr<float>()[i];
}
"""


@functools.cache
def compiled_times():
    function = rv.load_cpp_inline("sharded_times", SOURCE).times
    return lambda a, b: function(a, b, outs=a)


def kernel():
    op = rv.XLACustomKernel("sharded_times")

    def times(a, b):
        return op(a, b, outs=[a])[0]

    def transpose(cotangents, a, b, **_):
        if jax.interpreters.ad.is_undefined_primal(a):
            return times(cotangents[0], b), None
        return None, times(a, cotangents[0])

    op.def_kernel("cpp", "cpu", lambda **_: lambda a, b: [compiled_times()(a, b)])
    op.def_jvp_rule2(lambda t, a, b, **_: [times(t, b)], lambda t, a, b, **_: [times(a, t)])
    op.def_transpose_rule(transpose)
    return X[0] + 1, jax.vmap(times, (None, 0))


def compiled():
    """A call with no derivative of its own, whose result meets a shared weight."""

    def one(w, x):
        return w * x * compiled_times()(*jax.lax.stop_gradient((w, x)))

    return X[0] + 1, jax.vmap(one, (None, 0))


def solve():
    W = rv.CSR.fromdense(DENSE[:POST] + 9 * np.eye(POST, dtype="f"))
    return W.data, jax.vmap(lambda data, x: W.with_data(data).solve(x[:POST]), (None, 0))


def elements():
    W = csr()

    def one(data, x):
        own = W.with_data(data * x[0])
        return own[3] * own.sum() + x @ own.todense() + x @ own.tocsc()

    return W.data, jax.vmap(one, (None, 0))


def tcsr():
    return csr().data, lambda data, x: rv.BinaryArray(x) @ rv.TCSR(csr().with_data(data))


def csr(backend=None):
    W = rv.CSR.fromdense(DENSE)
    return rv.CSR((W.data, W.indices, W.indptr), shape=W.shape, backend=backend)


def fixed():
    return rv.random.fixed_fan_out(DENSE.shape, 5, seed=1, weight=0.5)


CASES = {
    "csr": lambda: stored(csr),
    "reverse index": lambda: stored(lambda: csr().tocsc().build_weight_indices()),
    "values on the right": lambda: stored(csr, lambda x: x, "right"),
    "shared weight": lambda: stored(fixed, way="vmap"),
    "packed": lambda: stored(lambda: csr().tocoo(), rv.BitPackedBinary),
    "compact": lambda: stored(csr, rv.CompactBinary.from_array, "vmap"),
    "dense": lambda: stored(lambda: rv.Dense(DENSE), rv.WeightedArray),
    "dense values": lambda: stored(lambda: rv.Dense(DENSE), lambda x: x),
    "plain": lambda: stored(lambda: csr("jax_raw")),
    **{f.__name__: f for f in (generated, exported, plasticity, delays, loop, kernel, compiled)},
}
QUICK = ("csr", "reverse index", "loop", "kernel", "compiled")


def value_and_gradients(function):
    def both(w, x):
        y, pull = jax.vjp(function, w, x)
        return function(w, x), pull(y)

    return jax.jit(both)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["solve", "elements", "tcsr"])
@on_four_devices
def test_other_methods_give_the_gradients_of_one_device_in_shard_map(case):
    w, function = globals()[case]()
    mapped = jax.shard_map(function, mesh=mesh_of(4), in_specs=(P(), P("x")), out_specs=P("x"))
    assert_close(value_and_gradients(mapped)(w, X), value_and_gradients(function)(w, X))


def place(x, devices=4, kind="Auto"):
    return jax.device_put(x, jax.NamedSharding(mesh_of(devices, kind), P("x")))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in CASES]
)
@on_four_devices
def test_trials_stay_sharded_and_give_the_gradients_of_one_device(name):
    w, function = CASES[name]()
    want = value_and_gradients(function)(w, X)
    mapped = jax.shard_map(function, mesh=mesh_of(4), in_specs=(P(), P("x")), out_specs=P("x"))
    assert_close(value_and_gradients(mapped)(w, X), want)
    for kind in ("Auto", "Explicit"):
        x = place(X, kind=kind)
        with jax.set_mesh(x.sharding.mesh):
            program = value_and_gradients(function).lower(w, x).compile()
            got = program(w, x)
        assert_close(got, want)
        assert got[0].sharding.is_equivalent_to(x.sharding, got[0].ndim)
        names = [name for name, _ in collectives(program)]
        assert set(names) == {"all-reduce"}, (kind, collectives(program))
        assert len(names) == 1 or name == "generated", (kind, collectives(program))


@pytest.mark.parametrize(
    "name", ["csr", *(pytest.param(n, marks=pytest.mark.slow) for n in ("loop", "kernel"))]
)
@on_four_devices
def test_eager_calls_and_gradients_of_each_trial(name):
    w, function = CASES[name]()
    mapped = jax.shard_map(function, mesh=mesh_of(2), in_specs=(P(), P("x")), out_specs=P("x"))
    want = function(w, X)
    assert_close(mapped(w, X), want)
    assert_close(function(w, place(X)), want)
    each = jax.jit(jax.vmap(jax.grad(lambda w, x: (function(w, x[None]) ** 2).sum()), (None, 0)))
    program = each.lower(w, place(X)).compile()
    assert_close(program(w, place(X)), each(w, X))
    assert collectives(program) == []


@on_four_devices
def test_half_precision_gradients_are_rounded_once():
    W = rv.CSR.from_edges([0], [0], jnp.ones(1, jnp.bfloat16)).tocoo()
    W = rv.COO((jnp.ones(2, jnp.bfloat16), np.zeros(2, int), np.zeros(2, int)), shape=W.shape)
    x = jnp.array([256, 1, 1, 0, -256, 0, 0, 0], jnp.bfloat16)[:, None]
    gradient = jax.jit(jax.grad(lambda data, x: (x @ W.with_data(data)).sum()))
    assert gradient(W.data, place(x)).tolist() == [2, 2]


@on_four_devices
def test_other_shardings_are_gathered_with_a_warning_that_names_the_remedy():
    w, function = CASES["csr"]()
    for kind in ("Auto", "Explicit"):
        x = jax.device_put(X, jax.NamedSharding(mesh_of(4, kind), P(None, "x")))
        with pytest.warns(rv.PerformanceWarning, match="axis of trials.*ranvier.sharding"):
            assert_close(jax.jit(function)(w, x), function(w, X))

    @jax.jit
    def uneven(x):
        return function(w, jax.lax.with_sharding_constraint(x[:7], x_sharding))

    x_sharding = place(X).sharding
    with pytest.warns(rv.PerformanceWarning, match="that the devices divide"):
        assert_close(uneven(place(X)), function(w, X[:7]))


@on_four_devices
def test_a_product_of_an_explicitly_sharded_batch_fuses_or_says_that_it_does_not():
    W = rv.CSR.fromdense(DENSE[:POST])

    def run(scan, x):
        return scan(lambda v, _: (0.5 * v + rv.BinaryArray(v > 0) @ W, None), x, length=3)[0]

    x = place(X[:, :POST], kind="Explicit")
    with jax.set_mesh(x.sharding.mesh):
        fused = run(rv.fused_scan, x)
        with pytest.warns(rv.PerformanceWarning, match="jax.vmap"):
            unfused = rv.fuse(run)(jax.lax.scan, x)
    assert_close((fused, unfused), (run(jax.lax.scan, X[:, :POST]),) * 2)


@pytest.mark.slow
@on_four_devices
def test_training_through_time_gathers_nothing():
    W = rv.CSR.fromdense(DENSE[:POST])

    def loss(data, x):
        def step(v, _):
            return 0.5 * v + x + rv.BinaryArray(v - 1) @ W.with_data(data), None

        return (jax.lax.scan(step, jnp.zeros_like(x), length=4)[0] ** 2).sum()

    gradient, x = jax.jit(jax.grad(loss)), X[:, :POST]
    program = gradient.lower(W.data, place(x)).compile()
    assert_close(program(W.data, place(x)), gradient(W.data, x))
    assert collectives(program) == [("all-reduce", [f"f32[1,{W.nse}]"])]

    @jax.shard_map(mesh=mesh_of(4), in_specs=(P(), P("x")), out_specs=P())
    def summed_once(data, x):
        return jax.lax.psum(loss(jax.lax.pcast(data, "x", to="varying"), x), "x")

    program = jax.jit(jax.grad(summed_once)).lower(W.data, place(x)).compile()
    assert_close(program(W.data, place(x)), gradient(W.data, x))
    loops, entry = program.as_text().split("\nENTRY")
    assert " all-reduce(" in entry and " all-reduce(" not in loops


@pytest.mark.slow
@pytest.mark.parametrize("name", ["csr", "kernel"])
@on_four_devices
def test_second_derivatives_in_64_bits_on_a_mesh_of_two_axes(name):
    w, function = CASES[name]()
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))

    @jax.jit
    def curvature(w, x):
        gradient = jax.grad(lambda w: (jax.vmap(function, (None, 0))(w, x) ** 3).sum())
        return jax.grad(lambda w: (gradient(w) ** 2).sum())(w)

    with jax.enable_x64():
        x = X.reshape(2, 4, PRE)
        sharded = jax.device_put(x, jax.NamedSharding(mesh, P("a")))
        assert_close(curvature(w, sharded), curvature(w, x))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=pytest.mark.slow)])
@on_four_devices
def test_a_bad_value_in_one_trial_raises_on_all_devices(fuse, kind):
    def trial(tau):
        def step(total, _):
            return total + rv.simulation.propagators(0.1, 10, tau).g_to_v, None

        return (rv.fused_scan if fuse else jax.lax.scan)(step, jnp.zeros(3), length=2)[0]

    run = jax.jit(lambda taus: (jax.vmap(trial)(taus) > 0).sum())
    good, mesh = np.ones(TRIALS, "f"), mesh_of(4, kind)
    want, placed = (
        run(good),
        functools.partial(jax.device_put, device=jax.NamedSharding(mesh, P("x"))),
    )
    with jax.set_mesh(mesh):
        with pytest.raises(jax.errors.JaxRuntimeError, match="tau_syn is -2"):
            run(placed(np.where(np.arange(TRIALS) == 5, -2, good))).block_until_ready()
        assert run(placed(good)) == want


@pytest.mark.slow
@on_four_devices
def test_a_bad_index_in_one_fused_trial_leaves_no_device_waiting():
    def trial(indices):
        W = rv.FixedNumPerPre((jnp.float32(1), indices), shape=(2, 3))
        step = lambda v, _: (v + rv.BinaryArray(v[:2] > -1) @ W, None)  # noqa: E731
        return rv.fused_scan(step, jnp.zeros(3), length=1)[0]

    indices = np.zeros((TRIALS, 2, 1), np.int32)
    indices[5] = 7
    placed = jax.device_put(indices, jax.NamedSharding(mesh_of(4), P("x")))
    each, total = jax.jit(lambda x: (y := jax.vmap(trial)(x), y.sum()))(placed)
    assert np.isnan(total) and np.isnan(each[5]).any()
    assert (np.delete(np.asarray(each), [4, 5], 0) == [2, 0, 0]).all()  # The other devices' trials.


@on_four_devices
def test_a_result_that_all_trials_share_is_not_mapped():
    def run(v, shared):
        return rv.fused_scan(lambda c, _: ((c[0] * c[1], c[1] + 1), None), (v, shared), length=3)[0]

    for size in (1, 40):
        v, shared = jax.jit(jax.vmap(run, (0, None), (0, None)))(np.ones((8, size)), np.ones(size))
        assert (v == 6).all() and shared.tolist() == [4] * size
