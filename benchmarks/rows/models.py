"""Row U: simulations on a cold cache, under `ranvier run` with and without `--no-fuse`."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks import harness
from benchmarks.rows import scripts

MODELS = {
    "brainpy_models": [
        *("lif_with_runner", "lif_with_delays", "lif_on_generated_matrices"),
        *("lif_with_poisson_input", "adex_with_noise", "izhikevich_with_poisson_counts"),
        *("hodgkin_huxley", "stdp"),
    ],
    "coba": ["steady", "noisy"],
    "training": ["surrogate_training"],
    "cable": ["cable"],
    "nest_style": ["brunel"],
}


def compare(script: str, model: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        launchers = scripts.FUSED, scripts.UNFUSED, scripts.FUSED
        ours, theirs, again = (scripts.run(x, script, model, cache=cache) for x in launchers)
    np.testing.assert_array_equal(again.result, ours.result)
    if any(cause in ours.stderr for cause in ("left the loop", "too short")):
        raise AssertionError(f"{model} was not fused: {ours.stderr.splitlines()[-1]}")
    steps = scripts.steps_alike(ours.result, theirs.result)
    return {
        "name": f"{model}, alike for {steps:,} of {len(ours.result):,} steps",
        "unit": "s",
        "ranvier": ours.calls[0],
        "peer": theirs.calls[0],
        "peer_configuration": f"--no-fuse; from the cache {again.calls[0]:.2f} s",
        "bar": 1,
        "whole_scripts": {"fused": ours.seconds, "unfused": theirs.seconds},
    }


def measure() -> Iterator[dict[str, Any]]:
    if not harness.has_peer():
        raise harness.Skipped("the scripts need BrainPy and brainevent")
    return (compare(script, model) for script, models in MODELS.items() for model in models)
