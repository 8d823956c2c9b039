"""What a recording tells, against NumPy on the dense spikes; and quantities in simulations."""

import sys

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import simulation as sim

u = pytest.importorskip("brainunit")

STEPS, DT = 200, 0.25
SPIKES = np.random.default_rng(0).random((STEPS, 3, 40)) < np.linspace(0, 0.2, 40)
SPIKES[:, :, :5] = False  # No spike, one, two, three, and one in every step.
SPIKES[0, :, 1] = SPIKES[[3, -1], :, 2] = SPIKES[[1, 2, 9], :, 3] = SPIKES[:, :, 4] = True
ONE = SPIKES[:, 0]


def gaps_of(dense):
    return [np.diff(np.flatnonzero(train)) * DT for train in dense.T]


def cv_of(dense):
    return [np.std(gaps) / np.mean(gaps) if len(gaps) > 1 else np.nan for gaps in gaps_of(dense)]


@pytest.mark.parametrize("neurons", [slice(None), slice(1, 38, 3), [39, 2, 39, 0], []])
@pytest.mark.parametrize("first", [0, 50])
def test_statistics_and_table(neurons, first):
    recording, dense = sim.record(ONE, neurons)[first:], ONE[first:, neurons]
    np.testing.assert_allclose(recording.rates(DT), dense.mean(0) / (DT / 1000), rtol=1e-14)
    np.testing.assert_equal(recording.intervals(DT), gaps_of(dense))
    np.testing.assert_allclose(recording.cv(), cv_of(dense), rtol=1e-14)
    steps, places = np.nonzero(dense)
    table = {"time_ms": (steps + first) * DT, "neuron": np.arange(40)[neurons][places]}
    for start in (first, sim.Clock.at(first), first * DT * u.ms):
        np.testing.assert_equal(recording.to_table(DT, start), table)


@pytest.mark.parametrize("axis", [0, 1])
def test_trials(axis):
    recording, trials = sim.record(SPIKES.swapaxes(0, axis)), SPIKES.swapaxes(0, 1)
    np.testing.assert_allclose(recording.rates(DT, axis=axis), SPIKES.mean(0) * 4000, rtol=1e-14)
    np.testing.assert_equal(recording.intervals(DT, axis=axis), list(map(gaps_of, trials)))
    np.testing.assert_allclose(recording.cv(axis=axis), list(map(cv_of, trials)), rtol=1e-14)
    trial, step, neuron = np.nonzero(trials)
    table = {"trial": trial, "time_ms": step * DT, "neuron": neuron}
    np.testing.assert_equal(recording.to_table(DT, axis=axis), table)
    for name in ("rates", "intervals", "to_table", "to_neo"):
        with pytest.raises(ValueError, match=f"Recording.{name}: .* the axis of the steps"):
            getattr(recording, name)(DT)


def test_neo(monkeypatch):
    pytest.importorskip("neo")
    trials = sim.record(SPIKES, [2, 0, 39]).to_neo(250 * u.us, start=40, axis=0)
    assert len(trials) == 3
    for neuron, train in zip([2, 0, 39], trials[1], strict=True):
        assert train.annotations == {"neuron": neuron} and train.dimensionality.string == "ms"
        assert (train.t_start.item(), train.t_stop.item()) == (10, 60)
        wanted = 10 + np.flatnonzero(SPIKES[:, 1, neuron]) * DT
        np.testing.assert_array_equal(train.magnitude, wanted)
    monkeypatch.setitem(sys.modules, "neo", None)
    with pytest.raises(ImportError, match="pip install neo"):
        sim.record(ONE).to_neo(DT)


