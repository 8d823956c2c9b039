"""The builders of `ranvier.random`, shard by shard. A seed gives the same synapses as there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier._matrices.generated import engine
from ranvier._runtime import units
from ranvier._runtime.errors import ShapeError
from ranvier.random import _request
from ranvier.sharding._build import build
from ranvier.sharding._matrix import rows_of
from ranvier.sharding._neurons import Over


def _build(rule: str, over: Over, values: dict[str, Any], columns: Any, *arguments: Any) -> Any:
    where, request = f"sharding.{rule}", _request(rule, *arguments)
    if values["delay"] is None:
        del values["delay"]
    for name, value in (*values.items(), *(columns := columns or {}).items()):
        if not callable(value) and np.ndim(units.split(value)[0]) > 0:
            raise ShapeError(
                f"{where}: {name} is an array, but no device sees all synapses. Pass a scalar, or "
                "a function of (pre, post)."
            )

    def edges(first: int, end: int) -> Any:
        indptr, indices, _ = engine.build_shard(*request, first, end)
        pre, post = (
            (indices, rows_of(indptr)) if rule == "fixed_fan_in" else (rows_of(indptr), indices)
        )
        post += first
        plain, named = (
            {name: x(pre, post) if callable(x) else x for name, x in each.items()}
            for each in (values, columns)
        )
        return pre, post, *plain.values(), named

    return build(where, edges, request[1:3], over)


def by_probability(
    shape: tuple[int, int],
    prob: float,
    over: Over,
    *,
    seed: Any,
    weight: Any = 1.0,
    delay: Any = None,
    columns: Mapping[str, Any] | None = None,
    self_connections: bool = True,
) -> Any:
    """Connects each pair with probability `prob`."""
    values = {"weight": weight, "delay": delay}
    return _build(
        "by_probability", over, values, columns, shape, prob, seed, self_connections, False
    )


def fixed_fan_out(
    shape: tuple[int, int],
    count: int,
    over: Over,
    *,
    seed: Any,
    weight: Any = 1.0,
    delay: Any = None,
    columns: Mapping[str, Any] | None = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> Any:
    """Gives each presynaptic neuron exactly `count` targets. Every device draws them all."""
    values = {"weight": weight, "delay": delay}
    return _build(
        "fixed_fan_out", over, values, columns, shape, count, seed, self_connections, repeats
    )


def fixed_fan_in(
    shape: tuple[int, int],
    count: int,
    over: Over,
    *,
    seed: Any,
    weight: Any = 1.0,
    delay: Any = None,
    columns: Mapping[str, Any] | None = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> Any:
    """Gives each postsynaptic neuron exactly `count` sources."""
    values = {"weight": weight, "delay": delay}
    return _build(
        "fixed_fan_in", over, values, columns, shape, count, seed, self_connections, repeats
    )


def fixed_total(
    shape: tuple[int, int],
    count: int,
    over: Over,
    *,
    seed: Any,
    weight: Any = 1.0,
    delay: Any = None,
    columns: Mapping[str, Any] | None = None,
    self_connections: bool = True,
    repeats: bool = False,
) -> Any:
    """Makes exactly `count` synapses. Every device draws them all."""
    values = {"weight": weight, "delay": delay}
    return _build(
        "fixed_total", over, values, columns, shape, count, seed, self_connections, repeats
    )
