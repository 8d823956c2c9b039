"""Seeded random steps, for the tests and for tests/fuzz/loops.py.

Floats hold small whole numbers, so that neither the order of a sum nor contraction can matter.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ranvier as rv
from ranvier import simulation

DTYPES = [np.float32, np.float32, np.float32, np.int32, np.int8, np.uint32, np.bool_]
WIDE_DTYPES = [np.float64, np.float64, np.int64, np.uint64]
HALVES = [jnp.float16, jnp.bfloat16]
SHAPES = [(), (1,), (5,), (70,), (70,), (3, 70), (70, 3), (4, 5), (2, 3, 5), (300,), (33,), (17, 2)]
# Enough for threads on the CPU, and no multiple of a vector or of a thread's block.
LARGE_SHAPES = [(140_003,), (140_003,), (3, 47_017), (47_017, 3), (2053,)]
MOST_ELEMENTS, MOST_LARGE_ELEMENTS = 5000, 450_000


def is_float(x):
    return x.dtype in (np.float32, np.float64)


def random_convolution(random):
    """A function of an array and a kernel, and their shapes."""
    rank, groups = random.integers(1, 3), int(random.choice([1, 1, 2, 9]))
    by_batch = groups > 1 and random.integers(3) == 0
    features, batch = int(random.choice([1, 3, 8])), int(random.integers(1, 4))
    x = [batch * groups, features] if by_batch else [batch, features * groups]
    kernel = [int(random.choice([1, 5, 16])) * groups, features]
    x, kernel = [*x, *random.integers(5, 12, rank)], [*kernel, *random.integers(1, 4, rank)]
    orders = [tuple(map(int, random.permutation(rank + 2))) for _ in range(3)]
    steps, *dilations = random.choice([1, 1, 2], (3, rank)).tolist()
    padding = random.integers(-1, 3, (rank, 2)).tolist()
    options = (
        *dilations,
        lax.ConvDimensionNumbers(*orders),
        *((1, groups) if by_batch else (groups, 1)),
    )
    shapes = [
        tuple(map(int, np.take(*own)))
        for own in zip((x, kernel), map(np.argsort, orders[:2]), strict=True)
    ]
    return lambda x, w: lax.conv_general_dilated(x, w, steps, padding, *options), *shapes


def random_pooling(random, shape, is_dilated):
    """A function of a float32 array. No window lies in the padding alone, unless it is dilated."""
    window = [int(random.integers(1, min(n, 4) + 1)) for n in shape]
    steps = window if random.integers(2) else random.integers(1, 4, len(shape)).tolist()
    padding = [random.integers(min(n, 2), size=2).tolist() for n in window]
    dilations = random.integers(1, 3, (2, len(shape))).tolist() if is_dilated else ()
    start, fold = [(0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)][random.integers(3)]
    return lambda x: lax.reduce_window(
        x, np.float32(start), fold, window, steps, padding, *dilations
    )


class Step:
    """Draws operations on a growing pool of values. It draws the same whenever it is traced."""

    def __init__(self, seed, others, carries, most, beyond=None):
        self.beyond = beyond
        self.random, self.pool, self.most = np.random.default_rng(seed), [*others, *carries], most
        # The carries, after the products that have changed them in place.
        self.carries, self.updated = carries, list(carries)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def below(self, bound):
        return int(self.random.integers(bound))

    def any(self):
        return self.pick(self.pool[-4:] if self.below(2) else self.pool)

    def like(self, shape, dtype):
        same = [x for x in self.pool if x.shape == tuple(shape)]
        x = self.pick(same) if same and self.below(5) else jnp.resize(self.any(), tuple(shape))
        return (x.astype(np.int8) if jnp.issubdtype(dtype, jnp.floating) else x).astype(dtype)

    def small(self, shape, dtype):
        return (self.like(shape, np.int8) & 3).astype(dtype) - 1

    def events(self, x):
        """Flags, or numbers of either sign, with perhaps NaN and infinity among them."""
        if self.below(2):
            return x if x.dtype == bool else x > 2
        if self.below(2):
            return x
        odd = self.pick([np.nan, -np.inf, -0.0, -0.5])
        return jnp.where(x > 2, odd, x.astype(np.float32)).astype(self.pick([np.float32, *HALVES]))

    def spikes(self, size):
        return self.events(self.like((size,), self.pick([np.int8, np.bool_, np.float32])))

    def index(self, shape, size):
        """Sometimes outside on either side."""
        return lax.rem(self.like(shape, np.int32), np.int32(size + size // 2 + 2))

    def elementwise(self, x):
        y = self.like(self.pick([x.shape, x.shape, (), x.shape[-1:]]), x.dtype)
        choices = [jnp.add, jnp.multiply, jnp.maximum, jnp.minimum, jnp.less, jnp.equal]
        if x.dtype != bool:
            choices += [jnp.subtract, lambda a, b: a + 3, lambda a, b: jnp.where(a > b, a, -b)]
        if not is_float(x):
            choices += [jnp.bitwise_xor]
        if jnp.issubdtype(x.dtype, jnp.integer):
            choices += [jnp.floor_divide, jnp.remainder, jnp.right_shift]
        return self.pick(choices)(x, y)

    def narrow(self, x):
        """Rounds numbers of every size to a 16-bit float, and shows the bits."""
        wide = [np.int64, np.uint64, np.float64] * jax.enable_x64.value
        source = self.pick([np.bool_, np.int8, np.uint16, np.int32, np.uint32, np.float32, *wide])
        y = x.astype(np.int32).astype(source)
        if source != np.bool_:
            bits = 8 * y.dtype.itemsize
            sizes = (-40, 30) if is_float(y) else (0, bits - 1)
            y *= source(2.0 ** self.random.uniform(*sizes))
        y = y.astype(self.pick(HALVES))
        y = y if self.below(3) else y.astype(self.pick(HALVES))
        return y if self.below(2) else lax.bitcast_convert_type(y, np.int16)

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
        x = jnp.clip(x, -9, 9) if is_float(x) and x.size > MOST_ELEMENTS else x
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
        if self.below(2) or x.dtype in HALVES:
            return found
        changes = [at.max, at.min] + [at.add] * (x.dtype != bool) + [at.set] * 3 * (index.ndim == 0)
        return self.pick(changes)(self.like(found.shape, x.dtype), mode=mode)

    def targets(self, rows, cols, fan_out=3):
        return self.random.integers(cols, size=(rows, fan_out), dtype=np.int32)

    def offsets(self, rows, entries):
        """Of rows of any length."""
        inner = np.sort(self.random.integers(entries + 1, size=rows - 1))
        return np.r_[0, inner, entries].astype(np.int32)

    def product(self, x):
        x = x.reshape(-1, x.shape[-1]) if x.ndim > 2 else x
        rows = x.shape[-1]
        cols = self.pick([5, 70, 300]) if x.size <= MOST_ELEMENTS else rows + self.below(3)
        dtype = np.float64 if x.dtype == np.float64 else np.float32
        if self.below(5) == 0 and rows <= 300:
            dense = self.like((rows, 5), dtype)
            left = rv.BinaryArray(self.events(x))
            return (left if self.below(2) else x.astype(np.int8).astype(dtype)) @ dense
        weights, targets = self.like(self.pick([(), (rows, 3)]), dtype), self.targets(rows, cols)
        matrix = rv.FixedNumPerPre((weights, targets), shape=(rows, cols))
        if self.below(3) == 0:
            weights = weights.ravel() if weights.ndim else weights
            arrays = weights, targets.ravel(), self.offsets(rows, targets.size)
            matrix = rv.CSR(arrays, shape=(rows, cols))
        if self.below(4) == 0:
            return matrix @ self.like((cols,), dtype)
        return self.pick([rv.BinaryArray] * 3 + [rv.BitPackedBinary])(self.events(x)) @ matrix

    def pack(self, x):
        return rv.bitpack(self.events(x), self.below(x.ndim))

    def in_place(self, change, suits):
        """Applies `change` to a carry, if one suits it."""
        places = [k for k, x in enumerate(self.updated) if is_float(x) and suits(x)]
        if not places:
            return self.any()
        k = self.pick(places)
        self.updated[k] = change(self.updated[k])
        return self.updated[k]

    def learn(self, weights):
        """One to three updates, mostly with the same bounds. Those may change from step to step."""
        rows, cols = len(weights), self.pick([5, 70])
        if weights.ndim == 1:
            rows = max(rows // 4, 1)
            pre, post = self.targets(weights.size, rows, 1), self.targets(weights.size, cols, 1)
            pre, post, offsets = pre.ravel(), post.ravel(), self.offsets(rows, weights.size)
            matrix = rv.CSR((weights, post, offsets), shape=(rows, cols))
            matrix = matrix.build_weight_indices() if self.below(2) else matrix
            if self.below(3) == 0:
                matrix = rv.COO((weights, pre, post), shape=(rows, cols))
        elif self.below(2):
            matrix, cols = rv.Dense(weights), weights.shape[1]
        else:
            arrays = weights, self.targets(rows, cols, weights.shape[1])
            matrix = rv.FixedNumPerPre(arrays, shape=(rows, cols))
        usual = self.pick([(-3, 4), (None, 2), (-2, self.small((), weights.dtype) * 3)])
        for _ in range(1 + self.below(3)):
            bounds = usual if self.below(5) else self.pick([(), (-5, 1)])
            matrix = matrix.with_data(weights)
            if self.below(2):
                update, sides = matrix.update_on_pre, (rows, cols)
            else:
                update, sides = matrix.update_on_post, (cols, rows)
            operands = self.spikes(sides[0]), self.small(sides[1:], weights.dtype)
            if isinstance(matrix, rv.COO):
                weights = update(rv.BinaryArray(operands[0]), operands[1], *bounds)
            else:
                order = 1 if update == matrix.update_on_pre else -1
                weights = update(*operands[::order], *bounds).data
        return weights

    def deliver(self, ring):
        """Clears the slot of a step, and sends spikes to later ones."""
        (slots, cols), rows = ring.shape, self.pick([5, 70])
        targets, t = self.targets(rows, cols).ravel(), self.like((), np.int32) & 63
        delays = self.random.integers(1, slots, targets.size, dtype=np.int32)
        arrays = self.small(self.pick([(), targets.shape]), ring.dtype), targets
        matrix = rv.CSR((*arrays, self.offsets(rows, targets.size)), shape=(rows, cols))
        self.pool.append(jnp.clip(ring[t % slots], -100, 100))
        return matrix.delay_deliver(ring.at[t % slots].set(0), self.spikes(rows), delays, t)

    def enqueue(self, ring):
        """A traced delay, which the loop must check."""
        queue = simulation.Queue.empty(ring.shape[1:], len(ring), ring.dtype)
        head, delay = (lax.rem(self.like((), np.int32) & 63, np.int32(len(ring))) for _ in "ab")
        queue = dataclasses.replace(queue, ring=ring, head=head)
        queue, due = queue.add(self.small(ring.shape[1:], ring.dtype), delay + 1).pop()
        self.pool.append(jnp.clip(due, -100, 100))
        return queue.ring

    def noise(self, x):
        """A traced mean, which the loop must check."""
        mean = (x.astype(np.int8) & 3).astype(np.float32).ravel()
        return simulation.poisson(7, simulation.Clock.at(3), mean.size, mean, at_most=3)

    def plasticity(self, _):
        return self.in_place(self.learn, lambda x: x.ndim in (1, 2))

    def delays(self, _):
        change = self.pick([self.deliver, self.enqueue])
        return self.in_place(change, lambda x: x.ndim == 2 and len(x) > 1)

    def draw(self, x):
        key = jax.random.fold_in(jax.random.key(self.below(9)), self.like((), np.int32))
        keys = jax.random.split(key, 3)
        key = self.pick([key, keys[self.below(3)], keys[self.like((), np.uint8) % 3]])
        choices = [
            lambda: jax.random.bits(key, x.shape, self.pick([np.uint8, np.uint32])),
            lambda: jnp.floor(jax.random.uniform(key, x.shape, np.float32) * 16),
            lambda: jax.random.bernoulli(key, (x.astype(np.int8) & 3).astype(np.float32) / 4),
            lambda: jax.random.randint(key, x.shape, -3, self.like((), np.int8), np.int32),
            lambda: jax.random.normal(key, x.shape, np.float32) > 0,
            lambda: jax.random.exponential(key, x.shape, np.float32) < 1 / 1024,
        ]
        means = (x.astype(np.int8) & 3).astype(np.float32).ravel()[:70]
        return self.pick(
            choices + [lambda: jax.random.poisson(key, means)] * (self.beyond == "cpu")
        )()

    def look_up(self, x):
        knots = np.arange(-8, 9, 2, dtype=np.float32)
        if self.below(2):
            return jnp.searchsorted(knots, x.astype(np.float32), self.pick(["left", "right"]))
        return jnp.interp(x.astype(np.int8), knots, self.small(knots.shape, np.float32) * 2).astype(
            np.float32
        )

    def slide(self, x):
        if self.below(2):
            return random_pooling(self.random, x.shape, False)(x.astype(np.int8).astype(np.float32))
        function, *shapes = random_convolution(self.random)
        return function(*(self.small(shape, np.float32) for shape in shapes))

    def order(self, x):
        axis = self.below(x.ndim)
        running = self.pick([lax.cummax, lax.cummin, lax.cumsum])
        return self.pick(
            [
                lambda: jnp.sort(x, axis),
                lambda: jnp.argsort(x, axis, descending=bool(self.below(2))),
                lambda: lax.top_k(x.astype(np.int32), 1 + self.below(x.shape[-1]))[self.below(2)],
                lambda: running(self.small(x.shape, np.float32), axis, bool(self.below(2))),
            ]
        )()

    def solve(self, x):
        """With ones on the diagonal and zeros above it, every number on the way is whole."""
        lower, right = (self.small(x.shape, np.float32) % 2 for _ in "ab")
        ones = jnp.ones_like(lower)
        return lax.linalg.tridiagonal_solve(lower, ones, ones - 1, right[..., None])[..., 0]

    def control(self, x):
        """Its bodies use the step's other values."""
        y, index = self.like(x.shape, x.dtype), self.index((), 3)
        bodies = [lambda x: jnp.maximum(x, y), lambda x: jnp.flip(x), lambda x: x, lambda _: y]
        first, second = self.pick(bodies), self.pick(bodies)
        return self.pick(
            [
                lambda: lax.switch(index, [first, second, self.pick(bodies)], x),
                lambda: lax.fori_loop(0, index, lambda _, x: first(second(x)), x),
                lambda: lax.scan(lambda x, _: (first(x), second(x)), x, length=2)[self.below(2)],
            ]
        )()

    def share(self, x):
        """An array that no step changes is read with `x`, and only then updated."""
        fixed = jnp.arange(x.size, dtype=np.int8).reshape(x.shape) + self.below(3)
        self.pool.append(fixed + x.astype(np.int8))
        return fixed.at[0].set(7)

    def grow(self):
        x = self.any()
        moves = [self.move, self.window, self.window, self.indexed]
        rare = self.pick([self.pack] * 3 + [self.noise])
        others = [self.fold, self.product, self.pick([rare, self.plasticity]), self.delays]
        kinds = [self.elementwise] * 4 + [self.narrow] + (moves + others) * (x.ndim > 0)
        if self.beyond and self.below(2) and x.size <= MOST_ELEMENTS:
            kinds = [self.draw, self.look_up] + [self.slide, self.share] * (x.ndim > 0)
            on_cpu = [self.control] + [self.order, self.order, self.solve] * (x.ndim > 0)
            kinds += on_cpu * (self.beyond == "cpu")
        kind = self.pick(kinds)
        y = kind(x.astype(np.int8) if x.dtype in HALVES and kind not in moves else x)
        if is_float(y) and self.below(8):
            y = jnp.clip(y, -100, 100)
        elif is_float(y):
            self.pool.append(y > 0)
            y = y.astype(np.int8)
        if 0 < y.size < self.most:
            self.pool.append(y)

    def next_carry(self, k):
        old = self.carries[k]
        if self.updated[k] is not old and self.below(4):
            return self.updated[k]
        same = [x for x in self.pool if (x.shape, x.dtype) == (old.shape, old.dtype)]
        return self.pick(same[-3:] + same) if self.below(4) else self.like(old.shape, old.dtype)


