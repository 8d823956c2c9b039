"""A loaded library, whose functions can be called on JAX arrays."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._kernels.cpp import engine
from ranvier._runtime import cuda, native, routines, trials
from ranvier._runtime.errors import KernelError


@dataclasses.dataclass(frozen=True)
class CompiledFunction:
    """One function of a `CompiledModule`. It runs the same code for as long as it lives."""

    name: str
    kernel: int = dataclasses.field(repr=False)  # The address of the engine's Kernel.
    entry: int = dataclasses.field(repr=False)  # The address of be_<name>.
    platform: str  # Empty, like the tokens, if Ranvier did not build the library.
    tokens: str
    content_hash: str = dataclasses.field(repr=False)

    def __call__(
        self,
        /,
        *inputs: Any,
        outs: Any,
        vmap_method: str | None = "sequential",
        input_output_aliases: Mapping[int, int] | None = None,
        **attributes: Any,
    ) -> Any:
        """Runs the kernel, eagerly or under a transformation.

        Args:
            inputs: One array for each `arg`.
            outs: A pytree of objects with `shape` and `dtype`, one for each `ret`. The result
                mirrors it.
            vmap_method: As in `jax.ffi.ffi_call`. By default `vmap` is a loop of calls.
            input_output_aliases: Maps an input's position to that of the output that starts
                with its contents.
            attributes: Python or NumPy scalars, converted to the parameters' types.
        """
        if not self.tokens:
            raise KernelError(
                f"Ranvier did not build '{self.name}', so its parameters are unknown. "
                "Use register_ffi_target and jax.ffi.ffi_call."
            )
        leaves, tree = jax.tree.flatten(outs)
        results = [self._result_type(leaf) for leaf in leaves]
        words = self._encode(len(inputs), len(results), attributes)
        call = jax.ffi.ffi_call(
            _own_target(self),
            results,
            vmap_method=vmap_method,
            input_output_aliases=dict(input_output_aliases or {}),
        )
        encoded = {"ranvier_attributes": words} if attributes else {}
        args = list(map(jnp.asarray, inputs))
        run = functools.partial(call, **encoded)
        return jax.tree.unflatten(tree, trials.split(run, args, name=self.name))

    def _encode(self, inputs: int, outputs: int, attributes: Mapping[str, Any]) -> np.ndarray:
        """Checks a call, and gives its attributes in the kernel's order."""
        words = np.zeros(len(attributes), np.int64)
        values = [self._spell(name, value).encode() for name, value in attributes.items()]
        names = engine.c_list(engine.encode_each(attributes, "attributes"))
        engine.prepare_call(
            self.kernel, inputs, outputs, names, engine.c_list(values), words.ctypes.data
        )
        return words

    def _as_routine(self, inputs: int, outputs: int, attributes: Mapping[str, Any]) -> Any:
        """A `routines.Prepare`."""
        name = f"the kernel {self.name}#{_own_target(self)}"
        engine.add_routine(name.encode(), self.kernel)
        words = attributes.get("ranvier_attributes")
        return name, self._encode(inputs, outputs, attributes) if words is None else words

    def _offer_to_loops(self, target: str) -> None:
        if self.platform == "cpu":
            routines.BY_TARGET[target] = self._as_routine

    def __deepcopy__(self, memo: Any) -> "CompiledFunction":
        return self

    def __copy__(self) -> "CompiledFunction":
        return self

    def __reduce__(self) -> Any:
        raise TypeError(
            f"The compiled function '{self.name}' belongs to this process and cannot be pickled. "
            "Load its source in the other process, which will find it in the cache."
        )

    def _result_type(self, leaf: Any) -> jax.ShapeDtypeStruct:
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise TypeError(
                f"{self.name}: `outs` must hold arrays or jax.ShapeDtypeStruct, not {leaf!r}."
            )
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype))

    def _spell(self, name: str, value: Any) -> str:
        """An attribute's exact value: an integer, or "f" and the bits of a float64."""
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"{self.name}: the attribute '{name}' is traced, but attributes are constants. "
                "Mark it static, or pass it as an array to a `const Tensor` parameter."
            )
        if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
            for half in (np.dtype(np.float16), np.dtype(jnp.bfloat16)):
                if value.dtype == np.uint16 and f"attr.{name}:{half}" in self.tokens.split():
                    value = np.asarray(value).view(half)
            value = value.item()
        if not isinstance(value, int | float):
            raise TypeError(
                f"{self.name}: the attribute '{name}' must be a real scalar, not {value!r}."
            )
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            return str(int(value))
        if isinstance(value, int) and f"attr.{name}:int" in self.tokens:
            raise ValueError(f"{self.name}: the attribute '{name}' does not fit in 64 bits.")
        return f"f{np.float64(value).view(np.uint64)}"


@functools.cache
def _own_target(function: CompiledFunction) -> str:
    """A target for this very code. Its name is the same in every process, for JAX's disk cache."""
    stem = f"ranvier.{function.name}.{function.content_hash}"
    name = stem
    # A forced rebuild may load a second library of the same content.
    while _own_entries.setdefault(name, function.entry) != function.entry:
        name += "+"
    capsule = jax.ffi.pycapsule(engine.Handler(function.entry))
    jax.ffi.register_ffi_target(name, capsule, platform=function.platform)
    function._offer_to_loops(name)
    return name


_own_entries: dict[str, int] = {}


class CompiledModule:
    """A loaded library. The loaders return one; `CompiledModule(path, names)` opens a file.

    Each function is an attribute: `module.scale(x, outs=x, by=2.0)`. One whose name the class
    uses itself, such as `path`, is `module["path"]`.
    """

    def __init__(self, so_path: engine.PathLike, function_names: Sequence[str]) -> None:
        names = engine.c_list(engine.encode_each(function_names, "function_names"))
        self._adopt(native.ask(engine.open_module, engine.encode(so_path, "so_path"), names))

    def _adopt(self, description: list[str]) -> None:
        self._path, self._content_hash, *rest = description
        self._functions = {
            name: CompiledFunction(
                name, int(kernel), int(entry), platform, tokens, self._content_hash
            )
            for name, kernel, entry, platform, tokens in zip(*[iter(rest)] * 5, strict=True)
        }
        if any(function.platform == "CUDA" for function in self._functions.values()):
            cuda.locate_nvrtc()  # For the layout plans, which a kernel may run.

    @property
    def path(self) -> str:
        """The library's file."""
        return self._path

    @property
    def function_names(self) -> list[str]:
        return list(self._functions)

    @property
    def content_hash(self) -> str:
        """Equal for modules of the same source, headers, flags and compiler."""
        return self._content_hash

    def get_handler(self, name: str) -> Any:
        """The XLA handler `be_<name>` as a ctypes function, fit for `jax.ffi.pycapsule`."""
        return engine.Handler(self[name].entry)

    def __getitem__(self, name: str) -> CompiledFunction:
        if name not in self._functions:
            raise KeyError(f"No function {name!r} in this module. It has: {self.function_names}.")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getattr__(self, name: str) -> CompiledFunction:
        if "_functions" not in vars(self):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._functions]

    def __repr__(self) -> str:
        return f"CompiledModule(path={self.path!r}, functions={self.function_names})"


def build_module(request: engine.Request) -> CompiledModule:
    module = CompiledModule.__new__(CompiledModule)
    module._adopt(native.ask(request.run, engine.build))
    return module
