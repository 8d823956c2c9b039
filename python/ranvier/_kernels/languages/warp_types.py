"""JAX's types as Warp's, for generators that annotate a Warp kernel."""

from typing import Any

import numpy as np

from ranvier._runtime.packages import require

_MAX_RANK = 4


def jaxtype_to_warptype(dtype: Any) -> Any:
    """Warp's scalar type for a bool, an integer, float16, float32 or float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biu" and dtype.name not in ("float16", "float32", "float64"):
        raise ValueError(
            f"jaxtype_to_warptype: expected a bool, an integer, float16, float32 or float64, got "
            f"{dtype}. Convert the array with astype."
        )
    return getattr(require("warp"), dtype.name)


def jaxinfo_to_warpinfo(jax_info: Any) -> Any:
    """The annotation of a Warp array with the `dtype` and the rank of `jax_info`."""
    rank = len(jax_info.shape)
    if not 1 <= rank <= _MAX_RANK:
        raise ValueError(
            f"jaxinfo_to_warpinfo: Warp's arrays have 1 to {_MAX_RANK} axes, got the shape "
            f"{tuple(jax_info.shape)}. Reshape the array."
        )
    dtype = jaxtype_to_warptype(jax_info.dtype)
    return require("warp").array(dtype=dtype, ndim=rank)
