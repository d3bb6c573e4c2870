import time

import pytest

import logisched
from logisched import Analytics, Dispatch, Eta, Training, Vision
from logisched.client import watcher
from logisched.testing import wait_until
from tests.client.helpers import append_line, printed, running, shell

pytestmark = pytest.mark.login_node


def on(node):
    return {"nodelist": node}


def train_until_told(runs, then_resume):
    job = logisched.current()
    append_line(runs, f"attempt {job.attempt}")
    if (job.checkpoints / "saved").exists():
        return "resumed"
    job.should_stop()
    print("training")
    while not job.should_stop():
        time.sleep(0.05)
    if then_resume:
        (job.checkpoints / "saved").touch()
        job.resume_later()
    return "finished"


COMMAND = """
cd "$LOGISCHED_JOB_CHECKPOINTS"; [ -e saved ] && exec echo resumed
trap 'touch saved; exit 75' TERM; echo training; while :; do sleep .1; done
"""


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(watcher, "SLOWEST_POLL", 2)


@pytest.fixture(scope="module")
def clock_bound():
    """Slurm checks time limits twice a minute, so these are started ahead of their test."""
    client = logisched.Client()
    job = client.submit(Eta(time="1m", options=on("gpu8")), ["sh", "-c", "echo slow; sleep 600"])
    shell(f"scontrol update JobId={running(job).id} EndTime=now+1")
    return job


@pytest.mark.parametrize(
    "release", ["24.11", pytest.param("22.05", marks=pytest.mark.login_node(release="22.05"))]
)
@pytest.mark.usefixtures("clock_bound")
def test_preempted_work_resumes_or_stays_finished_under_one_handle(client, tmp_path, release):
    def training(node):
        return Training(gpus=4, options=on(node))

    resumed = client.submit(training("gpu1"), train_until_told, tmp_path / "resumed", True)
    finished = client.submit(training("gpu2"), train_until_told, tmp_path / "finished", False)
    command = client.submit(training("gpu3"), ["sh", "-c", COMMAND])
    plain = client.submit(
        Analytics(cpus=8, options=on("cpu1")),
        lambda: print("training") or time.sleep(600 * (logisched.current().attempt == 1)),
    )
    for job in (resumed, finished, command, plain):
        printed(job, "training")
    urgent = [client.submit(Vision(options=on(f"gpu{n}")), abs, 1) for n in (1, 2, 3)]
    urgent.append(client.submit(Dispatch(options=on("cpu1")), abs, 1))

    assert [job.result(180) for job in urgent] == [1] * 4
    assert (resumed.result(180), finished.result(180), plain.result(180)) == (
        "resumed",
        "finished",
        None,
    )
    assert (command.wait(180).state, command.status().attempt) == ("COMPLETED", 2)
    assert command.logs().endswith("resumed\n")
    wait_until(lambda: not shell(f"squeue -h -j {finished.id}"))
    assert (tmp_path / "finished").read_text() == "attempt 1\n"
    attempts = f"sacct -nXDP -j {resumed.id} -o state"
    assert wait_until(
        lambda: "COMPLETED" in shell(attempts) and len(shell(attempts).splitlines()) == 2
    )


def test_work_near_its_time_limit_saves_and_goes_on(client, tmp_path):
    job = client.submit(
        Training(time="2m", save_time="119s"), train_until_told, tmp_path / "runs", True
    )
    assert job.result(180) == "resumed"


def test_cancelled_work_may_save_and_does_not_come_back(client, tmp_path):
    job = client.submit(Training(), train_until_told, tmp_path / "runs", True)
    printed(job, "training")
    job.cancel()
    assert isinstance(job.exception(120), logisched.JobCancelled)
    assert shell(f"squeue -h -t all -j {job.id} -o %T") == "CANCELLED"


def test_a_late_job_runs_unless_its_class_ends_it(client):
    blocker = running(client.submit(Dispatch(cpus=8, options=on("cpu2")), ["sleep", "600"]))
    late, ended = (
        client.submit(Dispatch(service_level="3s", if_late=choice, options=on("cpu2")), abs, 1)
        for choice in ("run", "end")
    )
    assert isinstance(ended.exception(180), logisched.DeadlineMissed)
    blocker.cancel()
    assert late.result(180) == 1


def test_the_time_limit_is_its_own_error(clock_bound):
    with pytest.raises(logisched.JobTimedOut, match="slow"):
        clock_bound.result(180)


def test_a_step_that_exits_with_0_at_the_time_limit_has_not_finished(client, tmp_path, daemons):
    work, script, go = tmp_path / "work.sh", tmp_path / "job.sh", tmp_path / "go"
    work.write_text(f"echo up; until [ -e {go} ]; do sleep 0.1; done")
    script.write_text(f"#!/bin/sh\nsrun sh {work}")
    spec = Analytics(cpus=1, options=on("cpu1"))
    jobs = [client.submit(spec, script), client.submit(spec, ["sh", work])]
    for job in jobs:
        printed(job, "up")
    daemons("pause", "cpu1")  # so that the steps end before their batch scripts are signalled
    for job in jobs:
        shell(f"scontrol update JobId={job.id} EndTime=now+1")
    wait_until(lambda: not shell("squeue -h -t running -w cpu1"))
    go.touch()
    wait_until(lambda: "slurm_script" not in shell("ps -eo args | grep cpu1/"))
    daemons("resume", "cpu1")
    assert [job.wait(60).state for job in jobs] == ["TIMEOUT"] * 2
