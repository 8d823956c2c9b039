"""One JAX operation with kernels for several platforms and backends."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import ad, batching, mlir

from ranvier._kernels import registry
from ranvier._kernels.backends import Backends, KernelEntry, KernelGenerator
from ranvier._kernels.keywords import ExactPrimitive
from ranvier._runtime import trials
from ranvier._runtime.platforms import PLATFORMS, check_backend, lowering_platform, platform_of
from ranvier._runtime.primitive import flatten_outs, keeping_types
from ranvier._runtime.rules import Rule, check_callable, defjvp, general_batching_rule


class Operation:
    """Kernels, rules and tags. Users meet it as `XLACustomKernel`, which adds timing."""

    def __init__(self, name: str, doc: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"XLACustomKernel: the name must be a string, got {name!r}.")
        self.name = name
        if doc is not None:
            self.__doc__ = doc
        self.primitive = ExactPrimitive(name)
        self._backends = Backends(name)
        self.primitive.trace_on_cpu = functools.partial(self._trace, "cpu")
        self._tags: frozenset[str] = frozenset()
        self._call: Callable[..., Any] | None = None
        ad.primitive_jvps[self.primitive] = self._lacking("JVP", "def_jvp_rule2 or def_jvp_rule")
        ad.primitive_transposes[self.primitive] = self._lacking("transpose", "def_transpose_rule")
        # The rule of every platform that has no kernel.
        mlir.register_lowering(self.primitive, functools.partial(self._lower, None))
        registry.register(self)

    def __repr__(self) -> str:
        backends = {platform: list(names) for platform, names in self._backends.entries.items()}
        return f"XLACustomKernel({self.name!r}, backends={backends})"

    def __call__(self, *ins: Any, outs: Any, **kwargs: Any) -> Any:
        """Applies the operation.

        Args:
            ins: the input arrays.
            outs: a pytree of objects with `shape` and `dtype`. The result has its structure.
            kwargs: hashable values for the generator and the rules, and optionally `backend`.
        """
        if kwargs.get("backend") is not None:
            check_backend(kwargs["backend"])
        avals, tree = flatten_outs(outs, self.name)
        return jax.tree.unflatten(tree, self.primitive.call(ins, outs=avals, **kwargs))

    def _trace(self, platform: str, /, *ins: Any, **params: Any) -> Sequence[Any]:
        return self._backends.trace(
            platform, ins, flatten_outs(params["outs"], self.name)[0], params
        )

    def _lower(self, platform: str | None, ctx: Any, *operands: Any, **params: Any) -> Any:
        params["outs"] = tuple(ctx.avals_out)
        trace = functools.partial(self._trace, platform or lowering_platform(ctx), **params)
        # A kernel sees one device's arrays, so it is spared the types of an enclosing shard_map.
        local = jax.sharding.ManualAxisType()
        ctx = ctx.replace(avals_in=[aval.update(manual_axis_type=local) for aval in ctx.avals_in])
        with keeping_types((*ctx.avals_in, *ctx.avals_out)):
            return mlir.lower_fun(trace, multiple_results=True)(ctx, *operands)

    # Kernels

    def def_kernel(
        self, backend: str, platform: str, kg: KernelGenerator, asdefault: bool = False
    ) -> None:
        """Adds or replaces the kernel generator of `backend` on "cpu", "gpu" or "tpu".

        A platform's default is the last backend added with `asdefault`, or else its first.
        """
        check_backend(backend)
        platform = platform_of(platform)
        check_callable(kg, f"{self.name}: the kernel generator")
        if platform not in PLATFORMS:
            raise ValueError(f"{self.name}: the platform must be in {PLATFORMS}, got {platform!r}.")
        self._backends.add(KernelEntry(backend, platform, kg), asdefault)
        mlir.register_lowering(self.primitive, functools.partial(self._lower, platform), platform)
        self.primitive.forget_programs()

    def def_numba_kernel(self, kg: KernelGenerator, asdefault: bool = False) -> None:
        """Adds the CPU backend "numba"."""
        self.def_kernel("numba", "cpu", kg, asdefault)

    def def_warp_kernel(self, kg: KernelGenerator, asdefault: bool = False) -> None:
        """Adds the GPU backend "warp"."""
        self.def_kernel("warp", "gpu", kg, asdefault)

    def def_triton_kernel(self, kg: KernelGenerator, asdefault: bool = False) -> None:
        """Adds the GPU backend "triton"."""
        self.def_kernel("triton", "gpu", kg, asdefault)

    def def_cuda_raw_kernel(self, kg: KernelGenerator, asdefault: bool = False) -> None:
        """Adds the GPU backend "cuda_raw"."""
        self.def_kernel("cuda_raw", "gpu", kg, asdefault)

    def def_numba_cuda_kernel(self, kg: KernelGenerator, asdefault: bool = False) -> None:
        """Adds the GPU backend "numba_cuda"."""
        self.def_kernel("numba_cuda", "gpu", kg, asdefault)

    def def_pallas_kernel(
        self, platform: str, kg: KernelGenerator, asdefault: bool = False
    ) -> None:
        """Adds the backend "pallas" on "gpu" or "tpu"."""
        if platform_of(platform) not in ("gpu", "tpu"):
            raise ValueError(
                f"{self.name}: Pallas runs on 'gpu' or 'tpu', got {platform!r}. To interpret a "
                "Pallas kernel on the CPU, register it with def_kernel."
            )
        self.def_kernel("pallas", platform, kg, asdefault)

    def set_default(self, platform: str, backend: str) -> None:
        """Makes one of the platform's backends its default."""
        names = self.available_backends(platform)
        if backend not in names:
            raise ValueError(
                f"{self.name} has no {platform} backend {backend!r}. Choose among {names}."
            )
        if backend != self.get_default(platform):
            self._backends.defaults[platform_of(platform)] = backend
            self.primitive.forget_programs()

    def get_default(self, platform: str) -> str | None:
        """The platform's default backend, or `None` if it has no kernel."""
        return self._backends.defaults.get(platform_of(platform))

    @property
    def defaults(self) -> dict[str, str]:
        """A new dict from each platform to its default backend."""
        return dict(self._backends.defaults)

    def available_backends(self, platform: str) -> list[str]:
        """The platform's backends, in the order of registration."""
        return self._backends.names(platform_of(platform))

    # Rules

    def _lacking(self, rule: str, methods: str) -> Rule:
        def refuse(*args: Any, **params: Any) -> None:
            raise NotImplementedError(
                f"{self.name} has no {rule} rule, which this derivative needs. Define one with "
                f"{methods}, or pass the inputs through jax.lax.stop_gradient."
            )

        return refuse

    def _install(self, table: Any, rule: Rule) -> None:
        check_callable(rule, f"{self.name}: a rule")
        table[self.primitive] = rule
        self.primitive.forget_programs()

    def def_batching_rule(self, fun: Rule) -> None:
        """Sets `fun(args, axes, **params) -> (outs, out_axes)`, the rule of `vmap`."""
        check_callable(fun, f"{self.name}: a rule")
        self._install(batching.primitive_batchers, trials.split_rule(self.name, fun))

    def register_general_batching(self) -> None:
        """Restores the first rule of `vmap`, which loops over the batch."""
        self.def_batching_rule(functools.partial(general_batching_rule, self.primitive))

    def def_jvp_rule(self, fun: Rule) -> None:
        """Sets `fun(primals, tangents, **params) -> (outs, out_tangents)`."""
        self._install(ad.primitive_jvps, fun)

    def def_jvp_rule2(self, *jvp_rules: Rule | None) -> None:
        """Sets one derivative rule per input; see `defjvp`."""
        defjvp(self, *jvp_rules)

    def def_transpose_rule(self, fun: Rule) -> None:
        """Sets `fun(cotangents, *args, **params)`, which returns a cotangent or `None` per input.

        `grad` needs it when a JVP rule applies this operation to a tangent.
        """
        check_callable(fun, f"{self.name}: a rule")

        def transpose(cotangents: Any, *args: Any, **params: Any) -> Any:
            avals = (x.aval if ad.is_undefined_primal(x) else x for x in args)
            with keeping_types((*avals, *params.get("outs", ()))):
                result = fun(cotangents, *args, **params)
            if not isinstance(result, tuple | list) or len(result) != len(args):
                got = len(result) if isinstance(result, tuple | list) else type(result).__name__
                raise ValueError(
                    f"{self.name}: the transpose rule must return a tuple or list of {len(args)} "
                    f"cotangents, with None for the inputs that are known; got {got}."
                )
            return result

        self._install(ad.primitive_transposes, transpose)

    # Tags and the call function

    def def_tags(self, *tags: str) -> None:
        """Replaces the tags by which `get_primitives_by_tags` finds the operation."""
        self._tags = frozenset(tags)

    @property
    def tags(self) -> frozenset[str]:
        """The tags that `def_tags` set."""
        return self._tags

    def def_call(self, fn: Callable[..., Any]) -> None:
        """Sets the function behind `call` and `benchmark`, which passes it `backend=`."""
        check_callable(fn, f"{self.name}: the call function")
        self._call = fn

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function that `def_call` set."""
        return self._call_function()(*args, **kwargs)

    def _call_function(self) -> Callable[..., Any]:
        if self._call is None:
            raise ValueError(f"{self.name} has no call function. Set one with def_call.")
        return self._call
