"""The controller on real Slurm, in a pool of two nodes with four GPUs each."""

import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
import urllib3

from logisched import Client, ConfigError, Eta, Job, Planned, Refused, State, Training, Unavailable
from logisched.model.control import ControlSettings
from logisched.planning.control import AnotherController, Controller, observer
from logisched.planning.control.metrics import ControlMetrics
from logisched.testing import wait_until

CONFIG = """
[policy]
cpu_nodes = "cpu1"
racks = { rack1 = "gpu[1-2]", rack2 = "gpu[3-4]" }
[policy.partitions]
production = { pool = "gpu" }
research = { pool = "gpu" }
pool = { pool = "gpu", nodes = "gpu[1-2]", max_time = "5h" }
production-cpu = { pool = "cpu" }
research-cpu = { pool = "cpu", default = true }
[control]
partition = "pool"
interval = "0.5s"
budget = "0"
"""
pytestmark = pytest.mark.login_node(config=CONFIG)
SLEEP = ["sleep", "900"]
WAYS_IN = """
ssh = { host = "localhost" }
rest = { url = "http://127.0.0.1:6820", token_command = ["scontrol", "token"], files = "shared" }
"""


@pytest.fixture
def client(tmp_path, monkeypatch):
    cluster = f'[cluster]\nfolder = "{tmp_path}/jobs"{WAYS_IN}'
    (tmp_path / "logisched.toml").write_text(cluster + CONFIG)
    monkeypatch.setenv("LOGISCHED_CONFIG", str(tmp_path / "logisched.toml"))
    with Client() as client:
        wait_until(lambda: not client.backend.queue(), what="an empty queue")
        yield client


def batch(**fields):
    return Training(**{"partition": "pool", "time": "1h", "planned": Planned()} | fields)


def record(client, job):
    return next(each for each in client.backend.queue() if each.id == job.slurm_id)


def running(job):
    wait_until(lambda: job.status().state == State.RUNNING, what=f"{job} to start")
    return job


def settings(tmp_path, replicas_by_hour, **more):
    rows = [
        f"{datetime.fromtimestamp(time.time() + 3600 * hour, UTC):%FT%TZ},{100 * replicas}"
        for hour, replicas in {-1: replicas_by_hour[0], **replicas_by_hour, 48: 1}.items()
    ]
    (tmp_path / "demand.csv").write_text("\n".join(["time,rate", *rows]))
    eta = {"requests_per_replica": 100, "swap_cap": 2, "forecast": tmp_path / "demand.csv"}
    return ControlSettings(partition="pool", budget="0", services={"eta": eta}, **more)


def test_jobs_are_released_in_planned_order_and_size_and_others_are_left_alone(client):
    old = running(client.submit(batch(gpus=4, time="4h", planned=None), SLEEP))
    running(client.submit(batch(gpus=2, time="4h", planned=None), SLEEP))
    not_opted_in = client.submit(batch(planned=None, begin="5h"), SLEEP)
    held = client.submit(batch(planned=Planned(priority=99)), SLEEP)
    subprocess.run(["scontrol", "hold", held.slurm_id], check=True)
    child = client.submit(batch(planned=Planned(priority=99), after=[old]), SLEEP)
    low = client.submit(batch(gpus=2), SLEEP)
    high = client.submit(batch(gpus=4, planned=Planned(priority=9, min_gpus=2)), SLEEP)
    wait_until(lambda: record(client, child).reason == "Dependency")

    expected = [f"release {high.id} on 2 GPUs"]
    assert Controller(client, dry_run=True).step().actions == expected
    assert record(client, high).eligible > time.time() + 3600
    with Controller(client) as controller:
        assert controller.step().actions == expected
        high = running(client.job(high.id))
        assert (record(client, high).gpus, record(client, high).time_limit) == (2, 7200)
        assert controller.step().actions == []
        assert controller.step().replanned is None
        high.cancel()
        assert wait_until(lambda: controller.step().actions) == [f"release {low.id} on 2 GPUs"]
    running(low)
    assert {job.status().state for job in (not_opted_in, held, child)} == {State.PENDING}
    assert record(client, old).restarts == 0


