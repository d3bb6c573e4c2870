"""The mini cluster, driven from the host as a user would."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from logisched.testing import MiniCluster, Setup, wait_until
from logisched.testing.container import Container
from logisched.testing.errors import MiniClusterError

CLI = [sys.executable, "-m", "logisched_cli", "cluster"]


@pytest.fixture(scope="module")
def mini_cluster_setup():
    return Setup(monitoring=True)


@pytest.fixture
def execute(mini_cluster):
    return [*CLI, "exec", "--name", mini_cluster.name, "--"]


def test_exec_passes_on_streams_and_the_exit_code(execute):
    data = os.urandom(3_000_000)
    script = "cat; echo warning >&2; exit 7"
    result = subprocess.run([*execute, "sh", "-c", script], input=data, capture_output=True)
    assert (result.returncode, result.stderr) == (7, b"warning\n")
    assert result.stdout == data


def test_exec_reads_and_writes_a_private_folder_and_leaves_its_permissions(execute, tmp_path):
    folder = tmp_path / "a $b 'c"
    folder.mkdir(mode=0o700)
    (folder / "in").touch(mode=0o600)
    (folder / "in").write_text("secret")
    subprocess.run([*execute, "srun", "cp", "in", "out"], cwd=folder, check=True)
    assert (folder / "out").read_text() == "secret"
    assert (folder / "out").stat().st_uid == os.getuid()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.skipif(os.getuid() != 0, reason="only root can share a folder after the start")
def test_exec_shares_a_new_folder_even_when_it_is_made_again(mini_cluster):
    folder = Path("/var/tmp", mini_cluster.name)
    for text in ("first", "second"):
        folder.mkdir(mode=0o700)
        try:
            mini_cluster.run(f"echo {text} > note", cwd=folder)
            assert (folder / "note").read_text() == f"{text}\n"
        finally:
            (folder / "note").unlink(missing_ok=True)
            folder.rmdir()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount")
def test_a_folder_is_shared_although_a_mount_below_it_cannot_be(mini_cluster, execute):
    folder = Path("/var/tmp", mini_cluster.name)
    script = """
        mkdir -m 700 "$0"; cd "$0"; touch netns; mount --bind /proc/self/ns/net netns
        "$@" touch note; test -e note
    """
    try:
        subprocess.run(["unshare", "--mount", "sh", "-ec", script, folder, *execute], check=True)
    finally:
        shutil.rmtree(folder)


def test_a_share_that_comes_too_late_is_refused(mini_cluster, monkeypatch):
    late = MiniCluster(mini_cluster.name, share=[Path("/var/cache")])
    monkeypatch.setattr(os, "getuid", lambda: 1)  # Root could still add it.
    with pytest.raises(MiniClusterError, match="cannot see /var/cache"):
        late.up()
    assert mini_cluster.is_up()


def test_exec_forwards_an_interrupt(execute):
    script = "trap 'exit 42' INT; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen([*execute, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=120) == 42


def test_the_user_is_no_slurm_administrator_and_has_this_python(mini_cluster):
    assert mini_cluster.run("id -u").stdout != "0\n"
    drain = "scontrol update NodeName=cpu1 State=drain Reason=test"
    assert "Invalid user id" in mini_cluster.run(drain, check=False).stderr
    where = mini_cluster.run(
        ["srun", "python", "-c", "import logisched; print(logisched.__file__)"]
    )
    assert where.stdout.strip() == sys.modules["logisched"].__file__


def test_a_job_that_exports_nothing_gets_the_login_environment(mini_cluster, tmp_path):
    job = "sbatch --wait --export=NONE --output=log --wrap 'echo $HOME; which logisched'"
    mini_cluster.run(job, cwd=tmp_path, timeout=120)
    assert re.fullmatch(r"/users/user\n/.*/logisched\n", (tmp_path / "log").read_text())


def test_the_policy_is_the_compilers(mini_cluster):
    assert mini_cluster.run("logisched policy plan", check=False).returncode == 0


def test_it_is_unprivileged_and_listens_on_loopback_only(mini_cluster):
    _, details = Container(mini_cluster.name).find()
    assert not details["HostConfig"]["Privileged"]
    assert not details["HostConfig"]["CapAdd"]
    published = details["NetworkSettings"]["Ports"].values()
    assert {binding["HostIp"] for bindings in published for binding in bindings} == {"127.0.0.1"}


def test_rest_and_ssh_answer_the_host(mini_cluster):
    url = f"{mini_cluster.rest_url}/slurm/v0.0.42/ping"
    assert urllib3.request("GET", url).status == 401
    assert (
        urllib3.request("GET", url, headers={"X-SLURM-USER-TOKEN": mini_cluster.token()}).status
        == 200
    )
    ssh = ["ssh", "-F", mini_cluster.ssh_config, "-oBatchMode=yes", mini_cluster.name]
    assert "production" in subprocess.check_output([*ssh, "logisched classes"], text=True)


def test_prometheus_scrapes_the_exporter_and_has_the_rules(mini_cluster):
    def ask(path):
        reply = urllib3.request("GET", f"{mini_cluster.prometheus_url}/api/v1/{path}")
        return reply.json()["data"]  # It is ready by the time that the cluster is up.

    wait_until(lambda: ask("query?query=logisched_utilization_ratio").get("result"))
    assert ask("rules")["groups"]


def test_up_again_keeps_jobs_and_starts_what_has_stopped(mini_cluster):
    job = mini_cluster.run("sbatch --parsable --hold --wrap true").stdout.strip()
    mini_cluster.run("minicluster stop slurmctld slurmrestd")
    up = subprocess.check_output([*CLI, "up", "--name", mini_cluster.name, "--json"])
    assert json.loads(up)["rest_url"] == mini_cluster.rest_url
    assert mini_cluster.run(f"squeue -h -j {job} -o %T").stdout == "PENDING\n"
    with pytest.raises(MiniClusterError, match="other settings"):
        MiniCluster(mini_cluster.name, Setup(accounting=False)).up()


def test_an_interrupt_reaches_a_command_whose_output_is_captured(mini_cluster, tmp_path):
    command = "trap 'touch stopped; exit' INT; touch ready; while :; do sleep 0.1; done"
    script = f"""if True:
        import signal
        from logisched.testing import MiniCluster
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Even in a background job.
        MiniCluster({mini_cluster.name!r}).run({command!r})
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as caller:
        wait_until((tmp_path / "ready").exists)
        caller.send_signal(signal.SIGINT)
    wait_until((tmp_path / "stopped").exists)


