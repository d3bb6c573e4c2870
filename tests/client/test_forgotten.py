"""A site with no accounting, whose controller forgets ended jobs within seconds."""

import pytest

import logisched
from logisched import Client, JobClass
from logisched.client import verdict
from logisched.testing import wait_until
from tests.client.helpers import forgotten, printed, running, shell

pytestmark = pytest.mark.login_node(accounting=False, slurm_conf="MinJobAge=2")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    client, script = Client(), tmp_path_factory.mktemp("old") / "array.sh"
    script.write_text('#!/bin/sh\n#SBATCH --array=1-2\n[ "$SLURM_ARRAY_TASK_ID" != "$1" ]')
    jobs = {
        "good": client.submit(JobClass(), ["true"]),
        "bad": client.submit(JobClass(), ["sh", "-c", "exit 3"]),
        "good array": client.submit(JobClass(), script, "9"),
        "bad array": client.submit(JobClass(), script, "2"),
        "function": client.submit(JobClass(), abs, -4),
        "killed": running(client.submit(JobClass(), ["sleep", "600"])),
    }
    shell(f"scancel {jobs['killed'].id}")
    for job in jobs.values():
        forgotten(job)
    return {name: job.id for name, job in jobs.items()}


def test_the_true_outcome_is_still_known(client, old):
    assert client.job(old["good"]).status().state == "COMPLETED"
    assert client.job(old["bad"]).wait(60).exit_code == 3
    assert client.job(old["function"]).result(60) == 4
    assert client.job(old["good array"]).wait(60).state == "COMPLETED"
    assert client.job(old["bad array"]).wait(60).state == "FAILED"


def test_a_vanished_job_is_never_a_success(client, old, monkeypatch):
    monkeypatch.setattr(verdict, "FILE_LAG", 0)
    assert isinstance(client.job(old["killed"]).exception(60), logisched.JobLost)


def test_cancelled_work_that_exits_with_0_has_not_finished(client, tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "FILE_LAG", 0)
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\ntrap 'exit 0' TERM; echo up; sleep 600 & wait")
    jobs = [client.submit(JobClass(memory="50M"), work) for work in [script, ["sh", script]] * 8]
    for job in jobs:
        printed(job, "up")
    shell(f"scancel {' '.join(job.id for job in jobs)}")
    for job in jobs:
        forgotten(job)
    assert {Client().job(job.id).wait(60).state for job in jobs} == {"LOST"}


def test_a_job_that_was_suspended_keeps_its_exit_code(client, tmp_path):
    script, go = tmp_path / "job.sh", tmp_path / "go"
    script.write_text('#!/bin/sh\necho up; until [ -e "$1" ]; do sleep 0.1; done; exit 3')
    job = client.submit(JobClass(), script, go)
    printed(job, "up")
    shell(f"sudo scontrol suspend {job.id} && sudo scontrol resume {job.id}")
    go.touch()
    forgotten(job)
    assert Client().job(job.id).wait(60).exit_code == 3


def test_a_child_runs_after_an_old_success_and_never_after_an_old_failure(client, old):
    assert client.run(JobClass(after=[old["good"]]), abs, -1) == 1
    with pytest.raises(logisched.DependencyFailed):
        client.run(JobClass(after=[old["bad"]]), abs, -1)


def test_another_users_job_is_watched_beside_our_own(client):
    theirs = client.job(shell("sudo -u other sbatch --parsable -o /dev/null --wrap 'sleep 600'"))
    ours = client.submit(JobClass(begin="1h"), ["true"])
    running(theirs)
    shell(f"sudo scontrol suspend {theirs.id}")
    wait_until(lambda: theirs.status().state == "SUSPENDED", timeout=30)
    assert ours.status().state == "PENDING"
    shell(f"sudo scancel {theirs.id}")
