"""Ways in which submission goes wrong elsewhere."""

import json
import os
import sys

import pytest

import logisched
from logisched import Analytics, Client, Dispatch, Vision
from logisched.model.errors import StorageError
from tests.client.helpers import UNREACHABLE, jobs_named, printed, recorded, shell

pytestmark = pytest.mark.login_node(slurm_conf="MaxArraySize=4")
ODD = "a b'c\"d $HOME `id` $(id) ; * %j \n#SBATCH -N9\r\né"


def batch_script(folder, body):
    (path := folder / "job.sbatch").write_text(f"#!/bin/bash\n{body}\n")
    return path


def test_a_busy_controller_gets_backoff_and_one_job(client, stand_in):
    calls = stand_in("sbatch", f'((CALL < 3)) && {{ {UNREACHABLE}; }}; exec "$REAL" "$@"')
    job = client.submit(Dispatch(name="busy"), ["true"])
    assert (calls(), jobs_named("busy")) == (3, [job.id])


def test_a_refusal_gets_one_attempt(client, stand_in):
    calls = stand_in("sbatch")
    with pytest.raises(logisched.ConfigError, match="partition 'nowhere'"):
        client.submit(Dispatch(partition="nowhere"), ["true"])
    with pytest.raises(logisched.Refused, match="'greedy' was not submitted"):
        client.submit(Dispatch(name="greedy", memory="9T"), ["true"])
    assert calls() == 1


def test_a_banner_and_a_harmless_error_line_do_not_hide_the_id(client, stand_in):
    stand_in("sbatch", 'echo "Quota: 80 of 100"; echo 2027; echo "error: low" >&2; "$REAL" "$@"')
    assert [client.submit(Dispatch(name="banner"), ["true"]).id] == jobs_named("banner")


def test_an_error_with_exit_0_is_an_error(client, stand_in):
    stand_in("sbatch", "echo 'sbatch: error: Invalid account' >&2")
    with pytest.raises(logisched.Refused, match="Invalid account"):
        client.submit(Dispatch(), ["true"])


def test_a_child_inherits_nothing_of_its_parents_allocation(client):
    def parent():
        child = Client().submit(Dispatch(), lambda: dict(os.environ))
        return child.result(120), child.id

    spec = Vision(cpus=3, memory="5G", env={"SLURM_CONF": "/etc/slurm/slurm.conf"})
    env, child = client.submit(spec, parent).result(180)
    assert (env["SLURM_JOB_ID"], env["SLURM_CONF"]) == (child, "/etc/slurm/slurm.conf")
    assert not env.keys() & {"CUDA_VISIBLE_DEVICES", "SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE"}


def test_the_users_slurm_variables_change_nothing(client, monkeypatch):
    for (
        pair
    ) in "SBATCH_ARRAY_INX=0-2 SBATCH_WAIT=1 SQUEUE_STATES=F SLURM_TIME_FORMAT=relative".split():  # noqa: SIM905
        monkeypatch.setenv(*pair.split("="))
    job = client.submit(Dispatch(), ["true"])
    status = job.wait(120)
    assert (status.state, status.started > 1e9) == ("COMPLETED", True)
    assert "ArrayJobId" not in recorded(job)


def test_more_items_than_an_array_or_the_queue_holds_each_run_once(tmp_path):
    shell("sudo sacctmgr -i modify qos analytics set MaxSubmitJobsPerUser=5")
    try:
        results = Client().map(
            Analytics(), lambda i: (tmp_path / str(i)).mkdir() or i, range(11), pack=1
        )
        assert list(results) == list(range(11))
    finally:
        shell("sudo sacctmgr -i modify qos analytics set MaxSubmitJobsPerUser=-1")


def test_a_refusal_in_mid_map_names_its_place_and_keeps_the_other_handles(client, stand_in):
    stand_in(
        "sbatch", '((CALL == 3)) && { echo "error: Invalid account" >&2; exit 1; }; "$REAL" "$@"'
    )
    with pytest.raises(logisched.MapError, match=r"Items 16 and later.*Invalid account") as caught:
        client.map(Dispatch(), abs, range(40), pack=2)
    assert [job.result(120) for job in caught.value.jobs] == list(range(16))


@pytest.mark.parametrize("cls", [Dispatch, Analytics])
def test_odd_characters_arrive_unchanged(cls, tmp_path):
    (folder := tmp_path / "a b'c $x %j").mkdir()
    code = "import json, os, sys; e = os.environ; print(json.dumps([sys.argv[1], e['ODD'], e['SLURM_JOB_NAME'], os.getcwd()]))"  # noqa: E501
    with Client(folder=folder / "state") as client:
        spec = cls(name=ODD, env={"ODD": ODD + "\\"}, workdir=str(folder))
        job = client.submit(spec, [sys.executable, "-c", code, ODD])
        job.result(120)
        assert json.loads(job.logs()) == [ODD, ODD + "\\", ODD, str(folder)]


def test_a_log_folder_is_made_or_refused_before_submitting(client, tmp_path):
    job = client.submit(Dispatch(log=f"{tmp_path}/new/deep/%x-%j.log"), ["echo", "hello"])
    job.result(120)
    assert job.logs() == (tmp_path / f"new/deep/dispatch-{job.id}.log").read_text() == "hello\n"
    for unwritable in ("/etc/out.log", "/etc/new/out.log"):
        with pytest.raises(StorageError, match="/etc"):
            client.submit(Dispatch(name="no-log", log=unwritable), ["true"])
    assert not jobs_named("no-log")


def test_a_200_kb_script_runs(client, tmp_path):
    job = client.submit(
        Dispatch(), batch_script(tmp_path, ": padding\n" * 20_000 + 'echo "$1"'), "end"
    )
    job.result(120)
    assert job.logs() == "end\n"


@pytest.mark.parametrize("backend", ["sbatch", "rest", "ssh"])
def test_a_script_means_what_it_means_to_sbatch(backend, tmp_path):
    path = batch_script(
        tmp_path,
        "#SBATCH --time 7  # minutes\n#SBATCH -c2 --mem=3G -J 'my#job'\n#SBATCH --begin=now+3600\n"
        "cat <<E\n#SBATCH --nodes=2\nE\n#SBATCH --time=9",
    )
    with Client(backend=backend) as client:
        ours = recorded(client.submit(Analytics(), path))
        theirs = recorded(client.job(shell(f"sbatch --parsable {path}")))
    for field in ("TimeLimit", "CPUs/Task", "MinMemoryNode", "JobName", "NumCPUs"):
        assert ours[field] == theirs[field]


def test_a_script_that_clashes_with_its_class_is_reported(client, tmp_path):
    with pytest.raises(logisched.InputError, match="--partition=research clashes"):
        client.submit(Dispatch(), batch_script(tmp_path, "#SBATCH -p research"))
    with pytest.raises(logisched.InputError, match="--time=5 clashes"):
        client.submit(Dispatch(time="1h"), batch_script(tmp_path, "#SBATCH -t 5"))


@pytest.mark.parametrize("signal", ["USR1", "INT"])
def test_a_script_gets_the_signals_meant_for_the_batch_shell(client, tmp_path, signal):
    body = f"trap 'echo warned; exit 5' {signal}; echo ready; sleep 600 & wait"
    job = client.submit(Dispatch(), batch_script(tmp_path, body))
    printed(job, "ready")
    shell(f"scancel --batch --signal={signal} {job.id}")
    assert (job.wait(120).exit_code, job.logs()) == (5, "ready\nwarned\n")
