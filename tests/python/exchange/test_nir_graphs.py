"""Loaded graphs against the reference, before and after a round trip."""

import jax
import jax.numpy as jnp
import nir
import numpy as np
import optax
import pytest
from nir.ir.graph import Identity
from nir_reference import DATA, chain, graph, needs_data, simulate

import ranvier
from ranvier import models
from ranvier.nir import load, save, to_graph

DT = 0.5
RANDOM = np.random.default_rng(0)


def draw(*shape, low=-1.0, high=1.0):
    return RANDOM.uniform(low, high, shape)


def neurons(kind, *shape):
    ranges = {"tau": (1, 4), "tau_mem": (1, 4), "tau_syn": (0.5, 2), "r": (1, 3), "w_in": (1, 2)}
    ranges |= {"v_leak": (-0.2, 0.1), "v_threshold": (0.2, 0.5), "v_reset": (-0.3, 0.1)}
    own = {name: x for name, x in ranges.items() if name in kind.__dataclass_fields__}
    return kind(**{name: draw(*shape, low=a, high=b) for name, (a, b) in own.items()})


def port(kind, *shape):
    return kind(np.array(shape))


def run(net, xs, trials=None, scan=jax.lax.scan):
    return jax.tree.map(np.asarray, scan(net.step, net.init(trials), xs)[1])


def again(net, folder):
    save(folder / "again.nir", net)
    return load(folder / "again.nir", net.dt)


