"""What counts as an event, and that a synapse without one adds nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse
from numpy.testing import assert_array_equal
from operator_cases import DEVICES

import ranvier as rv
from ranvier import simulation as sim

EYE = np.eye(3, dtype=np.float32)
WRAPPERS = [rv.BinaryArray, rv.BitPackedBinary, rv.CompactBinary.from_array]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", [None, "jax_raw"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
def test_any_value_but_zero_is_an_event(dtype, backend, device):
    x = [0, -0.0, 1, -1, -128]
    if dtype != "int8":
        x += [np.nan, -np.nan, -np.inf, -float(jnp.finfo(dtype).smallest_subnormal)]
    x = np.array(x).astype(dtype)
    with jax.enable_x64(), jax.default_device(jax.devices(device)[0]):
        matrix = rv.CSR.fromdense(np.eye(len(x)), backend=backend)
        assert_array_equal(rv.BinaryArray(x) @ matrix, np.arange(len(x)) >= 2)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_other_libraries_and_queues_get_zeros_and_ones(wrap):
    events = wrap(np.float32([5, 0, -0.5]))
    assert_array_equal(scipy.sparse.csr_array(EYE) @ events, [1, 0, 1])
    with pytest.raises(TypeError):
        sparse.BCOO.fromdense(EYE) @ events
    assert_array_equal(np.dot(events, EYE), [1, 0, 1])
    assert_array_equal(sim.Queue.empty(3, 1).add(events, 1).pop()[1], [1, 0, 1])
    assert_array_equal(rv.BinaryArray(np.ones(3)) @ wrap(-2 * EYE), [1, 1, 1])
    assert_array_equal(events.value, [5, 0, -0.5])


def test_graded_events_keep_their_values():
    events = rv.WeightedArray(np.float32([5, 0, -0.5]))
    assert_array_equal(scipy.sparse.csr_array(EYE) @ events, [5, 0, -0.5])
    with pytest.raises(ValueError, match="would drop the values"):
        rv.CSR.fromdense(EYE).delay_deliver(jnp.zeros((2, 3)), events, 1, 0, weighted=False)


@pytest.mark.parametrize("cls", [rv.CSR, rv.CSC, rv.FixedNumPerPre, rv.Dense])
def test_a_trace_and_spikes_in_the_wrong_order_are_refused(cls):
    matrix, trace = cls.fromdense(EYE), np.float32([0.5, 0, 0.25])
    for spikes in (trace > 0, rv.BinaryArray(trace)):
        with pytest.raises(TypeError, match="order of the arguments"):
            matrix.update_on_post(spikes, trace)
        with pytest.raises(TypeError, match="order of the arguments"):
            matrix.update_on_pre(trace, spikes)
    assert_array_equal(np.diag(matrix.update_on_pre(trace > 0, trace > 0).todense()), [2, 1, 2])


def diagonal(cls, *arrays):
    return lambda w: cls(w, *arrays, shape=(3, 3))


ONE_WEIGHT = {
    "CSR": diagonal(rv.CSR, np.arange(3), np.arange(4)),
    "CSC": diagonal(rv.CSC, np.arange(3), np.arange(4)),
    "COO": diagonal(rv.COO, np.arange(3), np.arange(3)),
    "fixed": diagonal(rv.FixedNumPerPre, np.arange(3)[:, None]),
    "per synapse": lambda w: rv.CSR(w * jnp.ones(3), np.arange(3), np.arange(4), shape=(3, 3)),
    "TCSR": lambda w: rv.TCSR(ONE_WEIGHT["CSR"](w), backward_algorithm="pp_prop"),
}


@pytest.mark.parametrize("name", ONE_WEIGHT)
def test_an_output_without_a_spike_passes_no_nan_to_the_weight(name):
    def loss(w, wrap, x):
        matrix = ONE_WEIGHT[name](w)
        return jnp.sqrt(wrap(x) @ matrix).sum() + jnp.sqrt(matrix @ wrap(x.T)).sum()

    @jax.jit
    def slopes(w):
        x = jnp.float32([1, 0, 0])
        each = [jax.grad(loss)(w, wrap, x) for wrap in (rv.BinaryArray, rv.WeightedArray)]
        return [*each, jax.grad(loss)(w, rv.BinaryArray, jnp.stack([x, 0 * x]))]

    assert_array_equal(slopes(4.0), [0.5] * 3)


@pytest.mark.parametrize("family", [rv.JITCScalarR, rv.JITCUniformR, rv.JITCNormalC])
def test_nor_to_the_parameters_of_a_generated_matrix(family):
    parameters = (
        (4.0,) if family is rv.JITCScalarR else (4.0, 5.0 if "Unif" in str(family) else 0.5)
    )
    spikes = np.arange(8) == 2

    def matrix(parameters):
        return family(*parameters, 0.3, 1, shape=(8, 20))

    reached = np.flatnonzero(matrix(parameters).todense()[2])
    assert 0 < len(reached) < 20
    got = jax.grad(lambda p: jnp.sqrt(rv.BinaryArray(spikes) @ matrix(p)).sum())(parameters)
    want = jax.grad(lambda p: jnp.sqrt(matrix(p).todense()[2, reached]).sum())(parameters)
    np.testing.assert_allclose(got, want, rtol=1e-5)


def test_a_shared_weights_gradient_still_moves_with_silent_events():
    def loss(w, x):
        return (rv.BinaryArray(x) @ ONE_WEIGHT["CSR"](w)) @ jnp.float32([1, 2, 3])

    assert_array_equal(jax.grad(jax.grad(loss), 1)(4.0, jnp.float32([1, 0, 0])), [1, 2, 3])


@pytest.mark.parametrize("spikes", [[1, 0, 0], [0, 0, 0]])
def test_a_rule_takes_no_nan_from_silent_synapses(spikes):
    def total(state, by_pre, rate, closed_over):
        def rule(w, pre, _, params):
            return params * closed_over * jnp.sqrt(w) / pre

        values = {"edge_state": state, "pre_vals": by_pre, "params": rate}
        return rv.CSR.fromdense(EYE).apply_on_pre(rule, spikes, **values).sum()

    is_on = spikes[0]
    args = jnp.float32([4 * is_on, 0, -1]), jnp.float32([is_on, 0, 0]), 3.0, 2.0
    want = [[1.5 if is_on else 1, 1, 1], [-12 * is_on, 0, 0], 4 * is_on, 6 * is_on]
    for got, slope in zip(jax.grad(total, (0, 1, 2, 3))(*args), want, strict=True):
        assert_array_equal(got, slope)
