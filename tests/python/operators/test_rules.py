"""Users' rules for one synapse: `apply_on_pre`, `apply_on_post` and `deliver_on_pre`."""

import functools
import warnings

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from numpy.testing import assert_allclose, assert_array_equal
from rule_cases import (
    FORMS,
    M,
    N,
    assert_close,
    build,
    by_edges,
    by_ranvier,
    everywhere,
    inputs,
)

import ranvier as rv
from ranvier._runtime import backends

pytestmark = pytest.mark.filterwarnings("error::ranvier.PerformanceWarning")
SIDES = ["pre", "post"]


def spikes_for(side, *steps, seed=1):
    spikes = np.random.default_rng(seed).random((*steps, M if side == "pre" else N)) < 0.3
    if steps and steps[0] > 3:
        spikes[1], spikes[2] = False, True
    return spikes


@pytest.fixture(autouse=True)
def nothing_said_yet():
    backends.say_once.cache_clear()


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "how", ["fused, in the carry", "scan", pytest.param("indexed", marks=pytest.mark.slow), "eager"]
)
def test_a_loop_agrees_with_one_synapse_after_another(form, side, how):
    matrix, pre, post = build(form)
    (state, *values), spikes = inputs(pre.shape), spikes_for(side, 4)
    if how == "indexed" and form != "Dense":
        matrix = matrix.build_weight_indices()

    def step(carry, spikes):
        own = matrix if how == "scan" else carry[0]
        state, sums = by_ranvier(own, side, spikes, carry[1], *values, 0.5)
        return (carry[0], state), sums

    scan = jax.lax.scan if how == "scan" else rv.fused_scan
    if how == "eager":
        (_, ours), sums = step((matrix, state), spikes[0])
        spikes, sums = spikes[:1], sums if sums is None else sums[None]
    else:
        (_, ours), sums = scan(step, (matrix, state), spikes)
    for t, now in enumerate(spikes):
        state, delivered = by_edges(pre, post, side, now, state, *values, 0.5)
        if side == "pre":
            assert_close(sums[t], delivered)
    assert_close(ours, state)
    assert [x.dtype.name for x in ours.values()] == [
        "int32",
        "float32",
        "bool",
        "float32",
        "float32",
    ]


def derivative_cases():
    quick = [("CSR", "pre"), ("FixedNumPerPre", "post"), ("Dense", "post")]
    return [
        pytest.param(form, side, marks=[] if (form, side) in quick else pytest.mark.slow)
        for form in FORMS
        for side in SIDES
    ]


def loss_of(apply, scan, side, state):
    def loss(floats, pre_vals, post_vals, rate, spikes):
        def step(state, spikes):
            state, sums = apply(side, spikes, state, pre_vals, post_vals, rate)
            return state, jnp.sin(sums).sum() if side == "pre" else 0.0

        last, terms = scan(step, state | floats, spikes)
        return (last["w"] ** 2).mean() + last["x"].mean() + 0.01 * terms.sum()

    return loss


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
@pytest.mark.parametrize(("form", "side"), derivative_cases())
def test_gradients_through_a_loop(form, side, scan):
    matrix, pre, post = build(form, fan=4)
    state, *values = jax.tree.map(jnp.asarray, inputs(pre.shape))
    floats = {name: state[name] for name in ("w", "x", "fixed")}
    args = floats, *values, 0.5, spikes_for(side, 4).astype(np.float32)
    ours = loss_of(functools.partial(by_ranvier, matrix), scan, side, state)
    theirs = loss_of(functools.partial(everywhere, pre, post), jax.lax.scan, side, state)
    assert_close(*(jax.jit(jax.grad(f, range(5)))(*args) for f in (ours, theirs)))


def test_forward_and_second_derivatives():
    matrix, pre, post = build("CSR", fan=3)
    state, pre_vals, post_vals = jax.tree.map(jnp.asarray, inputs(pre.shape))

    def total(apply, rate):
        new, sums = apply("pre", spikes_for("pre"), state, pre_vals * rate, post_vals, rate)
        return (new["w"] ** 2).sum() + (sums**2).sum()

    both = functools.partial(by_ranvier, matrix), functools.partial(everywhere, pre, post)
    for derivative in (jax.jacfwd, jax.hessian):
        assert_close(*(jax.jit(derivative(functools.partial(total, f)))(0.5) for f in both))


