"""From the objects of the package `nir` to nodes that run, and back."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ranvier import models, simulation
from ranvier._io.errors import shown
from ranvier._runtime.memory import host_memory
from ranvier._runtime.packages import require as require_package
from ranvier.models._part import Part, require
from ranvier.models._spiking import Spiking
from ranvier.nir import _neurons as neurons
from ranvier.nir import _nodes as nodes
from ranvier.nir._nodes import Dims, Node, integers

KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(nodes.Input, nodes.Output, nodes.Linear, nodes.Affine, nodes.Scale, nodes.Flatten),
        *(nodes.Conv1d, nodes.Conv2d, nodes.SumPool2d, nodes.AvgPool2d, nodes.Delay),
        *(neurons.Threshold, neurons.I, neurons.IF, neurons.LI, neurons.LIF),
        *(neurons.CubaLI, neurons.CubaLIF),
    )
}


def unknown(kind: Any) -> str:
    return f"its type is {shown(kind)}; expected NIRGraph, Identity, {', '.join(KINDS)}."


def _fields(kind: Any) -> list[str]:
    """Those that NIR has too."""
    ours = {field.name for field in dataclasses.fields(Spiking)}
    return [field.name for field in dataclasses.fields(kind) if field.name not in ours]


def _finite(name: str, value: Any, dtype: Any) -> np.ndarray:
    if (array := np.asarray(value)).dtype.kind in "cOSUMm" or not array.size:
        raise ValueError(f"{name} holds {array.shape} of {array.dtype}; expected real numbers.")
    with np.errstate(over="ignore"):
        return require(name, array.astype(dtype), np.isfinite, "expected a finite number.")


def _read_field(kind: Any, given: Any, name: str) -> Any:
    if name in ("shape", "input_type"):
        shape = given.input_type["input"]
        return None if shape is None and kind is not nodes.Input else integers(name, shape, 1)
    value = getattr(given, name)
    if name == "delay":
        return np.shape(value), _finite(name, value, np.float64).tobytes()
    if name in ("groups", "start_dim", "end_dim"):
        return integers(name, value, 1 if name == "groups" else -32, 1)
    if name == "padding" and isinstance(value, str) and value in ("same", "valid"):
        return value
    if value is None and name in ("input_shape", "bias"):
        return 0.0 if name == "bias" else None
    if name in kind._STATIC:
        return integers(name, value, 0 if name == "padding" else 1, kind._RANK)
    value = _finite(name, value, jax.dtypes.canonicalize_dtype(float))
    is_matrix = name == "weight" and issubclass(kind, nodes.Linear)
    return np.swapaxes(value, -1, -2) if is_matrix else value


def from_nir(given: Any, dt: float, surrogate: Any) -> Node:
    if (kind := KINDS.get(type(given).__name__)) is None:
        raise ValueError(unknown(type(given).__name__))
    options = {"surrogate": surrogate} if issubclass(kind, Spiking) else {}
    return kind(dt, **options, **{name: _read_field(kind, given, name) for name in _fields(kind)})


def _euler_equivalent(part: Any) -> tuple[str, dict[str, Any]]:
    """The node whose step of forward Euler is the step of a part of `ranvier.models`."""
    kind, dt = type(part), part.dt
    if kind not in (models.LIF, models.CurrentLIF, models.LeakyReadout, models.Exponential):
        raise ValueError(
            f"NIR has no {kind.__name__}. Use LIF, CurrentLIF, LeakyReadout or Exponential."
        )
    p = jax.tree.map(lambda x: np.asarray(x, np.float64), part)
    if np.any(getattr(p, "refractory", None)):
        raise ValueError("NIR has no refractory period. Leave out refractory=.")
    if getattr(p, "subtract", False):
        raise ValueError("NIR has no reset by subtraction. Leave out subtract=.")
    require("tau", p.tau, np.isfinite, "NIR has no such leak. Use a nir.IF node.")
    is_euler = getattr(p, "method", None) == "euler"
    tau = p.tau if is_euler else dt / -np.expm1(-dt / p.tau)
    if not isinstance(p, models.LIF | models.CurrentLIF):
        return "LI", {"tau": tau, "r": tau / dt if kind is models.Exponential else 1, "v_leak": 0}
    firing = {"v_leak": p.rest, "v_threshold": p.threshold, "v_reset": p.reset}
    if isinstance(p, models.LIF):
        return "LIF", {"tau": tau, "r": 1, **firing}
    # NIR's current is `g` just after it has gained what arrives.
    step, gain = simulation.propagators(dt, p.tau, p.tau_syn), 1 / -np.expm1(-dt / p.tau_syn)
    r = step.g_to_v / step.drive_to_v
    return "CubaLIF", {"tau_mem": tau, "tau_syn": dt * gain, "w_in": gain, "r": r, **firing}


def _dense(matrix: Any) -> np.ndarray:
    if not hasattr(matrix, "todense"):
        return np.asarray(matrix)
    if 32 * matrix.shape[0] * matrix.shape[1] > host_memory():  # Writing makes several copies.
        raise ValueError(f"NIR's matrices are dense, and {matrix.shape} would not fit in memory.")
    return np.asarray(matrix.todense())


def to_nir(part: Part, shape: Dims, output_shape: Dims) -> Any:
    """The node for a part whose input has `shape`."""
    nir, part = require_package("nir"), part._checked()
    if isinstance(part, nodes.Input):
        return getattr(nir, type(part).__name__)(np.array(shape))
    if isinstance(part, nodes.Flatten):
        return nir.Flatten(np.array(shape), *part.start_dim, *part.end_dim)
    if isinstance(part, nodes.Delay):
        return nir.Delay(np.broadcast_to(part.times(), shape).copy())
    if isinstance(part, Node):
        kind = type(part).__name__
        fields = {name: getattr(part, name) for name in _fields(type(part))}
    else:
        kind, fields = _euler_equivalent(part)
    for name, value in fields.items():
        if name == "input_shape":
            value = shape[-KINDS[kind]._RANK :]
        if name not in KINDS[kind]._STATIC:
            array = _dense(value)
            dtype = np.float32 if array.dtype.itemsize <= 4 else np.float64
            fields[name] = _finite(name, array, dtype)
        elif not isinstance(value, str):
            fields[name] = value[0] if len(value) == 1 else np.array(value)
    if isinstance(part, nodes.Linear):
        fields["weight"] = np.swapaxes(fields["weight"], -1, -2)
        output_shape = output_shape[
            -max(fields["weight"].ndim - 1, np.ndim(fields.get("bias", 0))) :
        ]
    elif isinstance(part, nodes.Conv2d):
        output_shape = part.weight.shape[:1]
    for name in KINDS[kind]._parameters():  # NIR wants each in full.
        array = fields[name]
        fields[name] = (array if name == "weight" else np.broadcast_to(array, output_shape)).copy()
    saved = getattr(nir, kind)(**fields)
    if issubclass(KINDS[kind], neurons.I):  # What could not be loaded is not saved.
        from_nir(saved, part.dt, None).stable()  # type: ignore[attr-defined]
    return saved