def test_a_job_is_not_shrunk_past_its_partitions_time_limit(client):
    client.submit(batch(gpus=4, time="2h", planned=Planned(min_gpus=1)), SLEEP)
    controller = Controller(client, dry_run=True)
    controller.step()
    assert [job.min_gpus for job in controller.decision.allocation.scenario.jobs] == [2]


def test_a_duration_comes_from_past_runs(client):
    client.submit(batch(name="nightly", planned=None), ["true"]).result(120)
    client.submit(batch(name="nightly", time="4h"), SLEEP)

    def planned_steps():
        controller = Controller(client, dry_run=True)
        controller.step()
        return controller.decision.allocation.scenario.jobs[-1].steps_at(1)

    assert wait_until(lambda: planned_steps() == 1, what="accounting to have the run")


def test_a_service_grows_within_its_cap_into_free_gpus_only(client, tmp_path):
    with client.serve(Eta(name="eta", partition="pool", gpus=1), abs) as service:
        jobs = [running(client.submit(batch(gpus=n, planned=None), SLEEP)) for n in (4, 2)]
        with Controller(client, settings(tmp_path, {0: 6})) as controller:
            assert controller.step().actions == ["scale eta from 1 to 3"]
            wait_until(lambda: service.status().ready == 2)
            result = controller.step()
            assert result.actions == []
            assert (result.services["eta"].planned_gpus, result.services["eta"].actual_gpus) == (
                3,
                2,
            )
            assert [record(client, job).restarts for job in jobs] == [0, 0]
            assert {job.status().state for job in jobs} == {State.RUNNING}
            jobs[1].cancel()
            wait_until(lambda: service.status().ready == 3)
            assert {each.qos for each in client.backend.queue() if each.start} == {
                *("eta", "standby", "training")
            }
        with Controller(client, settings(tmp_path, {0: 1, 3: 8})) as controller:
            client.submit(batch(time="4h"), SLEEP)  # it would run into the peak
            assert controller.step().actions == ["scale eta from 3 to 1"]


def test_replicas_are_not_taken_for_batch_jobs_when_ids_name_their_cluster(tmp_path):
    clusters = f'[cluster]\nfolder = "{tmp_path}/jobs"\n[clusters.spare]\nbackend = "local"\n'
    (config := tmp_path / "logisched.toml").write_text(clusters + CONFIG)
    with (
        Client(config=config) as client,
        client.serve(Eta(name="eta", partition="pool", gpus=1), abs),
    ):
        assert "@" in client.jobs()[0].id
        wait_until(lambda: {each.name for each in client.backend.queue()} == {"eta"})
        controller = Controller(client, settings(tmp_path, {0: 1}), dry_run=True)
        assert controller.step().batch_actual_gpus == 0


def test_no_job_is_released_onto_reserved_nodes(client):
    client.submit(batch(), SLEEP)
    booking = ["ReservationName=r", "Nodes=gpu[1-2]", "Users=other", "StartTime=now", "Duration=60"]
    subprocess.run(["sudo", "scontrol", "create", *booking], check=True)

    def reserved():
        return sum("reserved" in node.state for node in client.backend.nodes())

    try:
        wait_until(lambda: reserved() == 2)
        assert Controller(client, dry_run=True).step().actions == []
    finally:
        subprocess.run(["sudo", "scontrol", "delete", "ReservationName=r"], check=True)
        wait_until(lambda: not reserved())


def test_a_stuck_job_gets_a_smaller_segment_once_it_has_waited(client, monkeypatch):
    wide = {"partition": "research", "planned": None}
    for node in ("gpu1", "gpu3"):
        running(client.submit(batch(gpus=4, options={"nodelist": node}, **wide), SLEEP))
    segments = {"segment": 2, "min_segment": 1, "resegment": True, "burst_after": "1h"}
    stuck = client.submit(batch(gpus=8, **segments, **wide), SLEEP)
    with Controller(client) as controller:
        assert controller.step().actions == []
        monkeypatch.setattr(observer, "time", Mock(time=lambda: time.time() + 3700))
        assert wait_until(lambda: controller.step().actions) == [
            f"give {stuck.id} a smaller segment"
        ]
    running(client.job(stuck.id))


