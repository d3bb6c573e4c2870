"""Ways in which watching goes wrong elsewhere."""

import os
import time
from pathlib import Path

import pytest

import logisched
from logisched import Analytics, Client, Dispatch, as_completed
from logisched.client import verdict, watcher
from logisched.model.tag import Tag
from logisched.slurm.commands import CommandBackend
from logisched.slurm.shell import LocalShell
from logisched.testing import wait_until
from tests.client.helpers import END_AT_START, UNREACHABLE, printed, recorded, running, shell

pytestmark = pytest.mark.login_node


def rewrite(stand_in, command, *expressions):
    """Have a command say what cannot be staged."""
    script = "; ".join(expressions)
    return stand_in(command, f'"$REAL" "$@" | sed -E \'{script}\'')


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(watcher, "SLOWEST_POLL", 2)


def test_the_live_job_counts_whatever_accounting_says(client, stand_in):
    sacct = stand_in("sacct", "exit 1")
    job = running(client.submit(Dispatch(), ["sleep", "600"]))
    assert (Client().job(job.id).status().state, sacct()) == ("RUNNING", 0)


def test_an_old_row_under_a_recycled_id_is_ignored(client, stand_in):
    job = client.submit(Dispatch(begin="1h"), ["true"])
    stand_in("squeue", "true")
    row = [
        job.id,
        "COMPLETED",
        "0:0",
        "0:0",
        "1000",
        "1001",
        "1002",
        "p",
        "cpu1",
        "None",
        "",
        "",
        "",
    ]
    stand_in("sacct", f"echo '{chr(0x1F).join(row)}'")
    assert job.status().state == "PENDING"


