"""Plasticity, `dt2t`, users' rules and delay rings, against loops over the synapses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from operator_cases import FORMS, SPARSE_FORMATS, Case, cycle, indicator, seeds

import ranvier as rv

EVENT_FORMS = ["binary", "packed", "compact"]


def plastic_case(seed, device):
    case = Case(seed, device)
    case.shared, case.weight_shape = False, case.rows.shape
    case.operand_shape = (case.shape[0 if case.left else 1],)
    return case, case.numbers(case.shape[1 if case.left else 0])


def updated(case, w, spikes, trace, bounds):
    matrix = case.matrix(w)
    events = FORMS[cycle(EVENT_FORMS, case.seed // 6)](spikes)
    if case.format == "COO":
        return (matrix.update_on_pre if case.left else matrix.update_on_post)(
            events, trace, *bounds
        )
    if case.left:
        return matrix.update_on_pre(events, trace, *bounds).data
    return matrix.update_on_post(trace, events, *bounds).data


def by_definition(case, w, spikes, trace, bounds):
    spiking, traced = (case.rows, case.cols) if case.left else (case.cols, case.rows)
    w = w + indicator(spikes)[spiking] * trace[traced]
    return w if bounds == (None, None) else jnp.clip(w, *bounds)


@seeds(18, 180)
def test_updates_and_their_gradients_follow_the_definition(seed, device):
    case, trace = plastic_case(seed, device)
    bounds = cycle(
        [(-0.625, 0.375), (None, None), (-0.125, None), (None, 0.625), (None, None)], seed
    )
    args = case.weights(), case.operand(), trace

    def everything(update):
        def f(w, spikes, trace):
            return update(case, w, spikes, trace, bounds)

        def run(w, spikes, trace):
            batch = jax.vmap(f, (None, 0, None))(w, jnp.stack([spikes, 1 - spikes]), trace)
            grads = jax.grad(lambda *a: (f(*a) * jax.lax.stop_gradient(w)).sum(), (0, 1, 2))
            return f(w, spikes, trace), batch, grads(w, spikes, trace)

        return jax.jit(run)

    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        want = everything(by_definition)(*args)
    with case.running():
        case.check(everything(updated)(*case.cast(*args)), want)


def test_each_function_equals_its_method():
    random = np.random.default_rng(0)
    dense = random.integers(1, 9, (5, 4)).astype(np.float32)
    pre, post = np.array([1, 0, -1, 2, 0.0]), np.array([0, 1, 1, 0]) > 0
    x, y = random.integers(9, size=5).astype(np.float32), random.integers(9, size=4)
    on_pre, on_post = (pre, y, 2, 11), (x, post, 2, 11)
    after_pre = np.clip(dense + np.outer(pre != 0, y), 2, 11)
    after_post = np.clip(dense + np.outer(x, post), 2, 11)
    csr, csc, coo = (cls.fromdense(dense) for cls in (rv.CSR, rv.CSC, rv.COO))
    by_pre, by_post = rv.FixedNumPerPre.fromdense(dense), rv.FixedNumPerPost.fromdense(dense)
    indptr, rows, perm = rv.csr_to_csc_index(csr.indptr, csr.indices, shape=(5, 4))
    shape = {"shape": (5, 4)}
    for matrix, function, arrays, keywords in [
        (rv.Dense(dense), rv.update_dense_on_binary_pre, (), {}),
        (rv.Dense(dense), rv.update_dense_on_binary_post, (), {}),
        (csr, rv.update_csr_on_binary_pre, (csr.indices, csr.indptr), shape),
        (csr, rv.update_csr_on_binary_post, (rows, indptr, perm), shape),
        (csc, rv.update_csc_on_binary_pre, (csc.indices, csc.indptr), shape),
        (csc, rv.update_csc_on_binary_post, (csc.indices, csc.indptr), shape),
        (by_pre, rv.update_fixed_post_conn_on_binary_pre, (by_pre.indices,), shape),
        (by_post, rv.update_fixed_pre_conn_on_binary_post, (by_post.indices,), shape),
        (coo, rv.update_coo_on_binary_pre, (coo.row, coo.col), {}),
        (coo, rv.update_coo_on_binary_post, (coo.row, coo.col), {}),
    ]:
        is_pre = function.__name__.endswith("pre")
        data = function(matrix.data, *arrays, *(on_pre if is_pre else on_post), **keywords)
        np.testing.assert_array_equal(
            matrix.with_data(data).todense(), after_pre if is_pre else after_post
        )
    np.testing.assert_array_equal(csr.todense(), dense)
    assert coo.update_on_pre(rv.BinaryArray(pre), y, 2, 11, inplace=True) is None
    np.testing.assert_array_equal(coo.todense(), after_pre)
    per_synapse = csr.update_on_pre(pre, y, w_max=csr.data + 1)
    np.testing.assert_array_equal(per_synapse.todense(), dense + np.outer(pre != 0, y > 0))
    with pytest.raises(ValueError, match="one for each synapse"):
        csr.apply(jnp.mean).update_on_pre(pre, y)
    with pytest.raises(ValueError, match="holds 0 more than once"):
        rv.update_csr_on_binary_post(csr.data, rows, indptr, perm * 0, *on_post, **shape)


def test_a_scan_updates_weights_and_rings_without_copying_them():
    matrix = rv.random.fixed_fan_out((300, 300), 200, seed=0).tocsr()
    matrix = matrix.apply(lambda _: jnp.ones(matrix.nse)).build_weight_indices()
    delays = np.arange(matrix.nse) % 199 + 1

    def simulate(data, ring, matrix, spikes, trace):
        def step(carry, t):
            now = matrix.with_data(carry[0]).update_on_pre(spikes[t], trace, 0, 2)
            now = now.update_on_post(trace, spikes[t])
            return (now.data, matrix.delay_deliver(carry[1], spikes[t], delays, t)), None

        return jax.lax.scan(step, (data, ring), np.arange(4))[0]

    args = matrix.data + 0, jnp.zeros((200, 300)), matrix, jnp.ones((4, 300), bool), jnp.ones(300)
    program = jax.jit(simulate, donate_argnums=(0, 1)).lower(*args).compile()
    assert " copy(" not in "".join(
        line for line in program.as_text().splitlines() if "[60000]" in line or "[200,300]" in line
    )


@seeds(5, 40)
def test_dt2t_scales_each_entry_by_its_row_or_column(seed, device):
    case = Case(seed, device, SPARSE_FORMATS)
    w, by_row, by_col = case.numbers(*case.rows.shape), *map(case.numbers, case.shape)

    def run(w, by_row, by_col):
        matrix = case.matrix(w)
        gradient = jax.grad(lambda y: matrix.dt2t(y, w).sum())(by_row)
        return matrix.dt2t(by_row, w), matrix.dt2t_transposed(by_col, w), gradient

    sums = np.bincount(case.rows.ravel(), w.ravel(), case.shape[0])
    with case.running():
        got = jax.jit(run)(*case.cast(w, by_row, by_col))
        case.check(got, (w * by_row[case.rows], w * by_col[case.cols], sums))


@pytest.mark.parametrize("transpose", [False, True])
def test_dt2t_functions(transpose):
    dense = np.array([[1.0, 0, 2], [0, 3, 4]], np.float32)
    ys = np.array([[2.0, 3, 5], [7, 1, 0]], np.float32)[:, : 3 if transpose else 2]
    want = dense * (ys[:, None] if transpose else ys[..., None])
    keywords = {"shape": (2, 3), "transpose": transpose}
    for cls, mv, mm in [
        (rv.CSR, rv.csrmv_dt2t, rv.csrmm_dt2t),
        (rv.CSR, rv.csrmv_yw2y, rv.csrmm_dt2t),
        (rv.CSC, rv.cscmv_dt2t, rv.cscmm_dt2t),
        (rv.FixedNumPerPre, rv.fcnmv_dt2t, rv.fcnmm_dt2t),
    ]:
        m = cls.fromdense(dense)
        if cls is rv.FixedNumPerPre:
            one, both = (
                mv(m.data, m.indices, ys[0], **keywords),
                mm(m.data, m.indices, ys, **keywords),
            )
        else:
            one = mv(ys[0], m.data, m.indices, m.indptr, **keywords)
            both = mm(ys, jnp.stack([m.data] * 2), m.indices, m.indptr, **keywords)
        np.testing.assert_array_equal(
            [m.with_data(d).todense() for d in (one, *both)], [want[0], *want]
        )


def test_a_users_rule_runs_on_the_synapses_of_spiking_neurons():
    dense = np.array([[1.0, 0, 2], [0, 3, 4]], np.float32)
    matrix = rv.CSR.fromdense(dense)
    values = {
        "pre_vals": np.array([10.0, 20]),
        "post_vals": {"a": np.array([1.0, 2, 3])},
        "params": 2,
    }

    def rule(w, pre, post, rate):
        return w + rate * pre * post["a"]

    assert matrix.apply_on_pre(rule, [0, -1], **values).tolist() == [1, 2, 83, 124]
    on_post = jax.jit(lambda m: m.apply_on_post(rule, np.array([0, 0, 1]), **values))
    assert on_post(matrix).tolist() == [1, 62, 3, 124]
    doubled = matrix.apply_on_pre(
        lambda w, i, j, on: 2 * w if on > 0 else w, [1, 0], params=jnp.ones(())
    )
    assert doubled.tolist() == [2, 4, 3, 4]
    with pytest.raises(TypeError, match="structure of edge_state"):
        matrix.apply_on_pre(lambda w, *_: (w, w), [1, 1])
    with pytest.raises(ValueError, match=r"pre_vals has an array of shape \(3,\)"):
        matrix.apply_on_pre(rule, [1, 1], pre_vals=np.ones(3))


@seeds(6, 40)
def test_delayed_spikes_arrive_in_their_slots(seed, device):
    case = Case(seed, device, {"CSR": SPARSE_FORMATS["CSR"]})
    case.operand_shape, slots, t = (case.shape[0],), 5, cycle([0, 7, -3, 2**31 - 1], seed)
    delays = case.random.integers(1, slots, case.rows.size)
    ring, w, x = case.numbers(slots, case.shape[1]), case.weights(), case.operand()
    weighted = seed % 2 == 1

    def definition(ring, w, x):
        amounts = (x if weighted else indicator(x))[case.rows] * (
            w.reshape(()) if case.shared else w
        )
        return ring.at[(t + delays) % slots, case.cols].add(amounts)

    def direct(ring, w, x):
        return case.matrix(w).delay_deliver(ring, x, delays, jnp.int32(t), weighted=weighted)

    def sorted_by_delay(ring, w, x):
        layout = case.matrix(w).delay_layout(delays, slots)
        layout = layout.with_data(layout.original_data())
        events = rv.WeightedArray(x) if weighted else rv.BinaryArray(x)
        return rv.csr_delay_deliver_layout(ring, events, layout, t)

    def with_gradients(f):
        def run(*args):
            result, pullback = jax.vjp(f, *args)
            return result, pullback(args[0])

        return jax.jit(run)

    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        want = with_gradients(definition)(ring, w, x)
    with case.running():
        for deliver in (direct, sorted_by_delay):
            case.check(with_gradients(deliver)(*case.cast(ring, w, x)), want)


@pytest.mark.parametrize("delay", [0, 4, -1])
def test_a_delay_that_the_ring_cannot_hold_is_refused(delay):
    with pytest.raises(ValueError, match=rf"delays\[1\] is {delay};"):
        rv.CSR.fromdense(np.eye(2)).delay_deliver(np.zeros((4, 2)), [1, 1], [1, delay], 0)


def test_delivery_by_layout_needs_a_layout():
    with pytest.raises(TypeError, match="layout is a CSR; expected a CSRDelayLayout"):
        rv.csr_delay_deliver_layout(np.zeros((4, 2)), [1, 1], rv.CSR.fromdense(np.eye(2)), 0)
