"""Products of every kernel variant, for compiling here and for running on a GPU."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np

from ranvier._product.spec import Format, Primitive, Reading, Spec, WeightKind

FLOATS = ("float16", "float32", "float64", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
PUSH, PULL, PER_SYNAPSE = Primitive


@dataclasses.dataclass(frozen=True)
class Case:
    """Numbers are small multiples of 1/4, so sums are exact in any order."""

    primitive: Primitive = PUSH
    format: Format = Format.COMPRESSED
    row_reading: Reading = Reading.EVENTS
    col_reading: Reading = Reading.VALUES
    weight_kind: WeightKind = WeightKind.PER_SYNAPSE
    rows: int = 90
    cols: int = 99
    length: int = 20  # The mean length of a row.
    longest: int = 0  # Entries added to the middle row.
    batch: int = 1
    batch_last: bool = False
    groups: int = 1
    activity: float = 0.3
    dtype: str = "float32"
    index: str = "int32"
    event: str = "bool"
    options: tuple[str, ...] = ()

    def __str__(self):
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        parts = [f"{f.name}={getattr(v, 'name', v)}" for f, v in values if v != f.default]
        return ",".join(parts).lower() or "default"

    def draw(self, seed=0):
        """A Spec and its NumPy arrays."""
        rng = np.random.default_rng(seed)
        entries, arrays = self._structure(rng)
        if self.primitive != PER_SYNAPSE:
            count = {WeightKind.SHARED: 1, WeightKind.PER_SYNAPSE: entries}.get(self.weight_kind, 2)
            arrays["weights"] = self._numbers(rng, count)
        if "listed" in self.options:
            arrays["active_rows"] = rng.permutation(self.rows).astype(np.int32)
            arrays["active_count"] = np.int32([self.rows // 2])
        if "bounded" in self.options:
            arrays["bounds"] = np.array([-1, 1.5], jnp.dtype(self.dtype))
        arrays = {name: array[None] for name, array in arrays.items()}
        slots = 3 if "delays" in self.options else 1
        spec = Spec(
            *(self.primitive, self.format, self.rows, self.cols * slots, entries),
            *(jnp.dtype(self.dtype), self.weight_kind, self.row_reading, self.col_reading),
            *(self.groups, self.batch, self.batch_last),
            slots=slots,
            delay_range=(0, slots),
        )
        if self.primitive != PULL:
            arrays["by_row"] = self._operand(rng, spec, spec.rows, self.row_reading)
        if self.primitive != PUSH:
            arrays["by_col"] = self._operand(rng, spec, spec.cols, self.col_reading)
        if "accumulate" in self.options:
            arrays["initial"] = self._numbers(rng, spec.result_shape)
        return spec, arrays

    def _numbers(self, rng, shape):
        return (rng.integers(-8, 9, shape) / 4).astype(jnp.dtype(self.dtype))

    def _structure(self, rng):
        if self.format == Format.DENSE:
            return self.rows * self.cols, {}
        if self.format == Format.GENERATED:
            probability = np.float32(self.length / self.cols).view(np.uint32)
            return 0, {"generator": np.uint32([5, 6, probability])}
        entries = self.rows * self.length + self.longest
        arrays = {"indices": rng.integers(0, self.cols, entries)}
        rows = rng.integers(0, self.rows, entries)
        rows[: self.longest] = self.rows // 2
        if self.format == Format.COMPRESSED:
            arrays["indptr"] = np.searchsorted(np.sort(rows), np.arange(self.rows + 1))
        if self.format == Format.COORDINATE:
            arrays["row_indices"] = rows
        if "permutation" in self.options:
            arrays["permutation"] = rng.permutation(entries)
        if "delays" in self.options:
            arrays |= {"delays": rng.integers(0, 4, entries), "step": np.array([100])}
        return entries, {name: array.astype(self.index) for name, array in arrays.items()}

    def _operand(self, rng, spec, neurons, reading):
        shape = [self.groups, *spec.vectors_shape(neurons)]
        if reading == Reading.VALUES:
            return self._numbers(rng, shape)
        if reading in (Reading.EVENTS, Reading.NONZERO):
            return (2 * (rng.random(shape) < self.activity)).astype(jnp.dtype(self.event))
        axis = 1 if (reading == Reading.BITS) == self.batch_last else 2
        shape[axis] = -(-shape[axis] // 32)
        return rng.integers(0, 2**32, shape, np.uint32)


def _structures():
    """Each primitive, format, reading, kind of weight and layout of a batch, crossed."""
    batches = ({}, {"batch": 33}, {"batch": 3, "batch_last": True})
    for primitive, format, reading, batch in itertools.product(Primitive, Format, Reading, batches):
        case = Case(primitive, format, reading, reading, **batch)
        if primitive == PER_SYNAPSE and format != Format.GENERATED:
            yield case
            if reading != Reading.VALUES:
                yield dataclasses.replace(case, col_reading=Reading.VALUES)
                yield dataclasses.replace(case, row_reading=Reading.VALUES)
        elif primitive != PER_SYNAPSE:
            kinds = {
                Format.DENSE: [WeightKind.PER_SYNAPSE],
                Format.GENERATED: [WeightKind.SHARED, WeightKind.UNIFORM, WeightKind.NORMAL],
            }.get(format, [WeightKind.SHARED, WeightKind.PER_SYNAPSE])
            for kind in kinds:
                # Drawn weights have 24 bits after the point, so only float64 sums them exactly.
                dtype = "float64" if kind >= WeightKind.UNIFORM else "float32"
                yield dataclasses.replace(case, weight_kind=kind, dtype=dtype)


def _variations():
    """Each type and option in turn."""
    for primitive in Primitive:
        case = Case(primitive, rows=12, length=9)
        changes = [{"index": index} for index in INTEGERS]
        changes += [{"event": e, "col_reading": Reading.EVENTS} for e in (*INTEGERS, *FLOATS)]
        changes += [{"dtype": dtype, "batch": batch} for dtype in FLOATS for batch in (1, 5)]
        changes += [{"groups": 3}, {"options": ("delays",)}]
        yield from (dataclasses.replace(case, **change) for change in changes)
    yield Case(PUSH, options=("permutation",))
    yield Case(PULL, options=("permutation",))
    yield Case(PER_SYNAPSE, options=("permutation", "accumulate"))
    for format, dtype in itertools.product(Format, ("float32", "bfloat16")):
        kind = WeightKind.SHARED if format == Format.GENERATED else WeightKind.PER_SYNAPSE
        options = ("listed", "accumulate")
        yield Case(PUSH, format, weight_kind=kind, dtype=dtype, groups=2, options=options)
        if format != Format.GENERATED:
            on_post = (PER_SYNAPSE, format, Reading.VALUES, Reading.EVENTS)
            yield Case(*on_post, dtype=dtype, options=("accumulate",))
            yield Case(PER_SYNAPSE, format, dtype=dtype, options=("accumulate", "bounded"))


# Dense products that go in tiles.
TILED = [
    Case(PUSH, Format.DENSE, rows=2100, cols=1030, batch=70),
    Case(PUSH, Format.DENSE, Reading.NONZERO, rows=2100, batch=130, dtype="float64", event="int8"),
    Case(PULL, Format.DENSE, col_reading=Reading.BITS, cols=4200, batch=70, dtype="bfloat16"),
    Case(PER_SYNAPSE, Format.DENSE, rows=1030, cols=1030, batch=33),
]


def _thresholds():
    """Sizes on both sides of those in include/ranvier/cuda/tuning.h, and many waves of blocks."""
    for length in (16, 17, 32, 33, 64, 65, 2048, 2049):
        yield Case(PULL, Format.FIXED, length=length, dtype="float64")
        yield Case(PUSH, Format.FIXED, Reading.VALUES, length=length)
    for primitive, more in itertools.product(Primitive, (0, 1)):
        yield Case(primitive, Format.FIXED, rows=3, length=16384 + more, activity=1)
        yield Case(primitive, cols=131072 + more, length=2, longest=140000, activity=1)
    for primitive, batch in itertools.product(Primitive, (1, 9)):
        yield Case(primitive, rows=1_200_000 // batch, cols=5000, length=3, batch=batch)
    for rows, cols in ((255, 1024), (256, 1025), (3000, 3000)):
        yield Case(PUSH, Format.DENSE, rows=rows, cols=cols)
        yield Case(PULL, Format.DENSE, col_reading=Reading.EVENTS, rows=cols, cols=rows)
    yield from TILED
    for primitive, last in itertools.product(Primitive, (False, True)):
        sizes = {"rows": 300, "cols": 2100, "batch": 70, "batch_last": last}
        yield Case(primitive, Format.DENSE, Reading.VALUES, **sizes)
    for primitive, dtype in itertools.product(Primitive, ("float64", "bfloat16")):
        yield Case(primitive, Format.DENSE, Reading.VALUES, batch=5, dtype=dtype)
    for primitive in (PUSH, PULL):
        generated = {"weight_kind": WeightKind.SHARED, "rows": 4, "cols": 10**6, "length": 10**5}
        yield Case(primitive, Format.GENERATED, **generated, activity=1)
    yield Case(rows=3, cols=3, length=2, groups=65537)


CASES = list(dict.fromkeys([*_structures(), *_variations(), *_thresholds()]))

# What networks mostly run: each primitive and format, with events and values, alone and in a batch.
MAIN = [
    dataclasses.replace(case, dtype="float32")
    for case in _structures()
    if case.row_reading == case.col_reading
    and case.row_reading in (Reading.EVENTS, Reading.VALUES)
    and not case.batch_last
    and case.weight_kind != WeightKind.UNIFORM
] + TILED
