import os
import subprocess
import sys

import pytest

from ge_core.engines import tiers

SHOW_TIER = "import ge_core as ge; print(ge.Graph().compile().explain().isa)"


def run_python(code, isa=""):
    environment = {**os.environ, "GE_CORE_ISA": isa}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_the_fastest_tier_is_the_default():
    assert run_python(SHOW_TIER).stdout.strip() == list(tiers.USABLE)[-1]


@pytest.mark.parametrize("name", ["baseline", "avx2", "avx512", "mmx"])
def test_a_tier_can_be_forced_if_the_processor_has_it(name):
    result = run_python(SHOW_TIER, name)
    if name in tiers.USABLE:
        assert result.stdout.strip() == name
    else:
        assert f"ImportError: GE_CORE_ISA is '{name}'" in result.stderr


def test_onnx_is_not_imported_until_it_is_needed():
    assert run_python("import sys, ge_core; print('onnx' in sys.modules)").stdout == "False\n"
