"""Plots hold the numbers that they were given."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import ranvier as rv

SPIKES = np.random.default_rng(0).random((103, 40)) < 0.1


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.nonzero, rv.BinaryArray]
    + [lambda spikes, x=x: np.where(spikes, x, -0.0) for x in (0.5, -1, np.nan)],
)
def test_a_raster_marks_every_spike(form, ax):
    assert rv.plot.raster(form(SPIKES), dt=0.5, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.argwhere(SPIKES) * [0.5, 1])
    assert ax.get_xlabel() == "Time (ms)" and ax.get_ylim() == (-0.5, 39.5)


def test_a_recording_of_some_neurons(ax):
    recording = rv.simulation.record(SPIKES, slice(10, 30, 5))
    marks = rv.plot.raster(recording, ax=ax).lines[0].get_xydata()
    np.testing.assert_array_equal(marks, np.argwhere(SPIKES[:, 10:30:5]) * [1, 5] + [0, 10])
    rv.plot.rate(recording, dt=1, bin_ms=103, neurons=40, ax=ax)
    hertz = ax.patches[0].get_data().values
    np.testing.assert_allclose(hertz, [SPIKES[:, 10:30:5].mean() * 1000])


def test_a_dense_raster_shades_evenly_and_resolves_on_zoom(ax):
    (image,) = rv.plot.raster(np.ones((1009, 701), bool), dt=0.1, ax=ax).images
    cells = image.get_array()
    assert not ax.lines[0].get_xdata().size and cells.sum() == 1009 * 701
    assert len(np.unique(cells[:-1, :-1])) == 1  # No stripes.
    ax.set(xlim=(0.95, 1.94), ylim=(9.5, 14.5))
    ax.figure.draw_without_rendering()
    np.testing.assert_array_equal(image.get_array(), np.ones((5, 10)))
    np.testing.assert_allclose(image.get_extent(), [0.95, 1.95, 9.5, 14.5])


def test_the_rate_is_in_hertz_also_in_a_short_last_bin(ax):
    hertz, edges, _ = rv.plot.rate(SPIKES, dt=0.1, bin_ms=1, ax=ax).patches[0].get_data()
    np.testing.assert_allclose(hertz, [SPIKES[i : i + 10].mean() * 1e4 for i in range(0, 103, 10)])
    np.testing.assert_allclose(edges, [*range(11), 10.3])
    rv.plot.rate(([0.5, 1.5, 1.6, 4.0], [0, 1, 0, 1]), bin_ms=2, neurons=5, ax=ax)
    np.testing.assert_allclose(ax.patches[1].get_data().values, [300, 100])
    rv.plot.rate(([0.5, 2.01], [0, 0]), bin_ms=2, neurons=1, ax=ax)
    np.testing.assert_allclose(ax.patches[2].get_data().values, [500, 500])


def test_no_synapse_is_drawn_as_absent(ax):
    cancelling = rv.CSR.from_edges([0, 0], [0, 1], [1.0, -1.0], shape=(5000, 5000))
    assert rv.plot.connectivity(cancelling, ax=ax).images[0].get_array().count() == 1
    with pytest.raises(ValueError, match="from neuron 0 to 1 is nan"):
        rv.plot.connectivity(np.array([[1, np.nan]]), ax=ax)


def test_connectivity_shows_weights_and_sums_blocks(ax):
    matrix = rv.CSR.from_edges([0, 0, 2], [1, 1, 0], [1.0, 2.0, -4.0])
    (image,) = rv.plot.connectivity(matrix, names=["a", "$^$", "NA"], ax=ax).images
    ax.figure.draw_without_rendering()
    np.testing.assert_array_equal(image.get_array().filled(0), matrix.todense())
    assert "NA" in [label.get_text() for label in ax.get_yticklabels()]
    assert image.norm(0) == 0.5 and ax.yaxis_inverted()
    large = rv.JITCScalarR((0.5, 0.01, 1), shape=(2000, 900))
    (image,) = rv.plot.connectivity(large, ax=Figure().subplots()).images
    assert image.get_array().sum() == large.sum() and image.get_array().size < 100_000


@pytest.mark.parametrize(
    ("plot", "spikes", "options", "cause"),
    [
        ("raster", SPIKES[0], {}, r"expected \(steps, neurons\)"),
        ("raster", ([1, 2], [0.5, 1.5]), {}, "integer ids"),
        ("raster", ([1.5], [0]), {"dt": 0.1}, "in ms already"),
        ("raster", SPIKES, {"names": ["a"]}, "1 names for 40"),
        ("rate", SPIKES, {}, "pass dt"),
        ("rate", np.nonzero(SPIKES), {"dt": 0.1}, "pass neurons"),
        ("rate", SPIKES, {"dt": 0.1, "bin_ms": 0}, "bin_ms is 0"),
    ],
)
def test_unclear_spikes_are_refused(plot, spikes, options, cause, ax):
    with pytest.raises(ValueError, match=cause):
        getattr(rv.plot, plot)(spikes, ax=ax, **options)
