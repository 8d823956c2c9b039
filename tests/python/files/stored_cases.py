"""Objects to store, and a comparison that misses no difference.

Each function named after a file in fixtures/ gives what that file holds. Neither may ever change.
"""

import collections
import dataclasses
from typing import Any, NamedTuple

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np

import ranvier as rv


class State(NamedTuple):
    v: Any
    step: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    tau: float
    name: str = "a"


DENSE = np.array([[0, 0.5, 0, 2], [0, 0, 0, 0], [-1, 0, 4, 0]], np.float32)


def matrices():
    csr = rv.CSR(([0.5, 2.0, -1.0, 4.0], [1, 3, 0, 2], [0, 2, 2, 4]), shape=(3, 4))
    coo = rv.COO((csr.data, [0, 0, 2, 2], [1, 3, 0, 2]), shape=(3, 4), rows_sorted=True)
    fixed = rv.FixedNumPerPre((0.25, [[3, 3], [0, 1], [2, 0]]), shape=(3, 4), backend="jax_raw")
    buffers = {"trace": jnp.arange(4.0), "label": "gaba", "none": None}
    generated = [
        rv.JITCScalarR((0.5, 0.4, 7), shape=(3, 4), buffers=buffers),
        -rv.JITCUniformR((1.0, 2.0, 0.6, 2**40 + 1), shape=(3, 4), corder=False),
        rv.JITCNormalR((1 * u.nS, 0.5 * u.nS, 0.7, jax.random.key(3)), shape=(3, 4)),
    ]
    all_ = [
        *(csr, coo, fixed, rv.Dense(DENSE, buffers=buffers), *generated),
        rv.TCSR(csr, backward_algorithm="pp_prop"),
        rv.CSR((csr.data * u.mV, csr.indices, csr.indptr), shape=(3, 4), buffers=buffers),
        csr.apply(lambda data: data.astype(jnp.bfloat16)).build_weight_indices(),
        coo.build_weight_indices().with_static_structure(),
    ]
    return [*all_, *(matrix.T for matrix in all_), generated[0].prepare_structure()]


def version_1():
    spikes = jnp.array([True, False, True])
    return {
        "matrices": matrices(),
        "delays": matrices()[0].delay_layout(np.array([2, 1, 1, 2]), 3),
        "events": [
            *(cls(spikes) for cls in (rv.BinaryArray, rv.WeightedArray, rv.BitPackedBinary)),
            rv.CompactBinary.from_array(spikes),
        ],
        "random": [
            *(jax.random.key(5, impl=kind) for kind in ("threefry2x32", "rbg", "unsafe_rbg")),
            *(cls(9) for cls in (rv.PallasLFSR88RNG, rv.PallasLFSR113RNG, rv.PallasLFSR128RNG)),
        ],
        "python": (None, True, 3, -(2**70), -0.0, 0.1, float("nan"), -np.inf, 1j, "é\0", b"\0\xff"),
        "range": range(2, 20, 3),
        "numpy": [np.arange(3), np.float32(1.5), np.array(["NA", "007"]), np.zeros((0, 2))],
        "jax": [jnp.full(2, 0.1), jnp.asarray(3), jnp.array([1.5, -2], jnp.bfloat16)],
        "units": [u.nS / u.cm**2, 2.0 * u.minute, jnp.ones(2) * u.mV],
        "keys": collections.OrderedDict({1: 0, "1": 1, (2, None): {}, "type": "tuple"}),
        "users": [State(jnp.ones(2), 4), Settings(0.5)],
    }


def version_1_simulation():
    sim, csr = rv.simulation, matrices()[0]
    delayed = sim.DelayedMatrix.build(csr, np.array([2, 1, 1, 3]))
    queue = sim.Queue.empty(4, 3).pop()[0].send(jnp.array([True, False, True]), delayed)
    recordings = [sim.record(DENSE > 0, neurons) for neurons in (slice(1, None, 2), [3, 0, 1])]
    return [sim.Clock.at(2**40 + 5), queue, delayed, *recordings]


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, jax.Array) and jnp.issubdtype(want.dtype, jax.dtypes.prng_key):
        assert got.dtype == want.dtype
        assert_same(jax.random.key_data(got), jax.random.key_data(want))
    elif isinstance(want, jax.Array | np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert getattr(got, "weak_type", None) == getattr(want, "weak_type", None)
        assert np.asarray(got).tobytes() == np.asarray(want).tobytes()
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif jax.tree_util.all_leaves([want]) or want is None:
        assert repr(got) == repr(want) and (got == want or want != want)
    else:
        assert jax.tree.structure(got) == jax.tree.structure(want)
        assert_same(jax.tree.leaves(got), jax.tree.leaves(want))
