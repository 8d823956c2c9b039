"""Networks in BrainPy's `dyn` classes. Each runs for three seconds of model time."""

from collections.abc import Callable
from typing import Any

import brainpy as bp
import brainpy.math as bm
import numpy as np
import script

EXCITATORY, NEURONS, DURATION = 3200, 4000, 3000.0
Simulate = Callable[[], Any]


def _lif(size: int = NEURONS) -> Any:
    start = bp.init.Normal(-55, 2)
    return bp.dyn.LifRef(
        size, V_rest=-60, V_th=-50, V_reset=-60, tau=20, tau_ref=5, V_initializer=start
    )


def _stored(sources: int, weight: float, seed: int) -> Any:
    wiring = bp.conn.FixedProb(0.02, pre=sources, post=NEURONS, seed=seed, allow_multi_conn=True)
    return bp.dnn.EventCSRLinear(wiring, weight)


def _generated(sources: int, weight: float, seed: int) -> Any:
    return bp.dnn.EventJitFPHomoLinear(sources, NEURONS, 0.02, weight, seed=seed)


class Balanced(bp.DynSysGroup):
    """Excitation and inhibition through conductances."""

    def __init__(
        self,
        cells: Any,
        seed: int,
        drive: Callable[[], Any],
        weights: tuple[float, float] = (0.6, 6.7),
        connect: Callable[..., Any] = _stored,
        delay: float | None = None,
    ) -> None:
        super().__init__()
        self.cells, self.drive = cells, drive
        self.delay = bp.VarDelay(cells.spike, entries={"synapses": delay}) if delay else None
        self.excite, self.inhibit = (
            bp.dyn.HalfProjAlignPostMg(
                connect(sources, weight, 2 * seed + k + 1),
                bp.dyn.Expon.desc(NEURONS, tau=tau),
                bp.dyn.COBA.desc(E=reversal),
                cells,
            )
            for k, (sources, weight, tau, reversal) in enumerate(
                [(EXCITATORY, weights[0], 5, 0), (NEURONS - EXCITATORY, weights[1], 10, -80)]
            )
        )

    def update(self) -> Any:
        spikes = self.delay.at("synapses") if self.delay else self.cells.spike.value
        self.excite(spikes[:EXCITATORY])
        self.inhibit(spikes[EXCITATORY:])
        self.cells(self.drive())
        if self.delay:
            self.delay(self.cells.spike.value)
        return self.cells.spike.value


def _for_loop(network: Any) -> Simulate:
    return lambda: bm.for_loop(network.step_run, np.arange(int(DURATION / bm.get_dt())))


def _runner(network: Any, spikes: Any) -> Simulate:
    """With its default progress bar."""

    def simulate() -> Any:
        runner = bp.DSRunner(network, monitors={"spikes": spikes})
        runner.run(DURATION)
        return runner.mon["spikes"]

    return simulate


def lif_with_runner(seed: int) -> Simulate:
    bm.random.seed(seed)
    network = Balanced(_lif(), seed, lambda: 20.0)
    return _runner(network, network.cells.spike)


def lif_with_delays(seed: int) -> Simulate:
    bm.random.seed(seed)
    return _for_loop(Balanced(_lif(), seed, lambda: 20.0, delay=1.5))


def lif_on_generated_matrices(seed: int) -> Simulate:
    bm.random.seed(seed)
    return _for_loop(Balanced(_lif(), seed, lambda: 20.0, connect=_generated))


def adex_with_noise(seed: int) -> Simulate:
    bm.random.seed(seed)
    cells = bp.dyn.AdExIF(NEURONS, V_initializer=bp.init.Uniform(-68, -58))
    return _for_loop(Balanced(cells, seed, lambda: 12 + 9 * bm.random.randn(NEURONS), (0.02, 0.2)))


def izhikevich_with_poisson_counts(seed: int) -> Simulate:
    bm.random.seed(seed)
    cells = bp.dyn.Izhikevich(NEURONS, V_initializer=bp.init.Uniform(-70, -60))
    return _for_loop(
        Balanced(cells, seed, lambda: 8.0 * bm.random.poisson(0.8, NEURONS), (0.004, 0.04))
    )


def hodgkin_huxley(seed: int) -> Simulate:
    bm.random.seed(seed)
    cells = bp.dyn.HH(NEURONS, V_initializer=bp.init.Uniform(-70, -60))
    network = Balanced(cells, seed, lambda: 8.0, (0.002, 0.02))
    return _runner(network, cells.spike)


class Plastic(bp.DynSysGroup):
    """Poisson neurons drive others through synapses with STDP."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.sources, self.cells = bp.dyn.PoissonGroup(1000, freqs=15.0), _lif(200)
        wiring = bp.conn.FixedProb(0.2, pre=1000, post=200, seed=seed + 1)
        self.synapses = bp.dyn.STDP_Song2000(
            pre=self.sources,
            delay=1.0,
            comm=bp.dnn.EventCSRLinear(wiring, bp.init.Uniform(0, 0.04, seed=seed + 1)),
            syn=bp.dyn.Expon.desc(200, tau=5.0),
            out=bp.dyn.COBA.desc(E=0.0),
            post=self.cells,
            A1=4e-4,
            A2=2e-4,
            W_min=0.0,
            W_max=0.04,
        )

    def update(self) -> Any:
        self.synapses()
        self.sources()
        self.cells()
        return self.cells.spike.value


def stdp(seed: int) -> Simulate:
    bm.random.seed(seed)
    network = Plastic(seed)
    return _runner(network, network.cells.spike)


class Driven(bp.DynSysGroup):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.network = Balanced(_lif(), seed, lambda: 0.0)
        self.background = bp.dyn.PoissonInput(self.network.cells.V, 200, 50.0, 0.1)

    def update(self) -> Any:
        self.background()
        return self.network()


def lif_with_poisson_input(seed: int) -> Simulate:
    bm.random.seed(seed)
    return _for_loop(Driven(seed))


if __name__ == "__main__":
    script.main(
        lif_with_runner,
        lif_with_delays,
        lif_on_generated_matrices,
        lif_with_poisson_input,
        adex_with_noise,
        izhikevich_with_poisson_counts,
        hodgkin_huxley,
        stdp,
    )
