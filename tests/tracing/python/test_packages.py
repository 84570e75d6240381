"""Published code, unchanged, agrees with its plain calls."""

import copy
import warnings

import numpy as np
import pytest

import ge_core as ge
from tests.tracing.python.packages import STEPS
from tests.tracing.python.twins import assert_alike


@pytest.mark.filterwarnings("ignore:.*You are calling 'step")
@pytest.mark.filterwarnings("ignore:np.append converted:FutureWarning")  # Acrobot's, on NumPy 2.6
@pytest.mark.parametrize("make", STEPS.values(), ids=STEPS)
def test_a_step_agrees_and_needs_no_python_kernel(make):
    (plain, expected_state, draw), (function, state, _) = make(), make()
    compiled, rng = ge.compile(function, fallback=False), np.random.default_rng(0)
    for _ in range(40):
        given = draw(rng)
        copies = copy.deepcopy(given)
        with warnings.catch_warnings(action="ignore"):
            expected = plain(*given)
        assert_alike((compiled(*copies), state, copies), (expected, expected_state, given), 1e-7)
    assert len(compiled._cache.plans()) <= 5