def test_second_derivatives_by_the_spikes_are_those_of_a_product():
    matrix, pre, post = build("FixedNumPerPre", fan=2)

    def total(deliver, w, spikes):
        return (deliver(w, spikes) ** 2).sum()

    def ours(w, spikes):
        return matrix.deliver_on_pre(lambda w, *_: (w / 2, w * w), spikes, edge_state=w)[1]

    def theirs(w, spikes):
        return jnp.zeros(N).at[post].add(w * w * spikes[pre])

    args = inputs(pre.shape)[0]["w"], spikes_for("pre").astype(np.float32)
    hessians = (jax.hessian(functools.partial(total, f), (0, 1)) for f in (ours, theirs))
    assert_close(*(jax.jit(f)(*args) for f in hessians))


def test_a_custom_derivative_twice_and_the_gradient_of_a_large_table():
    matrix, pre, _ = build("CSR", fan=2)
    spikes, places = spikes_for("pre"), np.arange(pre.size) % 500
    cube = jax.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**3, x), lambda x, slope: (3 * x**2 * slope,))

    def total(scale, table):
        def rule(edge, *_):
            return cube(scale * edge[0]) * table[edge[1]], edge[1]

        return matrix.apply_on_pre(rule, spikes, edge_state=(matrix.data, places))[0].sum()

    with jax.checking_leaks():
        slopes = jax.jit(jax.grad(total, 1))(2.0, jnp.ones(500))
    assert_array_equal(slopes, 8 * np.bincount(places[spikes[pre]], minlength=500))
    assert jax.jit(jax.hessian(total))(2.0, jnp.ones(500)) == 12 * spikes[pre].sum()


def test_a_rule_meets_only_active_synapses_where_it_is_evaluated_on_all():
    matrix, state = rv.CSR.fromdense(np.eye(2, dtype=np.float32)), jnp.array([0.0, 4])

    def root(state, spikes, rule):
        return matrix.apply_on_pre(lambda w, *_: rule(w), spikes, edge_state=state).sum()

    def doubled(w):
        return jax.lax.while_loop(lambda n: n < 20, lambda n: 2 * n, w)

    def printing(w):
        return jax.debug.callback(lambda _: None, w) or jnp.sqrt(w)

    assert [root(state, spikes, doubled) for spikes in ([0, 1], [0, 0])] == [32, 4]
    checked = checkify.checkify(lambda x: root(state, x, lambda w: w / w), checkify.float_checks)
    assert [checked(x)[0].get() is None for x in jnp.eye(2, dtype=bool)] == [False, True]
    with pytest.warns(rv.PerformanceWarning, match="prints"):
        assert jax.grad(root)(state, [0, 1], printing).tolist() == [1, 0.25]
    with pytest.raises(rv.UnsupportedOperationError, match="no derivative by the spikes"):
        jax.grad(lambda x: matrix.deliver_on_pre(lambda w, *_: (w, printing(w)), x)[1][0])(state)


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
def test_vmap_over_spikes_within_vmap_over_a_parameter_and_its_gradient(scan):
    matrix, pre, post = build("CSR", fan=3)
    state, *values = jax.tree.map(jnp.asarray, inputs(pre.shape))
    spikes = spikes_for("pre", 3, 2)

    def run(apply, scan):
        def trial(spikes, rate):
            return scan(lambda s, x: apply("pre", x, s, *values, rate), state, spikes)

        def loss(rates):
            results = jax.vmap(jax.vmap(trial, (0, None)), (None, 0))(spikes, rates)
            return (results[1] ** 2).mean(), results

        return jax.jit(jax.grad(loss, has_aux=True))(jnp.array([0.25, 2.0]))

    ours = run(functools.partial(by_ranvier, matrix), scan)
    assert_close(ours, run(functools.partial(everywhere, pre, post), jax.lax.scan))


