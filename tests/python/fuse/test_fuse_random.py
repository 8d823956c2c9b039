"""Seeded random steps agree with `lax.scan` in every bit.

Floats hold small whole numbers, so that neither the order of a sum nor contraction can matter.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, check, fused_scan, seeds
from jax import lax

import ranvier as rv

DTYPES = [np.float32, np.float32, np.int32, np.int8, np.uint32, np.bool_]
SHAPES = [(), (1,), (5,), (70,), (70,), (3, 70), (70, 3), (4, 5), (2, 3, 5), (300,)]


class Step:
    """Draws operations on a growing pool of values. It draws the same whenever it is traced."""

    def __init__(self, seed, values):
        self.random, self.pool = np.random.default_rng(seed), list(values)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def below(self, bound):
        return int(self.random.integers(bound))

    def any(self):
        return self.pick(self.pool[-4:] if self.below(2) else self.pool)

    def like(self, shape, dtype):
        same = [x for x in self.pool if x.shape == tuple(shape)]
        x = self.pick(same) if same and self.below(5) else jnp.resize(self.any(), tuple(shape))
        return x.astype(dtype) if dtype != np.float32 else x.astype(np.int8).astype(dtype)

    def index(self, shape, size):
        """Sometimes outside on either side."""
        return self.like(shape, np.int32) % (2 * size + 3) - size // 2 - 1

    def elementwise(self, x):
        y = self.like(self.pick([x.shape, x.shape, (), x.shape[-1:]]), x.dtype)
        choices = [jnp.add, jnp.multiply, jnp.maximum, jnp.minimum, jnp.less, jnp.equal]
        if x.dtype != bool:
            choices += [jnp.subtract, lambda a, b: a + 3, lambda a, b: jnp.where(a > b, a, -b)]
        if x.dtype != np.float32:
            choices += [jnp.bitwise_xor]
        if jnp.issubdtype(x.dtype, jnp.integer):
            choices += [jnp.floor_divide, jnp.remainder, jnp.right_shift]
        return self.pick(choices)(x, y)

    def move(self, x):
        axis = self.below(x.ndim)
        size = x.shape[axis]
        widths = [
            (self.below(4) - (n > 2), self.below(3) - (n > 2), self.below(2)) for n in x.shape
        ]
        return self.pick(
            [
                lambda: jnp.flip(x, axis),
                lambda: jnp.transpose(x, self.random.permutation(x.ndim)),
                lambda: jnp.roll(x, self.below(5), axis),
                lambda: lax.slice_in_dim(x, self.below(size), size, 1 + self.below(2), axis),
                lambda: jnp.concatenate([x, self.like(x.shape, x.dtype)], axis),
                lambda: jnp.stack([self.like(x.shape, x.dtype), x], axis),
                lambda: jnp.split(x, [size // 2], axis)[1],
                lambda: jnp.tile(x, 2),
                lambda: lax.pad(x, self.like((), x.dtype), widths),
            ]
        )()

    def fold(self, x):
        axes = tuple(k for k in range(x.ndim) if self.below(3))
        if self.below(4) == 0:
            return self.pick([jnp.argmax, jnp.argmin])(x, self.below(x.ndim))
        return self.pick([jnp.sum, jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all])(x, axes)

    def window(self, x):
        sizes = [self.pick([1, n, 1 + self.below(n)]) for n in x.shape]
        starts = [self.index((), n) for n in x.shape]
        if self.below(2):
            return lax.dynamic_slice(x, starts, sizes)
        return lax.dynamic_update_slice(x, self.like(sizes, x.dtype), starts)

    def indexed(self, x):
        axis = self.below(x.ndim)
        index = self.index(self.pick([(), (5,), (4, 5)]), x.shape[axis])
        at = x.at[(slice(None),) * axis + (index,)]
        mode = self.pick(["clip", "fill"])
        found = at.get(mode=mode, fill_value=1)
        if self.below(2):
            return found
        changes = [at.max, at.min] + [at.add] * (x.dtype != bool) + [at.set] * 3 * (index.ndim == 0)
        return self.pick(changes)(self.like(found.shape, x.dtype), mode=mode)

    def product(self, x):
        rows, cols = x.shape[-1], self.pick([5, 70, 300])
        weights = self.like(self.pick([(), (rows, 3)]), np.float32)
        targets = self.random.integers(cols, size=(rows, 3), dtype=np.int32)
        matrix = rv.FixedNumPerPre((weights, targets), shape=(rows, cols))
        x = x.reshape(-1, rows) if x.ndim > 2 else x
        if self.below(4) == 0:
            return x.astype(np.int8).astype(np.float32) @ self.like((rows, 5), np.float32)
        if self.below(4) == 0:
            return matrix @ self.like((cols,), np.float32)
        return rv.BinaryArray(x) @ matrix

    def grow(self):
        x = self.any()
        kinds = [self.move, self.fold, self.window, self.window, self.indexed, self.product]
        y = self.pick([self.elementwise] * 4 + kinds * (x.ndim > 0))(x)
        if y.dtype == np.float32 and self.below(8):
            y = jnp.clip(y, -100, 100)
        elif y.dtype == np.float32:
            self.pool.append(y > 0)
            y = y.astype(np.int8)
        if 0 < y.size < 5000:
            self.pool.append(y)

    def next_carry(self, old):
        same = [x for x in self.pool if (x.shape, x.dtype) == (old.shape, old.dtype)]
        return self.pick(same[-3:] + same) if self.below(4) else self.like(old.shape, old.dtype)


def random_loop(seed, batch=()):
    """A step that takes its constants first, and its constants, first carry and xs."""
    random = np.random.default_rng(seed)
    shapes = [SHAPES[k] for k in random.integers(len(SHAPES), size=3)]

    def arrays(count, lead):
        drawn = [random.integers(-9, 10, lead + shapes[random.integers(3)]) for _ in range(count)]
        return [jnp.asarray(x).astype(DTYPES[random.integers(len(DTYPES))]) for x in drawn]

    def step(constants, carry, x):
        drawing = Step(seed, [*constants, *x, *carry])
        for _ in range(4 + drawing.below(16)):
            drawing.grow()
        outputs = [drawing.any() for _ in range(drawing.below(4))]
        return [drawing.next_carry(old) for old in carry], outputs

    return step, arrays(2, ()), arrays(5, batch), arrays(2, (5,))


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_random_step(seed):
    step, constants, init, xs = random_loop(seed)
    check(lambda carry, x: step(constants, carry, x), init, xs, reverse=seed % 4 == 0)


@pytest.mark.parametrize("seed", seeds(3, 60))
def test_random_step_under_vmap(seed):
    step, constants, init, xs = random_loop(1000 + seed, batch=(3,))

    def run(scan):
        return jax.vmap(lambda first: scan(lambda c, x: step(constants, c, x), first, xs))(init)

    assert_same(run(fused_scan), run(lax.scan))
