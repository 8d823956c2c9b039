"""What works on brainevent gives the same on Ranvier, but for the differences in the manual."""

import pytest
from dropin_support import needs, on_both

pytestmark = [pytest.mark.slow, needs("brainevent", "numba")]

DOCUMENTED = {"element"}


def test_uses_of_the_interface_agree(tmp_path):
    theirs, ours = on_both("api_cases.py", tmp_path)
    worked = [case for case, result in theirs.items() if not isinstance(result, str)]
    assert len(worked) > 0.8 * len(theirs)
    differ = {case: (theirs[case], ours[case]) for case in worked if theirs[case] != ours[case]}
    assert {use for _, use in differ} == DOCUMENTED, differ