def test_vmap_over_matrices():
    cases = [build("FixedNumPerPre", seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *(case[0] for case in cases))
    args = "post", spikes_for("post"), *inputs(cases[0][1].shape), 0.5
    ours, _ = jax.jit(jax.vmap(lambda matrix: by_ranvier(matrix, *args)))(stacked)
    for k, (_, pre, post) in enumerate(cases):
        assert_close({name: x[k] for name, x in ours.items()}, by_edges(pre, post, *args)[0])


def test_a_rule_may_hold_vectors_tables_loops_and_keys():
    matrix, pre, post = build("CSR")
    random = np.random.default_rng(0)
    state = {"v": random.random((pre.size, 3), np.float32), "n": np.int32(1 + post)}
    mixing, table = random.random((3, 3), np.float32), jnp.arange(50.0) ** 2
    keys, spikes = jax.random.split(jax.random.key(0), M), spikes_for("pre")

    def rule(edge, key, _, mixing):
        # It would never end from 0, which no synapse holds.
        n = jax.lax.while_loop(lambda n: n < 20, lambda n: 2 * n, edge["n"])
        v = mixing @ edge["v"] + table[n] + jax.random.uniform(key)
        return {"v": v, "n": n}, (v[:2], 1)

    def ours(mixing):
        return matrix.deliver_on_pre(rule, spikes, edge_state=state, pre_vals=keys, params=mixing)

    new, (amounts, _) = jax.vmap(rule, (0, 0, None, None))(state, keys[pre], None, mixing)
    on = spikes[pre]
    expected = {
        "v": np.where(on[:, None], new["v"], state["v"]),
        "n": np.where(on, new["n"], state["n"]),
    }
    sums = jnp.zeros((N, 2)).at[post[on]].add(amounts[on]), np.bincount(post[on], minlength=N)
    assert_close(jax.jit(ours)(mixing), (expected, sums))


def test_many_synapses_are_shared_among_threads_and_each_is_visited_once():
    matrix = rv.random.fixed_fan_out((300, 400), 333, seed=0, weight=jnp.zeros((300, 333)))
    spikes = np.random.default_rng(0).random((5, 400)) < 0.4

    def step(counts, spikes):
        counts = matrix.apply_on_pre(lambda n, *_: n + 1, spikes[:300], edge_state=counts)
        return matrix.apply_on_post(lambda n, *_: n + 100, spikes, edge_state=counts), None

    counts = rv.fused_scan(step, matrix.data, spikes)[0]
    assert_array_equal(counts, spikes.sum(0)[:300, None] + 100 * spikes.sum(0)[matrix.indices])


def test_state_is_changed_in_place_in_both_kinds_of_loop():
    matrix = rv.random.fixed_fan_out((100, 100), 90, seed=0).build_weight_indices()
    state = {name: jnp.zeros((100, 90), dtype) for name, dtype in zip("wxn", "ffi", strict=True)}

    def rule(edge, *_):
        return edge | {"x": edge["x"] + edge["w"], "n": edge["n"] + 1}

    def step(carry, spikes):
        matrix, state = carry
        state = matrix.apply_on_pre(rule, spikes, edge_state=state)
        return (matrix, matrix.apply_on_post(rule, spikes, edge_state=state)), None

    args = (matrix, state), jnp.ones((3, 100), bool)
    plan = rv.explain(step, *args)
    assert plan.count("rule on the synapses of active rows of") == 2
    assert "copied" not in plan and "pass over 9000" not in plan
    text = jax.jit(functools.partial(jax.lax.scan, step)).lower(*args).compile().as_text()
    (body,) = (part for part in text.split("\n}") if "fused_loop" in part)
    assert not [line for line in body.splitlines() if "[100,90]" in line and " copy(" in line]


def test_equal_arrays_stay_apart():
    matrix, _, post = build("CSR")

    @jax.jit
    def run(x):
        same = jnp.full(post.size, x)
        return matrix.deliver_on_pre(
            lambda e, _, j, __: ((e[0] + 1, e[1], e[2] + e[1] + 2), j + 1),
            jnp.ones(M, bool),
            edge_state=(same, same, same),
            post_vals=jnp.zeros(N),
        )

    state, sums = run(1.0)
    assert [np.unique(x).tolist() for x in state] == [[2], [1], [4]]
    assert_array_equal(sums, np.bincount(post, minlength=N))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float64])
def test_other_types(dtype):
    matrix, pre, post = build("CSR")
    with jax.enable_x64():
        ones, spikes = jnp.ones(pre.size, dtype), spikes_for("pre")
        run = jax.jit(
            lambda w: matrix.deliver_on_pre(
                lambda w, *_: (w * np.float32(0.5), w), spikes, edge_state=w
            )
        )
        state, sums = run(ones)
    assert state.dtype == sums.dtype == dtype
    assert_array_equal(np.float64(state), np.where(spikes[pre], 0.5, 1))
    assert_array_equal(np.float64(sums), np.bincount(post[spikes[pre]], minlength=N))


def test_units():
    matrix = rv.CSR.fromdense(np.float32([[1, 2], [0, 4]])) * u.nS
    options = {"post_vals": jnp.array([10.0, 20]) * u.mV}
    run = jax.jit(lambda m: m.deliver_on_pre(lambda g, _, v, __: (g / 2, g * v), [1, 0], **options))
    state, current = run(matrix)
    assert_array_equal(state.to_decimal(u.nS), [0.5, 1, 4])
    assert_allclose(current.to_decimal(u.pA), [10, 40], rtol=1e-6)


