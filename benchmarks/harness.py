"""Times Ranvier beside the peer or plain JAX: same inputs, results checked, runs interleaved."""

import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from benchmarks import floor, plain

import ranvier
from ranvier._selftest import references

RUNS = 5
TOLERANCE = 1e-4

Record = dict[str, Any]
Program = Callable[[], Any]
# Given a library, a function and its arguments.
Workload = Callable[[Any], tuple[Callable[..., Any], tuple[Any, ...]]]
# Given a workload's compiled function and arguments, raises unless an independent reference agrees.
Verify = Callable[[Callable[..., Any], tuple[Any, ...]], None]


class Skipped(Exception):
    """Why a row has nothing to measure here."""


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

    def here(self, has_its_peer: bool = True) -> Record:
        """They are ratios to the row's peer, and say nothing of one to plain JAX."""
        if not has_its_peer:
            return {"bar": None, "goal": None}
        return dict(zip(("bar", "goal"), self[2:] if on_gpu() else self[:2], strict=True))


class Baseline(NamedTuple):
    """What plain JAX does in the peer's absence. The fastest of its `libraries` counts."""

    workload: Workload
    steps: int
    verify: Verify
    libraries: dict[str, plain.Library] = plain.SPARSE


def last_steps(workload: Workload, steps: int, entries: float, verify: Verify) -> Baseline:
    """For a workload whose last argument holds the inputs of its steps."""
    steps = plain.steps_for(entries, steps)

    def shortened(library: Any) -> Any:
        function, (*args, xs) = workload(library)
        return function, (*args, jax.tree.map(lambda x: x[-steps:], xs))

    return Baseline(shortened, steps, verify)


def by_last_input(reference: Callable[[np.ndarray], Any]) -> Verify:
    """For `in_scan`, whose result must be `reference(x)` of the last x, in float64."""

    def verify(run: Callable[..., Any], args: tuple[Any, ...]) -> None:
        matrix, xs = args
        if not xs[-1].any():  # Its result would show nothing, so end on a step that has an event.
            xs = jax.numpy.roll(xs, -1 - xs.reshape(len(xs), -1).any(1).argmax(), 0)
        result, expected = run(matrix, xs), reference(np.asarray(xs[-1], np.float64))
        for pair in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
            references.error_of(*pair, TOLERANCE)

    return verify


def in_scan(step: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`step(matrix, x)` for each x in turn, in one loop that returns the last result."""

    def loop(matrix: Any, xs: Any) -> Any:
        first = jax.eval_shape(step, matrix, jax.tree.map(lambda x: x[0], xs))
        start = jax.tree.map(lambda y: jax.numpy.zeros(y.shape, y.dtype), first)
        return jax.lax.scan(lambda _, x: (step(matrix, x), None), start, xs)[0]

    return loop


def compile_for(workload: Workload, library: Any, verify: Verify | None = None) -> Program:
    function, args = workload(library)
    compiled = jax.jit(function).lower(*args).compile()
    if verify is not None:
        verify(compiled, args)
    return lambda: jax.block_until_ready(compiled(*args))


def seconds(program: Program) -> float:
    time.sleep(0.05)  # The other library's threads go on spinning for a while after its run.
    start = time.perf_counter()
    program()
    return time.perf_counter() - start


def _peer_programs(workloads: dict[str, Workload]) -> Iterable[tuple[str, Program]]:
    """The peer in each configuration that runs."""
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


def _plain_programs(baseline: Baseline) -> Iterable[tuple[str, Program]]:
    """Each form that runs, and gives the right result."""
    for form, library in baseline.libraries.items():
        try:
            with warnings.catch_warnings(action="ignore"), jax.default_matmul_precision("highest"):
                program = compile_for(baseline.workload, library, baseline.verify)
        except Exception as error:
            print(f"  plain JAX's {form} cannot run: {repr(error)[:200]}")
        else:
            yield f"plain JAX, {form}", program


def fastest_of(programs: dict[str, Program]) -> str:
    """One trial of each, and two more of those that come close."""
    times = {name: seconds(program) for name, program in programs.items()}
    close = [name for name, taken in times.items() if taken < 2 * min(times.values())]
    if len(close) == 1:
        return close[0]
    return min(close, key=lambda name: min(times[name], *(seconds(programs[name]) for _ in "12")))


def agree(ours: Any, theirs: Any) -> None:
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=TOLERANCE, atol=TOLERANCE * float(np.abs(b).max()))


def compare(
    name: str,
    workload: Workload,
    steps: int,
    targets: Targets,
    work: floor.Work,
    verify: Verify,
    baseline: Baseline,
    *,
    check: Callable[[Any, Any], None] = agree,
    peer_forms: dict[str, Workload] | None = None,
) -> Record:
    """Microseconds a step, for Ranvier and for the fastest form of the peer or else of plain JAX.

    Args:
        work: what a step cannot avoid.
        check: raises unless Ranvier's result and the peer's agree.
        peer_forms: other ways in which the peer can do the same work, by name.
    """
    ours = compile_for(workload, ranvier, verify)
    peers = dict(_peer_programs({"": workload, **(peer_forms or {})})) if has_peer() else {}
    others = peers or dict(_plain_programs(baseline))
    programs, fastest = [ours], None
    if others:
        fastest = fastest_of(others)
        programs.append(others[fastest])
    if peers:
        check(ours(), programs[1]())
    ours()
    runs = [[seconds(program) for program in programs] for _ in range(RUNS)]
    times = [statistics.median(each) * 1e6 for each in zip(*runs, strict=True)]
    return {
        "name": name,
        "unit": "us",
        "ranvier": times[0] / steps,
        "peer": times[1] / (steps if peers else baseline.steps) if others else None,
        "peer_configuration": fastest,
        "floor": None if on_gpu() else work.microseconds(),
        **targets.here(bool(peers)),
    }
