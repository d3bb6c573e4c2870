import os
import re
import subprocess
import sys

import pytest

from logisched.testing import MiniCluster
from logisched.testing.errors import NoContainers
from logisched_workloads import demo


def classes_with_waits(output):
    return set(re.findall(r"^(\w+) +[\d.]+ s +[\d.]+ s", output, re.MULTILINE))


def test_urgent_jobs_preempt_their_way_in_and_prometheus_has_the_waits(tmp_path):
    (tmp_path / "logisched.toml").write_text('[classes.vision]\npartition = "on-another-cluster"')
    command = [sys.executable, "-m", "logisched_cli", "demo"]
    output = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    if "No container can run here" in output and "CI" not in os.environ:
        pytest.skip("no container can run here")
    for kind in ("Training", "Analytics"):
        assert re.search(rf"{kind} job \d+ was preempted", output)
    assert re.search(r"cost [\d.]+", output)
    assert "read back from Prometheus" in output
    assert classes_with_waits(output) == {
        "eta",
        "dispatch",
        "vision",
        "training",
        "analytics",
        "fill",
    }


def test_with_no_containers_it_says_so_and_uses_the_local_backend(monkeypatch, capsys):
    def refuse(_):
        raise NoContainers("there is no engine")

    monkeypatch.setattr(MiniCluster, "up", refuse)
    assert demo.run() == 0
    output = capsys.readouterr().out
    assert "No container can run here: there is no engine" in output
    assert re.search(r"started on \w.*cost [\d.]+", output)
    assert classes_with_waits(output) == {"dispatch", "vision", "training", "analytics"}
