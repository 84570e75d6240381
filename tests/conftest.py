import pytest
from hypothesis import HealthCheck, settings

from ge_core.engines import tiers

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(params=tiers.USABLE)
def isa(request, monkeypatch):
    """Runs the test once on each tier that this processor has."""
    monkeypatch.setattr(tiers, "active", tiers.USABLE[request.param])
    return request.param
