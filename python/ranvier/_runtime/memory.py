"""How much memory arrays can have."""

import os
from pathlib import Path
from typing import Any

import jax


def host_memory() -> int:
    """The bytes that are installed, or the container's limit if that is less."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    container = Path("/sys/fs/cgroup/memory.max")
    allowed = container.read_text().strip() if os.access(container, os.R_OK) else ""
    return min(installed, int(allowed)) if allowed.isdigit() else installed


def device_memory() -> int:
    """The bytes of the default device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def bytes_of(tree: Any) -> int:
    """Of all its arrays, which may be abstract."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
