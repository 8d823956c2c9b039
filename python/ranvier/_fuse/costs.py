"""What a loop would cost, fused and not, by its plan alone.

The numbers are fitted to the models of benchmarks/scripts on two cores of a Zen 3. They are mostly
low for XLA, so that a loop in doubt is left alone.
"""

import dataclasses
import functools

from ranvier._fuse.program import Program

# With fewer steps or smaller arrays there is nothing to gain: XLA makes one kernel of a small loop.
LEAST_STEPS, LEAST_ELEMENTS = 8, 32


@dataclasses.dataclass(frozen=True)
class Costs:
    """In seconds."""

    unfused_step: float
    fused_step: float
    unfused_build: float  # XLA's, of the step.
    fused_build: float
    scratch_bytes: int


@functools.lru_cache(maxsize=16)
def of(program: Program) -> Costs:
    plan = program.cpu_plan()
    counts, groups = plan.counts, plan.counts["groups"]
    operations, stages = counts["operations"] * groups, counts["stages"]
    products = (0.3 * counts["sparse_terms"] + 0.1 * counts["other_work"]) * groups
    statements = plan.source.count("\n")
    # The compiler writes these out four times.
    deep = sum(text.count("\n") for text in plan.source.split("void stage_") if "kDeep" in text)
    return Costs(
        unfused_step=1e-9 * (0.07 * operations + 1000 * stages + 1.2 * products + 1),
        fused_step=1e-9 * ((0.03 * counts["additions"] + 30 * stages) * groups + products + 1),
        unfused_build=0.0005 * statements,
        fused_build=0.15 + 0.001 * (statements + deep),
        scratch_bytes=counts["scratch_bytes"],
    )


def rough_step(elements: int) -> float:
    """Seconds of an unfused step whose equations make so many elements, with no plan at hand."""
    return 1e-9 * (0.07 * elements + 2000)
