"""The inputs on which the built-in operators are timed, chosen by the inputs' names."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ranvier._matrices.events.packed import CompactBinary
from ranvier.compat.benchmark.timing import BenchmarkConfig
from ranvier.compat.functions.indices import csr_to_csc_index

NEURONS, TARGETS, BATCH, SLOTS = 1000, 100, 10, 20
ACTIVITY = 0.02

_OPERANDS = ("vector", "v", "B", "spikes", "matrix")
_SPIKES = ("pre_spike", "post_spike", "spike", "events")
_TRACES = ("pre_trace", "post_trace", "trace")
_WEIGHTS = ("weights", "weight", "data")


def _structure(name: str, tags: Sequence[str], rng: np.random.Generator) -> dict[str, Any]:
    """A square matrix with `TARGETS` entries in each row, in every stored format."""
    rows = np.repeat(np.arange(NEURONS, dtype=np.int32), TARGETS)
    cols = rng.integers(NEURONS, size=rows.size, dtype=np.int32)
    indptr = np.arange(NEURONS + 1, dtype=np.int32) * TARGETS
    indices = cols.reshape(NEURONS, TARGETS) if "fcn" in tags else cols
    perm = rng.permutation(rows.size).astype(np.int32)
    if name == "update_csr_on_binary_post":
        indptr, indices, perm = csr_to_csc_index(indptr, indices, shape=(NEURONS, NEURONS))
    delays = np.sort(rng.integers(1, SLOTS, (NEURONS, TARGETS), dtype=np.int32))
    shorter = (delays[:, :, None] < np.arange(SLOTS)).sum(axis=1, dtype=np.int32)
    return {
        "indices": indices,
        "indptr": indptr,
        "row_indices": np.arange(0, NEURONS, NEURONS // BATCH, dtype=np.int32),
        "delays": delays.ravel(),
        "delay_ptr": indptr[:-1, None] + shorter,
        **dict.fromkeys(("row", "pre_ids"), rows),
        **dict.fromkeys(("col", "post_ids"), cols),
        **dict.fromkeys(("perm", "weight_indices"), perm),
    }


def _arrays(name: str, tags: Sequence[str], shared: bool) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    arrays = _structure(name, tags, rng)

    def floats(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    batch = (BATCH,) if "mm" in name else ()
    stored = (NEURONS, NEURONS) if "dense" in tags else arrays["indices"].shape
    operand = floats(NEURONS, *batch) < ACTIVITY if "binary" in tags else floats(NEURONS, *batch)
    if "bitpack" in tags:
        events = CompactBinary.from_array(operand)
        arrays |= {field: getattr(events, field) for field in ("packed", "active_ids", "n_active")}
    return arrays | {
        **dict.fromkeys(_OPERANDS, operand),
        **dict.fromkeys(_SPIKES, floats(NEURONS) < ACTIVITY),
        **dict.fromkeys(_TRACES, floats(NEURONS)),
        **dict.fromkeys(_WEIGHTS, floats(1) if shared else floats(*stored)),
        **dict.fromkeys(("w_low", "w_scale"), np.full(1, 0.1, np.float32)),
        **dict.fromkeys(("w_high", "w_loc"), np.ones(1, np.float32)),
        "clen": np.full(1, 2 * NEURONS // TARGETS, np.int32),
        "seed": np.full(1, 42, np.int32),
        "y": floats(*batch, NEURONS),
        "w": floats(*batch, NEURONS * TARGETS),
        "ring": np.zeros((SLOTS, NEURONS), np.float32),
        "t": np.int32(3),
    }


def configs(
    name: str, tags: Sequence[str], inputs: Sequence[str], *, platform: str
) -> Iterator[BenchmarkConfig]:
    """Each direction and kind of weight that the function `name` has. Platforms share them."""
    is_generated = "clen" in inputs
    choices: dict[str, Any] = {}
    if "dense" not in tags and not {"pre_ids", "trace"} & set(inputs):
        choices["shape"] = [(NEURONS, NEURONS)]
    if not {"plasticity", "slice", "delay"} & set(tags):
        choices["transpose"] = [False, True]
    if is_generated:
        choices["corder"] = [True, False]
    can_share = not {"dense", "plasticity"} & set(tags) and "w" not in inputs
    facts = {"n_pre": NEURONS, "n_post": NEURONS}
    for shared in [True] if is_generated else [True, False] if can_share else [False]:
        arrays = _arrays(name, tags, shared)
        for values in itertools.product(*choices.values()):
            keywords = dict(zip(choices, values, strict=True))
            words = [f"{key}={value}" for key, value in keywords.items() if key != "shape"]
            words += [] if is_generated else ["shared weight" if shared else "own weights"]
            args = tuple(arrays[input_name] for input_name in inputs)
            yield BenchmarkConfig(", ".join(words), args, keywords, dict(facts))
