"""The static description of a product. It mirrors include/ranvier/product.h."""

import dataclasses
import enum
from typing import Any, ClassVar

import jax
import numpy as np

from ranvier._runtime.errors import ShapeError

Arrays = dict[str, Any]


class Primitive(enum.IntEnum):
    PUSH = 0
    PULL = 1
    PER_SYNAPSE = 2


class Format(enum.IntEnum):
    COMPRESSED = 0
    FIXED = 1
    COORDINATE = 2
    DENSE = 3
    GENERATED = 4


class WeightKind(enum.IntEnum):
    SHARED = 0
    PER_SYNAPSE = 1
    UNIFORM = 2
    NORMAL = 3


class Reading(enum.IntEnum):
    VALUES = 0
    EVENTS = 1
    NONZERO = 2
    BITS = 3
    BATCH_BITS = 4


# The arrays that the engine reads, in the order in which it takes them.
ENGINE_ARRAYS = (
    *("indices", "indptr", "weights", "row_indices", "generator", "permutation", "delays", "step"),
    *("by_row", "by_col", "active_rows", "active_count", "bounds"),
)


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Connectivity:
    """Which columns each row reaches; the fields are those of the engine's `MatrixRef`."""

    format: Format = dataclasses.field(metadata=_STATIC)
    rows: int = dataclasses.field(metadata=_STATIC)
    cols: int = dataclasses.field(metadata=_STATIC)
    indices: Any = None
    indptr: Any = None
    row_indices: Any = None
    generator: Any = None
    permutation: Any = None
    delays: Any = None
    step: Any = None
    places: int = dataclasses.field(default=0, metadata=_STATIC)
    slots: int = dataclasses.field(default=1, metadata=_STATIC)
    # Whether `permutation` is known to repeat no value.
    distinct: bool = dataclasses.field(default=False, metadata=_STATIC)

    # Of a shard, the engine's `whole_cols` and `whole_fan_out`. Pickles do not hold it.
    whole: ClassVar[tuple[int, int]] = (0, 0)

    @property
    def entries(self) -> int:
        if self.format == Format.DENSE:
            return self.rows * self.cols
        return 0 if self.indices is None else self.indices.size

    def arrays(self) -> Arrays:
        """The arrays that are present, whose shapes kernels can trust.

        They are checked on every use, since tree_map, vmap and shard_map replace leaves at will.
        """
        flat = (self.entries,)
        fixed = (self.rows, self.entries // max(self.rows, 1))
        shapes = {
            "indptr": (self.rows + 1,),
            "indices": fixed if self.format == Format.FIXED else flat,
            "generator": (5,) if self.whole[0] else (3,),
            "step": (),
        } | dict.fromkeys(("row_indices", "permutation", "delays"), flat)
        named = {name: getattr(self, name) for name in shapes if getattr(self, name) is not None}
        for name, array in named.items():
            if array.shape != shapes[name] and self.rows + array.size > 0:
                raise ShapeError(
                    f"The {name} of a matrix with {self.rows} stored rows has shape {array.shape}; "
                    f"expected {shapes[name]}. Its arrays were stacked, cut or sharded: use a "
                    "stack of matrices inside vmap, and replicate a matrix across shards or cut "
                    "it with ranvier.sharding.partition."
                )
        return named


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ShardConnectivity(Connectivity):
    """A sharded matrix, whose products `ranvier.sharding` turns into those of its shards."""

    whole: tuple[int, int] = dataclasses.field(default=(0, 0), metadata=_STATIC)  # type: ignore[misc]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """One vector or a 2-D batch, and how a product reads it.

    With a packed reading, `words` decides the result and `value` only receives the gradient.
    """

    value: Any
    reading: Reading = dataclasses.field(default=Reading.VALUES, metadata=_STATIC)
    words: Any = None
    active_rows: Any = None
    active_count: Any = None


@dataclasses.dataclass(frozen=True)
class Spec:
    """The primitive's one parameter.

    Every array of the primitive has a leading axis of 1 or `groups`. Operands are (groups, batch,
    neurons), or (groups, neurons, batch) if `batch_last`; all other arrays are flat after that
    axis. Beyond ENGINE_ARRAYS there may be "initial", to which the result is added, and
    "by_row_value" and "by_col_value", the unpacked forms of packed operands.

    An array that is named in `views` comes as the user has it, and stands for its reshape. The
    gradient of a scan then reads it again, whereas it would store a reshaped copy at every step.
    """

    primitive: Primitive
    format: Format
    rows: int
    cols: int
    entries: int
    dtype: np.dtype
    weight_kind: WeightKind = WeightKind.PER_SYNAPSE
    row_reading: Reading = Reading.VALUES
    col_reading: Reading = Reading.VALUES
    groups: int = 1
    batch: int = 1
    batch_last: bool = False
    places: int = 0
    slots: int = 1
    delay_range: tuple[int, int] = (0, 1)  # The shortest and the longest that are allowed.
    distinct: bool = False
    backend: str | None = None
    held_as: tuple[int, ...] = ()  # The shape that the caller gives one group's "initial".
    in_shards: bool = False  # Whether other devices may be waiting for this one.
    is_placed: bool = False  # Whether it is one device's share of a product that XLA partitions.
    whole: tuple[int, int] = (0, 0)
    names: tuple[str, ...] = ()
    views: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def replace(self, **changes: Any) -> "Spec":
        return dataclasses.replace(self, **changes)

    def viewing(self, **shapes: tuple[int, ...] | None) -> "Spec":
        """With more views; None removes one."""
        views = sorted((dict(self.views) | shapes).items())
        return self.replace(views=tuple((name, shape) for name, shape in views if shape))

    def reshaped(self, arrays: Arrays, reshape: Any = jax.lax.reshape) -> tuple["Spec", Arrays]:
        """The same product without views."""
        views = dict(self.views)
        return self.replace(views=()), {
            name: reshape(x, views[name]) if name in views else x for name, x in arrays.items()
        }

    def vectors_shape(self, neurons: int) -> tuple[int, int]:
        return (neurons, self.batch) if self.batch_last else (self.batch, neurons)

    @property
    def result_shape(self) -> tuple[int, ...]:
        if self.primitive == Primitive.PER_SYNAPSE:
            return self.groups, self.entries
        neurons = self.cols if self.primitive == Primitive.PUSH else self.rows
        return self.groups, *self.vectors_shape(neurons)

    @property
    def sum_dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.dtype == np.float64 else np.float32)

    def __repr__(self) -> str:
        return f"{self.primitive.name.lower()}[{self.format.name.lower()} {self.rows}x{self.cols}]"