@pytest.mark.parametrize("zone", ["America/Chicago", "Pacific/Kiritimati"])
def test_times_do_not_depend_on_the_zone_or_the_day(client, stand_in, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    before = int(time.time())
    job = client.submit(Dispatch(), ["false"])
    ended = job.wait(120).ended
    stand_in("squeue", "true")
    stand_in("sacct", '[[ "$*" != *--start* ]] && exec "$REAL" "$@"')  # no window to fall out of
    assert wait_until(lambda: Client().job(job.id).status().ended) == ended
    assert before <= ended <= time.time()


def test_could_not_ask_is_not_gone(client, stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(verdict, "FILE_LAG", 0)  # as if the outage had lasted ten minutes
    job = running(
        client.submit(Dispatch(), ["sh", "-c", f"until [ -e {tmp_path}/go ]; do sleep .1; done"])
    )
    calls = stand_in("squeue", f'[ -e {tmp_path}/back ] && exec "$REAL" "$@"; {UNREACHABLE}')
    stand_in("sacct", UNREACHABLE)
    ended = []
    job.add_done_callback(ended.append)
    wait_until(lambda: calls() > 4)
    with pytest.raises(logisched.Unavailable):
        Client(patience="0").job(job.id).status()
    assert not ended
    (tmp_path / "go").touch()
    (tmp_path / "back").touch()
    assert job.wait(120).state == "COMPLETED"


def test_suspended_and_unknown_states_are_not_final(client, stand_in):
    job = running(client.submit(Dispatch(), ["sleep", "600"]))
    shell(f"sudo scontrol suspend {job.id}")
    assert (Client().job(job.id).status().state, job.done()) == ("SUSPENDED", False)
    shell(f"sudo scontrol resume {job.id}")
    rewrite(stand_in, "squeue", "s/RUNNING/HIBERNATING/")
    assert (Client().job(job.id).status().state, job.done()) == ("HIBERNATING", False)


def test_a_cancellation_is_read_from_accounting_too(client, stand_in):
    job = client.submit(Dispatch(), ["sh", "-c", "trap 'exit 0' TERM; echo up; sleep 600 & wait"])
    printed(job, "up")
    shell(f"scancel {job.id}")
    with pytest.raises(logisched.JobCancelled, match="log ends:\nup"):
        job.result(120)
    stand_in("squeue", "true")
    assert Client().job(job.id).wait(120).state == "CANCELLED"


def test_array_tasks_are_told_apart_by_any_of_their_ids(client):
    array = shell(
        "sbatch --parsable -o /dev/null -a 1,3,7-8%2 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 3))'"
    )
    assert not client.job(f"{array}_8").status().state.final
    assert client.job(array).wait(120).state == "FAILED"
    assert [client.job(f"{array}_{task}").wait(120).exit_code for task in (1, 3, 7)] == [0, 1, 0]
    raw = shell(f"squeue -h -t all -j {array}_3 -o %A")
    assert client.job(raw).id == f"{array}_3"


def test_many_jobs_cost_a_few_calls(client, stand_in):
    jobs = [client.submit(Analytics(begin="1h"), ["true"]) for _ in range(50)]
    squeue, scancel = stand_in("squeue"), stand_in("scancel")
    client.cancel(jobs)
    assert {job.wait().state for job in as_completed(jobs, 120)} == {"CANCELLED"}
    assert (squeue() <= 3, scancel()) == (True, 1)


def test_fifty_thousand_ids_fit_command_lines(stand_in):
    calls = [stand_in("squeue"), stand_in("sacct", "true"), stand_in("scancel", "true")]
    backend, ids = CommandBackend(LocalShell()), [str(60_000_000 + i) for i in range(50_000)]
    backend.jobs(ids), backend.history(ids, 0), backend.cancel(ids)
    assert [count() for count in calls] == [1, 10, 10]


def test_out_of_memory_is_its_own_error(client, stand_in):
    rewrite(stand_in, "squeue", r"s/COMPLETED(.{8})0:0/OUT_OF_MEMORY\10:125/")  # no cgroups here
    with pytest.raises(logisched.JobOutOfMemory, match="last words"):
        client.submit(Dispatch(), ["echo", "last words"]).result(120)


def test_a_reason_that_never_clears_shows_as_blocked(client):
    job = client.submit(Dispatch(begin="1h", time="2h"), ["true"])
    shell("sudo scontrol update PartitionName=production-cpu MaxTime=60")
    try:
        job.release()
        wait_until(lambda: job.status().blocked)
        assert job.status().explanation == "its time limit is above its partition's maximum"
    finally:
        shell("sudo scontrol update PartitionName=production-cpu MaxTime=UNLIMITED")


def test_a_result_that_shows_up_late_is_waited_for_but_not_for_ever(client, monkeypatch):
    job = client.submit(Dispatch(), lambda: os.environ["LOGISCHED_JOB_FOLDER"])
    result = Path(job.result(120), "result.0")
    wait_until(lambda: not shell(f"squeue -h -j {job.id}"))
    hidden = result.rename(result.with_name("hidden"))
    later = Client().job(job.id)
    with pytest.raises(TimeoutError):
        later.result(1)
    hidden.rename(result)
    assert later.result(120) == str(result.parent)
    result.unlink()
    monkeypatch.setattr(verdict, "FILE_LAG", 1)
    assert isinstance(Client().job(job.id).exception(120), logisched.JobLost)


def test_a_lost_node_is_its_own_error(client):
    job = running(client.submit(Dispatch(features=["himem"]), time.sleep, 600))
    shell("sudo scontrol update NodeName=himem1 State=DOWN Reason=test")
    assert isinstance(job.exception(120), logisched.NodeLost)


def test_a_finished_job_whose_end_a_crashed_controller_missed_has_succeeded(
    client, stand_in, monkeypatch
):
    monkeypatch.setattr(verdict, "REQUEUE_LAG", 1)
    for belief in ("RUNNING", "TIMEOUT", "CANCELLED"):
        rewrite(stand_in, "squeue", f"s/COMPLETED/{belief}/; {END_AT_START}")
        assert client.submit(Dispatch(), ["true"]).wait(120).state == "COMPLETED"


def test_accounting_tells_whose_job_an_id_was_without_stored_comments(client):
    job = client.submit(Dispatch(name="two\nlines"), ["true"])
    [row] = wait_until(lambda: client.backend.history([job.id], 0))
    assert Tag.parse(row.comment) == Tag.parse(recorded(job)["Comment"]) is not None


def test_a_failed_array_shows_the_log_of_a_failed_task(client, tmp_path):
    script = tmp_path / "array.sh"
    script.write_text(
        '#!/bin/sh\n#SBATCH --array=0-2\necho "task $SLURM_ARRAY_TASK_ID"\n'
        '[ "$SLURM_ARRAY_TASK_ID" != 2 ]'
    )
    assert client.submit(Analytics(), script).exception(120).log_tail == "task 2"


def test_a_result_whose_folder_is_elsewhere_is_never_taken_for_none(client, tmp_path):
    job = client.submit(Dispatch(), abs, -1)
    with pytest.raises(logisched.LogischedError, match="its folder is not in"):
        Client(folder=tmp_path).job(job.id).result(120)


def test_a_node_that_cannot_see_the_folder_says_so(client):
    job = client.submit(Dispatch(begin="1h"), ["true"])
    folder = Path(job._submission.folder)
    (folder / "record").unlink()  # as in the folder that Slurm itself makes there, for the log
    job.release()
    assert "its node cannot see" in str(job.exception(120))


def test_a_log_that_slurm_cannot_open_is_named_as_the_cause(client, tmp_path):
    job = client.submit(Dispatch(log=str(tmp_path)), ["true"])
    assert "could not open its log" in str(job.exception(120))


def test_a_job_that_was_requeued_and_held_shows_as_blocked(client):
    job = running(client.submit(Analytics(), ["sleep", "600"]))
    shell(f"sudo scontrol requeuehold {job.id}")
    assert wait_until(lambda: job.status().blocked)
