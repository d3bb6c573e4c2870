"""What users do with a Client, on every backend."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from logisched import Analytics, Client, Dispatch, Training
from logisched.model.errors import DependencyFailed, JobCancelled, JobFailed
from logisched.testing import wait_until
from tests.backends.helpers import EVERY_BACKEND

ODD = "a b'\"$(touch x)`y`\\\n%j é"

NOT_PYSLURM = [each for each in EVERY_BACKEND if each.values != ("pyslurm",)]


@pytest.fixture(params=EVERY_BACKEND)
def client(request):
    with Client(backend=request.param) as client:
        yield client


def test_functions_give_results_and_exceptions(client):
    failing = client.submit(Dispatch(), lambda: {}["depot"])
    assert client.run(Dispatch(), pow, 2, exp=10) == 1024
    assert list(client.map(Analytics(), abs, range(-5, 0), pack=2)) == [5, 4, 3, 2, 1]
    with pytest.raises(KeyError, match="depot"):
        failing.result()


def test_odd_text_arrives_unchanged_and_a_failure_brings_its_log(client, tmp_path):
    (folder := tmp_path / "a b'$(c) é").mkdir()
    spec = Dispatch(name=ODD, env={"ODD": ODD}, workdir=str(folder))
    job = client.submit(spec, ["sh", "-c", 'printf %s "$1$ODD$PWD"; exit 3', "sh", ODD])
    with pytest.raises(JobFailed, match="touch x"):
        job.result()
    assert (job.logs(), job.status().exit_code) == (f"{ODD}{ODD}{folder}", 3)


@pytest.mark.parametrize(("end", "code"), [("exit 7", 7), ("kill $$", 143)], ids=["exit", "kill"])
def test_a_step_that_dies_before_a_clean_up_line_fails_the_job(client, end, code):
    job = client.submit(Dispatch(), ["sh", "-c", f"srun sh -c '{end}'; echo cleaned"])
    child = client.submit(Dispatch(after=[job]), ["true"])
    assert (job.wait(120).state, job.status().exit_code) == ("FAILED", code)
    with pytest.raises(JobFailed, match=f"exit code {code}"):
        job.result(120)
    assert isinstance(child.exception(120), DependencyFailed)


def test_a_colon_is_an_ordinary_argument_of_a_step(client):
    job = client.submit(Training(), ["printf", "[%s]", ".a", ":", ODD, ""])
    assert (job.wait(120).state, job.logs()) == ("COMPLETED", f"[.a][:][{ODD}][]")


def test_work_runs_once_where_only_an_option_makes_room_for_more(client):
    roomy = [{"ntasks": 3}, {"exclusive": True}, {"gpus": 8}]
    jobs = [client.submit(Training(options=options), ["echo", "ran"]) for options in roomy]
    assert [(job.wait(120).state, job.logs()) for job in jobs] == [("COMPLETED", "ran\n")] * 3


@pytest.mark.parametrize("client", NOT_PYSLURM, indirect=True)
def test_each_component_runs_its_own_tasks_on_its_own_cpus(client):
    spec = Analytics(cpus=3, nodes=2, requeue=False, components=[Analytics(cpus=2, requeue=False)])
    job = client.submit(spec, ["sh", "-c", "echo $RANK/$WORLD_SIZE $SLURM_CPUS_PER_TASK"])
    assert job.wait(120).state == "COMPLETED"
    assert sorted(job.logs().splitlines()) == ["0/3 3", "1/3 3", "2/3 2"]


def test_a_long_script_runs(client, tmp_path):
    (script := tmp_path / "long.sh").write_text(
        "#!/bin/sh\n" + "# filler\n" * 25_000 + "echo end\n"
    )
    job = client.submit(Dispatch(), script)
    assert (job.wait().exit_code, job.logs()) == (0, "end\n")


def test_one_key_gives_one_job_and_another_backend_finds_it(client):
    spec = Dispatch(key=secrets.token_hex(4))
    with ThreadPoolExecutor(3) as threads:
        [job_id] = set(threads.map(lambda _: client.submit(spec, os.getpid).id, range(3)))
    assert client.job(job_id).result() == Client(backend="sbatch").job(job_id).result()


def test_a_chain_follows_how_its_parent_ends(client):
    parent = client.submit(Analytics(), ["sleep", "300"])
    never = client.submit(Analytics(after=[parent]), ["true"])
    anyway = client.submit(Analytics(after_any=[parent]), ["true"])
    wait_until(lambda: parent.status().state == "RUNNING")
    parent.cancel()
    assert isinstance(parent.exception(), JobCancelled)
    assert isinstance(never.exception(), DependencyFailed)
    assert anyway.exception() is None


def test_a_pending_job_is_replaced_behind_its_handle(client):
    job = client.submit(Analytics(begin="1h"), lambda: os.environ["SLURM_CPUS_PER_TASK"])
    assert job.replace(cpus=2)
    job.release()
    assert job.result() == "2"


def test_a_job_on_several_nodes_starts_its_ranks(client):
    job = client.submit(Training(gpus=8, time="5m"), ["sh", "-c", "echo $RANK/$WORLD_SIZE"])
    job.result()
    assert sorted(job.logs().split()) == ["0/2", "1/2"]
