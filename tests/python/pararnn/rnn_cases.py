"""Cells, and the only oracle for them: the sequential recurrence and its autodiff gradient."""

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import pararnn

GRU, LSTM = pararnn.GRUDiagMH, pararnn.LSTMCIFGDiagMH
LENGTHS = (1, 2, 31, 1000, 16385)
TOLERANCES = {"float32": 2e-5, "float64": 1e-11}


def draw(*shape, seed=0, dtype="float32", scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(dtype)


def assert_close(got, expected, tolerance=None):
    """Leaf by leaf, relative to the leaf's largest value."""
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype) and np.isfinite(b).all()
        bound = (tolerance or TOLERANCES[b.dtype.name]) * np.abs(b).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=bound)


def compiled(function):
    """Unoptimised on a CPU, since these programs take far longer to compile than to run."""
    quick = {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=quick if jax.default_backend() == "cpu" else None)


def with_gradients(function):
    """Compiles the results, and their gradients by each argument under a fixed cotangent."""

    def both(*args):
        y, pull = jax.vjp(function, *args)
        return y, pull(jax.tree.map(lambda a: draw(*a.shape, seed=9, dtype=a.dtype) + 0.5, y))

    return compiled(both)


def loop(step, initial, x, *params):
    def one(h, sequence):
        return jax.lax.scan(lambda h, x_t: (step(h, x_t, *params),) * 2, h, sequence)[1]

    return jax.vmap(one)(initial, x)


def cell_loop(cell, x, initial):
    """The outputs and last state, by the cells' definition."""
    names = ("update", "reset", "state") if initial.ndim == 2 else ("f", "o", "c", "state")
    gates = [pararnn.get_nonlinearity(getattr(cell, f"nonlin_{name}"))[0] for name in names]
    a, heads = cell.A.value, x.reshape(*x.shape[:2], cell.num_heads, -1)
    u = jnp.einsum("btki,kivj->btvkj", heads, cell.B.value).reshape(*x.shape[:2], 3, -1)

    def gru(h, u):
        z, r = gates[0](a[0] * h + u[0]), gates[1](a[1] * h + u[1])
        return (1 - z) * h + z * gates[2](a[2] * h * r + u[2])

    def lstm(state, u):
        (c, h), peep = state, cell.C.value
        f = gates[0](a[0] * h + peep[0] * c + u[0])
        c = f * c + (1 - f) * gates[2](a[2] * h + u[2])
        return jnp.stack([c, gates[1](a[1] * h + peep[1] * c + u[1]) * gates[3](c)])

    states = loop(gru if initial.ndim == 2 else lstm, initial, u + cell.b.value)
    return states if initial.ndim == 2 else states[:, :, 1], states[:, -1]


def cell_case(kind, mode, steps, dtype="float32", sizes=(4, 6), batch=2, **options):
    """A cell, its input and its initial state. No seeded draw is compiled, which saves time."""
    cell = kind(*sizes, mode=mode, a_init="zero", w_init="zero", b_init="zero", **options)
    cell = jax.tree.map(lambda a: draw(*a.shape, seed=1, dtype=dtype, scale=0.3), cell)
    cell.b.value = draw(3, sizes[1], seed=2, dtype=dtype, scale=0.3)
    state = (sizes[1],) if kind is GRU else (2, sizes[1])
    x = draw(batch, steps, sizes[0], dtype=dtype)
    return cell, x, draw(batch, *state, dtype=dtype, scale=0.5)


def run_cell(cell, x, initial):
    return cell(x, initial, return_state=True)


def check_cell(*case, **options):
    args = cell_case(*case, **options)
    assert_close(with_gradients(run_cell)(*args), with_gradients(cell_loop)(*args))


def diagonal(h, x, w):
    return jnp.tanh(w * h + x)


def blocked(h, x, w):
    return jnp.tanh(jnp.einsum("mij,mj->mi", w, h.reshape(len(w), -1)).ravel() + x)


def dense(h, x, w):
    return jnp.tanh(w @ h + x)


# Each cell of six components, and the shape of its weights.
STRUCTURES = {
    "diagonal": (diagonal, (6,)),
    "pairs": (blocked, (3, 2, 2)),
    "triples": (blocked, (2, 3, 3)),
    "dense": (dense, (6, 6)),
}


def structure_case(name, steps, dtype="float32"):
    step, shape = STRUCTURES[name]
    w = draw(*shape, dtype=dtype, scale=0.2)
    return step, (draw(2, 6, dtype=dtype), draw(2, steps, 6, dtype=dtype), w)


def check_structure(name, steps, dtype="float32", **options):
    step, args = structure_case(name, steps, dtype)

    def ours(initial, x, w):
        return pararnn.parallel_rnn(step, x, w, initial_state=initial, **options)

    assert_close(with_gradients(ours)(*args), with_gradients(lambda *a: loop(step, *a))(*args))


def check_reduction(steps, blocks, size, dtype="float32", backend=None):
    """Against NumPy in float64, for the value and both gradients."""
    jac = draw(2, steps, blocks, size, size, dtype=dtype, scale=0.6 / size**0.5)
    rhs = draw(2, steps, blocks, size, dtype=dtype)
    y, adjoint = rhs.astype(float), (draw(*rhs.shape, seed=9, dtype=dtype) + 0.5).astype(float)
    for t in range(1, steps):
        y[:, t] += (jac[:, t] @ y[:, t - 1, ..., None])[..., 0]
        adjoint[:, -t - 1] += (adjoint[:, -t, :, None] @ jac[:, -t])[..., 0, :]
    d_jac = adjoint[..., None] * np.roll(y, 1, 1)[..., None, :]
    d_jac[:, 0] = 0

    def ours(jac, rhs):
        if size == 1:
            return pararnn.parallel_reduce_diag(jac[..., 0, 0], rhs[..., 0], backend)[..., None]
        if blocks == 1:
            return pararnn.parallel_reduce_dense(jac[:, :, 0], rhs[:, :, 0], backend)[:, :, None]
        return pararnn.parallel_reduce_block_diag(jac, rhs, backend)

    assert_close(with_gradients(ours)(jac, rhs), [a.astype(dtype) for a in (y, d_jac, adjoint)])
