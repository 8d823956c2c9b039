"""Every public operator on one small matrix, with its definition in dense algebra.

An operator is called as `call(structure, weights, x)`. `structure` holds all index arrays, so that
a test decides whether they are concrete or traced. `weights` are in CSR order.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from operator_cases import indicator

import ranvier as rv
from ranvier import simulation as sim

# Every row and column has three entries, so that all formats can hold the matrix. It is square, so
# that a transposed result has the right shape and the wrong values.
SIZE, SLOTS, STEP = 6, 4, 6
SHAPE = {"shape": (SIZE, SIZE)}
_random = np.random.default_rng(0)
ROWS = np.repeat(np.arange(SIZE), 3)
COLS = _random.permutation(ROWS)
BY_COL = np.argsort(COLS, kind="stable")
SHUFFLE = _random.permutation(len(ROWS))
PLACES = _random.integers(len(ROWS), size=len(ROWS))  # With repeats, and weights that go unused.
DELAYS = _random.integers(1, SLOTS, len(ROWS))
TRACE = np.float32([1, -2, 3, 0.5, 5, 8])
STRUCTURE = {
    "rows": ROWS,
    "cols": COLS,
    "indptr": np.arange(SIZE + 1) * 3,
    "rows_by_col": ROWS[BY_COL],
    "by_col": BY_COL,
    "shuffled_rows": ROWS[SHUFFLE],
    "shuffled_cols": COLS[SHUFFLE],
    "places": PLACES,
    "delays": DELAYS,
    "chosen": np.array([4, 1, 4]),
    "prob": np.float32(0.5),
    "seed": np.int32(3),
}


@dataclasses.dataclass
class Operator:
    call: Callable
    definition: Callable  # Of the weights and x.
    fuses: bool = True


# By group, then by name. A group is compiled as one program.
OPERATORS = {}


def add(group, name, *fields, **options):
    OPERATORS.setdefault(group, {})[name] = Operator(*fields, **options)


def dense(weights):
    return jnp.zeros((SIZE, SIZE)).at[ROWS, COLS].add(weights)


def operand(x, is_batch):
    return jnp.stack([x, x[::-1], 0 * x], 1) if is_batch else x


def table(array):
    return array.reshape(SIZE, 3)


def csr(s, w):
    return w, s["cols"], s["indptr"]


def csc(s, w):
    return w[BY_COL], s["rows_by_col"], s["indptr"]


def coo(s, w):
    return w[SHUFFLE], s["shuffled_rows"], s["shuffled_cols"]


def per_pre(s, w):
    return table(w), table(s["cols"])


def per_post(s, w):
    return table(w[BY_COL]), table(s["rows_by_col"])


def listed(x):
    events = rv.CompactBinary.from_array(x)
    return events.packed, events.active_ids, events.n_active


def add_product(pattern, arrays, matrix=dense, **options):
    """`arrays(structure, weights, x)` come before the operand."""
    keywords = {} if "dense" in pattern else SHAPE
    for suffix, transpose in [("mv", False), ("mv", True), ("mm", False), ("mm", True)]:
        name = pattern.format(suffix)

        def call(s, w, x, name=name, transpose=transpose):
            x = operand(x, "mm" in name)
            return getattr(rv, name)(*arrays(s, w, x), x, transpose=transpose, **keywords)

        def definition(w, x, name=name, transpose=transpose):
            x = operand(indicator(x) if "binary" in name else x, "mm" in name)
            return (matrix(w).T if transpose else matrix(w)) @ x

        add(pattern.format("mv"), f"{name} {transpose}", call, definition, **options)


for prefix in ("", "binary_"):
    add_product(prefix + "csr{}", lambda s, w, x: csr(s, w))
    add_product(prefix + "coo{}", lambda s, w, x: coo(s, w))
    add_product(prefix + "fcn{}", lambda s, w, x: per_pre(s, w))
add_product("binary_dense{}", lambda s, w, x: [dense(w)])
add_product(
    "binary_csr{}_indexed", lambda s, w, x: (*csr(s, w), s["places"]), lambda w: dense(w[PLACES])
)
add_product("bitpack_binary_fcn{}", lambda s, w, x: (*per_pre(s, w), rv.bitpack(x, -1)))
add_product("compact_binary_fcn{}", lambda s, w, x: (*per_pre(s, w), *listed(x)), fuses=False)


def add_generated(letter, count):
    """Weights are linear in the parameters, so two dense exports define the matrix."""
    name = f"jit{letter}"

    def parameters(w):
        return [w[0], w[0] + w[1] ** 2][:count]

    def matrix(w, corder):
        with jax.ensure_compile_time_eval():
            fixed = {"prob": STRUCTURE["prob"], "seed": STRUCTURE["seed"], "corder": corder}
            ones, ramp = (
                getattr(rv, name)(*unit[:count], **fixed, **SHAPE)
                for unit in ([1.0, float(letter == "u")], [0.0, 1.0])
            )
        first, second = parameters(w)[0], parameters(w)[-1]
        return first * ones + (second - first * (letter == "u")) * ramp

    for corder in (False, True):
        keywords = {"corder": corder, **SHAPE}
        for function in (f"{name}mv", f"{name}mm", f"binary_{name}mv", f"binary_{name}mm"):

            def call(s, w, x, function=function, keywords=keywords):
                x = operand(x, "mm" in function)
                return getattr(rv, function)(*parameters(w), s["prob"], x, s["seed"], **keywords)

            def definition(w, x, function=function, corder=corder):
                x = indicator(x) if "binary" in function else x
                return matrix(w, corder) @ operand(x, "mm" in function)

            add(name, f"{function} {corder}", call, definition)

    def export(s, w, x):
        return getattr(rv, name)(*parameters(w), s["prob"], s["seed"], **SHAPE)

    def scaled(s, w, x):  # The number of entries needs a concrete seed.
        fixed = STRUCTURE["prob"], x, STRUCTURE["seed"]
        return getattr(rv, f"{name}mv_dt2t")(*parameters(w), *fixed, **SHAPE).sum()

    add(f"{name} exports", name, export, lambda w, x: matrix(w, True), fuses=False)
    add(f"{name} exports", f"{name}mv_dt2t", scaled, lambda w, x: x @ matrix(w, True).sum(1))


add_generated("s", 1)
add_generated("u", 2)
add_generated("n", 2)


def updated(w, x, on_pre):
    gain = indicator(x)[ROWS] * TRACE[COLS] if on_pre else TRACE[ROWS] * indicator(x)[COLS]
    return jnp.clip(w + gain, -4.125, 5.125)


def add_update(name, arrays, order):
    on_pre = name.endswith("pre")
    keywords = {} if "dense" in name or "coo" in name else SHAPE

    def call(s, w, x):
        sides = (x, TRACE) if on_pre else (TRACE, x)
        return getattr(rv, name)(*arrays(s, w), *sides, -4.125, 5.125, **keywords).ravel()

    add("updates", name, call, lambda w, x: updated(w, x, on_pre)[order])


def reversed_csr(s, w):
    return w, s["rows_by_col"], s["indptr"], s["by_col"]


add_update("update_csr_on_binary_pre", csr, ...)
add_update("update_csr_on_binary_post", reversed_csr, ...)
add_update("update_fixed_post_conn_on_binary_pre", per_pre, ...)
add_update("update_fixed_pre_conn_on_binary_post", per_post, BY_COL)
for side in ("pre", "post"):
    add_update(f"update_csc_on_binary_{side}", csc, BY_COL)
    add_update(f"update_coo_on_binary_{side}", coo, SHUFFLE)
add(
    "updates",
    "update_dense_on_binary_pre",
    lambda s, w, x: rv.update_dense_on_binary_pre(dense(w), x, TRACE),
    lambda w, x: dense(w) + jnp.outer(indicator(x), TRACE),
)
add(
    "updates",
    "update_dense_on_binary_post",
    lambda s, w, x: rv.update_dense_on_binary_post(dense(w), TRACE, x),
    lambda w, x: dense(w) + jnp.outer(TRACE, indicator(x)),
)


def add_scaling(name, arrays, order):
    for transpose in (False, True):

        def call(s, w, x, transpose=transpose):
            data, *structure = arrays(s, w)
            y = operand(x, "mm" in name).T
            args = (data, *structure, y) if "fcn" in name else (y, data, *structure)
            return getattr(rv, name)(*args, transpose=transpose, **SHAPE).ravel()

        def definition(w, x, transpose=transpose):
            y = operand(x, "mm" in name).T
            return (w * y[..., COLS if transpose else ROWS])[..., order].ravel()

        add("dt2t", f"{name} {transpose}", call, definition)


add_scaling("csrmv_yw2y", csr, slice(None))
for suffix in ("mv", "mm"):
    add_scaling(f"csr{suffix}_dt2t", csr, slice(None))
    add_scaling(f"csc{suffix}_dt2t", csc, BY_COL)
    add_scaling(f"fcn{suffix}_dt2t", per_pre, slice(None))


def delivered(w, x, step=STEP):
    ring = jnp.zeros((SLOTS, SIZE))
    return ring.at[(step + DELAYS) % SLOTS, COLS].add(w * indicator(x)[ROWS])


def deliver(s, w, x):
    return rv.csr_delay_deliver(jnp.zeros((SLOTS, SIZE)), x, *csr(s, w), s["delays"], STEP, **SHAPE)


def deliver_sorted(s, w, x):
    layout = rv.CSR(csr(s, w), **SHAPE).delay_layout(s["delays"], SLOTS)
    return rv.csr_delay_deliver_layout(jnp.zeros((SLOTS, SIZE)), x, layout, STEP)


def send(s, w, x):
    synapses = sim.DelayedMatrix.build(rv.FixedNumPerPre(per_pre(s, w), **SHAPE), table(DELAYS))
    return sim.Queue.empty(SIZE, SLOTS).send(x, synapses).ring


add("delays", "csr_delay_deliver", deliver, delivered)
add("delays", "Queue.send", send, lambda w, x: delivered(w, x, 0))
add("sorted delays", "csr_delay_deliver_layout", deliver_sorted, delivered, fuses=False)
add(
    "delays",
    "csr_slice_rows",
    lambda s, w, x: rv.csr_slice_rows(*csr(s, w), s["chosen"], **SHAPE),
    lambda w, x: dense(w)[STRUCTURE["chosen"]],
)


def add_rule(name, ends):
    def call(s, w, x):
        def rule(edge, pre, post, rate):
            return edge * rate + pre * post

        values = {"pre_vals": x, "post_vals": TRACE, "params": w[0]}
        return getattr(rv, name)(rule, *csr(s, w), x, **values, **SHAPE)

    def definition(w, x):
        return jnp.where(x[ends] != 0, w * w[0] + x[ROWS] * TRACE[COLS], w)

    add("rules", name, call, definition, fuses=False)


add_rule("csr_apply_on_pre", ROWS)
add_rule("csr_apply_on_post", COLS)

CLASSES = {
    "CSR": lambda s, w: rv.CSR(csr(s, w), **SHAPE),
    "CSC": lambda s, w: rv.CSC(csc(s, w), **SHAPE),
    "COO": lambda s, w: rv.COO(coo(s, w), **SHAPE),
    "FixedNumPerPre": lambda s, w: rv.FixedNumPerPre(per_pre(s, w), **SHAPE),
    "FixedNumPerPost": lambda s, w: rv.FixedNumPerPost(per_post(s, w), **SHAPE),
    "Dense": lambda s, w: rv.Dense(dense(w)),
}
# These sort their entries, which a fused loop cannot do if they are traced.
SORTING_CLASSES = {
    "sorted COO": lambda s, w: rv.COO(w, s["rows"], s["cols"], rows_sorted=True, **SHAPE),
    "indexed CSR": lambda s, w: CLASSES["CSR"](s, w).build_weight_indices(),
    "TCSR": lambda s, w: rv.TCSR(CLASSES["CSR"](s, w)),
}
PRODUCTS = {
    "events @ W": (lambda m, x: rv.BinaryArray(x) @ m, lambda d, x: indicator(x) @ d),
    "W @ events": (lambda m, x: m @ rv.BinaryArray(x), lambda d, x: d @ indicator(x)),
    "W.T @ words": (lambda m, x: m.T @ rv.BitPackedBinary(x), lambda d, x: indicator(x) @ d),
    "W @ graded": (lambda m, x: m @ rv.WeightedArray(x), lambda d, x: d @ x),
    "x @ 2 W": (lambda m, x: x @ (m * 2), lambda d, x: 2 * x @ d),
}
CONVERSIONS = {
    "todense": (lambda m, x: m.todense(), lambda d, x: d),
    "sum": (lambda m, x: m.sum(), lambda d, x: d.sum()),
    "rows": (lambda m, x: m[[4, 1]], lambda d, x: d[np.array([4, 1])]),
    "elements": (lambda m, x: m[ROWS, COLS], lambda d, x: d[ROWS, COLS]),
    "times dense": (lambda m, x: (m * jnp.outer(x, x)).todense(), lambda d, x: d * jnp.outer(x, x)),
}
SPARSE_CONVERSIONS = {
    "tocsr": (lambda m, x: m.tocsr() @ rv.BinaryArray(x), lambda d, x: d @ indicator(x)),
    "tocsc": (lambda m, x: rv.BinaryArray(x) @ m.tocsc(), lambda d, x: indicator(x) @ d),
    "tocoo": (lambda m, x: m.tocoo() @ rv.BinaryArray(x), lambda d, x: d @ indicator(x)),
    "diag_add": (lambda m, x: m.tocsr().diag_add(x).todense(), lambda d, x: d + jnp.diag(x)),
}


def add_methods(group, build, methods, **options):
    for name, (method, definition) in methods.items():
        add(
            group,
            name,
            lambda s, w, x, method=method: method(build(s, w), x),
            lambda w, x, definition=definition: definition(dense(w), x),
            **options,
        )


for name, build in (CLASSES | SORTING_CLASSES).items():
    add_methods(name, build, PRODUCTS, fuses=name in CLASSES)
    conversions = CONVERSIONS | (SPARSE_CONVERSIONS if name != "Dense" else {})
    add_methods(f"{name} conversions", build, conversions, fuses=False)
for name in ("CSR", "CSC", "FixedNumPerPre", "FixedNumPerPost"):
    order = BY_COL if name in ("CSC", "FixedNumPerPost") else ...
    add(
        name,
        "update_on_pre",
        lambda s, w, x, name=name: (
            CLASSES[name](s, w).update_on_pre(x, TRACE, -4.125, 5.125).data.ravel()
        ),
        lambda w, x, order=order: updated(w, x, True)[order],
    )
    add(
        name,
        "update_on_post",
        lambda s, w, x, name=name: (
            CLASSES[name](s, w).update_on_post(TRACE, x, -4.125, 5.125).data.ravel()
        ),
        lambda w, x, order=order: updated(w, x, False)[order],
    )
