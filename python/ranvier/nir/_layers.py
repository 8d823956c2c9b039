"""The usual shapes of a network."""

import itertools
from typing import Any

import numpy as np

from ranvier.nir._assembly import is_matrix
from ranvier.nir._network import Network


def sequential(*layers: Any, **options: Any) -> Network:
    """A network in which each layer feeds the next. They are named "0", "1" and so on.

    Args:
        layers: matrices of `(pre, post)`, parts of `ranvier.models`, `recurrent` layers, or any
            other node that `Network` takes.
        options: `dt`, `input_shape` and `surrogate`, as for `Network`.
    """
    nodes = {str(place): layer for place, layer in enumerate(layers)}
    return Network(nodes, itertools.pairwise(["input", *nodes, "output"]), **options)


def recurrent(neurons: Any, weights: Any, **options: Any) -> Network:
    """A layer whose spikes come back to it through `weights` in the next step.

    Args:
        neurons: such as a `models.LIF`. Their node is named "neurons".
        weights: a square matrix of `(pre, post)`, or a node such as `nir.Affine`. Its node is
            named "feedback".
        options: `dt`, `input_shape` and `surrogate`, as for `Network`.
    """
    if is_matrix(weights):
        options.setdefault("input_shape", np.shape(weights)[:-1])
    elif hasattr(weights, "input_type"):
        options.setdefault("input_shape", weights.input_type.get("input"))
    path = ["input", "neurons", "feedback", "neurons", "output"]
    return Network({"neurons": neurons, "feedback": weights}, itertools.pairwise(path), **options)
