import os
import subprocess

import pytest

from logisched import Client, Eta
from logisched.testing import wait_until
from tests.serving.helpers import queued, ready_jobs, under_load

pytestmark = pytest.mark.login_node


def test_no_call_fails_while_replicas_are_cancelled_and_replaced():
    with Client() as client, client.serve(Eta(name="busy", replicas=2), lambda _: "old") as busy:
        victim = min(ready_jobs(busy))
        with under_load(lambda: busy(1), at_least=10_000, pause=0.005):
            subprocess.run(["scancel", victim], check=True)
            wait_until(lambda: len(ready_jobs(busy) - {victim}) == 2, what="the standby")

        before, elsewhere = ready_jobs(busy), client.service("busy")
        with under_load(lambda: elsewhere(1), at_least=10_000, pause=0.005) as replies:
            busy.rollout(lambda _: "new")
            assert busy(1) == "new"
            wait_until(lambda: not before & set(queued("busy", "RUNNING,COMPLETING")))
        assert (replies[0], replies[-1]) == ("old", "new")
        wait_until(lambda: len(queued("busy")) == 4, what="two replicas and their standbys")


def test_a_call_outlasts_the_crash_of_the_only_replica(tmp_path):
    def crash_once(request):
        if not (marker := tmp_path / "crashed").exists():
            marker.touch()
            os._exit(1)
        return request

    with Client() as client, client.serve(Eta(), crash_once) as service:
        before = ready_jobs(service)
        assert service("hello", timeout=120) == "hello"
        assert ready_jobs(service).isdisjoint(before)