def test_a_matrix_without_synapses_delivers_zeros():
    matrix = rv.CSR.fromdense(np.zeros((2, 3), np.float32))
    state, sums = jax.jit(lambda m: m.deliver_on_pre(lambda w, *_: (w + 1, w), [1, 1]))(matrix)
    assert state.shape == (0,) and sums.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: m.apply_on_post(lambda w, *_: w + 1, x),
        lambda m, x: m.update_on_post(jnp.ones(200), x).data,
        lambda m, x: m @ rv.BinaryArray(x),
    ],
)
def test_a_missing_reverse_index_is_built_or_reported_once(use):
    matrix = rv.random.fixed_fan_out((200, 200), 60, seed=0, weight=jnp.ones((200, 60)))
    spikes = jnp.arange(200) % 7 == 0
    with pytest.warns(rv.PerformanceWarning, match="build_weight_indices") as said:
        results = [jax.jit(use)(matrix, x) for x in (spikes, spikes.astype(float))]
    assert len(said) == 1
    assert_array_equal(results[0], jax.jit(use)(matrix.build_weight_indices(), spikes))
    assert_array_equal(results[0], jax.jit(lambda x: use(matrix, x))(spikes))


def test_a_rule_that_cannot_be_compiled_says_so_and_is_right():
    matrix, spikes = rv.CSR.fromdense(np.float32([[1, 2], [0, 4]])), jnp.array([False, True])
    with pytest.warns(rv.PerformanceWarning, match="every synapse.*complex"):
        state = jax.jit(lambda z: matrix.apply_on_pre(lambda z, *_: z * 1j, spikes, edge_state=z))(
            jnp.ones(3, np.complex64)
        )
    assert state.tolist() == [1, 1, 1j]
    with pytest.warns(rv.PerformanceWarning, match="prints or calls back"):
        state = matrix.apply_on_pre(
            lambda w, *_: jax.debug.callback(lambda _: None, w) or -w, spikes
        )
    assert state.tolist() == [1, 2, -4]
    with warnings.catch_warnings(action="error"):
        plain = rv.CSR(
            (matrix.data, matrix.indices, matrix.indptr), shape=(2, 2), backend="jax_raw"
        )
        run = jax.jit(lambda m: m.apply_on_pre(lambda w, *_: -w, spikes))
        assert run(plain).tolist() == [1, 2, -4]
        assert "fused_loop" not in run.lower(plain).as_text()


@pytest.mark.parametrize(
    ("indices", "indptr", "message"),
    [
        ([0, 2, 1], [0, 2, 3], r"indices\[1\] is 2"),
        ([-1, 0, 1], [0, 2, 3], r"indices\[0\] is -1"),
        ([0, 1, 1], [0, 4, 3], r"indptr\[0\] is 0 and indptr\[1\] is 4"),
        ([0, 1, 1], [0, 1, 2], "offsets must rise from 0 to 3"),
    ],
)
def test_a_bad_traced_structure_is_refused(indices, indptr, message):
    @jax.jit
    def run(*arrays):
        return rv.csr_apply_on_pre(
            lambda n, *_: n + 1, jnp.arange(3), *arrays, [1, 0], shape=(2, 2)
        )

    with pytest.raises(Exception, match=message):
        run(jnp.array(indices), jnp.array(indptr)).block_until_ready()


def test_mistakes_are_named():
    matrix = rv.CSR.fromdense(np.float32([[1, 2], [0, 4]]))
    with pytest.raises(TypeError, match="expected a pair"):
        matrix.deliver_on_pre(lambda w, *_: w, [1, 0])
    with pytest.raises(ValueError, match=r"turned shape \(\) into \(2,\)"):
        matrix.apply_on_pre(lambda w, *_: jnp.stack([w, w]), [1, 0])
    with pytest.raises(
        ValueError, match=r"edge_state has an array of shape \(\).*pass it in params"
    ):
        matrix.apply_on_pre(lambda w, *_: w, [1, 0], edge_state=1.0)
    with pytest.raises(ValueError, match="the spikes"):
        matrix.apply_on_post(lambda w, *_: w, [1, 0, 0])
    with pytest.raises(TypeError, match="not graded events"):
        matrix.deliver_on_pre(lambda w, *_: (w, w), rv.WeightedArray(jnp.array([0.5, 0])))
