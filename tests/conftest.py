"""What all tests share. The cluster fixtures come from logisched.testing.plugin."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("LOGISCHED_TEST_DATA")
    if not folder:
        pytest.skip("LOGISCHED_TEST_DATA does not name the folder of real-world samples")
    return Path(folder).resolve(strict=True)
