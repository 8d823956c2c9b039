"""Matrices and events as other libraries handle them: leaves have names, and can be anything."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ranvier as rv
from ranvier import simulation as sim

DENSE = np.array([[1, 0, 2], [0, 3, 4], [5, 6, 0]], np.float32)
STORED = [rv.CSR, rv.CSC, rv.COO, rv.FixedNumPerPre, rv.FixedNumPerPost, rv.Dense, rv.TCSR]
GENERATED = [rv.JITCScalarR, rv.JITCScalarC, rv.JITCUniformR, rv.JITCUniformC]
GENERATED += [rv.JITCNormalR, rv.JITCNormalC]


def matrices():
    found = {cls.__name__: cls.fromdense(DENSE) for cls in STORED}
    for cls in GENERATED:
        parameters = (1.0,) if "Scalar" in cls.__name__ else (1.0, 2.0)
        found[cls.__name__] = cls(*parameters, 0.7, 2**40, shape=(3, 3))
    with_buffers = rv.CSR.fromdense(DENSE).apply(jnp.mean)
    for name, value in {"mask": jnp.arange(6), "label": "E to I", "nothing": None}.items():
        with_buffers.register_buffer(name, value)
    return found | {
        "indexed": found["COO"].build_weight_indices(),
        "static": found["CSR"].with_static_structure(),
        "prepared": found["JITCUniformR"].prepare_structure(),
        "transposed": found["TCSR"].T,
        "with_buffers": with_buffers,
    }


def others():
    matrix = rv.CSR.fromdense(DENSE)
    return {
        "events": [rv.BinaryArray(DENSE), rv.WeightedArray(DENSE), rv.BitPackedBinary(DENSE)],
        "listed": rv.CompactBinary.from_array(DENSE),
        "sorted": matrix.delay_layout(2, 3),
        "simulation": [sim.DelayedMatrix.build(matrix, 2), sim.Queue.empty(3, 2), sim.Clock.at(5)],
        "recording": sim.record(DENSE[0]),
    }


class Options:
    """As a checkpointer's, which have some of an array's attributes."""

    dtype = None


@pytest.mark.parametrize(
    "leaf", [object(), 0, None, Options(), jax.P(), optax.MaskedNode()], ids=type
)
def test_any_leaves_can_be_shown_and_flattened_again(leaf):
    tree = matrices() | others()
    for is_leaf in (None, lambda x: isinstance(x, dict) and x is not tree, lambda x: x is None):
        mapped = jax.tree.map(lambda _: leaf, tree, is_leaf=is_leaf)
        assert "CSR" in repr(mapped)
        back = jax.tree.map(lambda old, _: old, tree, mapped, is_leaf=lambda x: x is None)
        assert jax.tree.structure(back) == jax.tree.structure(tree)
    assert "CSR(float32[3, 3], nse=6)" in repr(jax.eval_shape(lambda: tree))


def test_leaves_have_their_public_names():
    def names(tree):
        return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]

    each = matrices()
    assert names(each["with_buffers"]) == [".data", ".indices", ".indptr", ".mask"]
    assert names(each["COO"])[:3] == [".data", ".col", ".row"]
    assert names(each["TCSR"])[0] == names(each["Dense"])[0] == names(each["static"])[0] == ".data"
    assert names(each["JITCNormalC"]) == [".wloc", ".wscale", ".prob", ".seed"]
    paths = names(each | others())
    assert len(set(paths)) == len(paths) and not any("flat index" in path for path in paths)


def test_an_optimiser_masks_the_weights_by_name():
    matrix = rv.CSR.fromdense(DENSE)
    labels = jax.tree.map_with_path(lambda path, _: path[-1].name == "data", matrix)
    optimiser = optax.partition({True: optax.sgd(0.5), False: optax.set_to_zero()}, labels)
    slopes = jax.tree.map(jnp.ones_like, matrix)
    moved = optax.apply_updates(matrix, optimiser.update(slopes, optimiser.init(matrix))[0])
    np.testing.assert_array_equal(moved.todense(), DENSE - 0.5 * (DENSE != 0))


@pytest.mark.slow
def test_orbax_saves_and_restores_every_class(tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")
    tree = matrices() | others()
    blank = jax.tree.map(
        lambda leaf: leaf != leaf if np.asarray(leaf).dtype == bool else leaf * 0, tree
    )
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", tree)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "saved", blank)
    assert jax.tree.structure(restored) == jax.tree.structure(tree)
    jax.tree.map(np.testing.assert_array_equal, restored, tree)
    for name, matrix in matrices().items():
        spikes = rv.BinaryArray(np.array([True, False, True]))
        np.testing.assert_array_equal(spikes @ restored[name], spikes @ matrix)
