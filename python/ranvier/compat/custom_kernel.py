"""`XLACustomKernel`: an operation made of users' kernels, with brainevent's way to time them."""

from collections.abc import Callable, Iterable, Sequence

from ranvier._kernels.operation import Operation
from ranvier._runtime.errors import BenchmarkDataFnNotProvidedError
from ranvier._runtime.rules import check_callable
from ranvier.compat.benchmark.result import BenchmarkResult
from ranvier.compat.benchmark.timing import BenchmarkConfig, benchmark_backends


class XLACustomKernel(Operation):
    """A JAX operation made of users' kernels.

    A kernel is registered as a *generator*, `kg(outs=..., **keywords)`, which runs when a call is
    compiled and returns a traceable function of the inputs. The backend of a call is, in order:
    its `backend=` keyword, the choice of `config.set_backend`, and the default. Only the default
    falls back, to the other backends in the order of registration, and only when a package, a
    compiler or a driver is missing.

    Args:
        name: the name in programs, errors and `get_registry()`.
        doc: becomes `__doc__`.
    """

    _benchmark_data: Callable[..., Iterable[BenchmarkConfig]] | None = None

    def def_benchmark_data(self, fn: Callable[..., Iterable[BenchmarkConfig]]) -> None:
        """Sets `fn(platform=...)`, which gives the `BenchmarkConfig`s of `benchmark`."""
        check_callable(fn, f"{self.name}: the benchmark data function")
        self._benchmark_data = fn

    def benchmark(
        self,
        *,
        platform: str,
        n_warmup: int = 5,
        n_runs: int = 20,
        n_batch_per_run: int = 1,
        compare_results: bool = True,
        rtol: float = 1e-3,
        atol: float = 1e-3,
        verbose: bool = False,
        catch_errors: bool = True,
        backends: Sequence[str] | None = None,
    ) -> BenchmarkResult:
        """Times each backend, under `jit`, on each configuration of `def_benchmark_data`.

        Args:
            platform: where to run.
            n_warmup, n_runs, n_batch_per_run: as for `benchmark_function`.
            compare_results: fail a backend whose outputs differ, beyond `rtol` and `atol`, from
                those of the first that ran. The default backend runs first.
            verbose: print each record as it is measured.
            catch_errors: record a backend's failure and go on; otherwise raise it.
            backends: the ones to time; all of the platform's by default.
        """
        call = self._call_function()
        if self._benchmark_data is None:
            raise BenchmarkDataFnNotProvidedError(
                f"{self.name} has no inputs to benchmark. Give it some with def_benchmark_data."
            )
        names = self.available_backends(platform)
        chosen = names if backends is None else list(backends)
        if not chosen or not set(chosen) <= set(names):
            raise ValueError(
                f"{self.name}: cannot benchmark {chosen}; its {platform} backends are {names}."
            )
        records = benchmark_backends(
            call,
            self._benchmark_data(platform=platform),
            platform,
            sorted(chosen, key=lambda name: name != self.get_default(platform)),
            counts=(n_warmup, n_runs, n_batch_per_run),
            tolerances=(rtol, atol) if compare_results else None,
            verbose=verbose,
            catch_errors=catch_errors,
        )
        return BenchmarkResult(records, self.name)
