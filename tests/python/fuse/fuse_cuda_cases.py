"""Small loops that reach every kind of phase on a GPU, for the emulator, NVRTC and hardware.

Each case gives a function with one `lax.scan` and its arguments. Floats are multiples of 1/8, so
their sums are exact in any order.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from fuse_random import HALVES, random_loop
from fuse_training import arguments, network, through_events
from jax import lax
from test_fuse_gradients import sparse_loss
from test_fuse_networks import DENSE, SPIKES, TARGETS, N, matrices

import ranvier as rv
from ranvier import simulation

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


def looped(step, init, xs=None, length=None, **options):
    def run(init, xs, scan=lax.scan):
        return scan(step, init, xs, length, **options)

    run.step = step
    return run, init, xs


def eighths(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).integers(-8, 9, shape) / 8, np.float32)


def integers(seed, bound, *shape):
    return jnp.asarray(np.random.default_rng(seed).integers(bound, size=shape), np.int32)


def random_step(seed, batch=(), **options):
    step, constants, init, xs = random_loop(seed, batch, **options)
    step = functools.partial(step, constants)
    if batch:
        step = jax.vmap(step, (0, None))
    return looped(step, init, xs, reverse=seed % 4 == 0)


@case
def two_populations(n=400):
    """The plan of the COBA network."""
    cut = n * 4 // 5
    excite = rv.FixedNumPerPre((jnp.float32(0.25), integers(0, n, cut, 80)), shape=(cut, n))
    inhibit = rv.FixedNumPerPre((jnp.float32(1.5), integers(1, n, n - cut, 9)), shape=(n - cut, n))

    def step(carry, _):
        v, spikes = carry
        v += rv.BinaryArray(spikes[:cut]) @ excite - rv.BinaryArray(spikes[cut:]) @ inhibit
        return (jnp.where(v > 9, -9, v), v > 9), (v > 9, (v > 9).sum())

    return looped(step, (eighths(2, n) * 8, eighths(3, n) > 0.8), length=7)


@case
def long_rows_with_delays(n=150):
    """The plan of the microcircuit. Rows differ in length, and some are empty."""
    lengths = np.random.default_rng(0).choice([0, 130, 300, 900], n)
    indptr, count = np.cumsum([0, *lengths], dtype=np.int32), int(lengths.sum())
    matrix = rv.CSR((eighths(0, count), integers(1, n, count), indptr), shape=(n, n))
    synapses = simulation.DelayedMatrix.build(matrix, 1 + integers(2, 4, count))

    def step(carry, drive):
        v, spikes, queue = carry
        queue, arrived = queue.send(spikes, synapses).pop()
        v += arrived + drive
        return (jnp.where(v > 4, -4, v), v > 4, queue), (simulation.record(v > 4), arrived)

    init = eighths(3, n) * 4, jnp.zeros(n, bool), simulation.Queue.empty(n, 4, np.float32)
    return looped(step, init, jnp.array([0, 0.5, 0, 0, 1, 0, 0, 9, 0, 0]))


@case
def trials_with_delays():
    """Each trial's queue has a head of its own, so rows are read by gathers and set by scatters."""
    run, init, drive = long_rows_with_delays(40)
    init = jax.tree.map(lambda x: jnp.stack([x, x[::-1] if x.ndim else x + 2]), init)
    return looped(jax.vmap(run.step, (0, None)), init, drive)


@case
def statistics(n=300):
    """Scalar outputs, which are finished a step late."""

    def step(v, x):
        v = v * x % 7 + 1
        return v, (v.sum(), v.max() / 4 + 1, jnp.stack([(v > 2).sum(), (v > 4).sum()]))

    return looped(step, eighths(0, n) * 8, jnp.array([2.0, 3, 5, 4, 2]), reverse=True)


@case
def rows_of_a_ring():
    """Reads and writes of one ring at rows that are equal in some steps."""

    def step(ring, x):
        old = ring[x[0]]
        ring = ring.at[x[1]].set(x[2].astype(np.float32)).at[x[2]].add(eighths(0, 100))
        return ring, (old, lax.dynamic_slice(ring.ravel(), [x[0] * 7], [100]))

    return looped(step, eighths(1, 3, 100), integers(0, 3, 12, 3))


