"""Branches and inner loops in a fused step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import check, fused_scan
from fused_plans import costs, program_of
from jax import lax

import ranvier as rv

N = 40
RANDOM = np.random.default_rng(0)
TARGETS = RANDOM.integers(N, size=(N, 4), dtype=np.int32)
SPIKES = jnp.asarray(RANDOM.random((9, N)) < 0.3)


def test_branches_that_swap_pass_through_and_change_in_place():
    def step(carry, k):
        a, b, ring = carry
        a, b, ring, seen = lax.switch(
            k,
            [
                lambda: (a, b, ring, 1.0),
                lambda: (b, a, ring.at[k].add(a), a.sum()),
                lambda: (
                    a[::-1] + ring[1],
                    a,
                    lax.cond(b[0] > 2, jnp.negative, jnp.abs, ring),
                    b[3],
                ),
            ],
        )
        return (a + 1, b, ring), (seen, lax.cond(k > 0, lambda: a, lambda: b))

    init = jnp.arange(5.0), jnp.ones(5), jnp.zeros((3, 5))
    check(step, init, jnp.array([1, 0, 2, 2, -4, 1, 9, 2, 1]))


def test_a_rare_update_copies_no_weights():
    def step(weights, x):
        matrix = rv.FixedNumPerPre((weights, TARGETS), shape=(N, N))
        current = rv.BinaryArray(x) @ matrix
        learn = lambda: matrix.update_on_pre(x, current / 8, -1.0, 1.5).data  # noqa: E731
        return lax.cond(x[0], learn, lambda: weights), current

    check(step, jnp.full((N, 4), 2.0), SPIKES[:4].at[1:3, 0].set(True))
    assert costs(step, jnp.ones((N, 4)), SPIKES)["spare_bytes"] == 0
    assert costs(step, jnp.ones((N, 4)), SPIKES)["copies"] == 0


def test_inner_loops_of_every_kind():
    def step(carry, x):
        v, spikes = carry
        matrix = rv.FixedNumPerPre((jnp.float32(0.25), (TARGETS + x.sum()) % N), shape=(N, N))

        def substep(state, gain):
            u, fired = state
            u = u[::-1] / 2 + gain * x + rv.BinaryArray(fired) @ matrix + v
            return (u % 2, u > 1), u[3]

        (u, spikes), trace = lax.scan(substep, (v, spikes), jnp.arange(3.0), reverse=True)
        (u, spikes), _ = fused_scan(substep, (u, spikes), jnp.ones(2))
        u = lax.fori_loop(0, x.sum() % 4, lambda k, u: u.at[k].add(1), u)
        halvings = lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] // 2, s[1] + 1), (x.sum(), 0))
        return (jnp.floor(u * 8) / 8, spikes), (trace, halvings[1], lax.scan(substep, carry, v[:0]))

    check(step, (jnp.zeros(N), SPIKES[0]), SPIKES)


def test_each_trial_of_a_while_loop_stops_by_itself():
    def steps_to_one(n):
        advance = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
        return lax.while_loop(lambda s: s[0] != 1, advance, (n, jnp.zeros(2)))[1]

    _, counts = check(lambda _, n: (None, jax.vmap(steps_to_one)(n)), None, jnp.array([[1, 6, 27]]))
    assert counts[0, :, 0].tolist() == [0, 8, 111]


def test_a_branch_that_is_not_taken_does_not_run():
    @jax.jit
    def run(targets, takes):
        matrix = rv.FixedNumPerPre((jnp.float32(1), targets), shape=(N, N))

        def step(total, is_taken):
            pushed = lambda: total + rv.BinaryArray(jnp.ones(N, bool)) @ matrix  # noqa: E731
            return lax.cond(is_taken, pushed, lambda: total - 1), None

        return fused_scan(step, jnp.zeros(N), takes)[0]

    assert (run(TARGETS + N, jnp.zeros(3, bool)) == -3).all()
    with pytest.raises(Exception, match="indices"):
        run(TARGETS + N, jnp.arange(3) == 1).block_until_ready()


def test_a_while_loop_that_no_element_chooses_does_not_run():
    def step(_, x):
        def count_down():
            return lax.while_loop(lambda s: s[0] != 0, lambda s: (s[0] - 1, s[1] * 2), (x[0], x))[1]

        # From a half, counting down never ends.
        is_whole = x == jnp.floor(x)
        return None, (
            lax.select(is_whole, count_down() + 1, x),
            lax.select(x < 2, x, -count_down()),
        )

    _, results = fused_scan(step, None, jnp.array([[3, 0.5], [0.5, 1.5]]))
    np.testing.assert_array_equal(results, [[[25, 0.5], [0.5, 1.5]], [[-24, 0.5], [0.5, 1.5]]])


def test_a_gpu_declines_them():
    def step(c, _):
        return lax.cond(c > 0, jnp.sin, jnp.cos, c), None

    with pytest.raises(rv.UnsupportedOperationError, match=r"On a GPU.*`lax.cond`"):
        program_of(lambda: lax.scan(step, 1.0, length=2)).gpu_plan()
    assert rv.explain(step, 1.0)
