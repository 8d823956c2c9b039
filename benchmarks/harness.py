"""Times Ranvier beside the peer: same inputs, results compared first, runs interleaved."""

import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from benchmarks import floor

import ranvier

RUNS = 5

Record = dict[str, Any]
Program = Callable[[], Any]
# Given a library, a function and its arguments.
Workload = Callable[[Any], tuple[Callable[..., Any], tuple[Any, ...]]]


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def has_peer() -> bool:
    return importlib.util.find_spec("brainevent") is not None


class Targets(NamedTuple):
    """The ratios that the project requires, and those that it aims for."""

    bar: float
    goal: float
    gpu_bar: float
    gpu_goal: float

    def here(self) -> Record:
        return dict(zip(("bar", "goal"), self[2:] if on_gpu() else self[:2], strict=True))


def in_scan(step: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`step(matrix, x)` for each x in turn, in one loop that returns the last result."""

    def loop(matrix: Any, xs: Any) -> Any:
        first = jax.eval_shape(step, matrix, jax.tree.map(lambda x: x[0], xs))
        start = jax.tree.map(lambda y: jax.numpy.zeros(y.shape, y.dtype), first)
        return jax.lax.scan(lambda _, x: (step(matrix, x), None), start, xs)[0]

    return loop


def compile_for(workload: Workload, library: Any) -> Program:
    function, args = workload(library)
    compiled = jax.jit(function).lower(*args).compile()
    return lambda: jax.block_until_ready(compiled(*args))


def seconds(program: Program) -> float:
    time.sleep(0.05)  # The other library's threads go on spinning for a while after its run.
    start = time.perf_counter()
    program()
    return time.perf_counter() - start


def _peer_programs(workloads: dict[str, Workload]) -> Iterable[tuple[str, Program]]:
    """The peer in each configuration that runs."""
    if not has_peer():
        return
    import brainevent

    backends = ("cuda_raw", "cusparse") if on_gpu() else ("numba", "numba, parallel")
    for form, workload in workloads.items():
        for name in backends:
            backend = name.split(",")[0]
            brainevent.config.set_numba_parallel(name != backend)
            brainevent.config.set_backend(jax.default_backend(), backend)
            try:
                with warnings.catch_warnings(action="ignore"):
                    program = compile_for(workload, brainevent)
                    program()
            except Exception as error:
                print(f"  the peer's {name} {form} cannot run: {str(error).splitlines()[0]}")
            else:
                yield f"{name} {form}".strip(), program
    brainevent.config.clear_backends()


def fastest_of(programs: dict[str, Program]) -> str:
    """One trial of each, and two more of those that come close."""
    times = {name: seconds(program) for name, program in programs.items()}
    close = [name for name, taken in times.items() if taken < 2 * min(times.values())]
    if len(close) == 1:
        return close[0]
    return min(close, key=lambda name: min(times[name], *(seconds(programs[name]) for _ in "12")))


def agree(ours: Any, theirs: Any) -> None:
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4 * float(np.abs(b).max()))


def compare(
    name: str,
    workload: Workload,
    steps: int,
    targets: Targets,
    work: floor.Work,
    *,
    check: Callable[[Any, Any], None] = agree,
    peer_forms: dict[str, Workload] | None = None,
) -> Record:
    """Microseconds a step, for Ranvier and for the peer's fastest configuration.

    Args:
        work: what a step cannot avoid.
        check: raises unless Ranvier's result and the peer's agree.
        peer_forms: other ways in which the peer can do the same work, by name.
    """
    ours = compile_for(workload, ranvier)
    peers = dict(_peer_programs({"": workload, **(peer_forms or {})}))
    programs, fastest = [ours], None
    if peers:
        fastest = fastest_of(peers)
        check(ours(), peers[fastest]())
        programs.append(peers[fastest])
    ours()
    runs = [[seconds(program) for program in programs] for _ in range(RUNS)]
    times = [statistics.median(each) / steps * 1e6 for each in zip(*runs, strict=True)]
    return {
        "name": name,
        "unit": "us",
        "ranvier": times[0],
        "peer": times[1] if peers else None,
        "peer_configuration": fastest,
        "floor": None if on_gpu() else work.microseconds(),
        **targets.here(),
    }
