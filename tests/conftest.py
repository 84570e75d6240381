import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import ge_core as ge
from ge_core import tuning
from ge_core.compiler.planner import Planner
from ge_core.engines import tiers
from ge_core.graph import verifier as ir_verifier
from tests import verifier
from tests.support import shared_library

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
ir_verifier.is_enabled = True


def pytest_addoption(parser):
    parser.addoption(
        "--llvm",
        choices=["always", "absent"],
        help="take codegen='auto' for 'always', or run as if llvmlite weren't installed",
    )


def pytest_configure(config):
    if config.getoption("--llvm") == "absent":
        sys.modules["llvmlite"] = None
    elif config.getoption("--llvm") == "always":
        initialise = Planner.__init__

        def with_code(self, dag, options, *others, **named):
            if options.codegen == "auto":
                options = options._replace(codegen="always")
            initialise(self, dag, options, *others, **named)

        Planner.__init__ = with_code


@pytest.fixture(scope="session", autouse=True)
def loaded_llvm():
    """Pays for loading LLVM, so that when a plan turns hot doesn't depend on the tests before."""
    ge.scan(lambda total, _: (total + 1.0, None), 0.0, None, tuning.LOADING_LLVM_NS // 4)


@pytest.fixture(params=tiers.USABLE)
def isa(request, monkeypatch):
    """Runs the test once on each tier that this processor has."""
    monkeypatch.setattr(tiers, "active", tiers.USABLE[request.param])
    return request.param


@pytest.fixture(scope="session")
def probes():
    """The kernels of engines/probes.c, loaded with ctypes."""
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I", sysconfig.get_path("include")]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    return shared_library(Path(__file__).parent / "engines" / "probes.c", *flags)


@pytest.fixture
def verified():
    """Has the independent verifier check every plan that the test makes."""
    with verifier.recorded_plans() as plans:
        yield
    for plan in plans:
        verifier.verify(*plan)


@pytest.fixture
def tiny_slices(monkeypatch):
    """Makes small tensors go through tiles and threads as large ones do."""
    limits = {"TILE_BYTES": 256, "UNTILED_BYTES": 256, "SLICE_NS": 100, "SHARED_NS": 200}
    limits |= {"STREAMED_BYTES": 20_000, "STREAMED_TILE_BYTES": 128}
    for name, value in limits.items():
        monkeypatch.setattr(tuning, name, value)
