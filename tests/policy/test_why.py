"""`why`, for each kind of wait, staged on real Slurm."""

import json
import subprocess
import time

import pytest

from logisched import Analytics, Client, Fill, Training
from logisched.policy.why import explain
from logisched.testing import wait_until
from tests.policy.admin import run

pytestmark = pytest.mark.login_node


def sbatch(options, user="user"):
    command = ["sudo", "-u", user, "sbatch", "--parsable", "--output=/dev/null", "--time=10"]
    return subprocess.check_output(
        [*command, *options.split(), "--wrap=sleep 600"], text=True
    ).strip()


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture
def sudo():
    """Make an administrator's change, and undo it after the test."""
    undoings = []

    def change(line, undo):
        run(f"sudo {line}")
        undoings.append(undo)

    yield change
    run("scancel --me")
    for line in reversed(undoings):
        wait_until(lambda: subprocess.run(["sudo", *line.split()]).returncode == 0)  # noqa: B023


def once(client, job_id, *phrases):
    """The explanation, once the scheduler has got far enough for it to hold these phrases."""

    seen = {}

    def look():
        seen[str(explanation := explain(client, job_id))] = None
        return all(phrase in str(explanation) for phrase in phrases) and explanation

    try:
        return wait_until(look, what=str(phrases))
    finally:
        print(*seen, sep="\n")


def test_jobs_ahead_and_the_expected_start(client):
    whole = "--partition=production-cpu --nodes=3 --exclusive"
    once(client, sbatch(whole), "is not waiting: it is RUNNING")
    ahead = sbatch(f"{whole} --qos=standby --array=1-3", user="other")
    elsewhere = sbatch("--partition=research --qos=eta --hold")
    job = client.submit(Analytics(), ["true"])

    found = once(client, job.id, "3 jobs ahead", "(other, QoS standby)", "expects to start it")
    assert found.jobs_ahead == [f"{ahead}_[1-3]"]
    assert found.expected_start > time.time() + 300
    assert once(client, f"{ahead}_2", "waits").jobs_ahead == []
    assert once(client, elsewhere, "is blocked", "scontrol release").blocked


def test_a_teams_ceiling(client, sudo):
    ceiling = "sacctmgr -i modify account logistics set GrpTRES=gres/gpu={},cpu={}"
    sudo(ceiling.format(6, 500), undo=ceiling.format(-1, -1))
    once(client, sbatch("--partition=research --gpus=4", user="other"), "RUNNING")
    job = client.submit(Training(gpus=4), ["true"])
    found = once(client, job.id, "team is at its ceiling", "logistics is 6 GPUs, with 4 in use")
    assert "500" not in str(found)
    assert not found.blocked
    assert once(client, client.submit(Training(gpus=8), ["true"]).id, "it alone asks").blocked


def test_a_users_limit_in_a_qos(client, sudo):
    limit = "sacctmgr -i modify qos analytics set MaxJobsPerUser={}"
    sudo(limit.format(1), undo=limit.format(-1))
    once(client, sbatch("--qos=analytics"), "RUNNING")
    once(client, sbatch("--qos=analytics"), "MaxJobsPU of user in QoS analytics is 1 job,")


def test_a_limit_in_the_partitions_qos_even_while_the_database_is_down(client, sudo, daemons):
    limit = "sacctmgr -i modify qos standby set MaxJobsPerUser={}"
    sudo(limit.format(1), undo=limit.format(-1))
    partition = "scontrol update PartitionName=research QoS={}"
    sudo(partition.format("standby"), undo=partition.format(""))
    once(client, sbatch("--partition=research"), "RUNNING")
    daemons("stop", "slurmdbd")
    once(client, sbatch("--partition=research"), "MaxJobsPU of user in QoS standby is 1 job,")


def test_a_partition_that_no_longer_admits_its_qos(client, sudo):
    job = sbatch("--partition=research --qos=fill --hold")
    admits = "scontrol update PartitionName=research AllowQos={}"
    sudo(admits.format("eta"), undo=admits.format("ALL"))
    run(f"scontrol release {job}")
    assert once(client, job, "partition does not admit its QoS").blocked


@pytest.mark.parametrize("how", ["", "State=SpecialExit"])
def test_a_job_that_was_requeued_and_held(client, how):
    job = sbatch("")
    once(client, job, "RUNNING")
    run(f"scontrol requeuehold {how} {job}")
    once(client, job, "is blocked: it is held after")


def test_a_time_that_the_partition_never_allows(client, sudo):
    limit = "scontrol update PartitionName=research MaxTime={}"
    sudo(limit.format(5), undo=limit.format("UNLIMITED"))
    found = once(client, sbatch("--partition=research"), "MaxTime=00:05:00", "for 10m")
    assert found.blocked
    assert found.expected_start is None


def test_a_reservation_in_the_way(client, sudo):
    sudo(
        "scontrol create reservation Reservation=upgrade Users=root Nodes=cpu[1-2],himem1 "
        "StartTime=now+9minutes Duration=60",
        undo="scontrol delete Reservation=upgrade",
    )
    once(client, sbatch(""), "The reservation upgrade keeps cpu[1-2],himem1 from it from")


def test_a_reservation_that_it_may_use_or_borrow_is_not_in_its_way(client, sudo):
    for name, terms in [("open", "cpu1 Users=-other"), ("lent", "cpu2 Users=root MaxStartDelay=1")]:
        sudo(
            f"scontrol create Reservation={name} Nodes={terms} Start=now Duration=60 "
            "Flags=IGNORE_JOBS",
            undo=f"scontrol delete Reservation={name}",
        )
    job = client.submit(Fill(nodes=3), ["true"])
    assert "keeps" not in str(once(client, job.id, "It asks for 3 nodes"))


def test_free_nodes_in_the_wrong_racks(client, sudo):
    sudo(
        "scontrol update NodeName=gpu1 State=drain Reason=fan",
        undo="scontrol update NodeName=gpu1 State=resume",
    )
    once(client, sbatch("--partition=research --exclusive --nodelist=gpu[5-7]"), "RUNNING")
    job = client.submit(Training(gpus=16, segment=2), ["true"])
    once(client, job.id, "3 in rack1, 1 in rack2", "segments of 2", "Down or drained: gpu1")


def test_a_dependency_and_a_begin_time(client):
    parent = sbatch("--begin=now+2hours")
    once(client, parent, "begin time", "It may start from")
    once(client, sbatch(f"--dependency=afterok:{parent}"), f"It depends on afterok:{parent}")


def test_one_component_of_a_heterogeneous_job(client):
    job = sbatch("--partition=research --exclusive --nodes=8")
    once(client, job, "RUNNING")
    parts = sbatch("--partition=research --cpus-per-task=2 : --partition=research -c3")
    once(client, f"{parts}+1", "1 node, 3 CPUs")


def test_the_command(client):
    job = client.submit(Analytics(), ["true"])
    job.wait(timeout=120)
    assert json.loads(run(f"logisched why {job.id} --json"))["state"] == "COMPLETED"
    for wrong, message in [("999999", "no job 999999"), ("1;ls", "is not a job id")]:
        result = subprocess.run(["logisched", "why", wrong], capture_output=True, text=True)
        assert result.returncode != 0
        assert message in result.stderr
