"""What all tests share. The cluster fixtures come from logisched.testing.plugin."""

import os
from collections import Counter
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


def pytest_collection_modifyitems(config, items):
    """In a parallel run, start the long files first, so that no worker is left alone with one."""
    if not hasattr(config, "workerinput"):
        return
    sizes = Counter(item.path for item in items)
    # A cluster for a few tests means a long scenario. Otherwise, more tests take longer.
    scenarios = {item.path for item in items if sizes[item.path] < 10 and _needs_a_cluster(item)}
    items.sort(key=lambda item: (item.path not in scenarios, -sizes[item.path], item.path))


def _needs_a_cluster(item):
    names = {*item.keywords, *item.fixturenames, *vars(item.module)}
    return not names.isdisjoint({"login_node", "mini_cluster", "MiniCluster"})


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("LOGISCHED_TEST_DATA")
    if not folder:
        pytest.skip("LOGISCHED_TEST_DATA does not name the folder of real-world samples")
    return Path(folder).resolve(strict=True)
