"""The names under which `jax.ffi.ffi_call` finds compiled functions."""

import ctypes
import dataclasses
import threading
from collections.abc import Mapping

import jax

from ranvier._kernels.cpp import engine
from ranvier._kernels.cpp.module import CompiledFunction, CompiledModule
from ranvier._runtime.errors import KernelRegistrationError

_PLATFORMS = {"cpu": "cpu", "host": "cpu", "cuda": "CUDA", "gpu": "CUDA"}


@dataclasses.dataclass
class _Target:
    function: CompiledFunction
    content_id: str
    address: int | None  # Of the engine's NamedTarget; None for a handler that is not Ranvier's.


_targets: dict[tuple[str, str], _Target] = {}
_lock = threading.Lock()


def _create(name: str, platform: str, function: CompiledFunction) -> int | None:
    address, handler = ctypes.c_void_p(), ctypes.c_void_p(function.entry)
    if function.tokens:
        engine.make_target(
            function.kernel, platform != "cpu", ctypes.byref(address), ctypes.byref(handler)
        )
    capsule = jax.ffi.pycapsule(ctypes.cast(handler, engine.Handler))
    staged = function.tokens and platform == "cpu"
    stages = {"instantiate": capsule, "execute": capsule} if staged else capsule
    try:
        jax.ffi.register_ffi_target(name, stages, platform=platform)
    except RuntimeError as error:
        raise KernelRegistrationError(
            f"XLA refused the target '{name}'. If another library has that name, choose another "
            f"name or target_prefix. {error}"
        ) from error
    return address.value


def _needs_replacing(
    name: str, live: _Target, function: CompiledFunction, content_id: str, replace: bool
) -> bool:
    if live.function.entry == function.entry:
        return False
    if not replace:
        if (live.content_id, live.function.name) == (content_id, function.name):
            return False
        raise KernelRegistrationError(
            f"The target '{name}' is already registered with different content. Pass "
            "replace=True to run the new code, or choose another name or target_prefix."
        )
    if live.address is None or not function.tokens:
        raise KernelRegistrationError(
            f"The target '{name}' cannot be replaced: only kernels that Ranvier built can replace "
            "one another. Choose another name."
        )
    engine.check_replacement(live.address, function.kernel)
    return True


def register_all(
    functions: Mapping[str, CompiledFunction], platform: str, replace: bool, content_id: str
) -> None:
    """Registers functions by their targets' names. One conflict leaves every target as it was."""
    with _lock:
        stale = [
            (live, function)
            for name, function in functions.items()
            if (live := _targets.get((name, platform)))
            and _needs_replacing(name, live, function, content_id, replace)
        ]
        for name, function in functions.items():
            if (name, platform) not in _targets:
                address = _create(name, platform, function)
                _targets[name, platform] = _Target(function, content_id, address)
        for live, function in stale:
            engine.replace_target(live.address, function.kernel)
            live.function, live.content_id = function, content_id
        for name in functions if platform == "cpu" else ():
            _targets[name, platform].function._offer_to_loops(name)
    if stale:
        # JAX keeps the programs behind eager calls too, and each is tied to the older code.
        jax.clear_caches()


def register_ffi_target(
    target_name: str,
    module: CompiledModule,
    func_name: str,
    *,
    platform: str = "CUDA",
    replace: bool = False,
    content_id: str | None = None,
) -> None:
    """Makes a module's function callable as `jax.ffi.ffi_call(target_name, ...)`.

    Registering the same content again does nothing. Other content under a name in use raises
    `KernelRegistrationError`, unless `replace` is true. `content_id` stands in for the module's
    `content_hash` in that comparison.
    """
    if not engine.encode(target_name, "target_name"):
        raise ValueError("target_name is empty.")
    if str(platform).lower() not in _PLATFORMS:
        raise ValueError(f"platform must be 'cpu' or 'CUDA', not {platform!r}.")
    functions = {target_name: module[func_name]}
    register_all(
        functions, _PLATFORMS[platform.lower()], replace, content_id or module.content_hash
    )


def list_registered_targets() -> list[str]:
    """The names that the loaders and `register_ffi_target` have registered, sorted."""
    with _lock:
        return sorted({name for name, _ in _targets})