def close(found, expected):
    assert found.shape == expected.shape and np.ptp(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def conv(weight, stride=1, padding=0, dilation=1, groups=1):
    kind = nir.Conv1d if len(weight) == 3 else nir.Conv2d
    return kind(None, draw(*weight), stride, padding, dilation, groups, draw(weight[0]))


NODES = {
    "Linear": ((5,), nir.Linear(draw(3, 5))),
    "Affine": ((5,), nir.Affine(draw(3, 5), draw(3))),
    "Affine of rows": ((2, 5), nir.Affine(draw(3, 5), draw(3))),
    "stacked Affine": ((2, 5), nir.Affine(draw(2, 3, 5), draw(2, 3))),
    "Scale": ((2, 3), nir.Scale(draw(2, 3))),
    "Threshold": ((6,), nir.Threshold(draw(6))),
    "Identity": ((2,), Identity({"input": np.array([2])})),
    "Flatten": ((2, 3, 4), nir.Flatten(None, 1, -1)),
    "Flatten of the first": ((2, 3, 4), nir.Flatten(np.array([2, 3, 4]), 0, 1)),
    "Delay": ((2, 3), nir.Delay(np.array([[0, 0.5, 1.1], [3.4, 0.4, 2]]))),
    "one Delay": ((3,), nir.Delay(np.full(3, 1.5))),
    "no Delay": ((3,), nir.Delay(np.zeros(3))),
    "Conv1d": ((4, 11), conv((6, 2, 3), 2, 1, 2, 2)),
    "Conv1d same": ((2, 7), conv((3, 2, 4), padding="same")),
    "Conv2d": ((4, 9, 8), conv((6, 2, 3, 2), (2, 1), (1, 2), (1, 3), 2)),
    "Conv2d same": ((2, 5, 6), conv((3, 2, 2, 4), padding="same", dilation=(3, 1))),
    "Conv2d valid": ((2, 5, 6), conv((3, 2, 3, 3), 2, "valid")),
    "SumPool2d": ((2, 7, 6), nir.SumPool2d(*np.array([[3, 2], [2, 1], [1, 0]]))),
    "AvgPool2d": ((2, 7, 6), nir.AvgPool2d(*np.array([[2, 3], [2, 3], [1, 1]]))),
    **{
        kind.__name__: ((2, 3), neurons(kind, 2, 3))
        for kind in (nir.I, nir.IF, nir.LI, nir.LIF, nir.CubaLI, nir.CubaLIF)
    },
}


@pytest.mark.parametrize("name", NODES)
@pytest.mark.parametrize("is_fused", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_node_follows_its_equation(name, is_fused, tmp_path):
    (shape, node), scan = NODES[name], ranvier.fused_scan if is_fused else jax.lax.scan
    random = np.random.default_rng(1)
    xs = np.float32(random.normal(0.5, 1, (20, 2, *shape)) * (random.random((20, 2, *shape)) < 0.6))
    expected = np.stack([simulate(chain(shape, node), xs[:, i], DT)["output"] for i in (0, 1)], 1)
    net = load(chain(shape, node), DT)
    close(run(net, xs, 2, scan), expected)
    close(run(again(net, tmp_path), xs[:, 0], None, scan), expected[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", NODES)
def test_a_nodes_fused_gradient_is_that_of_lax_scan(name):
    net = load(chain(*NODES[name]), DT)
    xs = jnp.float32(np.random.default_rng(2).normal(0.5, 1, (12, 2, *net.input_shape)))

    def gradient(scan):
        return jax.grad(lambda net, xs: (scan(net.step, net.init(2), xs)[1] ** 2).mean(), (0, 1))(
            net, xs
        )

    expected = jax.tree.leaves(gradient(jax.lax.scan))
    assert np.any(expected[-1])
    for a, b in zip(jax.tree.leaves(gradient(ranvier.fused_scan)), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@needs_data
def test_norses_neuron_fires_at_norses_steps():
    xs, voltages, spikes = np.loadtxt(DATA / "lif_norse.csv", delimiter=",", dtype="f4").T
    net = load(DATA / "lif_norse.nir", dt=1e-4)

    def step(state, x):
        state, output = net.step(state, x)
        return state, (output[0], state.nodes["1"].v[0])

    fired, v = ranvier.fused_scan(step, net.init(), xs[:, None])[1]
    assert np.flatnonzero(fired).tolist() == np.flatnonzero(spikes).tolist() == [460, 510, 710, 760]
    np.testing.assert_allclose(v, voltages, atol=1e-7)


@needs_data
@pytest.mark.parametrize(
    ("name", "dt", "steps", "late"),
    [
        ("braille_noDelay_bias_zero", 1e-4, 256, [("lif1.w_rec", "lif1.lif")]),
        pytest.param("cnn_sinabs", 1, 40, [], marks=pytest.mark.slow),
    ],
)
def test_a_published_network_runs_fused_and_survives_a_round_trip(name, dt, steps, late, tmp_path):
    net, original = load(DATA / f"{name}.nir", dt), nir.read(DATA / f"{name}.nir")
    xs = np.random.default_rng(0).random((steps, 2, *net.input_shape)) < 0.1
    expected = np.stack([simulate(original, xs[:, i], dt, late)["output"] for i in (0, 1)], 1)
    assert expected.sum() > 10
    for each in (net, again(net, tmp_path)):
        np.testing.assert_array_equal(run(each, xs, 2, ranvier.fused_scan), expected)
    saved = nir.read(tmp_path / "again.nir")  # With NIR's own check of the shapes.
    assert sorted(saved.edges) == sorted(original.edges)
    np.testing.assert_array_equal(simulate(saved, xs[:, 0], dt, late)["output"], expected[:, 0])


@pytest.mark.parametrize(
    ("edges", "late"),
    [
        ("input>a>output a>a", "aa"),
        ("input>a>b>c>a c>output", "ca"),
        ("input>a>b>c>output b>a c>b", "ba cb"),
        ("input>a>b>c>a a>c>output", "ca"),
        ("input>a>b>a input>c>b>output", "ba"),
        ("input>a>b>a input>b>c>output", "ab ba"),
    ],
)
def test_the_edge_that_closes_a_cycle_depends_on_no_name_or_order(edges, late, tmp_path):
    nodes = {name: neurons(nir.LI, 2) for name in "abc" if name in edges.split(">")}
    ends = {"input": port(nir.Input, 2), "output": port(nir.Output, 2)}
    given, xs = graph(edges, **nodes, **ends), np.float32(draw(8, 2))
    expected = simulate(given, xs, DT, [tuple(edge) for edge in late.split()])["output"]
    new = dict(zip("abc", "zyx", strict=True)) | {name: name for name in ends}
    renamed = nir.NIRGraph(
        {new[name]: node for name, node in reversed(given.nodes.items())},
        [(new[a], new[b]) for a, b in reversed(given.edges)],
        type_check=False,
    )
    for net in (load(given, DT), again(load(renamed, DT), tmp_path)):
        close(run(net, xs), expected)


def test_subgraphs_run_as_their_flat_graph_does(tmp_path):
    lif, back, out = neurons(nir.LIF, 4), nir.Affine(draw(4, 4), draw(4)), nir.Linear(draw(2, 4))
    ends = {"input": port(nir.Input, 4), "output": port(nir.Output, 4)}
    inner = graph("input>lif>back>lif>output", lif=lif, back=back, **ends)
    middle = graph("input>inner>output input>output inner.lif>output", inner=inner, **ends)
    ends["output"] = port(nir.Output, 2)
    nir.write(
        tmp_path / "a.nir",
        graph("input>mitté mitté.output>out>output", mitté=middle, out=out, **ends),
    )
    flat = graph(
        "input>lif>back>lif>out>output lif>out input>out", lif=lif, back=back, out=out, **ends
    )
    xs, net = np.float32(draw(30, 4)), load(tmp_path / "a.nir", DT)
    assert "mitté.inner.lif" in net.nodes
    for each in (net, again(net, tmp_path)):
        close(run(each, xs), simulate(flat, xs, DT, [("back", "lif")])["output"])
    nir.read(tmp_path / "again.nir").validate_structure()


@pytest.mark.parametrize("surrogate", [None, models.Triangle()])
def test_several_inputs_and_outputs_are_dicts_and_spikes_add_up(surrogate):
    given = graph(
        "a>w>sum b>w a>fire>w fire>spikes",
        **{name: port(nir.Input, 3) for name in "ab"},
        **{"w": nir.Linear(draw(2, 3)), "fire": neurons(nir.IF, 3)},
        **{"sum": port(nir.Output, 2), "spikes": port(nir.Output, 3)},
    )
    xs = {"a": draw(20, 3) > 0, "b": draw(20, 3) > 0}
    net, expected = load(given, DT, surrogate=surrogate), simulate(given, xs, DT)
    assert net.input_shape == {"a": (3,), "b": (3,)}
    found = run(net, xs)
    assert found.keys() == {"sum", "spikes"} and (found["spikes"].dtype == bool) == (not surrogate)
    for name in found:
        close(found[name], expected[name])
    with pytest.raises(TypeError, match="a dict of a, b"):
        run(net, xs["a"])


@pytest.mark.slow
def test_the_gradient_of_every_parameter_matches_finite_differences():
    layers = nir.Affine(draw(3, 2), draw(3)), neurons(nir.CubaLI, 3), nir.Delay(np.arange(3.0))
    given, xs = chain((2,), *layers), draw(10, 2) * (draw(10, 2) > 0)
    with jax.enable_x64():
        found = jax.grad(lambda net: (jax.lax.scan(net.step, net.init(), xs)[1] ** 2).sum())(
            load(given, DT)
        )
    assert len(found.parameters) == 7
    for key, gradient in found.parameters.items():
        name, field = key.split(".")
        values, sides = getattr(given.nodes[name], field), []
        for change in (1e-6, -2e-6):
            values += change
            sides.append((simulate(given, xs, DT)["output"] ** 2).sum())
        values += 1e-6
        assert np.sum(np.asarray(gradient)) == pytest.approx((sides[0] - sides[1]) / 2e-6, 1e-6)


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("only_weights", [True, False])
def test_a_loaded_network_learns_and_is_saved_as_trained(only_weights, tmp_path):
    net = load(DATA / "braille_noDelay_bias_zero.nir", 1e-4, surrogate=models.FastSigmoid())
    xs, wanted = np.random.default_rng(0).random((50, 4, 12)) < 0.1, 0.5 * np.eye(4, 7)
    build = net.replace if only_weights else lambda net: net
    trained = net.weights if only_weights else net
    optimizer = optax.chain(optax.adam(1e-2), optax.scale_by_param_block_rms(1e-5))

    def loss(trained):
        net = build(trained)
        return ((ranvier.fused_scan(net.step, net.init(4), xs)[1].mean(0) - wanted) ** 2).mean()

    @jax.jit
    def train(trained, state):
        value, gradient = jax.value_and_grad(loss)(trained)
        change, state = optimizer.update(gradient, state, trained)
        return optax.apply_updates(trained, change), state, value

    state, losses = optimizer.init(trained), []
    for _ in range(60):
        trained, state, value = train(trained, state)
        losses.append(value)
    assert losses[-1] < losses[0] / 2
    new = build(trained)
    assert np.array_equal(new.nodes["lif2"].tau_mem, net.nodes["lif2"].tau_mem) == only_weights
    np.testing.assert_array_equal(run(again(new, tmp_path), xs, 4), run(new, xs, 4))


def test_bad_steps_and_time_constants_are_refused_by_name():
    given = chain((2,), nir.LI(tau=np.ones(2), r=np.ones(2), v_leak=np.zeros(2)))
    for dt in (0, -1, np.nan, np.inf, [1, 2]):
        with pytest.raises(ValueError, match="dt is"):
            load(given, dt)
    with pytest.raises(ValueError, match=r"'n0': tau is 1; forward Euler needs at least dt, 1\.5"):
        load(given, 1.5)
    with pytest.raises(TypeError, match="surrogate"):
        load(given, 1, surrogate=models.Triangle)
    net, xs = load(given, 1), jnp.ones((3, 2))
    fused = jax.jit(lambda net: ranvier.fused_scan(net.step, net.init(), xs)[1])
    np.testing.assert_array_equal(fused(net), xs)
    for tau, cause in [(-1, "above 0"), (0.4, "forward Euler")]:
        bad = net.replace({"n0.tau": tau})
        for use in (fused, to_graph, lambda net: run(net, xs)):
            with pytest.raises(Exception, match=f"'n0'.*tau.*{cause}"):
                jax.block_until_ready(use(bad))


def test_inputs_that_would_broadcast_are_refused():
    net = load(chain((3,), neurons(nir.LI, 3)), DT)
    for trials, shape, cause in [
        (None, (1,), r"shape \(1,\)"),
        (None, (), r"shape \(\)"),
        (None, (3, 3), r"init\(3\)"),
        (3, (3,), r"init\(\)"),
        (2, (1, 3), r"init\(1\)"),
        (2, (2, 2, 3), r"shape \(2, 2, 3\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            net.step(net.init(trials), jnp.ones(shape))
    with pytest.raises(ValueError, match=r"'n0\.taus' is not among"):
        net.replace({"n0.taus": 1})
    with pytest.raises(ValueError, match=r"expected \(3,\)"):
        net.replace({"n0.tau": np.ones(2)})