@case
def sliding_windows():
    """Windows of one array that are whole rows in some steps, and overlap in part in others."""

    def step(line, starts):
        old = lax.dynamic_slice(line, starts[:1], [100])
        return lax.dynamic_update_slice(line, old + 1, starts[1:]), old

    starts = jnp.array([0, 100, 100, 200, 37, 37, 150, 200, 99])[integers(0, 9, 40, 2)]
    return looped(step, eighths(1, 300), starts)


@case
def plasticity():
    csr, coo = rv.CSR.fromdense(DENSE), rv.COO.fromdense(DENSE)
    on_pre = functools.partial(rv.update_csr_on_binary_pre, shape=(N, N))

    def step(carry, x):
        w, free, by_coo, dense, trace = carry
        current = rv.BinaryArray(x) @ csr.with_data(w)
        trace = trace / 2 + x
        w = on_pre(w, csr.indices, csr.indptr, current > 1, trace, -1, 2)
        free = on_pre(free, csr.indices, csr.indptr, x, trace)
        by_coo = rv.update_coo_on_binary_post(by_coo, coo.row, coo.col, trace, x)
        dense = rv.update_dense_on_binary_post(
            rv.update_dense_on_binary_pre(dense, x, trace), trace, x
        )
        return (w, free, by_coo, dense, trace), current

    return looped(step, (csr.data, csr.data, coo.data, jnp.asarray(DENSE), jnp.zeros(N)), SPIKES)


@case
def bounded_plasticity():
    """Weights start outside their bounds, which change in some steps."""
    csr = rv.CSR.fromdense(DENSE).build_weight_indices()
    coo = rv.COO.fromdense(DENSE)
    long_rows = integers(0, N, N, 300)

    def step(carry, inputs):
        (x, upper), trace = inputs, jnp.arange(N) % 5 - 2.0
        w, uneven, by_coo, halves, long = carry
        both = csr.with_data(w).update_on_post(trace, x, -1, upper)
        both = both.update_on_pre(~x, trace, -1, upper)
        uneven = csr.with_data(uneven).update_on_pre(x, trace, -3, 3)
        listed = rv.FixedNumPerPre((long, long_rows), shape=(N, N))
        carry = (
            both.data,
            uneven.update_on_post(trace, x, -1, upper).data,
            rv.update_coo_on_binary_pre(by_coo, coo.row, coo.col, x, trace, -1, upper),
            rv.update_dense_on_binary_post(halves, trace, x, -1, upper),
            listed.update_on_pre(x, trace, w_max=upper).data,
        )
        return carry, (carry[0], rv.BinaryArray(x) @ both)

    init = *[5 * csr.data] * 3, (5 * DENSE).astype(np.float16), 5 * eighths(1, N, 300)
    return looped(step, init, (SPIKES, jnp.array([2.0, 2, 0.5, 0.5, 3, 3])))


@case
def trials_with_bounds_of_their_own(trials=20):
    """Only the last trial's bound changes."""

    def step(weights, upper, x):
        matrix = rv.FixedNumPerPre((weights, TARGETS[:, :2]), shape=(N, N))
        return matrix.update_on_pre(x, jnp.arange(N) % 5 - 2.0, -1, upper).data, None

    uppers = (1.0 + jnp.zeros((4, 1)) + jnp.arange(trials) % 2).at[2:, -1].set(0.25)
    step = jax.vmap(step, (0, 0, None))
    return looped(lambda w, x: step(w, *x), 5 * eighths(0, trials, N, 2), (uppers, SPIKES[:4]))


@case
def trials_through_dense_tiles():
    weights = eighths(0, 512, 5)

    def step(events, _):
        sums = rv.BinaryArray(events) @ weights
        return jnp.roll(events, 1, 0), sums

    return looped(step, integers(0, 40, 500, 512) == 0, length=2)


@case
def trials_in_groups(trials=16, n=130):
    """Each form of array: a group's own, its cut of a whole one, whole ones, and partial sums."""
    weights = eighths(0, n, n)
    ring = rv.FixedNumPerPre((jnp.float32(0.5), integers(0, n, n, 9)), shape=(n, n))

    def step(carry, given):
        (v, clock, wave, counts, total), (x, drive) = carry, given
        wave = jnp.roll(wave, 1) + drive
        spikes = v + (jnp.arange(trials * n) % 7 == clock).reshape(trials, n) > 1
        v = jnp.where(spikes, 0, v) + x + rv.BinaryArray(spikes) @ weights
        v += rv.BinaryArray(spikes) @ ring + (twice := 2 * wave)[::-1]
        counts = 3 * counts[::-1] + spikes.sum(0, np.int32)
        return (v, clock + 1, wave, counts, total + spikes.sum()), (spikes, twice, clock)

    init = eighths(1, trials, n), jnp.int32(2), eighths(2, n), integers(3, 9, n), jnp.int32(5)
    return looped(step, init, (eighths(4, 5, trials, n), eighths(5, 5, n)), reverse=True)


