from pathlib import Path

import pytest

from tests.support import shared_library


@pytest.fixture(scope="session")
def thread_probes():
    return shared_library(Path(__file__).parent / "thread_probes.c", "-lm")
