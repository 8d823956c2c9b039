"""Seeded random products of every format and event form, and their dense float64 twins."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv

SIZES = [1, 2, 7, 31, 32, 33, 65]


def _compressed(cls, flipped):
    def draw(random, shape):
        major, minor = shape[::-1] if flipped else shape
        lengths = random.integers(0, random.choice([1, 4, 12]) + 1, major) * (
            random.random() > 0.08
        )
        if random.random() < 0.15:
            lengths[random.integers(major)] = 600
        indices = random.integers(minor, size=lengths.sum())
        ends = np.repeat(np.arange(major), lengths), indices
        return (indices, np.r_[0, lengths.cumsum()]), *(ends[::-1] if flipped else ends)

    return cls, draw


def _fixed(cls, flipped):
    def draw(random, shape):
        major, minor = shape[::-1] if flipped else shape
        indices = random.integers(minor, size=(major, random.choice([0, 1, 3, 5, 17])))
        ends = np.indices(indices.shape)[0], indices
        return (indices,), *(ends[::-1] if flipped else ends)

    return cls, draw


def _coordinates(random, shape):
    count = random.choice([0, 2, 40, 700])
    row, col = (random.integers(size, size=count) for size in shape)
    return (row, col), row, col


# A format is its class, and a way to draw its index arrays with each entry's row and column.
# Entries repeat, are unsorted, and leave rows or the whole matrix empty.
SPARSE_FORMATS = {
    "CSR": _compressed(rv.CSR, False),
    "CSC": _compressed(rv.CSC, True),
    "FixedNumPerPre": _fixed(rv.FixedNumPerPre, False),
    "FixedNumPerPost": _fixed(rv.FixedNumPerPost, True),
    "COO": (rv.COO, _coordinates),
}
FORMATS = {**SPARSE_FORMATS, "Dense": (rv.Dense, lambda _, shape: ((), *np.indices(shape)))}

FORMS = {
    "values": lambda x: x,
    "binary": rv.BinaryArray,
    "weighted": rv.WeightedArray,
    "packed": rv.BitPackedBinary,
    "compact": rv.CompactBinary.from_array,
    "light": rv.CompactBinary.from_array_light,
}

DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def seeds(quick, exhaustive):
    """Parametrises `seed` and `device`: a few seeds for every commit, and many for test-all."""
    cases = [pytest.param(seed, "cpu") for seed in range(quick)]
    cases += [pytest.param(seed, "gpu", marks=pytest.mark.gpu) for seed in range(quick)]
    cases += [pytest.param(s, "cpu", marks=pytest.mark.slow) for s in range(quick, exhaustive)]
    return pytest.mark.parametrize(("seed", "device"), cases)


@jax.custom_jvp
def indicator(x):
    """1 at the events, and the derivative of the identity."""
    return (x != 0).astype(x.dtype)


indicator.defjvp(lambda primals, tangents: (indicator(*primals), *tangents))


def cycle(options, index):
    return list(options)[index % len(options)]


@dataclasses.dataclass
class Case:
    """One product. Consecutive seeds run through every format with every form, on both sides."""

    seed: int
    device: str = "cpu"
    formats: dict = dataclasses.field(default_factory=lambda: FORMATS)
    shape: tuple | None = None

    def __post_init__(self):
        self.random = random = np.random.default_rng(self.seed)
        self.format = cycle(self.formats, self.seed)
        self.form = cycle(FORMS, self.seed // len(self.formats))
        self.left = (self.seed // (len(self.formats) * len(FORMS)) + self.seed) % 2 == 0
        self.dtype = jnp.dtype(
            random.choice(["float32", "float32", "float64", "float16", "bfloat16"])
        )
        self.x64 = self.dtype == np.float64 or random.random() < 0.2
        self.backend = "jax_raw" if random.random() < 0.15 else None
        self.indexed = self.format != "Dense" and random.random() < 0.3
        self.shape = self.shape or tuple(int(size) for size in random.choice(SIZES, 2))
        self.cls, draw = self.formats[self.format]
        self.arrays, self.rows, self.cols = draw(random, self.shape)
        self.shared = self.format != "Dense" and random.random() < 0.3
        self.weight_shape = cycle([(), (1,)], self.seed) if self.shared else self.rows.shape
        neurons = self.shape[0 if self.left else 1]
        batch = cycle([None, None, None, 0, 1, 3, 9, 34], random.integers(8))
        batched = (batch, neurons) if self.left else (neurons, batch)
        self.operand_shape = (neurons,) if batch is None else batched

    @contextlib.contextmanager
    def running(self):
        with jax.enable_x64(self.x64), jax.default_device(jax.devices(self.device)[0]):
            yield

    def numbers(self, *shape):
        """Multiples of 1/4, which every float type holds."""
        return self.random.integers(-4, 5, shape) / 4

    def weights(self, *lead):
        return self.numbers(*lead, *self.weight_shape)

    def operand(self, *lead):
        """Silent, sparse or fully active; -1, 0.5 and 2 are one event each."""
        shape = (*lead, *self.operand_shape)
        activity = self.random.choice([0, 0.1, 0.4, 0.4, 1])
        silent = self.random.choice([0, 0, 0, -0.0], shape)
        active = self.random.choice([0.5, 1, 2, -1], shape)
        return np.where(self.random.random(shape) < activity, active, silent)

    def matrix(self, data, arrays=None):
        arrays = self.arrays if arrays is None else arrays
        matrix = self.cls(data, *arrays, shape=self.shape, backend=self.backend)
        return matrix.build_weight_indices() if self.indexed else matrix

    def times(self, matrix, x):
        operand = FORMS[self.form](x)
        return operand @ matrix if self.left else matrix @ operand

    def product(self, data, x, arrays=None):
        return self.times(self.matrix(data, arrays), x)

    def dense(self, data):
        """The matrix as a float64 array; `data` is a NumPy or a JAX array."""
        values = data.reshape(()) if self.shared else data
        if not isinstance(data, jax.Array):
            dense = np.zeros(self.shape)
            np.add.at(dense, (self.rows, self.cols), values)
            return dense
        return jnp.zeros(self.shape, np.float64).at[self.rows, self.cols].add(values)

    def reference(self, data, x):
        if self.form not in ("values", "weighted"):
            x = (x != 0).astype(float) if isinstance(x, np.ndarray) else indicator(x)
        return x @ self.dense(data) if self.left else self.dense(data) @ x

    def cast(self, *arrays):
        return [jnp.asarray(np.asarray(array).astype(self.dtype)) for array in arrays]

    def check(self, got, want, roundings=1):
        """Sums of these numbers are exact, so only the roundings to the case's type remain."""
        for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, self.dtype)
            theirs = np.asarray(theirs)
            if roundings == 1:
                np.testing.assert_array_equal(
                    np.asarray(ours, float), theirs.astype(self.dtype).astype(float)
                )
            else:
                bound = roundings * float(jnp.finfo(self.dtype).eps) * np.abs(theirs).max(initial=1)
                np.testing.assert_allclose(np.asarray(ours, float), theirs, rtol=0, atol=bound)
