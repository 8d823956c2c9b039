"""The GRU and the LSTM whose recurrent weights are diagonal."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ranvier._runtime.errors import ShapeError
from ranvier.pararnn import _arguments, _newton, _passes, _tables
from ranvier.pararnn._engine import Array
from ranvier.pararnn._newton import NewtonConfig

_SIZES = ("input_dim", "state_dim", "num_heads")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False)
class Parameter:
    """A cell's array, as `value`."""

    value: Any


class Cell:
    """What the two cells share, and their brainstate forms too."""

    _arrays: ClassVar[tuple[str, ...]]
    _gates: ClassVar[tuple[str, ...]]
    A: Any
    B: Any
    b: Any

    def _set_up(self, sizes: Sequence[int], mode: str, gates: Sequence[str], config: Any) -> None:
        name = type(self).__name__
        self.input_dim, self.state_dim, self.num_heads = (
            _arguments.count_of(name, *pair) for pair in zip(_SIZES, sizes, strict=True)
        )
        if self.input_dim % self.num_heads or self.state_dim % self.num_heads:
            raise ValueError(
                f"{name}: num_heads, {self.num_heads}, must divide input_dim, {self.input_dim}, "
                f"and state_dim, {self.state_dim}."
            )
        self.mode = _newton.mode_of(name, mode)
        self.newton_config = None if config is None else _newton.settle(name, config, None)
        for attribute, gate in zip(self._gates, gates, strict=True):
            _tables.get_nonlinearity(gate)
            setattr(self, attribute, gate)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        heads, n = self.num_heads, self.state_dim
        projection = (heads, self.input_dim // heads, 3, n // heads)
        shapes = {"A": (3, n), "B": projection, "C": (2, n), "b": (3, n)}
        return {name: shapes[name] for name in self._arrays}

    def _draw(self, seed: int, a_init: str, w_init: str, b_init: str, fan_out: int) -> None:
        recurrent = (a_init, self.state_dim, None)
        projection = (w_init, self.input_dim // self.num_heads, fan_out)
        rules = {"A": recurrent, "B": projection, "C": recurrent, "b": (b_init, *recurrent[1:])}
        keys = jax.random.split(jax.random.PRNGKey(seed), len(self._arrays))
        for key, (name, shape) in zip(keys, self._shapes().items(), strict=True):
            rule, *fans = rules[name]
            setattr(self, name, self._hold(_tables.initialize(rule, key, shape, *fans)))  # type: ignore[arg-type]

    def _hold(self, array: Array) -> Any:
        return Parameter(array)

    def __call__(
        self, x: ArrayLike, initial_state: ArrayLike | None = None, *, return_state: bool = False
    ) -> Any:
        """The outputs (B, T, state_dim) for x, (B, T, input_dim).

        Args:
            initial_state: zero by default. A GRU's is (B, N), and an LSTM's (B, 2, N): c, then h.
                Without the first axis it serves all sequences.
            return_state: also return the last state, from which another call can go on.
        """
        name = type(self).__name__
        mode = _newton.mode_of(name, self.mode)
        x = _arguments.sequences_of(name, x)
        if x.shape[2] != self.input_dim:
            raise ShapeError(
                f"{name}: expected x of shape (batch, T, {self.input_dim}), got {x.shape}."
            )
        p = {array: jnp.asarray(getattr(self, array).value) for array in self._arrays}
        for array, shape in self._shapes().items():
            if p[array].shape != shape:
                raise ShapeError(
                    f"{name}: expected {array} of shape {shape}, got {p[array].shape}. For a stack "
                    "of cells, use jax.vmap."
                )
        given = [] if initial_state is None else [jnp.asarray(initial_state)]
        result, dtype = _arguments.types_of(name, x, *p.values(), *given)
        step = _passes.Step(
            tuple(_tables.get_nonlinearity(getattr(self, g))[0] for g in self._gates)
        )
        run = _passes.Run(name, step, _newton.settle(name, self.newton_config, dtype))
        (batch, steps, _), n = x.shape, self.state_dim
        state_shape = (n,) if step.parts == 1 else (2, n)
        state = _arguments.initial_of(
            name, given[0] if given else None, x, *state_shape, dtype=dtype
        )
        weights = jnp.concatenate([p[array].astype(dtype) for array in "bAC" if array in p])
        matrices = jax.lax.collapse(p["B"].astype(dtype), 2)
        initial = state.reshape(batch, step.parts, n)
        parts = _passes.apply(run, mode, weights, initial, x.astype(dtype), matrices)
        y = parts[-1].astype(result)
        if not return_state:
            return y
        if steps > 0:
            state = jnp.stack([part[:, -1] for part in parts], axis=1).reshape(state.shape)
        return y, state.astype(result)


class Gru(Cell):
    _arrays = ("A", "B", "b")
    _gates = ("nonlin_update", "nonlin_reset", "nonlin_state")

    def __init__(
        self,
        input_dim: int,
        state_dim: int,
        num_heads: int = 2,
        mode: str = "parallel",
        nonlin_update: str = "sigmoid",
        nonlin_reset: str = "sigmoid",
        nonlin_state: str = "tanh",
        a_init: str = "xlstm",
        b_init: str = "bias_minus_linspace",
        w_init: str = "xavier_uniform",
        newton_config: NewtonConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        gates = (nonlin_update, nonlin_reset, nonlin_state)
        self._set_up((input_dim, state_dim, num_heads), mode, gates, newton_config)
        self._draw(seed, a_init, w_init, b_init, self.state_dim)


class Lstm(Cell):
    _arrays = ("A", "B", "C", "b")
    _gates = ("nonlin_f", "nonlin_o", "nonlin_c", "nonlin_state")
    C: Any

    def __init__(
        self,
        input_dim: int,
        state_dim: int,
        num_heads: int = 2,
        mode: str = "parallel",
        nonlin_f: str = "sigmoid",
        nonlin_o: str = "sigmoid",
        nonlin_c: str = "tanh",
        nonlin_state: str = "tanh",
        a_init: str = "xlstm",
        w_init: str = "xavier_uniform",
        b_init: str = "bias_minus_linspace",
        newton_config: NewtonConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        gates = (nonlin_f, nonlin_o, nonlin_c, nonlin_state)
        self._set_up((input_dim, state_dim, num_heads), mode, gates, newton_config)
        self._draw(seed, a_init, w_init, b_init, self.state_dim // self.num_heads)


class _Pytree(Cell):
    """A cell whose leaves are its arrays. The settings' names are stored, so they never change."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_with_keys_class(cls)

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._arrays]
        settings = {name: value for name, value in vars(self).items() if name not in self._arrays}
        if self.newton_config is not None:  # JAX keeps the settings, and the user may change this.
            settings["newton_config"] = dataclasses.replace(self.newton_config)
        return children, tuple(sorted(settings.items()))

    @classmethod
    def tree_unflatten(cls, settings: Any, children: Any) -> Self:
        cell = object.__new__(cls)
        vars(cell).update(settings, **dict(zip(cls._arrays, children, strict=True)))
        if cell.newton_config is not None:
            cell.newton_config = dataclasses.replace(cell.newton_config)
        return cell

    def _to_stored(self) -> dict[str, Any]:
        return {**vars(self), "mode": str(self.mode)}

    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> Self:
        cell = object.__new__(cls)
        vars(cell).update(fields, mode=_newton.mode_of(cls.__name__, fields["mode"]))
        return cell

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={getattr(self, name)}" for name in _SIZES)
        return f"{type(self).__name__}({sizes}, mode='{self.mode}')"


class GRUDiagMH(Gru, _Pytree):
    """A GRU with diagonal recurrent weights, and an input projection for each head.

    With u the projected input plus b, and products taken elementwise:

        z = nonlin_update(A[0] h + u[0]),  r = nonlin_reset(A[1] h + u[1])
        h' = (1 - z) h + z nonlin_state(A[2] h r + u[2])

    Args:
        num_heads: divides both sizes. Head k maps the k-th slice of x to the k-th of the state.
        mode: "sequential", "parallel" or "fused". It can be assigned later.
        nonlin_update, nonlin_reset, nonlin_state: names in `NONLINEARITIES`.
        a_init, b_init, w_init: names in `INITIALIZERS`, for A, b and the projection B.
        newton_config: by default, iterate until the result is as good as the type allows.
    """


class LSTMCIFGDiagMH(Lstm, _Pytree):
    """An LSTM with coupled input and forget gates, and peepholes C; otherwise as `GRUDiagMH`.

    Its output is h:

        f = nonlin_f(A[0] h + C[0] c + u[0]),  c' = f c + (1 - f) nonlin_c(A[2] h + u[2])
        h' = nonlin_o(A[1] h + C[1] c' + u[1]) nonlin_state(c')
    """
