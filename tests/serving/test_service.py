import asyncio
import json
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import urllib3
from prometheus_client import CollectorRegistry
from pydantic import BaseModel

from logisched import Client, Eta, current
from logisched.model.errors import InputError
from logisched.serving import Handler, statuses
from logisched.serving.errors import ServiceError, ServiceNotFound
from logisched.serving.metrics import ServiceCollector
from logisched.serving.slots import Slots
from logisched.testing import wait_until
from tests.serving.helpers import queued, ready_jobs, under_load

pytestmark = pytest.mark.login_node


class Answer(BaseModel):
    value: int
    job_id: str
    loads: int


class Multiplier(Handler[int, Answer]):
    def __init__(self, factor):
        self.factor, self.loads = factor, 0

    def load(self):
        if self.factor is None:
            raise ServiceNotFound("the weights are missing")  # not to be taken for its own service
        self.loads += 1

    def __call__(self, number: int) -> Answer:
        return Answer(value=number * self.factor, job_id=current().job_id, loads=self.loads)


@pytest.fixture
def client():
    with Client() as client:
        yield client


def logisched(*arguments, **options):
    return subprocess.run(["logisched", *arguments], capture_output=True, text=True, **options)


def test_a_service_from_start_to_stop(client, monkeypatch):
    with client.serve(Eta(name="double", replicas=2), Multiplier(2)) as double:
        answers = [double(n) for n in range(50)]
        assert [answer.value for answer in answers] == list(range(0, 100, 2))
        assert {answer.job_id for answer in answers} == set(queued("double", "RUNNING"))
        assert {answer.loads for answer in answers} == {1}
        assert asyncio.run(double.acall(4)).value == 8
        assert client.service("double").map(range(49))[-1]["value"] == 96

        registry = CollectorRegistry()
        registry.register(ServiceCollector(client))

        def total(metric):
            return sum(s.value for m in registry.collect() for s in m.samples if s.name == metric)

        # A call that stalls for two seconds is sent again, and counts twice.
        wait_until(lambda: 100 <= total("logisched_service_requests_total") < 150)
        wait_until(lambda: 100 <= sum(double.history().values()) < 150)
        assert total("logisched_service_replicas_ready") == 2
        assert total("logisched_service_latency_seconds_count") > 51
        assert 'replicas_ready{service="double"} 2' in logisched("export", "--once").stdout

        with pytest.raises(ServiceError, match="already running"):
            client.serve(Eta(name="double"), abs)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="set to 3"):
            patch.setattr(Slots, "wait_until_warm", Mock(side_effect=KeyboardInterrupt))
            double.scale(3)
        double.scale(3)
        assert double.status().ready == 3
        double.scale(1)
        wait_until(lambda: len(queued("double", "RUNNING")) == 1)
        assert {double(1).job_id} == ready_jobs(double)

    wait_until(lambda: not queued("double"))
    assert statuses(client) == []
    with pytest.raises(ServiceNotFound):
        double(1)


def test_a_handler_that_cannot_load_is_reported_and_leaves_no_job(client):
    with pytest.raises(ServiceError, match="the weights are missing"):
        client.serve(Eta(name="broken"), Multiplier(None))
    wait_until(lambda: not queued("broken"))
    assert statuses(client) == []


def test_a_failed_rollout_keeps_the_old_replicas(client):
    with client.serve(Eta(name="steady"), Multiplier(2)) as steady:
        before = ready_jobs(steady)
        with under_load(lambda: steady(1).value, callers=1, pause=0.01) as replies:
            with pytest.raises(ServiceError, match="the weights are missing"):
                steady.rollout(Multiplier(None))
            wait_until(lambda: len(queued("steady")) == 2, what="one replica and its standby")
        assert set(replies) == {2}
        assert ready_jobs(steady) == before


@pytest.mark.parametrize("name", ["../up", "two words", ".hidden"])
def test_a_name_cannot_leave_its_folder(client, name):
    with pytest.raises(InputError, match="cannot name a service"):
        client.serve(Eta(name=name), abs)


def test_a_detached_service_from_the_command_line(tmp_path):
    (tmp_path / "app.py").write_text("def shout(text: str) -> str:\n    return text.upper()\n")
    started = logisched("serve", "app:shout", "--replicas=1", "--detach", cwd=tmp_path)
    assert started.stdout == "shout\n", started.stderr
    (tmp_path / "app.py").unlink()  # later replicas must not depend on it
    assert logisched("services", "scale", "shout", "2").returncode == 0
    assert logisched("services", "call", "shout", input='"hi"').stdout == '"HI"\n'

    [status] = json.loads(logisched("services", "list", "--json").stdout)
    secret_file = Path(status["secret_file"])
    secret = secret_file.read_text()
    assert stat.S_IMODE(secret_file.stat().st_mode) == 0o600
    assert len(status["replicas"]) == 2
    https = urllib3.PoolManager(ca_certs=status["ca_file"])
    for replica in status["replicas"]:
        url, headers = f"{replica['url']}/call", {"Authorization": f"Bearer {secret}"}
        assert https.request("POST", url, json="a").status == 401
        assert https.request("POST", url, json="a", headers=headers).json() == "A"
    assert secret not in subprocess.check_output(["scontrol", "show", "job"], text=True)

    assert logisched("services", "stop", "shout").returncode == 0
    wait_until(lambda: not queued("shout"))
    assert "No service named shout" in logisched("services", "stop", "shout").stderr


def test_a_service_ends_with_an_owner_that_is_killed(client):
    script = """if True:
        import time
        from logisched import Client, Eta
        from logisched.serving import service
        service.LEASE_SECONDS = 8
        Client().serve(Eta(name="orphan"), abs)
        print(flush=True)
        time.sleep(300)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline()
        owner.kill()
    wait_until(lambda: not queued("orphan"))
    assert statuses(client) == []
    with client.serve(Eta(name="orphan"), abs) as again:
        assert again(-1) == 1
