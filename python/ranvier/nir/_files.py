"""Loading and saving."""

import collections
import io
import math
import os
from typing import Any

import jax
import numpy as np

from ranvier._io.errors import PathLike, Refusal, naming, shown
from ranvier._io.writing import replacing
from ranvier._runtime.arguments import is_traced, whole
from ranvier._runtime.packages import require
from ranvier.nir._assembly import at_node, is_graph
from ranvier.nir._hdf5 import Reader
from ranvier.nir._layers import sequential
from ranvier.nir._network import SURROGATE, Network, checked_options
from ranvier.nir._translation import to_nir


def _network(graph: Any, dt: float, surrogate: Any, max_values: int) -> Network:
    if not is_graph(graph):  # `nir.write` also takes one node.
        network = sequential(graph, dt=dt, surrogate=surrogate)
    elif lacking := {"input", "output"} & {x for edge in graph.edges for x in edge} - {
        *graph.nodes
    }:
        raise ValueError(f"an edge names {min(lacking)!r}, which is no node.")
    else:
        network = Network(graph.nodes, graph.edges, dt=dt, surrogate=surrogate)
    sizes = {
        name: math.prod(output) + network.nodes[name].extra_values(shape)
        for name, _, shape, output in network._stages
    }
    if (total := sum(sizes.values())) > max_values:
        largest = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"a trial needs {total:,} values, most of them in {shown(largest)}. "
            "If that is a delay, check that dt has its unit. Otherwise raise max_values=."
        )
    return network


def load(source: Any, dt: float, *, surrogate: Any = SURROGATE, max_values: int = 2**27) -> Network:
    """The network in a NIR file, stepped by forward Euler.

    It may have every node of NIR 1.0, cycles and subgraphs. Parameters take JAX's default float
    type, and delays are rounded to whole steps. Metadata is not read. No link to another file is
    followed, and nothing is unpickled.

    Args:
        source: a path, or a `nir.NIRGraph`.
        dt: the length of a step, in the unit of the file's times. A file does not hold it, so pass
            the one that the network was exported with. No time constant may be shorter.
        surrogate: gives the spikes their derivative, as for `models.LIF`. With None they are
            booleans, which are faster and have no derivative.
        max_values: the most numbers that the file may hold, and that the outputs and delays of one
            trial may need. Other limits are 4,096 nodes, 65,536 edges and 32 levels of subgraphs.

    Raises:
        FileFormatError: the file is damaged or too large, or has a node that is unknown or invalid.
        ValueError: `dt` is not above 0, or is longer than a time constant.
    """
    nir, dt = require("nir"), checked_options(dt, surrogate)
    max_values = whole("nir.load", "max_values", max_values, 1, 2**62)
    if isinstance(source, nir.NIRNode):
        network = _network(source, dt, surrogate, max_values)
    elif isinstance(source, str | os.PathLike):
        with naming(source):
            graph = Reader(max_values).read(source)
            try:
                network = _network(graph, dt, surrogate, max_values)
            except (TypeError, ValueError) as error:
                raise Refusal(str(error)) from None
    else:
        raise TypeError(f"nir.load: got a {type(source).__name__}; expected a path or a NIRGraph.")
    network._check_stable()
    return network


def to_graph(network: Network) -> Any:
    """The `nir.NIRGraph` that `save` writes, for a library that takes one as it is."""
    nir, nodes = require("nir"), {}
    if not isinstance(network, Network):
        raise TypeError(
            f"got a {type(network).__name__}; expected a Network, as from load or sequential."
        )
    if is_traced(*jax.tree.leaves(network)):
        raise TypeError("the network is traced. Save it outside jit, grad and vmap.")
    edges = [*(counts := collections.Counter(network.edges))]
    for name, _, shape, output_shape in network._stages:
        with at_node(name):
            nodes[name] = to_nir(network.nodes[name], shape, output_shape)
    shapes = {stage.name: stage.output_shape for stage in network._stages}
    for (a, b), copies in counts.items():
        if copies > 1:  # NIR has no repeated edges.
            name = f"{a} to {b}"
            while name in nodes:
                name += "'"
            nodes[name] = nir.Scale(np.full(shapes[a], copies - 1, np.float32))
            edges += [(a, name), (name, b)]
    # Its check miscounts the shapes of convolutions with groups, or windows that are not square.
    return nir.NIRGraph(nodes, edges, type_check=False)


def save(path: PathLike, network: Network) -> None:
    """Writes a network as a NIR file. A failure leaves the old file whole.

    Loaded with the same `dt`, the file gives the same output but for rounding. For that, the parts
    of `ranvier.models` that solve their equations exactly get the constants with which forward
    Euler takes the same step. Subgraphs are written flat, and matrices dense.

    Raises:
        ValueError: a parameter is invalid, or NIR cannot express a part. It has `LIF` and
            `CurrentLIF` without `refractory` or `subtract`, `LeakyReadout` and `Exponential`.
    """
    graph, buffer = to_graph(network), io.BytesIO()
    require("nir").write(buffer, graph)  # HDF5 reads back what it writes.
    with replacing(path) as file:
        file.write(buffer.getbuffer())
