"""A graph that runs."""

import copy
import dataclasses
import functools
import operator
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import counted
from ranvier._runtime.arguments import MAX_NEURONS, check_no_unit, check_real, whole
from ranvier.models._part import Part, filled
from ranvier.models._surrogates import Triangle
from ranvier.nir import _assembly, _wiring
from ranvier.nir._assembly import Stage, named
from ranvier.nir._neurons import I, Threshold
from ranvier.nir._nodes import Dims, Flatten, Input, Linear, Output, integers

SURROGATE = Triangle()


class NetworkState(NamedTuple):
    """The state of a `Network`.

    Attributes:
        nodes: by name, the states of the nodes that have one. A neuron's has the voltage `v`.
        previous: by name, the last output of each node whose edge closes a cycle.
    """

    nodes: dict[str, Any]
    previous: dict[str, jax.Array]


def checked_options(dt: Any, surrogate: Any) -> float:
    """`dt`, if the neurons would take both."""
    try:
        return Threshold(dt, threshold=0, surrogate=surrogate).dt
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("Threshold", "Network", 1)) from None


def _input_shape(items: Mapping[str, Any], edges: list[_wiring.Edge]) -> Any:
    """That of the first node after "input" that has its own."""
    for item in (items[b] for a, b in edges if a == "input" and b in items):
        if _assembly.is_matrix(item) and len(shape := np.shape(item)) > 1:
            return shape[:-1]
        shapes = item._shapes(Input) if isinstance(item, Network) else None
        own = [*(shapes or getattr(item, "input_type", None) or {}).values()]
        if len(own) == 1 and own[0] is not None:
            return own[0]
    raise ValueError("the nodes do not tell the shape of the input. Pass input_shape=.")


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Network:
    """Named nodes and the edges between them, as a step of `fused_scan` or `lax.scan`.

    In a step each node takes the sum of what its edges bring, and passes on its output at once. An
    edge that closes a cycle brings the previous step's value, which is 0 at first. That is the edge
    into the cycle's node that is nearest to an input; if several are as near, into each of them.

    A network is an immutable pytree whose float leaves are its parameters, so `jax.grad` and optax
    take it as it is. Sparse matrices have integer leaves too; train those through `weights`.

    Args:
        nodes: by name, any of these:

            - A matrix of `(pre, post)`: an array, or one of Ranvier's.
            - Neurons or synapses of `ranvier.models`. Their input is the first of their `step`,
              such as a `LIF`'s `current`.
            - A node of the package `nir`, such as `nir.Conv2d`.
            - A `Network` or a `nir.NIRGraph`. Its nodes get names such as "outer.inner".
        edges: pairs of names, `(from, to)`. "input" and "output" need no node. For several inputs
            or outputs, use `nir.Input` and `nir.Output` nodes.
        dt: the length of a step; by default, that of the parts.
        input_shape: of "input" in one step of one trial, if the nodes after it do not tell.
        surrogate: for the neurons of the package `nir`; as for `load`. Parts have their own.

    Attributes:
        dt: the length of a step.
    """

    dt: float
    _nodes: dict[str, Any]
    _stages: tuple[Stage, ...]

    def __init__(
        self,
        nodes: Mapping[str, Any],
        edges: Iterable[tuple[str, str]],
        *,
        dt: float | None = None,
        input_shape: int | tuple[int, ...] | None = None,
        surrogate: Any = SURROGATE,
    ) -> None:
        items, edges = dict(nodes), [(a, b) for a, b in edges]
        if dt is None:
            dt = next((x.dt for x in items.values() if isinstance(x, Part | Network)), None)
        if dt is None:
            raise ValueError("Network: no node tells the length of a step. Pass dt=.")
        dt, unnamed = checked_options(dt, surrogate), {x for e in edges for x in e} - items.keys()
        if "input" in unnamed:
            shape = _input_shape(items, edges) if input_shape is None else input_shape
            items["input"] = Input(dt, integers("input_shape", shape, 1))
        elif input_shape is not None:
            raise ValueError("Network: input_shape is for an 'input' that only the edges name.")
        if "output" in unnamed:
            items["output"] = Output(dt, None)
        with jax.ensure_compile_time_eval():
            found, edges = _assembly.flattened(items, edges, dt, surrogate)
        parts = {name: part for name, part in found.items() if part is not None}
        stages = _assembly.planned(parts, _wiring.bypassed(edges, sorted(found.keys() - parts)))
        vars(self).update(dt=dt, _nodes={x.name: parts[x.name] for x in stages}, _stages=stages)

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        parts = [(jax.tree_util.DictKey(name), part) for name, part in self._nodes.items()]
        return parts, (self.dt, self._stages)

    @classmethod
    def tree_unflatten(cls, static: Any, parts: Iterable[Any]) -> Self:
        network, (dt, stages) = object.__new__(cls), static
        nodes = {stage.name: part for stage, part in zip(stages, parts, strict=True)}
        vars(network).update(dt=dt, _nodes=nodes, _stages=stages)
        return network

    def __repr__(self) -> str:
        lines = [f"Network with dt={self.dt:g}"]
        for name, sources, _, shape in self._stages:
            senders = ", ".join(x.name + " (previous step)" * x.closes_cycle for x in sources)
            kind = type(self._nodes[name]).__name__
            lines.append(f"  {name}: {kind} {shape}{senders and f' from {senders}'}")
        return "\n".join(lines)

    @property
    def nodes(self) -> Mapping[str, Any]:
        """By name, in the order of a step. Their attributes are their parameters."""
        return types.MappingProxyType(self._nodes)

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Pairs of names, `(from, to)`."""
        return [(x.name, b.name) for b in self._stages for x in b.sources for _ in range(x.copies)]

    def _shapes(self, kind: type) -> dict[str, Dims]:
        return {x.name: x.output_shape for x in self._stages if type(self._nodes[x.name]) is kind}

    @property
    def input_shape(self) -> Any:
        """In one step of one trial. A dict by name, if there are several inputs."""
        return _single(self._shapes(Input))

    @property
    def output_shape(self) -> Any:
        """In one step of one trial. A dict by name, if there are several outputs."""
        return _single(self._shapes(Output))

    def _parameters(self) -> Iterator[tuple[str, Any]]:
        for name, part in self._nodes.items():
            for field in part._parameters():
                value = getattr(part, field)
                value = value.data if hasattr(value, "with_data") else value
                if value is not None:
                    yield f"{name}.{field}", jnp.stack(value) if isinstance(value, tuple) else value

    @property
    def parameters(self) -> dict[str, Any]:
        """All of them, under names such as "lif1.tau".

        A matrix is `(pre, post)`, which is the transpose of NIR's. One of Ranvier's gives its
        `data` as an array.
        """
        return dict(self._parameters())

    @property
    def weights(self) -> dict[str, Any]:
        """The `parameters` that are the weights and biases of matrices and convolutions."""
        return {name: x for name, x in self._parameters() if name.endswith((".weight", ".bias"))}

    def replace(self, parameters: Mapping[str, Any]) -> Self:
        """The network with other values for some of its `parameters`.

        To train only the weights, differentiate a loss of `net.replace(weights)` by `weights`.
        """
        old, nodes = self.parameters, dict(self._nodes)
        for key, value in parameters.items():
            if key not in old:
                raise ValueError(f"Network.replace: {key!r} is not among {', '.join(old)}.")
            name, _, field = key.rpartition(".")
            part = nodes[name] = copy.copy(nodes[name])
            value, shape = named(part, name)._converted(field, value), np.shape(old[key])
            if np.shape(value) not in (shape, ()):
                raise ValueError(
                    f"Network.replace: {key!r} is {np.shape(value)}; expected {shape}."
                )
            value = jnp.broadcast_to(value, shape) if shape else value
            if hasattr(matrix := getattr(part, field), "with_data"):
                value = jnp.asarray(value, matrix.dtype)
                value = matrix.with_data(tuple(value) if isinstance(matrix.data, tuple) else value)
            vars(part)[field] = value
        return self.tree_unflatten((self.dt, self._stages), nodes.values())

    def _check_stable(self) -> None:
        for name, part in self._nodes.items():
            if isinstance(part, I):
                named(part, name).stable()

    def init(self, trials: int | None = None) -> NetworkState:
        """The state at rest: voltages are at `v_leak`, and all else is 0.

        With `trials`, inputs and outputs have an axis of that length before their own.
        """
        batch = () if trials is None else (whole("Network.init", "trials", trials, 1, MAX_NEURONS),)
        states = {x.name: self._nodes[x.name].init(batch + x.input_shape) for x in self._stages}
        closing = {x.name for stage in self._stages for x in stage.sources if x.closes_cycle}
        shapes = {x.name: batch + x.output_shape for x in self._stages if x.name in closing}
        return NetworkState(
            {name: state for name, state in states.items() if state is not None},
            {name: filled(shape, 0, float) for name, shape in shapes.items()},
        )

    def _inputs(self, state: NetworkState, given: Any) -> tuple[dict[str, jax.Array], Dims]:
        """By name, and the shape of the trials."""
        shapes, inputs = self._shapes(Input), {}
        if len(shapes) == 1 and not isinstance(given, Mapping):
            given = dict.fromkeys(shapes, given)
        if not isinstance(given, Mapping) or given.keys() != shapes.keys():
            raise TypeError(f"Network.step: expected the inputs as a dict of {', '.join(shapes)}.")
        for name in shapes:
            check_no_unit("Network.step", name, x := counted(given[name]))
            check_real("Network.step", name, x)
            inputs[name] = jnp.asarray(x)
        batch = next(x.shape[: -len(shapes[name])][:1] for name, x in inputs.items())
        for name, x in inputs.items():
            if x.shape != batch + shapes[name]:
                raise ValueError(
                    f"Network.step: {name!r} has the shape {x.shape} in one step; expected "
                    f"{shapes[name]}, after an axis of trials if all inputs have it."
                )
        expected = jax.eval_shape(lambda: self.init(*batch))
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, expected):
            raise ValueError(
                "Network.step: the state does not fit this network and the input's trials. Make "
                f"it with init({''.join(map(str, batch))})."
            )
        return inputs, batch

    def step(self, state: NetworkState, inputs: Any) -> tuple[NetworkState, Any]:
        """The next state, and the output. Several inputs or outputs are dicts by name.

        Inputs may be spikes, counts or currents.
        """
        values, batch = self._inputs(state, inputs)
        states, real = dict(state.nodes), jnp.result_type(float)
        for name, sources, _, shape in self._stages:
            part, terms = named(self._nodes[name], name), [values[name]] if name in values else []
            for source in sources:
                x = (state.previous if source.closes_cycle else values)[source.name]
                terms.append(x if source.copies == 1 else x.astype(real) * source.copies)
            # Booleans are kept for the products, which take them as events.
            x = terms[0]
            if len(terms) > 1 or x.dtype != bool or not isinstance(part, Input | Flatten | Linear):
                x = functools.reduce(operator.add, (term.astype(real) for term in terms))
            new, y = part.step(states.get(name), x)
            values[name] = y.reshape(batch + shape)
            if new is not None:
                states[name] = new
        previous = {name: values[name].astype(real) for name in state.previous}
        output = _single({name: values[name] for name in self._shapes(Output)})
        return NetworkState(states, previous), output


def _single(by_name: dict[str, Any]) -> Any:
    return next(iter(by_name.values())) if len(by_name) == 1 else by_name
