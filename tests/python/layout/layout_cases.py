"""Random calls of ranvier.layout, each with the same call of NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import layout

MODES = ("constant", "reflect", "edge", "wrap", "symmetric")
NAMES = (
    "concat",
    "fill",
    "flip",
    "permute",
    "repeat",
    "roll",
    "tril",
    "triu",
    "write_slice",
    *MODES,
)
DTYPES = (
    *(np.bool_, np.int8, np.uint16, np.int32, np.int64, np.float16, jnp.bfloat16, np.float32),
    *(np.float64, np.complex64, np.complex128, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4),
    jnp.uint4,
)


def draw_shape(rng, least_rank=1, budget=600):
    rank = rng.integers(least_rank, 9 if rng.random() < 0.3 else 4)
    most = max(2, int(budget ** (1 / rank)))
    shape = rng.integers(1, most + 1, rank)
    if rng.random() < 0.12:
        shape[rng.integers(rank)] = 0
    return tuple(shape.tolist())


def random_bits(rng, shape, dtype):
    """Any bit pattern, so NaNs with payloads and negative zeros too."""
    if dtype in (np.bool_, jnp.int4, jnp.uint4):
        return rng.integers(-8, 16, shape).astype(dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(size), dtype).reshape(shape)


def whole_numbers(rng, shape, dtype=np.float32):
    """Small enough that every sum of them is exact."""
    return rng.integers(-4, 5, shape).astype(dtype)


def _write_slice(starts, dest, source):
    dest = dest.copy()
    dest[tuple(slice(at, at + n) for at, n in zip(starts, source.shape, strict=True))] = source
    return dest


def draw(name, rng, budget=600):
    """The shapes of the inputs, our function of them, and NumPy's."""
    shape = draw_shape(rng, 2 if name.startswith("tri") else 1, budget)
    rank = len(shape)
    order = tuple((rng.permutation(rank) - rank * rng.integers(2, size=rank)).tolist())
    some = None if rng.random() < 0.15 else order[: rng.integers(rank + 1)]

    def unary(ours, theirs, *args):
        return [shape], lambda x: ours(x, *args), lambda x: theirs(x, *args)

    if name in MODES:
        widths = [
            rng.integers(2 * n + 3 if rank < 4 else 2, size=2) * (n > 0 or name == "constant")
            for n in shape
        ]
        return unary(layout.pad, np.pad, np.array(widths).tolist(), name)
    if name == "concat":
        axis = order[0]
        sizes = rng.integers(5, size=rng.integers(1, 5)).tolist()
        shapes = [(*shape[: axis % rank], n, *shape[axis % rank + 1 :]) for n in sizes]
        return shapes, lambda *xs: layout.concat(xs, axis), lambda *xs: np.concatenate(xs, axis)
    if name == "fill":
        given = tuple(n if rng.random() < 0.5 else 1 for n in shape[rng.integers(rank + 1) :])
        return [given], lambda x: layout.fill(shape, x), lambda x: np.full(shape, x)
    if name == "flip":
        return unary(layout.flip, np.flip, some)
    if name == "permute":
        return unary(layout.permute, np.transpose, (some and order) or None)
    if name == "repeat":
        reps = rng.choice(4, rng.integers(1, min(rank + 1, 5) + 1), p=[0.03, 0.37, 0.3, 0.3])
        return unary(layout.repeat, np.tile, reps.tolist())
    if name == "roll":
        axes = (some and (*some, some[0])) or None
        return unary(layout.roll, np.roll, rng.integers(-99, 99, len(axes or "1")).tolist(), axes)
    if name == "write_slice":
        box = tuple(int(rng.integers(min(n, 1), n + 1)) for n in shape)
        starts = [int(rng.integers(n - m + 1)) for n, m in zip(shape, box, strict=True)]
        return (
            [shape, box],
            lambda *xs: layout.write_slice(*xs, starts),
            lambda *xs: _write_slice(starts, *xs),
        )
    k = int(rng.integers(-shape[-2] - 1, shape[-1] + 2))
    return unary(getattr(layout, name), getattr(np, name), k)


def assert_same_bits(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def transpose_by_numpy(theirs, shapes, dy):
    """Numbers the elements of the inputs, and adds each of `dy` to the one NumPy put there."""
    sizes = [math.prod(shape) for shape in shapes]
    numbers = np.split(np.arange(1, sum(sizes) + 1), np.cumsum(sizes)[:-1])
    sources = theirs(*(n.reshape(shape) for n, shape in zip(numbers, shapes, strict=True)))
    totals = np.zeros(sum(sizes) + 1, np.complex128 if np.iscomplexobj(dy) else np.float64)
    np.add.at(totals, sources.ravel(), dy.ravel().astype(totals.dtype))
    return [
        totals[n].reshape(shape).astype(dy.dtype) for n, shape in zip(numbers, shapes, strict=True)
    ]


def check_forward(name, seeds, budget=600):
    """All the seeds are one program, which saves most of the time."""
    cases = []
    for seed in seeds:
        rng = np.random.default_rng([seed, NAMES.index(name)])
        shapes, ours, theirs = draw(name, rng, budget)
        dtype = DTYPES[seed % len(DTYPES)]
        cases.append((ours, theirs, [random_bits(rng, shape, dtype) for shape in shapes]))
    program = jax.jit(lambda inputs: [case[0](*xs) for case, xs in zip(cases, inputs, strict=True)])
    for (_, theirs, xs), got in zip(cases, program([case[2] for case in cases]), strict=True):
        assert_same_bits(got, theirs(*xs))


def check_backward(name, seeds, budget=600):
    """The gradient, against the transpose of NumPy's map; and its own transpose, against NumPy."""
    cases, inputs = [], []
    for seed in seeds:
        rng = np.random.default_rng([seed, NAMES.index(name), 1])
        shapes, ours, theirs = draw(name, rng, budget)
        dtype = (np.float32, jnp.bfloat16, np.complex64, np.float16, np.float64)[seed % 5]
        xs = [whole_numbers(rng, shape, dtype) for shape in shapes]
        cases.append((shapes, ours, theirs))
        inputs.append((xs, whole_numbers(rng, theirs(*xs).shape, dtype)))

    def both(ours, xs, dy):
        dxs, again = jax.vjp(jax.vjp(ours, *xs)[1], dy)
        return dxs, again(tuple(xs))[0]

    program = jax.jit(lambda inputs: [both(c[1], *x) for c, x in zip(cases, inputs, strict=True)])
    for (shapes, _, theirs), (xs, dy), (dxs, y) in zip(cases, inputs, program(inputs), strict=True):
        assert_same_bits(y, theirs(*xs))
        for dx, want in zip(dxs, transpose_by_numpy(theirs, shapes, dy), strict=True):
            assert dx.dtype == want.dtype
            np.testing.assert_array_equal(np.asarray(dx, complex), want.astype(complex))
