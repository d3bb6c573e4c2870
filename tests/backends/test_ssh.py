"""The SSH backend from outside the cluster, as on a laptop."""

import os
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from logisched.model.connection import SshSettings
from logisched.model.errors import ConfigError, MayHaveArrived, NeverSent, Refused, StorageError
from logisched.slurm.ssh.channel import frame
from logisched.slurm.ssh.files import SshFiles
from logisched.slurm.ssh.session import Session
from logisched.slurm.ssh.shell import SshShell

ODD = "-a b'\"$(touch x)`y`\\\n*é\udcff"


@pytest.fixture
def session(mini_cluster):
    return session_to(mini_cluster)


def session_to(cluster, *options, **settings):
    options = ("-F", str(cluster.ssh_config), *options)
    return Session(SshSettings(host=cluster.name, options=options, **settings))


@pytest.fixture
def folder(session, request):
    folder = SshFiles(session).expand(f"~/{request.node.name}/{ODD}")
    SshFiles(session).make_folder(folder)
    return folder


def test_arguments_input_and_variables_arrive_unchanged(session):
    text = ODD[:-1]
    script = 'printf "%s|%s|%s|" "$1" "$ODD" "$HOME"; cat; echo oops >&2; exit 255'
    reply = SshShell(session).run(
        ["sh", "-c", script, "sh", text], stdin=text * 10_000, environment={"ODD": text}
    )
    assert reply == (255, f"{text}|{text}||{text * 10_000}", "oops")


def test_the_login_is_used_but_its_banners_and_slurm_settings_are_not(mini_cluster):
    noise = "echo 42; echo warning >&2; export SQUEUE_FORMAT=x FROM_PROFILE=1"
    mini_cluster.run("tee ~/.bashrc ~/.bash_profile", input=noise)
    setup = ('module() { echo "loaded $1"; }', "export -f module")
    shell = SshShell(session_to(mini_cluster, setup=setup))
    reply = shell.run(["bash", "-c", 'echo "$FROM_PROFILE$SQUEUE_FORMAT"; module x'])
    assert reply == (0, "1\nloaded x\n", "")


def test_a_job_gets_the_umask_of_the_login(mini_cluster):
    shell = SshShell(session_to(mini_cluster, setup=("umask 027",)))
    assert shell.run(["srun", "--quiet", "sh", "-c", "umask"]).stdout == "0027\n"


def test_threads_and_later_programs_share_one_login(mini_cluster, session):
    def client_port(session):
        return session.execute("echo $SSH_CLIENT").stdout

    with ThreadPoolExecutor(16) as threads:
        ports = set(threads.map(client_port, [session] * 32))
    assert ports == {client_port(session_to(mini_cluster))}


@pytest.mark.parametrize("data", [b"", b"touch ran-data\n"])
def test_nothing_runs_of_a_program_that_is_cut_short_or_of_its_data(tmp_path, data):
    sent = frame("touch ran", data, "mark")
    for length in range(len(sent) - len(data) - 1):
        subprocess.run(["bash", "-s"], input=sent[:length], cwd=tmp_path, capture_output=True)
    assert not list(tmp_path.iterdir())
    subprocess.run(["bash", "-s"], input=sent, cwd=tmp_path, capture_output=True)
    assert [path.name for path in tmp_path.iterdir()] == ["ran"]


def test_a_file_that_is_cut_short_replaces_nothing(session, folder, monkeypatch):
    files, execute = SshFiles(session), session.execute
    files.write(f"{folder}/a", b"old")
    monkeypatch.setattr(session, "execute", lambda program, data: execute(program, data[:-1]))
    with pytest.raises(StorageError):
        files.write(f"{folder}/a", b"a longer text")
    with pytest.raises(StorageError):
        files.create(f"{folder}/b", {"call": b"x", "record": b"y"})
    assert files.read(f"{folder}/a") == b"old"
    assert files.listings([folder]) == [{"a": ""}]


