"""Batch axes and `astype` across devices."""

import jax
import numpy as np
import pytest
from sharding_support import mesh_of, on_four_devices

import ranvier as rv
from ranvier import sharding

_random = np.random.default_rng(0)
WEIGHTS = _random.integers(1, 9, (37, 37)) / 8 * (_random.random((37, 37)) < 0.2)
SPIKES = _random.random((2, 4, 37)) < 0.3


@on_four_devices
def test_a_sharded_matrix_takes_batch_axes_and_astype():
    for whole in (rv.CSR.fromdense(WEIGHTS), rv.JITCScalarR(0.5, 0.2, 1, shape=(37, 37))):
        matrix = sharding.partition(whole, mesh_of(4))
        half, dense = matrix.astype(np.float16), np.float64(whole.todense())
        assert half.dtype == np.float16
        np.testing.assert_array_equal(half.gather().todense(), dense)
        product = rv.BitPackedBinary(SPIKES) @ half
        assert isinstance(product, sharding.ShardedArray) and product.dtype == np.float16
        np.testing.assert_array_equal(product, SPIKES @ dense)
        inside = sharding.on_shards(lambda w, x: x @ w.astype(np.float32), half, SPIKES)
        np.testing.assert_array_equal(inside, np.float32(SPIKES @ dense), strict=True)
        with pytest.raises(TypeError, match=r"ShardedMatrix\.astype: dtype is int32"):
            matrix.astype(np.int32)


@on_four_devices
def test_an_inner_batch_axis_may_be_sharded():
    matrix, mesh = rv.CSR.fromdense(WEIGHTS), mesh_of(4, "Auto")
    spikes = jax.device_put(SPIKES, jax.NamedSharding(mesh, jax.P(None, "x")))
    product = jax.jit(lambda x: rv.BinaryArray(x) @ matrix)(spikes)
    np.testing.assert_array_equal(product, SPIKES @ WEIGHTS)
