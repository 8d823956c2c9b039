"""What spiking neurons share: the threshold, and the refractory period."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier._runtime.arguments import is_traced
from ranvier.models._part import Part, Shape, filled, require
from ranvier.models._surrogates import Surrogate, Triangle
from ranvier.simulation._time import SLACK


@dataclasses.dataclass(frozen=True, eq=False)
class Spiking(Part):
    _: dataclasses.KW_ONLY
    refractory: Any = None
    surrogate: Callable[[jax.Array], jax.Array] | None = dataclasses.field(default=Triangle())

    _STATIC: ClassVar[tuple[str, ...]] = ("dt", "surrogate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.surrogate, type) or not callable(self.surrogate or len):
            raise TypeError(
                f"{self._named('surrogate')} is {self.surrogate!r}; expected one such as "
                "models.Triangle(), or None."
            )
        if self.surrogate is not None and not isinstance(self.surrogate, Surrogate):
            with jax.ensure_compile_time_eval():
                found = np.asarray(self.surrogate(jnp.array([-1.0, -0.01, 0.01, 1.0])))
            if not np.array_equal(found, [0, 0, 1, 1]):
                raise ValueError(
                    f"{self._named('surrogate')} gives {found} around the threshold; expected a "
                    "step from 0 to 1, with a derivative of your own through jax.custom_jvp."
                )
        if self.refractory is not None:
            self._refractory_steps()

    def _refractory_steps(self) -> Any:
        time = require(
            self._named("refractory"),
            self.refractory,
            lambda x: (x == 0) | ((x >= self.dt * 0.49995) & (x < self.dt * 2**30)),
            f"expected 0, or from half a step of {self.dt} to 2**30 steps.",
        )
        if is_traced(time):
            return jnp.floor(time / self.dt + (0.5 + SLACK)).astype(np.int32)
        steps = simulation.to_steps(time, self.dt)
        return steps if isinstance(steps, int) else steps.astype(np.int32)

    def _quiet(self, shape: Shape, dtype: Any) -> tuple[Any, jax.Array]:
        """The first `refractory` and `spikes` of a state."""
        left = None if self.refractory is None else filled(shape, 0, np.int32)
        return left, filled(shape, 0, bool if self.surrogate is None else dtype)

    def _held(self, left: Any, old: Any, new: jax.Array) -> jax.Array:
        """`old` where the neuron is refractory."""
        return new if left is None else jnp.where(left > 0, old, new)

    def _counted(self, left: Any, fired: jax.Array) -> Any:
        """The steps that are left of the refractory period after this one."""
        if left is None:
            return None
        return jnp.where(fired, self._refractory_steps(), jnp.maximum(left - 1, 0))

    def _fire(self, v: jax.Array, threshold: Any, span: Any) -> tuple[jax.Array, jax.Array]:
        """Where `v` is above the threshold, as booleans and as the output.

        The reset uses the booleans, so no gradient passes through it.
        """
        if self.surrogate is None:
            return (fired := v > threshold), fired
        spikes = self.surrogate((v - threshold) * (1 / span))
        return spikes > 0, spikes

    def _span(self, top: str, bottom: str) -> Any:
        """The scale of the surrogate."""
        where, expected = self._named(f"{top} - {bottom}"), "expected a value above 0."
        with jax.ensure_compile_time_eval():
            span = getattr(self, top) - getattr(self, bottom)
        return require(where, span, lambda x: x > 0, expected)
