"""The example that steps a BrainPy network through `fused_scan` matches the library's own loop."""

import re

import pytest
from dropin_support import HERE, needs, succeed

pytestmark = [pytest.mark.slow, needs("brainstate", "brainpy", "braintools")]


def test_the_fused_network_matches_its_own_loop():
    example = HERE.parents[2] / "examples/brainstate_fused.py"
    output = succeed("-m", "ranvier", "run", "--no-fuse", example)
    own, fused = map(float, re.findall(r"([\d.]+) Hz", output))
    assert 15 < own < 35 and fused == pytest.approx(own, rel=0.1)
    steps, spikes = map(int, re.findall(r"identical for (\d+) steps, which hold (\d+)", output)[0])
    assert steps >= 200 and spikes > 1000