def random_shapes(seed, is_large=False):
    choices = LARGE_SHAPES if is_large else SHAPES
    return [choices[k] for k in np.random.default_rng([seed, 1]).integers(len(choices), size=3)]


def random_loop(seed, batch=(), steps=5, shapes=None, operations=19, beyond=None):
    """A step that takes its constants first, and its constants, first carry and xs.

    `beyond` is "cpu" or "gpu", for the random numbers, tables, windows, routines and control flow
    which that device fuses.
    """
    random, shapes = np.random.default_rng(seed), shapes or random_shapes(seed)
    most = MOST_ELEMENTS if shapes[0] in SHAPES else MOST_LARGE_ELEMENTS
    dtypes = DTYPES + WIDE_DTYPES * jax.enable_x64.value

    def arrays(count, lead):
        drawn = [random.integers(-9, 10, lead + shapes[random.integers(3)]) for _ in range(count)]
        return [jax.device_put(x.astype(dtypes[random.integers(len(dtypes))])) for x in drawn]

    def step(constants, carry, x):
        drawing = Step(seed, [*constants, *x], carry, most, beyond)
        for _ in range(drawing.random.integers(operations // 4 + 1, operations + 1)):
            drawing.grow()
        outputs = [drawing.any() for _ in range(drawing.below(3))] + drawing.pool[-1:]
        return [drawing.next_carry(k) for k in range(len(carry))], outputs

    return step, arrays(2, ()), arrays(2 + operations // 6, batch), arrays(2, (steps,))
