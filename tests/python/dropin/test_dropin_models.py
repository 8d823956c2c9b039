"""Unchanged brainstate and BrainPy models give the same results on Ranvier as on brainevent."""

import numpy as np
import pytest
from dropin_support import needs, on_both

pytestmark = [pytest.mark.slow, needs("brainevent", "brainstate", "brainpy", "numba")]


def test_models_agree(tmp_path):
    theirs, ours = on_both("downstream_models.py", tmp_path)
    assert ours.keys() == theirs.keys()

    # A seed names another matrix in each library, so only its statistics can agree.
    for results in (theirs, ours):
        output, matrix, spikes = results.pop("brainpy_generated")
        assert output.mean() == pytest.approx(0.1 * 0.5 * spikes.sum(), rel=0.03)
        assert (matrix != 0).mean() == pytest.approx(0.1, rel=0.03)

    for name, arrays in theirs.items():
        for got, expected in zip(ours[name], arrays, strict=True):
            assert expected.any(), f"{name} is silent"
            np.testing.assert_allclose(got, expected, rtol=1e-6, err_msg=name, strict=True)
