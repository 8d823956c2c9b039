"""BrainPy's `XLACustomOp`, on `XLACustomKernel`."""

import functools
import inspect
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from ranvier._runtime.errors import KernelCompilationError
from ranvier._runtime.platforms import platform_of
from ranvier._runtime.primitive import flatten_outs
from ranvier._runtime.rules import Rule, check_callable
from ranvier.compat.custom_kernel import XLACustomKernel

_serial = itertools.count()
_BUILDER_NAMES = ("c", "ctx", "builder", "xla_builder")


class XLACustomOp(XLACustomKernel):
    """A JAX operation from one CPU kernel and one GPU kernel, as in `brainpy.math`.

    Kernels get `(*ins, *outs)` as arrays, 0-d for scalars, and fill the outputs. They get no
    keywords.

    Args:
        cpu_kernel: a `numba.njit` function or a `ti.kernel`.
        gpu_kernel: a CuPy raw kernel, a `ti.kernel` or CUDA source. The source holds one
            `__global__` function, or one named as the operation or "kernel", that takes a pointer
            per array. CuPy and source need the call keywords `grid` and `block`, and accept
            `shared_mem`.
        batching_translation, jvp_translation, transpose_translation: the rules of
            `def_batching_rule`, `def_jvp_rule` and `def_transpose_rule`.
        outs: `outs(*ins, **kwargs)`, for calls that give no `outs`.
        name: the name in programs and errors.
    """

    def __init__(
        self,
        cpu_kernel: Any = None,
        gpu_kernel: Any = None,
        batching_translation: Rule | None = None,
        jvp_translation: Rule | None = None,
        transpose_translation: Rule | None = None,
        outs: Any = None,
        name: str | None = None,
    ) -> None:
        from ranvier.compat import custom_op_kernels as kernels

        name = f"XLACustomOp{next(_serial)}" if name is None else name
        self.outs = outs
        self.cpu_kernel = cpu_kernel
        self.gpu_kernel = gpu_kernel
        self._abstract_eval: Rule | None = None
        backends = {}
        if cpu_kernel is not None:
            backends["cpu"] = kernels.cpu_backend(cpu_kernel, name)
        if gpu_kernel is not None:
            backends["gpu"] = kernels.gpu_backend(gpu_kernel, name)
        super().__init__(name)
        for platform, (backend, generator) in backends.items():
            self.def_kernel(backend, platform, generator)
        if batching_translation is not None:
            self.def_batching_rule(batching_translation)
        if jvp_translation is not None:
            self.def_jvp_rule(jvp_translation)
        if transpose_translation is not None:
            self.def_transpose_rule(transpose_translation)

    def __call__(self, *ins: Any, outs: Any = None, **kwargs: Any) -> list[jax.Array]:
        """Applies the operation, and returns a list with an array for each of `outs`."""
        arrays = [jnp.asarray(x) for x in ins]
        if outs is None:
            outs = self.outs(*arrays, **kwargs) if callable(self.outs) else self.outs
        if outs is None and self._abstract_eval is not None:
            outs = self._abstract_eval(*map(jax.typeof, arrays), outs=None, **kwargs)
        if outs is None:
            raise ValueError(
                f"{self.name}: pass `outs`, the outputs' shapes and types, to this call, or a "
                "function that gives them to the constructor or to def_abstract_eval."
            )
        avals, _ = flatten_outs(outs, self.name)
        return list(self.primitive.call(arrays, outs=avals, **kwargs))

    def def_abstract_eval(self, fun: Rule) -> None:
        """Sets `fun(*input_avals, **params)`, which gives the outputs in place of `outs`.

        If `fun` takes the keyword `outs`, it gets the call's, which is `None` if there is none.
        """
        check_callable(fun, f"{self.name}: a rule")
        parameters = inspect.signature(fun).parameters.values()
        takes_outs = any(p.name == "outs" or p.kind == p.VAR_KEYWORD for p in parameters)

        def rule(*avals: Any, outs: Any = None, **params: Any) -> Any:
            return fun(*avals, outs=outs, **params) if takes_outs else fun(*avals, **params)

        self._abstract_eval = rule
        self.primitive.def_outputs(rule)

    def defjvp(self, *jvp_rules: Rule | None) -> None:
        """Sets one derivative rule per input; see `ranvier.defjvp`."""
        self.def_jvp_rule2(*jvp_rules)

    def def_mlir_lowering(self, platform: str, fun: Rule) -> None:
        """Replaces the platform's kernel by the lowering `fun(ctx, *ir_values, **params)`."""
        check_callable(fun, f"{self.name}: a rule")
        mlir.register_lowering(self.primitive, fun, platform_of(platform))
        self.primitive.forget_programs()

    def def_xla_translation(self, platform: str, fun: Rule) -> None:
        """Replaces the platform's kernel by `fun(*arrays, **params)`, a traceable JAX function.

        A rule written for `XlaBuilder` is refused, since JAX has none.
        """
        check_callable(fun, f"{self.name}: a rule")
        signature = inspect.signature(fun)

        def translate(params: dict[str, Any], *arrays: Any) -> Any:
            try:
                return fun(*arrays, **params)
            except Exception as error:
                if next(iter(signature.parameters), None) not in _BUILDER_NAMES:
                    raise
                raise KernelCompilationError(
                    f"the rule {signature} seems written for XlaBuilder, which JAX lacks "
                    f"({error}). Write it as a JAX function, fun(*arrays, **params), or use "
                    "def_mlir_lowering."
                ) from error

        self.def_kernel(
            "jax", platform, lambda **p: functools.partial(translate, p), asdefault=True
        )
