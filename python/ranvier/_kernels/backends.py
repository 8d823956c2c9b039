"""An operation's kernels, the choice among them, and fallback."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ranvier._runtime import errors, settings
from ranvier._runtime.primitive import Avals, describe

KernelGenerator = Callable[..., Callable[..., Any]]

# What a generator raises when this machine lacks something. Any other exception is a fault in the
# kernel, which falling back would hide.
_UNAVAILABLE = (
    ImportError,
    errors.KernelNotAvailableError,
    errors.CUDANotInstalledError,
    errors.KernelToolchainError,
    errors.HostCompilerIncompatibleError,
)


@dataclasses.dataclass
class KernelEntry:
    """One way to run an operation on one platform."""

    backend: str
    platform: str
    kernel_generator: KernelGenerator


class BackendUnavailableError(
    errors.KernelNotAvailableError, errors.KernelCompilationError, RuntimeError
):
    """The backend that was asked for by name cannot run here."""


class NoBackendAvailableError(errors.KernelFallbackExhaustedError, BackendUnavailableError):
    """None of a platform's backends can run here."""


class Backends:
    """The kernels of the operation `name`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.entries: dict[str, dict[str, KernelEntry]] = {}
        self.defaults: dict[str, str] = {}
        self._said: set[str] = set()

    def add(self, entry: KernelEntry, asdefault: bool) -> None:
        self.entries.setdefault(entry.platform, {})[entry.backend] = entry
        if asdefault or entry.platform not in self.defaults:
            self.defaults[entry.platform] = entry.backend

    def names(self, platform: str) -> list[str]:
        return list(self.entries.get(platform, ()))

    def trace(
        self, platform: str, ins: Sequence[Any], outs: Avals, params: dict[str, Any]
    ) -> Sequence[Any]:
        """Traces the first backend that can run, and returns its outputs."""
        kwargs = {**params, "outs": outs}
        candidates, by_name = self._candidates(platform, kwargs.pop("backend", None))
        skipped: list[str] = []
        for backend in candidates:
            try:
                results = self._trace_one(self.entries[platform][backend], ins, kwargs)
            except _UNAVAILABLE as error:
                skipped.append(f"{backend!r} is unavailable: {error}")
                if by_name:
                    raise BackendUnavailableError(
                        f"{self._name}: {platform} backend {skipped[0]}\nA backend chosen by name "
                        f"never falls back. {self._alternatives(platform, backend)}"
                    ) from error
                if backend == candidates[-1]:
                    raise NoBackendAvailableError(
                        "\n".join([f"{self._name}: no {platform} backend can run.", *skipped])
                    ) from error
            except Exception as error:
                raise errors.KernelCompilationError(
                    f"{self._name}: {platform} backend {backend!r} failed with "
                    f"{type(error).__name__}: {error}\n{self._alternatives(platform, backend)}"
                ) from error
            else:
                break
        if skipped:
            message = f"{self._name}: falling back to {platform} backend {backend!r}."
            self.say_once("\n".join([message, *skipped]), errors.PerformanceWarning)
        return results

    def _candidates(self, platform: str, requested: str | None) -> tuple[list[str], bool]:
        """The backends to try, in order, and whether the user named the one."""
        names = self.names(platform)
        if not names:
            raise errors.KernelFallbackExhaustedError(
                f"{self._name} has no kernel for platform {platform!r}; it has kernels for "
                f"{sorted(self.entries)}. Add one with def_kernel, or move the inputs."
            )
        if requested is not None:
            if requested not in names:
                raise errors.KernelFallbackExhaustedError(
                    f"{self._name} has no {platform} backend {requested!r}. Choose among {names}."
                )
            return [requested], True
        default = self.defaults[platform]
        configured = settings.get_backend(platform)
        if configured in names:
            return [configured], True
        if configured is not None:
            self.say_once(
                f"{self._name} has no {platform} backend {configured!r}, which config.set_backend "
                f"chose, so it uses its default, {default!r}.",
                UserWarning,
            )
        return [default, *(name for name in names if name != default)], False

    @staticmethod
    def _trace_one(entry: KernelEntry, ins: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        kernel = entry.kernel_generator(**kwargs)
        if not callable(kernel):
            raise TypeError(f"the generator must return a function of the inputs, got {kernel!r}.")

        def checked(*arrays: Any) -> list[Any]:
            results = [jax.numpy.asarray(leaf) for leaf in jax.tree.leaves(kernel(*arrays))]
            if describe(results) != describe(kwargs["outs"]):
                raise ValueError(
                    f"the kernel returned {describe(results)}, but `outs` is "
                    f"{describe(kwargs['outs'])}. The two must match."
                )
            return results

        # Its own trace, so that a kernel that fails halfway leaves nothing in the program.
        return jax.jit(checked, inline=True)(*ins)

    def _alternatives(self, platform: str, failed: str) -> str:
        others = [name for name in self.names(platform) if name != failed]
        if not others:
            return f"It is the only {platform} backend."
        return f"Pass `backend=` to use one of {others}."

    def say_once(self, message: str, category: type[Warning]) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, category, stacklevel=2)