@case
def matrix_products():
    """Each primitive on values: in slabs, in place, in groups, and with the batch last."""
    weights = eighths(0, 70, 33).at[3, 4].set(np.inf)

    def step(sums, x):
        y = x @ weights[:, 5:]
        each = jnp.einsum("gbi,gij->gbj", x.reshape(5, 2, 35), eighths(1, 5, 35, 20))
        return sums + x.T @ y, (y @ weights[:, 5:].T, weights.T @ x.T, x[0] @ weights, each)

    return looped(step, eighths(2, 70, 28), eighths(3, 3, 5, 70))


@case
def trials_with_weights_of_their_own():
    def step(carry, x):
        v, weights = carry
        matrix = rv.FixedNumPerPre((weights, TARGETS), shape=(N, N))
        shared = rv.FixedNumPerPre((jnp.float32(0.5), TARGETS), shape=(N, N))
        events = rv.BinaryArray((v > 1) ^ x)
        v = jnp.clip(v + events @ matrix - events @ shared, -4, 4)
        return (v, weights), v.sum()

    return looped(jax.vmap(step, (0, None)), (eighths(0, 3, N), eighths(1, 3, N, 19)), SPIKES)


@case
def trials_that_learn_on_both_sides():
    csr = rv.CSR.fromdense(DENSE)
    starts, sources, places = rv.csr_to_csc_index(csr.indptr, csr.indices, shape=(N, N))

    def step(carry, x):
        w, trace = carry
        fired = rv.BinaryArray(x) @ csr.with_data(w) > 0.5
        w = rv.update_csr_on_binary_pre(w, csr.indices, csr.indptr, ~fired, trace, shape=(N, N))
        w = rv.update_csr_on_binary_post(
            w, sources, starts, places, trace, fired, -2, 2, shape=(N, N)
        )
        return (w, trace / 2 + fired), fired

    init = jnp.stack([csr.data, -csr.data]), eighths(0, 2, N)
    return looped(jax.vmap(step, (0, None)), init, SPIKES[:4])


@case
def listed_events_and_cut_rows():
    coo, csr = rv.COO.fromdense(DENSE), rv.CSR.fromdense(DENSE)
    wide = rv.FixedNumPerPre((eighths(0, 3, 5000), integers(0, N, 3, 5000)), shape=(3, N))
    lists = jax.tree.map(lambda *x: jnp.stack(x), *map(rv.CompactBinary.from_array, SPIKES[:3]))

    def step(total, events):
        total = total + events @ coo + events @ csr
        return total, wide @ total

    return looped(step, jnp.zeros(N), lists)


@case
def reductions():
    def step(x, shift):
        x = jnp.roll(x, 1, 0) + shift
        flat = x.ravel()
        folds = (
            x.sum(0),
            x.max(1),
            x.reshape(2, -1).sum(1),
            x.reshape(-1, 32).min(1),
            (x > 0).any(1),
            # Lanes of every other factor would reach zero and infinity.
            jnp.where(jnp.arange(flat.size) % 2, 2.0**30, 2.0**-30 + 0 * shift).prod(),
        )
        return x - jnp.round(flat.max()), (*folds, flat.argmax(), (flat > 0).sum(), x[:0].sum(0))

    return looped(step, eighths(0, 448, 5), eighths(1, 3))


@case
def scatters_in_order():
    """Here the order decides: float sums that round, and writes that replace each other."""

    def step(carry, index):
        values = jnp.float32(1.7) ** (jnp.arange(200) % 3 * 9).astype(np.float32)
        sums, marks, halves = carry
        sums = sums.at[index % 7].add(jnp.round(values) * jnp.arange(200.0), mode="drop")
        marks = marks.at[index].set(jnp.arange(200, dtype=np.int8), mode="drop")
        return (sums, marks, halves.at[index].set(jnp.arange(200.0).astype(np.float16))), marks

    init = jnp.zeros(7), jnp.zeros(130, np.int8), jnp.zeros(140, np.float16)
    return looped(step, init, integers(0, 140, 3, 200))


