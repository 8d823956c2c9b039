"""Which backend runs a kernel, how Numba's kernels use threads, and Pallas's generator.

Generators read these while a program is compiled, so a change drops JAX's compiled programs.
"""

import operator
from typing import Any

import jax

from ranvier._runtime.packages import require
from ranvier._runtime.platforms import check_backend, platform_of

__all__ = [
    "clear_backends",
    "get_backend",
    "get_lfsr_algorithm",
    "get_numba_num_threads",
    "get_numba_parallel",
    "set_backend",
    "set_lfsr_algorithm",
    "set_numba_parallel",
]

_LFSR_ALGORITHMS = ("lfsr88", "lfsr113", "lfsr128")

_settings: dict[str, Any] = {
    "backends": {},
    "numba_parallel": False,
    "numba_threads": None,
    "lfsr": "lfsr88",
}


def _change(**values: Any) -> None:
    if any(_settings[name] != value for name, value in values.items()):
        _settings.update(values)
        jax.clear_caches()


def set_backend(platform: str, backend: str | None) -> None:
    """Makes every operation that has `backend` use it on `platform`. `None` undoes that."""
    platform = platform_of(platform)
    backends = {**_settings["backends"], platform: backend}
    if backend is None:
        del backends[platform]
    else:
        check_backend(backend)
    _change(backends=backends)


def get_backend(platform: str) -> str | None:
    """The backend that `set_backend` chose for `platform`, if any."""
    return _settings["backends"].get(platform_of(platform))


def clear_backends() -> None:
    """Returns every operation to its own default backend."""
    _change(backends={})


def set_numba_parallel(parallel: bool = True, num_threads: int | None = None) -> None:
    """Sets how Numba kernels use threads.

    Args:
        parallel: what `get_numba_parallel` returns, for generators that pass it to `numba.njit`.
        num_threads: the threads of every `prange` loop in a kernel; `None` for all of Numba's.
    """
    if num_threads is not None:
        num_threads = operator.index(num_threads)
        most = require("numba").config.NUMBA_NUM_THREADS
        if not 1 <= num_threads <= most:
            raise ValueError(
                f"set_numba_parallel: num_threads must be from 1 to {most}, got {num_threads}. "
                "For more threads, set NUMBA_NUM_THREADS before Python starts."
            )
    _change(numba_parallel=bool(parallel), numba_threads=num_threads)


def get_numba_parallel() -> bool:
    """Whether generators should compile Numba kernels with `parallel=True`."""
    return _settings["numba_parallel"]


def get_numba_num_threads() -> int | None:
    """The thread count that `set_numba_parallel` chose, if any."""
    return _settings["numba_threads"]


def set_lfsr_algorithm(algorithm: str) -> None:
    """Chooses the generator behind `PallasLFSRRNG`: "lfsr88", "lfsr113" or "lfsr128"."""
    if algorithm not in _LFSR_ALGORITHMS:
        raise ValueError(
            f"set_lfsr_algorithm: expected one of {', '.join(_LFSR_ALGORITHMS)}, got {algorithm!r}."
        )
    _change(lfsr=algorithm)


def get_lfsr_algorithm() -> str:
    """The name of the generator behind `PallasLFSRRNG`."""
    return _settings["lfsr"]
