"""Networks made of Ranvier's parts and matrices."""

import pickle

import jax
import jax.numpy as jnp
import nir
import numpy as np
import pytest
from nir_reference import simulate

import ranvier
from ranvier import models
from ranvier.nir import Network, load, recurrent, save, sequential

DT = 1e-3
RANDOM = np.random.default_rng(0)
FIRST, BACK, LAST = (np.float32(RANDOM.normal(0.5, 2, x)) for x in [(5, 8), (8, 8), (8, 3)])
SPIKES = RANDOM.random((200, 5)) < 0.3
LEVELS = {"rest": 0.1, "threshold": 0.8, "reset": -0.2}
PARTS = {
    "exact": models.LIF(DT, np.linspace(5e-4, 2e-2, 8), **LEVELS),
    "euler": models.LIF(DT, 5e-3, method="euler", refractory=0, surrogate=None, **LEVELS),
    "current": models.CurrentLIF(DT, 1e-2, np.linspace(2e-3, 1e-2, 8), **LEVELS),
    "synapse": models.Exponential(DT, 3e-3),
}


def run(net, xs=SPIKES):
    return np.asarray(jax.lax.scan(net.step, net.init(), xs)[1])


@pytest.mark.parametrize("name", PARTS)
def test_a_saved_network_of_parts_gives_the_same_output(name, tmp_path):
    part, readout = PARTS[name], models.LeakyReadout(DT, 4e-3)
    back = BACK * (0.01 if name == "synapse" else 0.3)

    def by_hand(state, x):
        own, y, v = state
        own, y = part.step(own, x @ jnp.asarray(FIRST) + y @ back)
        v, output = readout.step(v, y @ jnp.asarray(LAST))
        return (own, y.astype(float), v), output

    expected = jax.lax.scan(by_hand, (part.init(8), jnp.zeros(8), readout.init(3)), SPIKES)[1]
    assert np.ptp(expected) > 1
    net = sequential(FIRST, recurrent(part, back), LAST, readout)
    save(path := tmp_path / "a.nir", net)
    reference = simulate(nir.read(path), SPIKES, DT, [("1.feedback", "1.neurons")])["output"]
    for found in (run(net), run(load(path, DT)), reference):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["CSR", "Dense", "generated"])
@pytest.mark.slow
def test_ranviers_matrices_run_train_and_are_saved(kind, tmp_path):
    pre, post = np.nonzero(FIRST > 0)
    matrix = {
        "CSR": lambda: ranvier.CSR.from_edges(pre, post, FIRST[pre, post], shape=(5, 8)),
        "Dense": lambda: ranvier.Dense(jnp.asarray(FIRST)),
        "generated": lambda: ranvier.JITCUniformR((1.0, 3.0, 0.5, 1), shape=(5, 8)),
    }[kind]()
    net, dense = (sequential(x, PARTS["exact"]) for x in (matrix, matrix.todense()))
    save(tmp_path / "a.nir", net)
    assert run(dense).sum() > 10
    for each in (net, load(tmp_path / "a.nir", DT), pickle.loads(pickle.dumps(net))):
        np.testing.assert_array_equal(run(each), run(dense))

    def gradient(net):
        return jax.grad(lambda w: jax.lax.scan(net.replace(w).step, net.init(), SPIKES)[1].sum())(
            net.weights
        )

    expected = gradient(dense)["0.weight"]
    if kind == "generated":  # Each weight is `low + share * (high - low)`.
        share = (matrix.todense() - 1) / 2
        expected = [(x * expected)[share >= 0].sum() for x in (1 - share, share)]
    expected = expected[pre, post] if kind == "CSR" else expected
    assert np.any(expected)
    np.testing.assert_allclose(gradient(net)["0.weight"], expected, rtol=1e-4)


def test_gradients_pass_through_silent_neurons_as_in_a_plain_product():
    lif = models.LIF(DT, 1e-2, threshold=50.0, surrogate=models.FastSigmoid())

    def composed(first):
        net = sequential(first, lif, LAST)
        return jax.lax.scan(net.step, net.init(), SPIKES)[1].sum()

    def plain(first):
        return (jax.lax.scan(lif.step, lif.init(8), SPIKES @ first)[1] @ LAST).sum()

    expected = jax.grad(plain)(jnp.asarray(FIRST))
    assert plain(FIRST) == 0 and np.all(expected != 0)
    np.testing.assert_allclose(jax.grad(composed)(jnp.asarray(FIRST)), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (models.LIF(DT, 1e-2, refractory=2e-3), "no refractory period"),
        (models.CurrentLIF(DT, 1e-2, 1e-2, subtract=True), "no reset by subtraction"),
        (models.LIF(DT, DT / 3, method="euler"), "forward Euler needs"),
        (models.Izhikevich(DT), "no Izhikevich"),
        (models.Alpha(DT, 1e-2), "no Alpha"),
        (np.full((8, 2), np.inf), "weight is inf"),
    ],
)
def test_what_nir_cannot_express_runs_but_is_not_saved(part, cause, tmp_path):
    net = sequential(FIRST, part, dt=DT)
    assert run(net, SPIKES[:3]).shape == (3, *net.output_shape)
    (path := tmp_path / "a.nir").write_text("old")
    with pytest.raises(ValueError, match=f"node '1': .*{cause}"):
        save(path, net)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sequential(FIRST), "Pass dt="),
        (lambda: sequential(PARTS["euler"]), "Pass input_shape="),
        (lambda: sequential(FIRST, FIRST, dt=1), r"'1': its weights are \(5, 8\)"),
        (lambda: sequential(LAST, PARTS["exact"]), r"'1': tau has the shape \(8,\)"),
        (lambda: sequential(FIRST, PARTS["exact"], models.LIF(1, 2)), "'2': its dt is 1"),
        (lambda: sequential(FIRST, models.Exponential(1, 2, reversal=0)), "reversal"),
        (lambda: sequential(FIRST, models.CurrentLIF(1, 2, (1, 2))), "tuple"),
        (lambda: sequential(FIRST, "lif", dt=1), "'1': it is a str"),
        (lambda: recurrent(PARTS["euler"], FIRST), r"'feedback' sends the shape \(8,\)"),
        (lambda: Network({"w": FIRST}, [("input", "w"), ("w", "out")], dt=1), "names 'out'"),
        (lambda: Network({"w": FIRST}, [("input", "w")], dt=1), "no Output"),
        (lambda: Network({"a/b": FIRST}, [("input", "a/b")], dt=1), "slash"),
    ],
)
def test_a_bad_composition_is_refused(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()


def test_a_matrix_with_a_unit_is_refused():
    u = pytest.importorskip("brainunit")
    for matrix in (
        ranvier.Dense(jnp.ones((2, 2)) * u.mV),
        ranvier.JITCUniformR((1.0 * u.mV, 2.0 * u.mV, 0.5, 1), shape=(2, 2)),
        ranvier.CSR.fromdense(jnp.eye(2)) * u.mV,
    ):
        with pytest.raises(TypeError, match="has a unit"):
            sequential(matrix, dt=1)
