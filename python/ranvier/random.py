"""Seeded random connectivity, as stored matrices.

The builders make no dense intermediate. A seed gives one matrix, on any machine and
with any number of threads; the indices of a row ascend. All but `by_distance` take:

    shape: (presynaptic, postsynaptic) neurons.
    seed: an integer of up to 64 bits, or a JAX key. It cannot be traced.
    weight: one for all synapses; an array of the indices' shape; or a function from that shape to
        such an array.
    columns: other values for each synapse, by name, each given as `weight` is.
    self_connections: whether entries (i, i) may be drawn.
    repeats: whether a pair may be drawn more than once. Repeated entries add up. It is only
        for the `fixed_*` builders.
"""

from collections.abc import Mapping
from typing import Any

from ranvier._matrices.generated import engine, spatial
from ranvier._matrices.generated.generator import probability, seed_words
from ranvier._matrices.stored.columns import Columns
from ranvier._matrices.stored.compressed import CSR, _as_floats
from ranvier._matrices.stored.fixed import FixedNumPerPost, FixedNumPerPre
from ranvier._product.structure import offset_dtype
from ranvier._runtime.arguments import is_traced, matrix_shape, whole

_Named = Mapping[str, Any] | None

__all__ = ["by_distance", "by_probability", "fixed_fan_in", "fixed_fan_out", "fixed_total"]

# In the order of the engine's Rule.
_RULES = ("by_probability", "fixed_fan_out", "fixed_fan_in", "fixed_total")


def _request(where: str, shape: Any, amount: Any, seed: Any, *flags: Any) -> tuple[Any, ...]:
    """`amount` is the probability or the count, and `flags` are self_connections and repeats."""
    shape = matrix_shape(where, shape)
    if is_traced(amount, seed):
        raise ValueError(f"{where}: an argument is traced. Build the matrix outside jit and vmap.")
    low, high = map(int, seed_words(where, seed))
    if where == "by_probability":
        prob, count = float(probability(where, amount)), 0
    else:
        prob, count = 0, whole(where, "count", amount, 0, 2**63 - 1)
    return _RULES.index(where), *shape, prob, count, high << 32 | low, *map(bool, flags)


def _build(
    where: str,
    cls: Any,
    shape: Any,
    amount: Any,
    seed: Any,
    weight: Any,
    columns: _Named,
    *flags: Any,
) -> Any:
    request = _request(where, shape, amount, seed, *flags)
    shape, (prob, count) = request[1:3], request[3:5]
    if cls is CSR:
        offset_dtype(where, count + int(prob * shape[0] * shape[1]))
    indptr, indices, _ = engine.build_rows(*request)
    arrays = (indices, indptr) if cls is CSR else (indices.reshape(len(indptr) - 1, count),)
    return _filled(where, cls, arrays, shape, weight, columns, arrays[0].shape)


def _filled(
    where: str, cls: Any, arrays: Any, shape: Any, weight: Any, columns: _Named, argument: Any
) -> Any:
    """A function among the values is called with `argument`."""

    def values(given: Any) -> Any:
        return given(argument) if callable(given) else given

    matrix = cls((_as_floats(values(weight)), *arrays), shape=shape)
    named = {name: values(given) for name, given in (columns or {}).items()}
    return matrix._holding(Columns._of(where, named, arrays[0].shape))


def by_distance(
    pre: Any,
    post: Any,
    prob: Any,
    *,
    radius: float,
    seed: Any,
    weight: Any = 1.0,
    delay: Any = None,
    columns: _Named = None,
    period: Any = None,
    self_connections: bool = True,
) -> CSR:
    """Connects each pair of neurons within `radius` with a probability that follows their distance.

    It needs SciPy. Its time follows the pairs within `radius`, and its memory the synapses.

    Args:
        pre, post: the neurons' positions, as (neurons, coordinates) or along one line.
        prob, weight: each a number, or a function of a NumPy vector of distances.
        delay: likewise. It becomes the column "delay", for `DelayedMatrix.build(W, "delay")`.
        columns: other values by name, each given as `weight` is.
        seed, self_connections: as for the other builders.
        period: the side of a box whose edges wrap around, or one for each coordinate.
    """
    where = "by_distance"
    if is_traced(pre, post, radius, seed):
        raise ValueError(f"{where}: an argument is traced. Build the matrix outside jit and vmap.")
    low, high = map(int, seed_words(where, seed))
    indptr, indices, distances, shape = spatial.connect(
        where, pre, post, prob, radius, high << 32 | low, period, self_connections
    )
    columns = {**(columns or {}), **({} if delay is None else {"delay": delay})}
    return _filled(where, CSR, (indices, indptr), shape, weight, columns, distances)


def by_probability(
    shape: tuple[int, int],
    prob: float,
    *,
    seed: Any,
    weight: Any = 1.0,
    columns: _Named = None,
    self_connections: bool = True,
) -> CSR:
    """Connects each pair with probability `prob`, as the generated matrices of this seed do."""
    return _build(
        "by_probability", CSR, shape, prob, seed, weight, columns, self_connections, False
    )


def fixed_fan_out(
    shape: tuple[int, int],
    count: int,
    *,
    seed: Any,
    weight: Any = 1.0,
    columns: _Named = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> FixedNumPerPre:
    """Gives each presynaptic neuron exactly `count` targets, chosen uniformly."""
    flags = self_connections, repeats
    return _build("fixed_fan_out", FixedNumPerPre, shape, count, seed, weight, columns, *flags)


def fixed_fan_in(
    shape: tuple[int, int],
    count: int,
    *,
    seed: Any,
    weight: Any = 1.0,
    columns: _Named = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> FixedNumPerPost:
    """Gives each postsynaptic neuron exactly `count` sources, chosen uniformly."""
    flags = self_connections, repeats
    return _build("fixed_fan_in", FixedNumPerPost, shape, count, seed, weight, columns, *flags)


def fixed_total(
    shape: tuple[int, int],
    count: int,
    *,
    seed: Any,
    weight: Any = 1.0,
    columns: _Named = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> CSR:
    """Makes exactly `count` synapses, chosen uniformly among all pairs."""
    return _build(
        "fixed_total", CSR, shape, count, seed, weight, columns, self_connections, repeats
    )
