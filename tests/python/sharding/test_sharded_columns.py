"""Named columns stay with their synapses on any number of devices."""

import tempfile

import numpy as np
from sharding_support import on_four_devices

import ranvier as rv
from ranvier import sharding


def assert_aligned(W, count):
    entries = W.tocoo()
    assert W.nse == count
    np.testing.assert_array_equal(W.columns["pair"], 100 * entries.row + entries.col)


@on_four_devices
def test_through_a_partition_a_step_and_a_checkpoint():
    random = np.random.default_rng(0)
    pre, post = random.integers(23, size=200), (23 * random.random(200) ** 2).astype(int)
    columns = {"pair": 100 * pre + post, "kind": np.where(pre < 9, "E", "I")}
    whole = rv.CSC.from_edges(pre, post, random.random(200), shape=(23, 23), columns=columns)
    W = sharding.partition(whole, 3)
    scaled = sharding.on_shards(lambda W: W.with_data(W.columns["pair"] + 0 * W.data), W)
    with tempfile.TemporaryDirectory() as folder:
        sharding.save(folder, scaled)
        back = sharding.load(folder, 4).gather()
    assert_aligned(back, 200)
    np.testing.assert_array_equal(back.data, back.columns["pair"])
    np.testing.assert_array_equal(back.columns["kind"], back.tocoo().row >= 9)
    assert back.columns.labels == {"kind": ("E", "I")}


@on_four_devices
def test_a_builder_takes_functions_of_the_ends():
    columns = {
        "pair": lambda pre, post: 100 * pre + post,
        "kind": lambda _, post: np.where(post < 6, "I", "E"),
    }
    synapses = sharding.fixed_fan_in((9, 11), 4, 3, seed=0, delay=2, columns=columns)
    assert_aligned(W := synapses.matrix.gather(), 44)
    np.testing.assert_array_equal(W.columns["kind"], W.indices < 6)