@case
def more_buffers_than_parameters():
    def step(x, _):
        for k in range(520):
            x ^= k * k
        return x, None

    return looped(step, integers(0, 99, 40), length=3)


def through(index):
    matrix = matrices()[index]

    def step(_, x):
        forms = [rv.BinaryArray(x), rv.BitPackedBinary(x), x.astype(np.float32)]
        products = [(form @ matrix, matrix @ form) for form in forms]
        both = jnp.stack([x, ~x])
        products += [rv.BinaryArray(both) @ matrix, matrix @ both.T.astype(np.float32)]
        return None, jax.tree.map(lambda y: y.astype(np.float32) + 1, products)

    return looped(step, None, SPIKES[:3])


FORMATS = ("csr", "csc", "coo", "shared_csr", "per_pre", "half_per_post", "dense", "generated")
CASES |= {name: functools.partial(through, k) for k, name in enumerate(FORMATS)}


def dense_gradient(product, batch, hidden=64):
    def run(*args, scan):
        return jax.value_and_grad(network(scan, product), (0, 1, 2))(*args)

    return run, *arguments((batch,), 4, hidden)


def sparse_gradient(batch, n=200):
    def run(*args, scan):
        loss = functools.partial(sparse_loss, scan, steps=9, batch=(batch,))
        return jax.value_and_grad(loss)(*args)

    random = np.random.default_rng(0)
    return run, jnp.asarray(random.normal(0, 0.1, (n, 10))), integers(0, n, n, 10)


# Unlike the cases, these round. Each takes the size of its batch, and needs 64-bit mode.
GRADIENTS = {
    "events": functools.partial(dense_gradient, through_events),
    "matmul": functools.partial(dense_gradient, jnp.matmul),
    "sparse": sparse_gradient,
}


def every_function():
    """Each elementwise function on the widest and narrowest types. Needs 64-bit mode."""
    of_floats = "exp exp2 expm1 log log1p tanh logistic sin cos sqrt rsqrt cbrt floor ceil round "
    of_floats += "is_finite tan asin acos atan sinh cosh asinh acosh atanh erf erfc abs sign neg"
    of_integers = "population_count clz bitwise_not"
    of_two = "add sub mul div rem max min eq ne lt le gt ge"
    shifts = "shift_left shift_right_logical shift_right_arithmetic bitwise_xor"

    def apply(names, *operands):
        return [getattr(lax, name)(*operands) for name in names.split()]

    def step(_, x):
        results = [jnp.round(x), x.astype(np.float32).astype(np.float16).astype(np.uint64)]
        for y in (x, x.astype(np.float32)):
            results += apply(of_floats, y) + apply(f"{of_two} pow atan2", y, y[::-1])
        for y in ((x * 99).astype(dtype) for dtype in (np.int8, np.uint64)):
            results += apply(of_integers, y) + apply(f"{of_two} {shifts}", y, y[::-1] % 9)
        return None, results

    return looped(step, None, jnp.linspace(0.05, 1.25, 66, dtype=np.float64).reshape(2, 33))


def _with_rules(matrix, state, trials=None):
    """Rules on both sides, with a table, a step's number and a delivery."""
    m, n = matrix.shape
    table = eighths(5, 7)

    def on_pre(edge, pre, post, t):
        w, count = edge
        return (jnp.clip(w + post * table[count % 7], -2, 2), count + t), (w * pre, count > 2)

    def step(carry, x):
        state, v, t = carry
        values = {"pre_vals": x[2], "post_vals": jnp.sign(v), "params": t}
        state, (sums, counts) = matrix.deliver_on_pre(on_pre, x[0], edge_state=state, **values)
        state = matrix.apply_on_post(
            lambda edge, pre, *_: (edge[0] - pre, edge[1]), x[1], edge_state=state, **values
        )
        return (state, v + sums, t + 1), counts

    batch = () if trials is None else (trials,)
    xs = eighths(6, 4, *batch, m) > 0.5, eighths(7, 4, *batch, n) > 0.5, eighths(8, 4, *batch, m)
    init = (state, jnp.zeros(state.shape, np.int32)), eighths(9, n), jnp.int32(1)
    init = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape), init)
    return looped(step if trials is None else jax.vmap(step), init, xs)


