"""The gradient of a scan stores no array for each step that the steps do not change."""

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import simulation

STEPS, NEURONS = 7, 24
DENSE = np.random.default_rng(0).normal(size=(NEURONS, NEURONS)).astype(np.float32)
TARGETS = np.argsort(DENSE)[:, :5]

MATRICES = {
    "CSR": lambda: rv.CSR.fromdense(DENSE),
    "CSC": lambda: rv.CSC.fromdense(DENSE),
    "COO": lambda: rv.COO.fromdense(DENSE),
    "indexed": lambda: rv.CSC.fromdense(DENSE).build_weight_indices(),
    "FixedNumPerPre": lambda: rv.FixedNumPerPre((DENSE[:, :5], TARGETS), shape=DENSE.shape),
    "FixedNumPerPost": lambda: rv.FixedNumPerPost((DENSE[:, :5], TARGETS), shape=DENSE.shape),
    "Dense": lambda: rv.Dense(DENSE),
    "array": lambda: jnp.asarray(DENSE),
    "generated": lambda: rv.JITCNormalR((0.0, 1.0, 0.3, 1), shape=DENSE.shape),
}


def stored_by_step(step, constants, state):
    """The shapes of what the gradient by all floats keeps of each step, by their sizes."""

    def loss(constants, state):
        last, _ = jax.lax.scan(lambda s, _: (step(constants, s), None), state, length=STEPS)
        return sum(jnp.sum(x) for x in jax.tree.leaves(last) if x.dtype == np.float32)

    jaxpr = jax.make_jaxpr(jax.grad(loss, (0, 1), allow_int=True))(constants, state)
    results = (var.aval for equation in jaxpr.eqns for var in equation.outvars)
    stored = [aval.size // STEPS for aval in results if aval.shape[:1] == (STEPS,)]
    assert stored, "some state is always stored"
    return sorted(stored)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("form", [rv.BinaryArray, lambda x: x])
def test_a_product_stores_no_matrix(name, form):
    def step(w, v):
        return jnp.tanh(form(v) @ w + w @ form(v))

    assert max(stored_by_step(step, MATRICES[name](), jnp.ones(NEURONS))) == NEURONS


@pytest.mark.parametrize("name", ["CSR", "FixedNumPerPre", "array"])
@pytest.mark.parametrize("own_weights", [False, True])
def test_trials_store_no_matrix(name, own_weights):
    matrix = MATRICES[name]()
    data = matrix if name == "array" else matrix.data

    def trial(weights, matrix, v):
        w = weights if name == "array" else matrix.with_data(weights)
        return jnp.tanh(rv.BinaryArray(v) @ w)

    def step(constants, v):
        return jax.vmap(trial, (0 if own_weights else None, None, 0))(*constants, v)

    constants = jnp.stack([data] * 3) if own_weights else data, matrix
    assert max(stored_by_step(step, constants, jnp.ones((3, NEURONS)))) == 3 * NEURONS


def test_a_constant_input_is_not_stored():
    def step(constants, v):
        w, x = constants
        return jnp.tanh(v + rv.BinaryArray(x) @ w)

    constants = jnp.ones((100, 2)), jnp.ones(100)
    assert max(stored_by_step(step, constants, jnp.ones(2))) == 2


@pytest.mark.parametrize("name", ["CSR", "CSC", "COO", "indexed", "FixedNumPerPre", "Dense"])
def test_plasticity_stores_no_structure(name):
    def step(w, state):
        data, v = state
        spikes, w = rv.BinaryArray(v), w.with_data(data)
        if name == "COO":  # Its updates take the events first, and give the weights.
            return w.with_data(w.update_on_pre(spikes, v)).update_on_post(spikes, v), jnp.tanh(v)
        return w.update_on_pre(spikes, v).update_on_post(v, spikes).data, jnp.tanh(v)

    matrix = MATRICES[name]()
    assert max(stored_by_step(step, matrix, (matrix.data, jnp.ones(NEURONS)))) == NEURONS


@pytest.mark.parametrize("name", ["CSR", "FixedNumPerPre"])
def test_a_queue_stores_no_delays(name):
    def step(synapses, queue):
        queue, due = queue.pop()
        return queue.send(rv.BinaryArray(jnp.tanh(due)), synapses)

    synapses = simulation.DelayedMatrix.build(MATRICES[name](), 2)
    queue = simulation.Queue.empty(NEURONS, max_delay=3, dtype=np.float32)
    assert max(stored_by_step(step, synapses, queue)) == NEURONS


def test_delivery_in_another_unit_stores_no_weights():
    def step(constants, ring):
        w, delays = constants
        arrays = w.data * u.nS, w.indices, w.indptr, delays
        spikes = rv.BinaryArray(jnp.tanh(ring[0]))
        return rv.csr_delay_deliver(ring * u.uS, spikes, *arrays, 0, shape=w.shape).mantissa

    constants = MATRICES["CSR"](), jnp.ones(DENSE.size, np.int32)
    assert max(stored_by_step(step, constants, jnp.ones((3, NEURONS)))) == NEURONS


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize(("axes", "batch"), [((0, 0), 0), ((0, 1), 2), ((2, 0), 0), ((3, 2), 2)])
def test_arrays_that_are_not_reshaped_survive_nested_vmaps(left, axes, batch):
    vector = ((batch, NEURONS) if left else (NEURONS, batch)) if batch else (NEURONS,)
    random = np.random.default_rng(1)
    x = jnp.asarray(random.integers(2, size=(3, 4, *vector)), np.float32)
    x = jnp.moveaxis(jnp.moveaxis(x, 1, axes[1] + 1), 0, axes[0])
    weights = jnp.asarray(random.integers(5, size=(NEURONS, 2, NEURONS)), np.float32)

    def results(form):
        def multiply(w, x):
            return form(x) @ w if left else w @ form(x)

        trials = jax.vmap(jax.vmap(multiply, (None, axes[1])), (None, axes[0]))
        y, backward = jax.vjp(jax.vmap(trials, (1, None)), weights, x)
        return y, backward(y)

    ours, dense = (jax.jit(results, static_argnums=0)(f) for f in (rv.BinaryArray, jnp.asarray))
    jax.tree.map(np.testing.assert_array_equal, ours, dense)
