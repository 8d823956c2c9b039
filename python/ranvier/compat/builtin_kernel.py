"""A built-in operator, seen as an `XLACustomKernel`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ranvier._runtime import settings
from ranvier._runtime.backends import NATIVE, PLAIN
from ranvier._runtime.platforms import PLATFORMS, platform_of
from ranvier.compat.benchmark.result import BenchmarkResult
from ranvier.compat.custom_kernel import XLACustomKernel


class BuiltinKernel(XLACustomKernel):
    """An operation whose backends "native" and "jax_raw" are one of Ranvier's functions.

    `call` takes the inputs that `inputs` names and the function's keywords, and returns a list of
    the one result. The function never comes back here, so a kernel, rule or default that is set on
    this object serves only calls of this object.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], inputs: Sequence[str], doc: str
    ) -> None:
        super().__init__(name, doc)
        self._function, self._inputs = function, inputs
        self._generators = {b: functools.partial(self._generate, b) for b in (NATIVE[0], PLAIN)}
        for platform in PLATFORMS:
            for backend in self._generators if platform != "tpu" else [PLAIN]:
                self.def_kernel(backend, platform, self._generators[backend])
        self.def_call(self._apply)

    def _generate(self, backend: str, *, outs: Any, **keywords: Any) -> Callable[..., Any]:
        return functools.partial(self._function, **keywords, backend=backend)

    def _known_as(self, platform: str, backend: str) -> str:
        """brainevent's names for its kernels mean "native", unless a user's kernel has one."""
        is_added = backend in self.available_backends(platform)
        return NATIVE[0] if backend in NATIVE and not is_added else backend

    def _builtin(self, requested: str | None) -> str | None:
        """The backend to pass to the function, or None if the call goes to a user's kernel."""
        platform = platform_of(jax.default_backend())
        entries = self._backends.entries.get(platform, {})
        configured = settings.get_backend(platform)
        is_known = configured in entries or configured in NATIVE
        backend = requested or (configured if is_known else self.get_default(platform)) or PLAIN
        entry = entries.get(backend)
        return (
            None if entry and entry.kernel_generator not in self._generators.values() else backend
        )

    def _apply(self, *args: Any, backend: str | None = None, **keywords: Any) -> list[Any]:
        named = [keywords.pop(name) for name in self._inputs[len(args) :] if name in keywords]
        ins = [*args, *named]
        if len(ins) != len(self._inputs):
            raise TypeError(
                f"{self.name}.call takes the inputs {', '.join(self._inputs)}; got {len(ins)}."
            )
        if builtin := self._builtin(backend):
            return [self._function(*ins, **keywords, backend=builtin)]
        out = jax.eval_shape(functools.partial(self._function, **keywords), *ins)
        return super().__call__(*ins, outs=[out], backend=backend, **keywords)

    def __call__(self, *ins: Any, outs: Any, **kwargs: Any) -> Any:
        if kwargs.get("backend") is not None and self._builtin(kwargs["backend"]) in NATIVE:
            kwargs["backend"] = NATIVE[0]
        return super().__call__(*ins, outs=outs, **kwargs)

    def set_default(self, platform: str, backend: str) -> None:
        super().set_default(platform, self._known_as(platform, backend))

    def benchmark(
        self, *, platform: str, backends: Sequence[str] | None = None, **options: Any
    ) -> BenchmarkResult:
        """As `XLACustomKernel.benchmark`; `backends` may hold brainevent's names."""
        if backends is not None:
            backends = list(dict.fromkeys(self._known_as(platform, name) for name in backends))
        return super().benchmark(platform=platform, backends=backends, **options)
