"""brainevent's settings for its CSR kernels on the GPU. Ranvier's kernels read none of them."""

import dataclasses
import json
import os
import warnings
from collections.abc import Sequence
from typing import Any

_VARIABLE = "BRAINEVENT_CSR_HYBRID_CONFIG"


@dataclasses.dataclass(frozen=True)
class HybridConfig:
    """Launch settings of brainevent's CSR kernels. They have no effect on Ranvier's."""

    block_size: int = 256
    fixed_scatter_blocks: int = 2048
    tpr_threshold: int = 128
    task_nnz: int = 4096
    benchmark_records: tuple[Any, ...] = dataclasses.field(default=(), repr=False, compare=False)


def get_hybrid_config() -> HybridConfig:
    """The defaults, with the fields of the JSON object in $BRAINEVENT_CSR_HYBRID_CONFIG, if set.

    The result has no effect on Ranvier's kernels.
    """
    text = os.environ.get(_VARIABLE, "").strip() or "{}"
    names = [field.name for field in dataclasses.fields(HybridConfig) if field.repr]
    try:
        given = json.loads(text)
    except json.JSONDecodeError:
        given = None
    if isinstance(given, dict):
        values = {name: given[name] for name in names if name in given}
        if all(type(value) is int and value > 0 for value in values.values()):
            return HybridConfig(**values)
    raise ValueError(
        f"${_VARIABLE} is {text!r}; expected a JSON object with positive integers for "
        f"{', '.join(names)}. Ranvier's kernels do not read it, so you can also unset it."
    )


def init_csr_config(
    *,
    save: bool = True,
    device_kind: str | None = None,
    candidates: Sequence[HybridConfig] = (),
    **benchmark_kwargs: Any,
) -> HybridConfig:
    """Warns that there is nothing to tune, and returns `get_hybrid_config()`.

    Every candidate would run the same kernels, so none is timed and nothing is saved.
    """
    warnings.warn(
        "init_csr_config times and saves nothing: Ranvier's kernels do not read a HybridConfig. "
        "You can remove the call.",
        stacklevel=2,
    )
    return get_hybrid_config()
