"""ONNX's own node tests, against strict lists of the cases that aren't native."""

from importlib.util import find_spec

import numpy as np
import pytest
from onnx import helper

import ge_core.onnx
from ge_core.engines import tiers
from ge_core.ops.built_in import BUILT_IN
from tests.onnx.conformance import cases, is_plain, operators, outcome

RANDOM = {"Bernoulli", "RandomUniformLike"}  # their expected numbers come from no known seed
WRONG = {
    # Their own graphs take the logarithm of a sum that has rounded to 1.
    *(
        f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}"
        for dtype in ("float16", "float32", "float64")
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ),
    # In float16, two units in the last place.
    "test_attention_4d_causal_fp16",
    "test_attention_4d_causal_fp16_expanded",
    # It counts taps beyond the padding. Like onnxruntime, we don't.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
REFUSED = {"test_scan_sum"}  # in opset 8
CASES = {name: case for name, case in cases().items() if not RANDOM & operators(case)}


@pytest.fixture(scope="module")
def outcomes():
    return {name: outcome(case) for name, case in CASES.items()}


def named(outcomes, *results):
    return {name for name, (result, _) in outcomes.items() if result in results}


@pytest.mark.generated
def test_only_the_listed_cases_fail(outcomes):
    images = {name for name in CASES if "image_decoder" in name and not find_spec("PIL")}
    assert named(outcomes, "wrong") == WRONG
    assert named(outcomes, "refused") == REFUSED | images


def test_the_counts_of_plain_cases(outcomes):
    plain = {name for name, case in CASES.items() if is_plain(case)}
    assert len(plain & named(outcomes, "native")) >= 1760
    assert len(plain & named(outcomes, "native", "fallback")) >= 1800


def test_every_operator_has_a_native_case(outcomes):
    tested = set().union(*(operators(CASES[name]) for name in named(outcomes, "native")))
    assert tested >= {op.name for op in BUILT_IN}


@pytest.mark.parametrize("tier", [*tiers.USABLE][:-1])
def test_the_slower_tiers_pass_the_same_cases(outcomes, monkeypatch, tier):
    monkeypatch.setattr(tiers, "active", tiers.USABLE[tier])
    failures = {name: outcome(CASES[name])[1] for name in named(outcomes, "native")}
    assert not {name: error for name, error in failures.items() if error}


def test_the_backend_interface():
    backend, x = ge_core.onnx.backend, np.float32([-1, 2])
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [x])["y"].tolist() == [0, 2]
    with pytest.raises(ValueError, match="CUDA"):
        backend.prepare(CASES["test_relu"].model, "CUDA")
