"""Matrices of every format with their edges, and a rule's effect by a loop over those edges."""

import jax
import jax.numpy as jnp
import numpy as np

import ranvier as rv

M, N = 37, 45


def build(form, seed=0, fan=20):
    """The matrix, and each stored synapse's two neurons, in the shape of its weights."""
    random = np.random.default_rng(seed)
    if form == "Dense":
        return rv.Dense(jnp.ones((M, N))), *np.indices((M, N))
    if form == "FixedNumPerPre":
        post = random.integers(N, size=(M, fan))
        matrix = rv.FixedNumPerPre((jnp.ones(post.shape), post), shape=(M, N))
        return matrix, np.indices(post.shape)[0], post
    if form == "FixedNumPerPost":
        pre = random.integers(M, size=(N, fan))
        matrix = rv.FixedNumPerPost((jnp.ones(pre.shape), pre), shape=(M, N))
        return matrix, pre, np.indices(pre.shape)[0]
    # Some rows are empty, and some longer than a block.
    lengths = random.choice([0, 1, fan, 15 * fan], M, p=[0.2, 0.2, 0.5, 0.1])
    pre = random.permutation(np.repeat(np.arange(M), lengths))
    post = random.integers(N, size=pre.size)
    matrix = rv.COO(jnp.ones(pre.size), pre, post, shape=(M, N))
    matrix = {"COO": matrix, "CSR": matrix.tocsr(), "CSC": matrix.tocsc()}[form]
    entries = matrix.tocoo()
    return matrix, np.asarray(entries.row), np.asarray(entries.col)


FORMS = ["CSR", "CSC", "FixedNumPerPre", "FixedNumPerPost", "Dense", "COO"]


def rule(edge, pre, post, rate, xp=jnp):
    """Two floats, an integer, a bool and one leaf that is only read. Returns an amount too."""
    x = edge["x"] * xp.exp(-rate * pre) + post["a"]
    w = xp.where(edge["on"], edge["w"] + x * edge["fixed"], edge["w"] * post["b"])
    new = {"w": w, "x": x, "count": edge["count"] + 1, "on": ~edge["on"], "fixed": edge["fixed"]}
    return new, w * x


def inputs(shape, seed=0):
    random = np.random.default_rng(seed)

    def floats(*shape):
        return random.uniform(0.2, 0.9, shape).astype(np.float32)

    state = {"w": floats(*shape), "x": floats(*shape), "fixed": floats(*shape)}
    state |= {"count": np.zeros(shape, np.int32), "on": random.random(shape) < 0.5}
    return state, floats(M), {"a": floats(N), "b": floats(N)}


def by_edges(pre, post, side, spikes, state, pre_vals, post_vals, rate):
    """One step in float64, one synapse after another."""
    state = {
        k: np.array(x, np.float64 if x.dtype == np.float32 else x.dtype) for k, x in state.items()
    }
    sums = np.zeros(N)
    for at in map(tuple, np.argwhere(spikes[pre if side == "pre" else post])):
        edge = {k: x[at] for k, x in state.items()}
        ends = pre_vals[pre[at]], {k: x[post[at]] for k, x in post_vals.items()}
        new, amount = rule(edge, *ends, rate, np)
        sums[post[at]] += amount
        for k, x in new.items():
            state[k][at] = x
    return state, sums


def everywhere(pre, post, side, spikes, state, pre_vals, post_vals, rate):
    """The same in plain JAX, whose derivatives are the reference."""
    at_post = jax.tree.map(lambda x: x[post], post_vals)
    new, amounts = rule(state, pre_vals[pre], at_post, rate)
    gain = spikes[pre if side == "pre" else post]
    state = jax.tree.map(lambda a, b: jnp.where(gain != 0, a, b), new, state)
    return state, jnp.zeros(N).at[post].add(amounts * gain)


def by_ranvier(matrix, side, spikes, state, pre_vals, post_vals, rate):
    values = {"edge_state": state, "pre_vals": pre_vals, "post_vals": post_vals, "params": rate}
    if side == "pre":
        return matrix.deliver_on_pre(rule, spikes, **values)
    return matrix.apply_on_post(lambda *args: rule(*args)[0], spikes, **values), None


def assert_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5 * np.abs(b).max(initial=0))
