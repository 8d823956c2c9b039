"""Objects whose pickles name Ranvier's classes and functions.

fixtures/version_1.pickle holds `version_1()` as release 0.1.0 pickled it. Neither may ever change.
"""

import jax
import numpy as np
import pytest
import stored_cases

import ranvier as rv


def _counting(array):
    """Unlike random weights, these have the same bits under any compiler."""
    return jax.numpy.asarray(np.arange(array.size, dtype=np.float32).reshape(array.shape) / 64)


def version_1():
    stored = stored_cases.version_1()
    # A pickled random key depends on JAX's version, so these matrices get a plain seed.
    matrices = [x for x in stored["matrices"] if "Normal" not in type(x).__name__]
    normal = rv.JITCNormalR((1.0, 0.5, 0.7, 3), shape=(3, 4))
    matrices += [normal, normal.T]
    pytrees = [*matrices, stored["delays"], *stored["events"], *stored["random"][3:]]
    pytrees += stored_cases.version_1_simulation()
    record = rv.BenchmarkRecord("cpu", "numba", "small", 2.0, 0.5, 1.0, None, True, None)
    with pytest.raises(ValueError, match="shape") as refusal:
        matrices[0] @ np.ones(9)
    return {
        "pytrees": [*pytrees, matrices[1].info, matrices[4].prepare_structure().structure],
        "equal": [
            record,
            rv.BenchmarkConfig("small", (1, 2)),
            rv.HybridConfig(),
            rv.KernelEntry("numba", "cpu", len),
            rv.pararnn.NewtonConfig(),
            rv.simulation.propagators(0.1, tau_m=20, tau_syn=5),
            *(rv.binary_csrmv, rv.coo2csr, rv.bitpack, rv.fused_scan, rv.save, rv.jitn),
        ],
        "result": rv.BenchmarkResult([record], "op"),
        "cell": jax.tree.map(_counting, rv.pararnn.GRUDiagMH(2, 4)),
        "compiler": rv.CPPBackend(),
        "errors": [refusal.value, rv.MathError("a"), rv.FileFormatError("b")],
    }
