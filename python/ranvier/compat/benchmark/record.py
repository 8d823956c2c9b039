"""One timing."""

import dataclasses
from typing import Any


@dataclasses.dataclass
class BenchmarkRecord:
    """How one backend did on one `BenchmarkConfig`. After a failure the times are NaN."""

    platform: str
    backend: str
    label: str
    mean_ms: float
    std_ms: float
    min_ms: float
    throughput: float | None
    success: bool
    error: str | None
    kernel_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    data_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)


KEYWORD_FIELDS = ("kernel_kwargs", "data_kwargs")
PLAIN_FIELDS = tuple(
    field.name for field in dataclasses.fields(BenchmarkRecord) if field.name not in KEYWORD_FIELDS
)
TIMES = ("mean_ms", "std_ms", "min_ms")


def as_row(record: BenchmarkRecord) -> dict[str, Any]:
    """The record with each keyword as a column. One whose name is taken gets a prefix."""
    row = {name: getattr(record, name) for name in PLAIN_FIELDS}
    for field in KEYWORD_FIELDS:
        for name, value in getattr(record, field).items():
            row[f"{field}.{name}" if name in row else str(name)] = value
    return row