def test_a_command_that_runs_too_long_is_ended(mini_cluster):
    with pytest.raises(MiniClusterError, match="ran past"):
        mini_cluster.run(["sleep", "987"], timeout=0.5)
    assert mini_cluster.run(["pgrep", "-f", "sleep 987"], check=False).returncode == 1


def test_an_old_release_runs_beside_it_with_keys_of_its_own(mini_cluster):
    name = ["--name", f"{mini_cluster.name}-old"]
    subprocess.run([*CLI, "up", *name, "--release", "22.05", "--no-monitoring"], check=True)
    try:
        old = MiniCluster(name[1])
        assert "22.05" in old.run("sinfo --version").stdout
        assert old.run("srun -p research -q training --gpus=1 printenv CUDA_VISIBLE_DEVICES").stdout
        keys = "sha256sum /etc/munge/munge.key /var/spool/slurm/jwt.key /etc/minicluster/ssh_key"
        sums = (
            set(each.run(keys, user="root").stdout.splitlines()) for each in (old, mini_cluster)
        )
        assert not set.intersection(*sums)
    finally:
        subprocess.run([*CLI, "down", *name], check=True)
    assert not old.is_up()
    assert not old.ssh_config.exists()
    assert mini_cluster.run("sinfo").stdout


def test_a_temporary_cluster_ends_with_its_killed_owner(mini_cluster):
    script = """if True:
        from logisched.testing import MiniCluster, Setup
        print(MiniCluster.temporary(Setup(accounting=False)).up().name, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as owner:
        orphan = MiniCluster(owner.stdout.readline().strip())
        assert orphan.is_up()
        owner.kill()
    wait_until(lambda: not orphan.is_up())
    orphan.down()


def test_a_cluster_that_cannot_boot_says_why_and_leaves_nothing(mini_cluster):
    broken = MiniCluster.temporary(Setup(accounting=False, slurm_conf="NoSuchSetting=1"))
    with pytest.raises(MiniClusterError, match="NoSuchSetting"):
        broken.up()
    assert not broken.is_up()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["exec", "--name", "never-started", "--", "true"], "logisched cluster up --name never"),
        (["up", "--name", "never-started", "--share", "/etc"], "Cannot share /etc"),
        (["up", "--name", "../up"], "cannot name a cluster"),
        (["up", "--name", "never-started", "--release", "9"], "24.11 or 22.05"),
        (["up", "--name", "never-started", "--config", "nowhere.toml"], "nowhere.toml"),
    ],
)
def test_mistakes_get_a_message(arguments, message):
    result = subprocess.run([*CLI, *arguments], capture_output=True, text=True)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