def test_quantities_give_quantities():
    recording, dt = sim.record(ONE), DT / 1000 * u.second
    np.testing.assert_allclose(recording.rates(dt).to_decimal(u.Hz), recording.rates(DT), 1e-14)
    assert recording.intervals(dt)[3].to_decimal(u.ms).tolist() == [0.25, 1.75]
    assert sim.record(ONE[:, 4:5]).rates(np.float32(0.1)).tolist() == [10_000]
    assert sim.to_steps(np.float32(3000.25) * u.second, 0.1 * u.ms) == 30_002_500
    assert sim.LazyTrace.of(1.0 * u.mV).add(0, 2.0, 0).value == 1 * u.mV


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sim.record(ONE)[:0].rates(DT), "rates: the recording has no steps"),
        (lambda: sim.record(ONE[0]).rates(DT), "rates: .* one step"),
        (lambda: sim.record(ONE).rates(0), "rates: dt is 0"),
        (lambda: sim.record(ONE).intervals([1, 2]), "intervals: dt is"),
        (lambda: sim.record(ONE).to_table(DT, np.nan * u.ms), "to_table: start is"),
        (lambda: jax.jit(lambda x: sim.record(x).cv())(ONE), "cv: the recording is traced"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def axes():
    return Figure().subplots()


def test_plots_take_quantities():
    for spikes in (sim.record(ONE), ONE, ONE * 1.0 * u.mV):
        (line,) = rv.plot.raster(spikes, dt=250 * u.us, ax=axes()).lines
        np.testing.assert_array_equal(line.get_xydata(), np.argwhere(ONE) * [DT, 1])
    ax = rv.plot.raster((np.array([1, 3]) * u.second, [0, 1]), ax=axes())
    assert ax.lines[0].get_xdata().tolist() == [1000, 3000] and ax.get_xlabel() == "Time (ms)"
    (stairs,) = rv.plot.rate(ONE, dt=250 * u.us, bin_ms=0.01 * u.second, ax=axes()).patches
    np.testing.assert_allclose(stairs.get_data().values, ONE.reshape(5, -1).mean(1) * 4000, 1e-14)
    synapses = sim.DelayedMatrix.from_edges([0], [1], np.array([2.0]) * u.nS, [1], shape=(2, 2))
    (image,) = rv.plot.connectivity(synapses, clim=(0, 4000 * u.psiemens), ax=axes()).images
    assert image.get_array().sum() == 2 and image.get_clim() == pytest.approx((0, 4), rel=1e-12)


CLOCK, MS = sim.Clock.at(0), 2 * u.ms


def synapses(weight):
    return sim.DelayedMatrix.from_edges([0], [0], weight, [1])


def queue(**options):
    return sim.Queue.empty(1, 2, **options)


UNIT_ERRORS = {
    "to_steps: time is in ms; expected no unit": lambda: sim.to_steps(MS, 0.1),
    "to_steps: time is in s;": lambda: sim.to_steps([1 * u.second], 0.1),
    "to_steps: time has no unit": lambda: sim.to_steps(2, MS),
    "to_steps: time is in mV": lambda: sim.to_steps(2 * u.mV, MS),
    "to_steps: dt is in mV": lambda: sim.to_steps(2 * u.mV, 1 * u.mV),
    "propagators: tau_syn has no unit": lambda: sim.propagators(MS, MS, 5),
    "propagators: dt is in Hz": lambda: sim.propagators(1 * u.Hz, MS, MS),
    "exprel: x is in ms": lambda: sim.exprel(MS),
    "poisson: mean is in Hz": lambda: sim.poisson(0, CLOCK, 1, 5 * u.Hz),
    "poisson: at_most is in Hz": lambda: sim.poisson(0, CLOCK, 1, 1, at_most=5 * u.Hz),
    "normal: seed is in ms": lambda: sim.normal(MS, CLOCK, 1),
    "normal: stream is in ms": lambda: sim.normal(0, CLOCK, 1, stream=MS),
    "Clock.at: step is in ms": lambda: sim.Clock.at(MS),
    "Clock.since: start is in ms": lambda: CLOCK.since(MS),
    "Clock.phase: period is in ms": lambda: CLOCK.phase(MS),
    "run: length is in ms": lambda: sim.run(lambda x, _: (x, x), 0.0, length=MS),
    "Queue.empty: max_delay is in ms": lambda: sim.Queue.empty(1, MS),
    "Queue.add: delay is in ms": lambda: queue().add(1.0, MS),
    "Queue.add: values is in mV": lambda: queue(unit=u.nS).add(1.0 * u.mV, 1),
    "Queue.send: what the synapses deliver has no unit": lambda: queue(unit=u.nS).send(
        np.ones(1, bool), synapses(1.0)
    ),
    "from_edges: delays is in ms": lambda: sim.DelayedMatrix.from_edges([0], [0], 1.0, MS),
    "LazyTrace.add: amount is in ms": lambda: sim.LazyTrace.of(1.0 * u.mV).add(1, 2.0, MS),
    "LazyTrace: the step is in ms": lambda: sim.LazyTrace.of(1.0, MS),
    "CSR.update_on_pre: w_max is in ms": lambda: synapses(1.0).matrix.update_on_pre(
        np.ones(1, bool), np.ones(1), w_max=MS
    ),
    "Recording.rates: dt is in Hz": lambda: sim.record(ONE).rates(1 * u.Hz),
    "Recording.to_table: start is in mV": lambda: sim.record(ONE).to_table(DT, 1 * u.mV),
    "raster: dt is in mV": lambda: rv.plot.raster(ONE, dt=1 * u.mV),
    "raster: times is in mV": lambda: rv.plot.raster((np.ones(1) * u.mV, [0])),
    "raster: ids is in ms": lambda: rv.plot.raster(([0], np.ones(1) * u.ms)),
    "rate: bin_ms is in Hz": lambda: rv.plot.rate(ONE, dt=DT, bin_ms=1 * u.Hz),
    "connectivity: clim is in ms": lambda: rv.plot.connectivity(np.eye(2), clim=(0, MS)),
}


@pytest.mark.parametrize("message", UNIT_ERRORS)
def test_a_unit_error_names_its_call_and_argument(message):
    with pytest.raises((u.UnitMismatchError, TypeError), match=message):
        UNIT_ERRORS[message]()
