"""Pruning and regrowing the synapses of fixed-number matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import ranvier as rv


@pytest.mark.parametrize("build", [rv.random.fixed_fan_out, rv.random.fixed_fan_in])
def test_one_program_moves_what_is_pruned_and_repeats_nothing(build):
    random, traces = np.random.default_rng(0), []
    W = build(
        (30, 30), 12, seed=0, weight=lambda x: random.uniform(1, 2, x), self_connections=False
    )
    W = W.build_weight_indices().with_columns(delay=3)

    @jax.jit
    def rewire(W, key, pruned):
        traces.append(None)
        return W.rewire(key, pruned, 0.25, self_connections=False)

    for turn, share in enumerate([0.3, 0, 1, 0.5]):
        pruned = random.random((30, 12)) < share
        new, changed = rewire(W, jax.random.key(turn), pruned)
        np.testing.assert_array_equal(changed, pruned)
        np.testing.assert_array_equal(new.indices != W.indices, pruned)
        np.testing.assert_array_equal(new.data, np.where(pruned, 0.25, W.data))
        assert all(len({*row, k}) == 13 for k, row in enumerate(new.indices.tolist()))
        spikes, dense = random.random(30) < 0.5, np.asarray(new.todense(), float)
        np.testing.assert_allclose(new @ rv.BinaryArray(spikes), dense @ spikes, rtol=1e-6)
        np.testing.assert_allclose(rv.BinaryArray(spikes) @ new, spikes @ dense, rtol=1e-6)
        W = new
    assert len(traces) == 1 and (W.columns["delay"] == 3).all()


def test_new_targets_are_uniform_among_the_free_ones():
    W = rv.FixedNumPerPre((1.0, np.tile([5, 0, 5, 3], (6000, 1))), shape=(6000, 8))
    new, _ = W.rewire(jax.random.key(0), np.tile([False, True, True, False], (6000, 1)))
    pairs, counts = np.unique(new.indices[:, 1:3], axis=0, return_counts=True)
    assert len(pairs) == 5 * 4 and {*pairs.flat} == {1, 2, 4, 6, 7}
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_a_synapse_stays_where_no_neuron_is_left():
    W = rv.FixedNumPerPre((jnp.ones((1, 3)), np.array([[0, 3, 1]])), shape=(1, 4))
    new, changed = W.rewire(jax.random.key(0), np.ones((1, 3), bool))
    assert (new.indices.tolist(), new.data.tolist()) == ([[2, 3, 1]], [[0, 1, 1]])
    assert changed.tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((4, 2), int),), "mask of bools"),
        ((np.ones(4, bool),), r"pruned has shape \(4,\)"),
        ((np.ones((4, 2), bool), 0.0), "share one weight"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rv.random.fixed_fan_out((4, 9), 2, seed=0).rewire(jax.random.key(0), *arguments)


def test_a_static_structure_changes_only_outside_jit():
    W = rv.random.fixed_fan_out((4, 9), 2, seed=0).with_static_structure()
    arguments = jax.random.key(0), np.ones((4, 2), bool)
    assert len(jax.tree.leaves(W.rewire(*arguments)[0])) == 1
    with pytest.raises(ValueError, match="static structure cannot change"):
        jax.jit(W.rewire)(*arguments)