def test_a_program_that_hangs_is_given_up(session):
    with pytest.raises(MayHaveArrived, match="no answer"):
        session.execute("sleep 60", timeout=0.1)
    assert session.execute("echo next") == (0, b"next\n", "")


def test_failures_to_log_in_name_their_cause(mini_cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(NeverSent, match="Connection refused"):
            session_to(mini_cluster, f"-p{unused.getsockname()[1]}").execute(":")
    with pytest.raises(Refused, match="Permission denied"):
        session_to(mini_cluster, "-lnobody", "-oBatchMode=yes").execute(":")
    with pytest.raises(ConfigError, match="does not accept"):
        session_to(mini_cluster, "-oNoSuchOption=1").execute(":")
    with pytest.raises(ConfigError, match=r"(?s)set-up.*no-such-module"):
        SshShell(session_to(mini_cluster, setup=("no-such-module",))).run(["true"])
    with pytest.raises(ConfigError, match="set-up"):
        SshShell(session_to(mini_cluster, setup=("exec sh",))).run(["true"])
    with pytest.raises(ConfigError, match="sbatch is not on PATH"):
        SshShell(session_to(mini_cluster, setup=("env() { /bin/env -0 PATH=/x; }",))).run(
            ["sbatch"]
        )


def test_files_travel_whole(session, folder):
    files, data = SshFiles(session), os.urandom(3_000_000)
    assert folder.startswith("/users/user/")
    assert (files.read(f"{folder}/a"), files.read_log(f"{folder}/a")) == (None, b"")
    files.write(f"{folder}/a", data)
    assert files.read(f"{folder}/a") == data
    assert (
        files.read_log(f"{folder}/a", 2_999_000)
        == files.read_log(f"{folder}/a", -1000)
        == data[-1000:]
    )
    assert (files.writable(folder), files.writable("/etc")) == (True, False)
    files.remove(folder)
    assert files.listings([folder]) == [{}]
    with pytest.raises(StorageError, match="No such file"):
        files.write(f"{folder}/a", b"")


def test_many_folders_at_once(session, folder):
    files, names = SshFiles(session), [f"{folder}/{name}" for name in ("a", "b" * 200, "none")]
    for _ in range(2):  # as after a lost reply
        files.create(names[0], {"call": b"\0\n", "record": b"first"})
    files.create(names[1], {"record": b""})
    files.check_private(*names[:2])
    claims = [f"{names[0]}/job", f"{names[1]}/job"]
    assert files.claim_all({claims[0]: "1"}) == ["1"]
    assert files.claimed_all(claims) == ["1", None]
    assert files.claim_all(dict.fromkeys(claims, ODD)) == ["1", ODD]
    assert files.survey(names, "record") == [
        ({"call": "", "record": "", "job": "1"}, b"first"),
        ({"record": "", "job": ODD}, b""),
        ({}, None),
    ]
    assert files.read_all([f"{name}/call" for name in names]) == [b"\0\n", None, None]
    files.remove(*names)
    assert files.survey(names, "record") == [({}, None)] * 3
    assert files.listings([folder]) == [{}]


def test_one_claim_stands(session, folder):
    files, path = SshFiles(session), f"{folder}/claim"
    assert files.claimed(path) is None
    with ThreadPoolExecutor(4) as threads:
        [winner] = set(threads.map(files.claim, [path] * 4, [".", "/tmp", ODD, "4"]))
    assert files.claimed(path) == winner
    missing = [f"{folder}/{number}" for number in range(3000)]
    assert files.listings([*missing, folder]) == [{}] * 3000 + [{"claim": winner}]


@pytest.mark.parametrize(
    "change", ["chmod g+w a", "chmod o+w .", "sudo chown other a; sudo chmod 644 a"], ids=range(3)
)
def test_what_others_could_have_written_is_not_read(session, folder, change):
    files = SshFiles(session)
    files.write(f"{folder}/a", b"pickle")
    assert session.execute(f"cd {shlex.quote(folder)} && {change}").code == 0
    with pytest.raises(StorageError, match="not trusted"):
        files.read(f"{folder}/a")