@case
def rules_on_long_rows():
    lengths = np.random.default_rng(0).choice([0, 3, 300, 700], 40)
    indptr, count = np.cumsum([0, *lengths], dtype=np.int32), int(lengths.sum())
    matrix = rv.CSR((eighths(0, count), integers(1, 70, count), indptr), shape=(40, 70))
    return _with_rules(matrix, matrix.data)


@case
def rules_on_trials_of_a_dense_matrix():
    return _with_rules(rv.Dense(eighths(0, 35, 9)), eighths(0, 35, 9), trials=3)


@case
def a_rule_with_vectors_and_random_numbers(n=20):
    matrix = rv.FixedNumPerPre((eighths(0, n, 3), integers(1, n, n, 3)), shape=(n, n))

    def rule(edge, pre, post, table):
        pair, count = edge
        is_released = jax.random.bernoulli(jax.random.key(count))
        pair = jnp.stack([pair[1] * is_released, table[count % 3, pre % 2] + post.sum()])
        return (pair, count + pre), pair * post[0]

    def step(state, spikes):
        values = {"pre_vals": integers(2, 9, n), "post_vals": eighths(3, n, 4)}
        return matrix.deliver_on_pre(
            rule, spikes, edge_state=state, params=eighths(4, 3, 2), **values
        )

    return looped(step, (eighths(5, n, 3, 2), integers(6, 99, n, 3)), eighths(7, 4, n) > 0)


@case
def rules_with_delays_and_no_reverse_index(n=50):
    matrix = rv.FixedNumPerPre((eighths(0, n, 6), integers(1, n, n, 6)), shape=(n, n))
    synapses = simulation.DelayedMatrix.build(matrix, 1 + integers(2, 4, n, 6))

    def step(carry, spikes):
        synapses, w, queue = carry
        queue, due = queue.pop()
        w, queue = queue.deliver_on_pre(lambda w, *_: (-w, w), spikes, synapses, edge_state=w)
        w = synapses.apply_on_post(lambda w, *_: w + 0.25, due > 0, edge_state=w)
        return (synapses, w, queue), due

    return looped(step, (synapses, matrix.data, simulation.Queue.empty(n, 4)), eighths(3, 7, n) > 0)


def casts_to_halves():
    """From each type, at its limits and beside ties of both roundings. Needs 64-bit mode."""
    ties = [2**a + 2 ** (a - b) for a in (11, 14, 30, 31, 40, 62) for b in (8, 11)]
    whole = np.array([0, 1, 65519, 65520, *(tie + off for tie in ties for off in (-1, 0, 1))])
    sources = [whole > 0]
    for dtype in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        sources.append(np.r_[whole.astype(dtype), (-whole).astype(dtype), limits])
    real = np.r_[whole, -whole * 2.0**-40, whole * 2.0**-60, 1e300, -np.inf, -0.0, 2.0**-25]
    with np.errstate(over="ignore"):
        sources += [real.astype(dtype) for dtype in (float, np.float32, *HALVES)]

    def step(_, xs):
        return None, [[lax.bitcast_convert_type(x.astype(h), np.int16) for h in HALVES] for x in xs]

    return looped(step, None, [x[None] for x in sources])


def expected_halves(xs):
    with np.errstate(over="ignore"):
        return [[x.astype(np.float32).astype(h).view(np.int16) for h in HALVES] for x in xs]


def with_a_bad_index(bad, weights, fan_out):
    """Row 5 holds the bad index, and fires in steps 1 and 2 of 4."""
    events = jnp.zeros((4, N), bool).at[:, 9].set(True).at[1:3, 5].set(True)

    def run(targets, scan=lax.scan):
        data = jnp.float32(1) if weights == "shared" else jnp.ones((N, fan_out))
        matrix = rv.FixedNumPerPre((data, targets), shape=(N, N))
        return scan(lambda _, x: (None, rv.BinaryArray(x) @ matrix + 0.0), None, events)[1]

    return run, integers(0, N, N, fan_out).at[5, 2].set(bad)


def assert_nan_only_where_read(sums, fan_out):
    assert np.isnan(sums[1:3]).all()
    np.testing.assert_array_equal(sums[::3].sum(1), [fan_out, fan_out])
