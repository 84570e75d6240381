"""The exported models on the AVX2 kernels, in a new process because import chooses the tier."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench.report import Row
from ge_core import isa
from tests import assets


@pytest.mark.skipif(isa.CHOSEN != "avx512", reason="there is no better tier to set beside AVX2")
def test_one_thread(record, tmp_path):
    test, saved = f"{Path(__file__).with_name('test_onnx.py')}::test_exported", tmp_path / "rows"
    cases = [f"{test}[{name}-1]" for name in assets.EXPORTED]
    command = [sys.executable, "-m", "pytest", "-q", f"--save-rows={saved}", *cases]
    subprocess.run(command, check=True, env={**os.environ, "GE_CORE_ISA": "avx2"})
    for row in map(Row._make, json.loads(saved.read_text())):
        figures = row.ours, row.peer, row.theirs
        record(f"{row.title}, AVX2", *figures, speedup=row.speedup, quartiles=row.quartiles)
