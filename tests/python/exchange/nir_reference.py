"""NIR's equations in float64 NumPy, for one trial, and graphs to try them on."""

import itertools
from pathlib import Path

import nir
import numpy as np
import pytest

DATA = Path(__file__).parents[3].parent / "shared/data/nir"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the NIR paper's files")


def graph(edges, **nodes):
    """`edges` is such as "a>b b>c", or "a>b>c"."""
    pairs = [pair for path in edges.split() for pair in itertools.pairwise(path.split(">"))]
    return nir.NIRGraph(nodes, pairs, type_check=False)


def chain(shape, *layers):
    nodes = {f"n{i}": layer for i, layer in enumerate(layers)}
    ends = {"input": nir.Input(np.array(shape)), "output": nir.Output(None)}
    return graph(">".join(["input", *nodes, "output"]), **nodes, **ends)


def windows(x, kernel, stride, padding, dilation):
    """For each place in the window, its index and the values under it."""
    rank = len(kernel)
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = dilation * (np.array(kernel) - 1)
    if isinstance(padding, str):
        margins = [(r // 2, r - r // 2) if padding == "same" else (0, 0) for r in reach]
    else:
        margins = [(p, p) for p in np.broadcast_to(padding, rank)]
    x = np.pad(x, [(0, 0), *margins])
    for at in np.ndindex(*kernel):
        each = zip(np.array(at) * dilation, np.array(x.shape[1:]) - reach, stride, strict=True)
        yield at, x[(slice(None), *(slice(a, a + n, s) for a, n, s in each))]


def convolved(node, x):
    total, weight = 0, node.weight.astype(float)
    for at, values in windows(x, weight.shape[2:], node.stride, node.padding, node.dilation):
        pairs = zip(
            np.split(weight[..., *at], node.groups), np.split(values, node.groups), strict=True
        )
        total += np.concatenate([np.tensordot(w, v, 1) for w, v in pairs])
    return (total.T + node.bias).T


def advance(node, memory, x, dt):
    kind = type(node).__name__
    if kind in ("Input", "Output", "Identity"):
        return x
    if kind in ("Linear", "Affine"):
        return (node.weight @ x[..., None])[..., 0] + getattr(node, "bias", 0)
    if kind == "Scale":
        return node.scale * x
    if kind == "Threshold":
        return 1.0 * (x > node.threshold)
    if kind == "Flatten":
        return x.reshape(*x.shape[: node.start_dim], -1, *x.shape[node.end_dim % x.ndim + 1 :])
    if "Conv" in kind:
        return convolved(node, x)
    if "Pool" in kind:
        values = [v for _, v in windows(x, node.kernel_size, node.stride, node.padding, 1)]
        return np.sum(values, 0) if kind == "SumPool2d" else np.mean(values, 0)
    if kind == "Delay":
        (past := memory.setdefault("past", [])).append(x)
        ago = np.rint(node.delay / dt).astype(int)
        found = [past[-1 - n][at] if n < len(past) else 0 for at, n in np.ndenumerate(ago)]
        return np.reshape(found, x.shape)
    if "Cuba" in kind:
        i = memory.get("i", 0)
        x = memory["i"] = i + (node.w_in * x - i) * dt / node.tau_syn
    if kind in ("I", "IF"):
        v = memory.get("v", 0) + node.r * x * dt
    else:
        v, tau = memory.get("v", node.v_leak), node.tau_mem if "Cuba" in kind else node.tau
        v = v + (node.v_leak - v + node.r * x) * dt / tau
    if not kind.endswith("F"):
        memory["v"] = v
        return v
    memory["v"] = np.where(v > node.v_threshold, node.v_reset, v)
    return 1.0 * (v > node.v_threshold)


def simulate(flat, inputs, dt, late=()):
    """Every node's outputs. The edges in `late` bring the previous step's value."""
    inputs = inputs if isinstance(inputs, dict) else {"input": inputs}
    memory, outputs = ({name: kind() for name in flat.nodes} for kind in (dict, list))

    def value(name, t):
        if len(outputs[name]) <= t:
            x = inputs[name][t].astype(float) if name in inputs else 0
            for a, b in flat.edges:
                if b == name and (when := t - ((a, b) in late)) >= 0:
                    x = x + value(a, when)
            outputs[name].append(advance(flat.nodes[name], memory[name], x, dt))
        return outputs[name][t]

    for t, name in itertools.product(range(len(next(iter(inputs.values())))), flat.nodes):
        value(name, t)
    return {name: np.array(values) for name, values in outputs.items()}
