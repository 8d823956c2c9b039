"""brainstate and BrainPy models, as their users write them. Pickles their outputs to a file.

The networks' weights are binary fractions, whose sums are exact in any order, so that both
libraries must give the same spikes.
"""

import pickle
import sys
from pathlib import Path

import brainevent
import brainpy as bp
import brainpy.math as bm
import brainstate
import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np

N, STEPS = 200, 300


class Recurrent(brainstate.nn.Module):
    def __init__(self, connection):
        super().__init__()
        self.connection = connection
        self.drive = (21 + brainstate.random.rand(N) * 8) * u.mV
        self.v = brainstate.HiddenState(brainstate.random.rand(N) * 20 * u.mV)

    def update(self, step):
        spikes = self.v.value > 20 * u.mV
        v = u.math.where(spikes, 0 * u.mV, self.v.value)
        current = self.connection(spikes)
        self.v.value = v + (self.drive - v) / 32 + current
        return spikes, current / u.mV


def eighths(shape):
    return jnp.asarray(np.random.default_rng(0).integers(-4, 5, shape) / 8, jnp.float32)


def brainstate_networks():
    nn = brainstate.nn
    connections = {
        "shared": lambda: nn.EventFixedProb(N, N, 0.1, 0.125 * u.mV, seed=1),
        "own": lambda: nn.EventFixedNumConn(N, N, 10, eighths((N, 10)) * u.mV, seed=1),
        "partial": lambda: nn.EventFixedProb(N, N, 0.1, 0.125 * u.mV, afferent_ratio=0.5, seed=1),
        "dense": lambda: nn.EventLinear(N, N, eighths((N, N)) * u.mV),
    }
    for name, make in connections.items():
        brainstate.random.seed(0)
        np.random.seed(0)
        net = Recurrent(make())
        yield f"brainstate_{name}", brainstate.transform.for_loop(net.update, jnp.arange(STEPS))


def brainstate_gradient():
    layer = brainstate.nn.EventFixedNumConn(N, N, 10, eighths((N, 10)), seed=2)
    spikes = (eighths((4, N)) > 0.25).astype(jnp.float32)
    weights = layer.states(brainstate.ParamState)
    by_weights = brainstate.transform.grad(lambda: (layer(spikes) ** 2).sum(), weights)()
    by_spikes = jax.grad(lambda x: (layer(x) ** 2).sum())(spikes)
    yield "brainstate_gradient", (*jax.tree.leaves(by_weights), by_spikes)


class Coba(bp.DynSysGroup):
    def __init__(self, communication):
        super().__init__()
        start = bm.asarray(np.random.default_rng(0).uniform(-60, -50, N))
        self.cells = bp.dyn.LifRef(
            N, V_rest=-60, V_th=-50, V_reset=-60, tau=20, tau_ref=5, V_initializer=start
        )
        self.projection = bp.dyn.HalfProjAlignPostMg(
            communication, bp.dyn.Expon.desc(N, tau=5), bp.dyn.COBA.desc(E=0), self.cells
        )

    def update(self):
        self.projection(self.cells.spike.value)
        self.cells(20.0)
        return self.cells.spike.value, self.cells.V.value


def connectivity():
    return bp.conn.MatConn(np.random.default_rng(1).random((N, N)) < 0.05)(N, N)


def brainpy_network():
    net = Coba(bp.dnn.EventCSRLinear(connectivity(), 1 / 64))
    yield "brainpy_coba", bm.for_loop(net.step_run, bm.arange(STEPS), progress_bar=False)


def brainpy_plasticity():
    spikes, trace = eighths(N) > 0.25, eighths(N)
    layers = {
        "csr": bp.dnn.CSRLinear(connectivity(), lambda shape, **_: eighths(shape)),
        "dense": bp.dnn.Dense(N, N, W_initializer=eighths((N, N))),
    }
    for name, layer in layers.items():
        event = {"spike": spikes, "trace": trace}
        layer.stdp_update(on_pre=event, on_post=event, w_min=-0.75, w_max=0.75)
        yield f"brainpy_stdp_{name}", (layer(trace),)


def brainpy_generated():
    layer = bp.dnn.EventJitFPHomoLinear(N, 4000, 0.1, 0.5, seed=3)
    spikes = eighths(N) > 0
    yield "brainpy_generated", (layer(spikes), layer.get_conn_matrix(), spikes)


if __name__ == "__main__":
    results = {}
    groups = brainstate_networks, brainstate_gradient
    for group in (*groups, brainpy_network, brainpy_plasticity, brainpy_generated):
        results |= {name: [np.asarray(array) for array in arrays] for name, arrays in group()}
    library = brainevent.CSR.__module__.partition(".")[0]
    Path(sys.argv[1]).write_bytes(pickle.dumps((library, results)))