def test_the_command_exports_excludes_a_second_and_may_die(client):
    running(client.submit(batch(gpus=8, planned=None, key="first"), SLEEP))
    command = [sys.executable, "-m", "logisched_cli", "control", "--json", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            url = process.stderr.readline().split()[-1]
            assert json.loads(process.stdout.readline())["batch_actual_gpus"] == 8
            assert (
                "logisched_control_batch_planned_gpus 8.0"
                in urllib3.request("GET", url).data.decode()
            )
            with pytest.raises(AnotherController, match=f"process {process.pid} "):
                Controller(client).step()
            deferred = client.submit(batch(planned=Planned(max_wait="5s")), ["true"])
        finally:
            process.kill()
    client.cancel(job for job in client.jobs() if job.id != deferred.id)
    assert deferred.wait(120).state == State.COMPLETED


@pytest.mark.parametrize("backend", ["rest", "ssh"])
def test_a_dry_run_and_one_round_as_commands(client, backend):
    running(client.submit(batch(gpus=4, time="4h", planned=None), SLEEP))
    first = client.submit(batch(gpus=8, planned=Planned(priority=9, min_gpus=4)), SLEEP)
    later = client.submit(batch(gpus=4), SLEEP)

    def control(option):
        command = ["logisched", "control", option, "--backend", backend]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    assert f"would release {first.id} on 4 GPUs" in control("--dry-run").stdout
    assert control("--once").stderr.endswith(f"max_wait: {later.id}\n")
    assert record(client, running(client.job(first.id))).gpus == 4


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_stopped_controller_names_the_jobs_that_wait_and_frees_its_lease(client, name):
    too_wide = client.submit(batch(gpus=8), SLEEP)
    running(client.submit(batch(planned=None), SLEEP))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["logisched", "control", "--json"], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[name])
        assert process.communicate()[1].endswith(f"max_wait: {too_wide.id}\n")
    assert process.returncode == 0
    assert Controller(client).step().deferred_jobs == 1


def test_an_action_that_fails_stops_no_other_and_is_tried_again(client, monkeypatch, caplog):
    flexible = client.submit(batch(gpus=8, planned=Planned(priority=9, min_gpus=4)), SLEEP)
    one_node = {"options": {"nodelist": "gpu1"}}
    running(client.submit(batch(gpus=2, time="4h", planned=None, **one_node), SLEEP))
    small = client.submit(batch(**one_node), SLEEP)
    with Controller(client) as controller:
        with monkeypatch.context() as patch:
            patch.setattr(Job, "replace", Mock(side_effect=Refused("too many jobs")))
            assert controller.step().actions == [f"release {small.id} on 1 GPUs"]
        assert f"Could not release {flexible.id} on 4 GPUs: too many jobs" in caplog.text
        running(small)
        assert controller.step().actions == [f"release {flexible.id} on 4 GPUs"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"partition": "nowhere"}, "is none of"),
        ({"partition": "research-cpu"}, "has no GPUs"),
        ({"qos": "eta"}, "preempts training"),
        ({"qos": "gold"}, "no QoS 'gold'"),
    ],
)
def test_settings_that_do_not_fit_the_cluster_are_refused(client, fields, message):
    unfit = ControlSettings(services={"eta": {"requests_per_replica": 1}}, **fields)
    with pytest.raises(ConfigError, match=message):
        Controller(client, unfit, dry_run=True).step()


def test_a_round_that_slurm_fails_is_skipped_and_shown_as_down(client, monkeypatch):
    job, metrics = client.submit(batch(), SLEEP), ControlMetrics()
    with Controller(client) as controller:
        rounds = controller.run()
        with monkeypatch.context() as patch:
            patch.setattr(client.backend, "nodes", Mock(side_effect=Unavailable("no reply")))
            metrics.record(next(rounds))
        assert [s.value for family in metrics.collect() for s in family.samples] == [0]
        assert next(rounds).actions == [f"release {job.id} on 1 GPUs"]
