"""The names that brainevent has replaced. Each gives its successor, with a warning."""

import warnings

_SUCCESSORS = {
    "EventArray": "BinaryArray",
    "FixedPostNumConn": "FixedNumPerPre",
    "FixedPreNumConn": "FixedNumPerPost",
    "JITCHomoC": "JITCScalarC",
    "JITCHomoR": "JITCScalarR",
    "csr2csc_on_post": "update_csr_on_binary_post",
    "csr_on_pre": "update_csr_on_binary_pre",
    "dense_on_post": "update_dense_on_binary_post",
    "dense_on_pre": "update_dense_on_binary_pre",
}


def successor(name: str) -> str:
    """Today's name for `name`. For a module's `__getattr__`, at whose caller the warning points."""
    if name not in _SUCCESSORS:
        raise AttributeError(f"module 'ranvier' has no attribute {name!r}", name=name)
    warnings.warn(f"{name} is now {_SUCCESSORS[name]}.", DeprecationWarning, stacklevel=3)
    return _SUCCESSORS[name]
