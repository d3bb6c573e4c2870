"""The SDK's calls, on the local backend. test_classes_on_slurm.py and others cover Slurm."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

import logisched
from logisched import Analytics, Client, Dispatch, Training, as_completed
from logisched.client import submitter
from logisched.model.errors import NoSlurm, StorageError, UnknownJob
from tests.client.helpers import append_line, printed


def script(folder, source, **env):
    (folder / "driver.py").write_text(textwrap.dedent(source))
    argv = [sys.executable, "driver.py"]
    return subprocess.check_output(argv, cwd=folder, text=True, env=os.environ | env).strip()


def test_a_lambda_returns_its_value_to_any_later_client(local_client):
    job = local_client.submit(Dispatch(), lambda a, *, b: a + b, 1, b=2)
    assert job.result(60) == 3
    assert Client().job(job.id).result(60) == 3


def test_an_exception_comes_back_with_its_traceback(local_client):
    def plan_routes():
        raise KeyError("depot")

    with pytest.raises(KeyError, match="depot") as caught:
        local_client.run(Dispatch(), plan_routes)
    assert "in plan_routes" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    "work", [lambda: sys.exit(0), threading.Lock, lambda: os._exit(3)], ids=range(3)
)
def test_work_that_leaves_no_value_is_never_a_success(local_client, work):
    assert local_client.submit(Dispatch(), work).wait(60).state == "FAILED"


def test_jobs_can_be_awaited_and_so_can_the_work(local_client):
    async def double(x):
        return 2 * x

    async def main():
        return await asyncio.gather(*(local_client.submit(Dispatch(), double, x) for x in (1, 2)))

    assert asyncio.run(main()) == [2, 4]


def test_jobs_are_taken_as_they_complete(local_client):
    slow = local_client.submit(Dispatch(begin="1h"), abs, -1)
    quick = local_client.submit(Dispatch(), abs, -2)
    with pytest.raises(TimeoutError, match=slow.id):
        slow.result(0.01)
    ending = as_completed([slow, quick], 60)
    assert next(ending) is quick
    slow.release()
    assert next(ending).result() == 1


def test_map_keeps_order_and_what_finished(local_client):
    assert list(local_client.map(Analytics(), pow, range(40), [2] * 40, pack=20)) == [
        x * x for x in range(40)
    ]
    assert list(local_client.map(Analytics(), abs, [])) == []
    with pytest.raises(logisched.MapError, match="1 of 3 items failed") as caught:
        list(local_client.map(Analytics(), lambda x: 6 // x, [2, 0, 3], pack=3))
    assert caught.value.results == {0: 3, 2: 2}
    assert isinstance(caught.value.errors[1], ZeroDivisionError)


def test_a_keyed_map_runs_once(local_client, tmp_path):
    for _ in range(2):
        results = local_client.map(Analytics(key="m"), append_line, [tmp_path / "runs"] * 2, "ab")
        assert list(results) == ["a", "b"]
    assert sorted((tmp_path / "runs").read_text().split()) == ["a", "b"]


def test_the_executor_is_a_standard_one(local_client):
    with local_client.executor(Analytics()) as executor:
        futures = [executor.submit(abs, -1), executor.submit(int, "x")]
        assert list(executor.map(abs, [-2, -3])) == [2, 3]
    assert not concurrent.futures.wait(futures, 0).not_done
    assert (futures[0].result(), type(futures[1].exception())) == (1, ValueError)
    with local_client.executor(Analytics(begin="1h")) as executor:
        assert executor.submit(abs, 1).cancel()


def test_edits_after_submission_do_not_change_a_function(local_client, tmp_path):
    (tmp_path / "early.py").write_text("def both():\n    import late\n    return 1, late.VALUE")
    (tmp_path / "late.py").write_text("VALUE = 1")
    job_id = script(
        tmp_path,
        """
        import early, logisched
        print(logisched.Client().submit(logisched.Dispatch(begin="1h"), early.both).id)
        """,
    )
    (tmp_path / "early.py").unlink()
    (tmp_path / "late.py").write_text("VALUE = 2")
    job = local_client.job(job_id)
    job.release()
    assert job.result(60) == (1, 1)


def test_a_command_whose_script_was_edited_fails_and_says_so(local_client, tmp_path):
    (source := tmp_path / "train.py").write_text("print(1)")
    job = local_client.submit(Dispatch(begin="1h"), [sys.executable, source])
    source.write_text("print(2)")
    job.release()
    with pytest.raises(logisched.JobFailed, match="changed after submission"):
        job.result(60)


@pytest.mark.parametrize("start", [["train.py"], ["-m", "train"]])
def test_the_modules_that_a_command_imports_are_checked_too(local_client, tmp_path, start):
    (tmp_path / "net").mkdir()
    sources = {
        "train.py": "import json, net.layers",
        "net/layers.py": "from . import sizes",
        "net/sizes.py": "",
        "notes.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source)

    def after_editing(name):
        job = local_client.submit(
            Analytics(begin="1h", workdir=str(tmp_path)), [sys.executable, *start]
        )
        (tmp_path / name).write_text("edited = True")
        job.release()
        return job.exception(60)

    assert after_editing("notes.py") is None
    assert "net/sizes.py changed after submission" in str(after_editing("net/sizes.py"))


def test_a_key_is_the_same_in_every_process(local_client, tmp_path):
    source = """
        import dataclasses, logisched
        @dataclasses.dataclass
        class Depot:
            zones: set
        job = logisched.Client().submit(
            logisched.Dispatch(key="wave"), lambda depot: depot, Depot({"a", "b", "c", "d"}))
        print(job.id, sorted(job.result().zones))
        """
    assert script(tmp_path, source, PYTHONHASHSEED="1") == script(
        tmp_path, source, PYTHONHASHSEED="2"
    )


def test_a_key_refuses_different_work_and_retries_only_when_asked(local_client, tmp_path):
    flag = tmp_path / "flag"
    first = local_client.submit(Dispatch(key="k"), flag.read_text)
    assert first.wait(60).state == "FAILED"
    with pytest.raises(logisched.KeyConflict, match=first.id):
        local_client.submit(Dispatch(key="k"), abs, 1)
    flag.write_text("fixed")
    assert local_client.submit(Dispatch(key="k"), flag.read_text).id == first.id
    second = local_client.submit(Dispatch(key="k", retry_failed=True), flag.read_text)
    assert second.result(60) == "fixed"
    for retry in (True, False):
        assert (
            local_client.submit(Dispatch(key="k", retry_failed=retry), flag.read_text).id
            == second.id
        )


def test_an_interpreter_without_logisched_can_run_a_function(local_client, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    spec = Dispatch(
        python=f"{tmp_path}/bare/bin/python", workdir=str(tmp_path), setup=["export A=1"]
    )
    answer = local_client.run(
        spec, lambda: (sys.prefix, os.environ["A"], logisched.current().attempt)
    )
    assert answer == (f"{tmp_path}/bare", "1", 1)


def test_a_failing_setup_line_stops_the_job(local_client, tmp_path):
    job = local_client.submit(Dispatch(setup=["(exit 4)"]), append_line, tmp_path / "runs")
    assert job.wait(60).exit_code == 4
    assert not (tmp_path / "runs").exists()


def test_work_resumes_from_its_checkpoint(local_client):
    def train():
        job = logisched.current()
        if job.attempt == 1:
            (job.checkpoints / "step").write_text("7")
            job.resume_later()
        return (job.checkpoints / "step").read_text()

    assert local_client.submit(Training(), train).result(60) == "7"


def test_a_job_can_submit_jobs_to_the_same_place(tmp_path):
    with Client(backend="local", folder=tmp_path / "jobs") as client:
        inner = client.run(Dispatch(), lambda: Client().submit(Dispatch(), abs, -5).id)
        assert client.job(inner).result(60) == 5


def test_cancelling_ends_the_process(local_client):
    job = local_client.submit(Dispatch(), ["sh", "-c", "echo $$; exec sleep 600"])
    printed(job, "\n")
    job.cancel()
    assert isinstance(job.exception(60), logisched.JobCancelled)
    assert not Path("/proc", job.logs().split()[0], "cwd").exists()


def test_results_are_private_and_never_loaded_if_others_could_write_them(local_client):
    job = local_client.submit(Dispatch(), abs, 1)
    job.wait(60)
    (result,) = Path(local_client.folder).glob("*/jobs/*/result.0")
    assert (result.stat().st_mode & 0o777, result.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    result.parent.chmod(0o770)
    with pytest.raises(StorageError, match="not trusted"):
        job.result()


def test_clean_removes_ended_jobs_alone_and_frees_their_keys(local_client):
    ended = local_client.submit(Dispatch(key="k"), ["true"])
    waiting = local_client.submit(Dispatch(begin="1h"), time.time)
    ended.wait(60)
    assert local_client.clean("1h") == 0
    assert local_client.clean("0") == 1
    assert [job.id for job in local_client.jobs("1h")] == [waiting.id]
    assert local_client.submit(Dispatch(key="k"), ["false"]).id != ended.id
    waiting.release()
    assert waiting.result(60) > 0


def test_mistakes_get_clear_errors(local_client):
    with pytest.raises(logisched.InputError, match="as a list"):
        local_client.submit(Dispatch(), "python train.py")
    with pytest.raises(logisched.InputError, match="instance"):
        local_client.submit(Dispatch, abs, 1)
    with pytest.raises(logisched.InputError, match="cannot be pickled"):
        local_client.submit(Dispatch(), print, threading.Lock())
    with pytest.raises(UnknownJob):
        local_client.job(999)


def test_a_client_never_falls_back_to_local(local_client, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(NoSlurm, match="choose the local backend"):
        Client(backend="sbatch").submit(Dispatch(), ["true"])


def test_mypy_checks_arguments_and_results(tmp_path):
    (tmp_path / "use.py").write_text(
        textwrap.dedent("""
        from logisched import Client, Dispatch
        def plan(depot: str) -> int: ...
        good: int = Client().submit(Dispatch(time="90s", memory="1G"), plan, "a").result()
        Client().submit(Dispatch(), plan, 1)
        bad: str = Client().run(Dispatch(), plan, "a")
        list(Client().map(Dispatch(), plan, [1]))
        """)
    )
    root = Path(logisched.__file__).parents[1]
    argv = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    errors = subprocess.run(argv, cwd=root, capture_output=True, text=True).stdout
    lines = {
        line.split(":")[1]
        for line in errors.splitlines()
        if "[empty-body]" not in line and ": error" in line
    }
    assert lines == {"5", "6", "7"}, errors


def test_an_item_that_crashes_costs_that_item_alone(local_client):
    with pytest.raises(logisched.MapError, match="its process died: Killed") as caught:
        list(
            local_client.map(Analytics(), lambda x: x or os.kill(os.getpid(), 9), [1, 0, 3], pack=3)
        )
    assert caught.value.results == {0: 1, 2: 3}


def test_an_id_names_one_task_that_exists(local_client):
    first, second = local_client.submit_map(Analytics(), abs, [-1, -2])
    assert local_client.job(second.id).result(60) == 2
    with pytest.raises(UnknownJob, match="no task 9"):
        local_client.job(first.id.replace("_0", "_9"))
    with pytest.raises(logisched.InputError, match="several tasks"):
        local_client.job(first.id.replace("_0", "_[0-1]"))


def test_strict_setup_lines_and_a_shadowing_file_do_no_harm(local_client, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit(9)")
    assert (
        local_client.run(Dispatch(setup=["set -euo pipefail"], workdir=str(tmp_path)), abs, -1) == 1
    )
    assert local_client.submit(Dispatch(setup=["set -eu"]), ["true"]).wait(60).exit_code == 0


def test_a_replacement_keeps_the_first_environment_and_a_release(local_client, monkeypatch):
    gate = local_client.submit(Dispatch(begin="1h"), ["true"])
    monkeypatch.setenv("STAGE", "prod")
    job = local_client.submit(Dispatch(begin="1h", after=[gate]), os.getenv, "STAGE")
    monkeypatch.setenv("STAGE", "dev")
    job.release()
    assert job.replace(cpus=2)
    gate.release()
    assert job.result(60) == "prod"
    assert not list(Path(local_client.folder).glob("*/jobs/*/environment"))


def test_a_child_follows_a_parent_that_is_replaced_while_it_is_submitted(local_client, monkeypatch):
    parent = local_client.submit(Dispatch(begin="1h"), ["true"])
    stage = submitter.stage

    def stage_during_a_move(*args):
        assert parent.replace(cpus=2)
        return stage(*args)

    monkeypatch.setattr(submitter, "stage", stage_during_a_move)
    child = local_client.submit(Dispatch(after=[parent]), abs, -1)
    parent.release()
    assert child.result(60) == 1


def test_a_key_is_free_after_a_request_that_could_not_be_sent(local_client):
    with pytest.raises(logisched.InputError, match="NUL"):
        local_client.submit(Dispatch(key="k"), ["echo", "\0"])
    assert local_client.submit(Dispatch(key="k"), ["true"]).wait(60).state == "COMPLETED"


def test_a_key_takes_arguments_that_all_refer_to_each_other(local_client):
    stops = [[number] for number in range(30)]
    for stop in stops:
        stop.extend(stops)
    assert local_client.run(Dispatch(key="graph"), len, stops) == 30


def test_waiting_survives_a_fork_and_a_fault_in_one_poll(local_client, monkeypatch):
    jobs, faults = local_client.backend.jobs, [ValueError("once")]

    def faulty(ids):
        if faults:
            raise faults.pop()
        return jobs(ids)

    monkeypatch.setattr(local_client.backend, "jobs", faulty)
    assert local_client.submit(Dispatch(), ["true"]).wait(60).state == "COMPLETED"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: local_client.submit(Dispatch(), ["true"]).result(60)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
