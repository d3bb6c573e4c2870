"""The pytest plugin, as another project would use it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from logisched.testing import wait_until

ON_THE_LOGIN_NODE = """
import subprocess
import pytest

pytestmark = pytest.mark.login_node(accounting=False)

def test_that_fails_and_leaves_a_job():
    subprocess.run(["sbatch", "-o/dev/null", "-Jleftover", "--wrap=sleep 600"], check=True)
    assert 1 + 1 == 3

def test_that_finds_the_queue_empty():
    assert subprocess.check_output(["squeue", "--noheader"]) == b""

def test_that_stops_a_daemon(daemons):
    daemons("stop", "slurmctld")

@pytest.mark.parametrize("word", ["a::b c", "left out"])
def test_that_finds_it_running_again(word):
    assert word != "left out"
    subprocess.run(["scontrol", "ping"], check=True)

@pytest.mark.xfail(reason="a known fault")
def test_that_is_expected_to_fail():
    assert False

def test_that_skips():
    pytest.skip("not today")

def test_that_takes_pytest_down():
    __import__("os")._exit(0)
"""
NO_CONTAINERS = """
from logisched.testing import engine, errors

def refuse():
    raise errors.NoContainers("none here")

engine.engine_in_use = refuse
"""


def run_pytest(folder, *arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-ra", "-plogisched.testing.plugin", *arguments]
    environment = os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_login_node_tests_report_to_the_host(tmp_path):
    (tmp_path / "test_theirs.py").write_text(ON_THE_LOGIN_NODE)
    # The host's choice of tests, and its way of running them, must hold on the login node too.
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -n2 --ff -k nothing")
    result = run_pytest(tmp_path, "-n0", "-k", "not out")
    if "no mini cluster" in result.stdout:
        pytest.skip("no container can run here")
    assert "2 failed, 3 passed, 1 skipped, 1 deselected, 1 xfailed" in result.stdout, result.stdout
    for expected in (
        "assert (1 + 1) == 3",
        "Slurm's queue",
        "not today",
        "a known fault",
        "did not finish",
    ):
        assert expected in result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize(("ci", "summary"), [("", "2 skipped"), ("true", "1 failed, 1 error")])
def test_no_cluster_is_a_skip_but_in_ci_a_failure(tmp_path, ci, summary):
    (tmp_path / "conftest.py").write_text(NO_CONTAINERS)
    (tmp_path / "test_theirs.py").write_text(
        "import pytest\n"
        "def test_outside(mini_cluster): pass\n"
        "@pytest.mark.login_node\n"
        "def test_inside(): pass\n"
    )
    assert summary in run_pytest(tmp_path, CI=ci).stdout


def test_the_local_client_also_serves_the_code_under_test(local_client):
    from logisched import Client, Dispatch

    with Client() as theirs:
        job = theirs.submit(Dispatch(), pow, 2, 10)
    assert local_client.job(job.id).result(timeout=120) == 1024


def test_the_manuals_example_passes(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    (tmp_path / "test_example.py").write_text(re.search("```python\n(.*?)```", manual, re.S)[1])
    result = run_pytest(tmp_path)
    assert result.returncode == 0, result.stdout


def test_wait_until_names_what_it_waited_for():
    with pytest.raises(TimeoutError, match="for a miracle"):
        wait_until(lambda: False, timeout=0.05, what="a miracle")
