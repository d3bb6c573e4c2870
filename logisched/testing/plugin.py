"""The pytest plugin: a local client, a mini cluster, and tests that run on its login node."""

import json
import os
import subprocess
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from logisched.testing import forwarding, on_login_node, wait_until

if TYPE_CHECKING:
    from logisched import Client
    from logisched.testing import MiniCluster, Setup

_SHOW_QUEUE = ["timeout", "15", "squeue", "--all", "--format=%12i %15P %10q %20j %10T %3D %R"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "login_node(**setup): run this test on the login node of a mini cluster, "
        "which the fields of logisched.testing.Setup describe",
    )
    config.pluginmanager.register(forwarding.plugin_for_this_side())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Print the queue beside a failure."""
    report = yield
    if report.failed and report.when == "call":
        if on_login_node():
            queue = subprocess.run(_SHOW_QUEUE, capture_output=True, text=True)
            report.sections.append(("Slurm's queue", queue.stdout + queue.stderr))
        elif (cluster := getattr(item, "funcargs", {}).get("mini_cluster")) and cluster.is_up():
            queue = cluster.run(_SHOW_QUEUE, check=False)
            report.sections.append(("Slurm's queue", queue.stdout + queue.stderr))
    return report


@pytest.fixture
def local_client(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator["Client"]:
    """A client that runs jobs as subprocesses. So does any `Client()` in the code under test."""
    from logisched import Client

    folder = tmp_path_factory.mktemp("logisched")
    config = folder / "logisched.toml"
    config.write_text(f'[cluster]\nbackend = "local"\nfolder = {json.dumps(str(folder / "jobs"))}')
    monkeypatch.setenv("LOGISCHED_CONFIG", os.fspath(config))
    with Client() as client:
        yield client


@pytest.fixture(scope="module")
def mini_cluster_setup() -> "Setup":
    """What `mini_cluster` looks like. Override this fixture for another kind of site."""
    from logisched.testing import Setup

    return Setup()


@pytest.fixture(scope="module")
def mini_cluster(
    mini_cluster_setup: "Setup", pytestconfig: pytest.Config
) -> Iterator["MiniCluster"]:
    """A fresh cluster for this module's tests to drive from outside."""
    with forwarding.cluster_for_tests(mini_cluster_setup, pytestconfig) as cluster:
        yield cluster


@pytest.fixture
def daemons() -> Iterator[Callable[..., None]]:
    """On the login node, `daemons("stop", "slurmctld")` stages a fault until the test ends."""
    touched: list[str] = []

    def control(action: str, *services: str) -> None:
        touched.extend(services)  # First, since the command may fail halfway.
        subprocess.run(["minicluster", action, *services], check=True)

    yield control
    for service in dict.fromkeys(reversed(touched)):
        subprocess.run(["minicluster", "resume", service], capture_output=True)
        control("start", service)


@pytest.fixture(autouse=True)
def _cancel_leftover_jobs(request: pytest.FixtureRequest) -> Iterator[None]:
    """End the jobs that a login-node test leaves behind; those of wider fixtures stay."""
    if not (request.node.get_closest_marker("login_node") and on_login_node()):
        yield
        return
    earlier = _queued_jobs()
    yield

    def all_are_gone() -> bool:
        if leftovers := _queued_jobs() - earlier:
            subprocess.run(["/usr/bin/sudo", "scancel", "--quiet", *leftovers])
        return not leftovers

    wait_until(all_are_gone, what="the test's jobs to end")


def _queued_jobs() -> set[str]:
    # With no environment, since the test may have set variables that squeue reads.
    command = ["/usr/bin/squeue", "--all", "--noheader", "--format=%F"]
    return set(subprocess.check_output(command, text=True, env={}).split())
