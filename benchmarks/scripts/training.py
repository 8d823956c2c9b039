"""A spiking classifier in brainstate's classes, trained through a surrogate gradient."""

from collections.abc import Callable
from typing import Any

import brainpy
import brainstate
import braintools
import brainunit as u
import jax.numpy as jnp
import numpy as np
import script

INPUTS, HIDDEN, CLASSES, STEPS, BATCH, UPDATES = 200, 256, 4, 100, 64, 300


class Classifier(brainstate.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.into = brainstate.nn.Linear(INPUTS, HIDDEN, braintools.init.KaimingNormal(scale=7.0))
        self.synapses = brainpy.state.Expon(
            HIDDEN, tau=5 * u.ms, g_initializer=braintools.init.Constant(0 * u.mA)
        )
        self.cells = brainpy.state.LIF(
            HIDDEN, tau=10 * u.ms, spk_fun=braintools.surrogate.ReluGrad()
        )
        self.out = brainstate.nn.Linear(HIDDEN, CLASSES)

    def update(self, spikes: Any) -> Any:
        return self.out(self.cells(self.synapses(self.into(spikes) * u.mA)))


def surrogate_training(seed: int) -> Callable[[], Any]:
    """Its result is the loss of each update."""
    brainstate.random.seed(seed)
    brainstate.environ.set(dt=1 * u.ms)
    random = np.random.default_rng(seed)
    labels = np.arange(BATCH) % CLASSES
    rates = random.uniform(0.03, 0.06, (CLASSES, INPUTS))[labels]
    spikes = jnp.asarray(random.random((STEPS, BATCH, INPUTS)) < rates, np.float32)
    model = Classifier()
    weights = model.states(brainstate.ParamState)
    optimizer = braintools.optim.Adam(lr=1e-4)
    optimizer.register_trainable_weights(weights)

    def loss() -> Any:
        brainstate.nn.init_all_states(model, batch_size=BATCH)
        scores = brainstate.transform.for_loop(model.update, spikes).mean(0)
        return braintools.metric.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

    @brainstate.transform.jit
    def learn() -> Any:
        gradients, value = brainstate.transform.grad(loss, weights, return_value=True)()
        optimizer.update(gradients)
        return value

    return lambda: [[float(learn())] for _ in range(UPDATES)]


if __name__ == "__main__":
    script.main(surrogate_training)
