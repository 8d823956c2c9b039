"""Small uses of brainevent's interface. Pickles what each gives, or its error, to a file."""

import pickle
import sys
from pathlib import Path

import brainevent as be
import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np

D = jnp.float32([[1, 0, 2, 0], [0, 3, 0, -4], [5, 6, 0, 0]])
X, Y = jnp.float32([1, -2, 3]), jnp.float32([2, 0, -1, 4])
PRE, POST = X > 0, Y > 0
E = be.BinaryArray

FORMATS = {
    "CSR": lambda: be.CSR.fromdense(D),
    "CSC": lambda: be.CSC.fromdense(D),
    "FixedNumPerPre": lambda: be.FixedNumPerPre.fromdense(D),
    "FixedNumPerPost": lambda: be.FixedNumPerPost.fromdense(D, num_conn=2),
    "Dense": lambda: be.Dense(D),
}

USES = {
    "fields": lambda W: (W.data, W.shape, W.size, W.ndim, len(W)),
    "values": lambda W: (X @ W, W @ Y),
    "integers": lambda W: X.astype(int) @ W,
    "numpy": lambda W: np.asarray(X) @ W,
    "batches": lambda W: (D.T @ W, W @ D.T),
    "events": lambda W: (E(PRE) @ W, W @ E(POST)),
    "event batches": lambda W: (E(D.T > 0) @ W, W @ E(D.T > 0)),
    "graded events": lambda W: E(jnp.abs(X)) @ W,
    "negative events": lambda W: E(X) @ W,
    "weighted events": lambda W: be.WeightedArray(X) @ W,
    "packed events": lambda W: E(PRE).bitpack() @ W,
    "units": lambda W: (X * u.mV) @ W.apply(lambda data: data * u.mS),
    "transpose": lambda W: W.T,
    "scaling": lambda W: (2 * W, W / 2, -W, abs(W)),
    "plus scalar": lambda W: W + 1,
    "plus dense": lambda W: W + D,
    "plus itself": lambda W: W + W,
    "times dense": lambda W: W * D,
    "times itself": lambda W: W * W,
    "sum": lambda W: W.sum(),
    "conversions": lambda W: (W.tocsr(), W.tocsc(), W.tocoo().todense()),
    "row": lambda W: W[-1],
    "rows": lambda W: (W[[2, 0]], W[1:]),
    "element": lambda W: W[1, 2],
    "slice_rows": lambda W: W.slice_rows([2, 0]),
    "dt2t": lambda W: (W.dt2t(X, W.data), W.dt2t_transposed(Y, W.data)),
    "diag_add": lambda W: W.diag_add(X),
    "plasticity": lambda W: (W.update_on_pre(PRE, Y, -1, 4), W.update_on_post(X, POST)),
    "gradient": lambda W: jax.grad(lambda w, x: (E(x) @ W.with_data(w)) @ Y, (0, 1))(
        W.data, jnp.float32([2, 0, 0.5])
    ),
    "gradient by matrix": lambda W: jax.grad(lambda W: X @ W @ Y)(W).data,
    "tree_map": lambda W: jax.tree.map(lambda leaf: leaf * 0.5, W),
    "jit": lambda W: jax.jit(lambda W, x: E(x) @ W)(W, PRE),
    "vmap": lambda W: jax.vmap(lambda x: E(x) @ W)(D.T > 0),
}


def plain(value):
    """Nested tuples of names and NumPy arrays."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, u.Quantity):
        return str(value.unit), plain(value.mantissa)
    if hasattr(value, "todense"):
        return type(value).__name__, plain(value.todense())
    return np.asarray(value).dtype.name, np.asarray(value).tolist()


if __name__ == "__main__":
    results = {}
    for name, make in FORMATS.items():
        for use, function in USES.items():
            try:
                results[name, use] = plain(function(make()))
            except Exception as error:
                results[name, use] = f"{type(error).__name__}: {error}"
    library = be.CSR.__module__.partition(".")[0]
    Path(sys.argv[1]).write_bytes(pickle.dumps((library, results)))
