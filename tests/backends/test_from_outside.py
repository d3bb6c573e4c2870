"""A caller outside the cluster, with no Slurm programs and none of the cluster's home folders."""

import sys

import pytest

from logisched import Analytics, Client, Dispatch
from logisched.model.errors import ConfigError, InputError, Unsupported
from logisched.slurm.ssh.session import Session


@pytest.fixture(autouse=True)
def config(mini_cluster, tmp_path, monkeypatch):
    ssh = f'host = "{mini_cluster.name}", options = ["-F", "{mini_cluster.ssh_config}"]'
    rest = f'url = "{mini_cluster.rest_url}", token_file = "~/token"'
    (tmp_path / "token").write_text(mini_cluster.token())
    (tmp_path / "logisched.toml").write_text(f"""
        [clusters.login]
        backend = "ssh"
        python = "{sys.executable}"
        ssh = {{ {ssh} }}

        [clusters.api]
        backend = "rest"
        rest = {{ {rest} }}

        [clusters.both]
        backend = "rest"
        python = "{sys.executable}"
        rest = {{ {rest}, files = "ssh" }}
        ssh = {{ {ssh} }}
    """)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOGISCHED_CONFIG", str(tmp_path / "logisched.toml"))


@pytest.mark.parametrize("cluster", ["login", "both"])
def test_functions_results_and_logs_travel_over_ssh(cluster):
    def reverse(data):
        print("reversing")
        return data[::-1]

    data = bytes(range(256)) * 10_000
    with Client(cluster) as client:
        job = client.submit(Dispatch(), reverse, data)
        assert client.folder.startswith("/users/user/")
        assert (job.result(), job.logs()) == (data[::-1], "reversing\n")
        at_home = client.submit(Dispatch(workdir="~/.ssh"), ["pwd"])
        assert (at_home.result(), at_home.logs()) == (None, "/users/user/.ssh\n")


def test_round_trips_are_few(monkeypatch):
    programs, execute = [], Session.execute

    def trips(call, *args):
        programs.clear()
        return call(*args), len(programs)

    with Client("login") as client:
        spec = Dispatch(begin="1h", pin_source=False)
        client.submit(spec, abs, -1)
        monkeypatch.setattr(
            Session, "execute", lambda *args, **more: programs.append(1) or execute(*args, **more)
        )
        job, sending = trips(client.submit, spec, abs, -1)
        found, finding = trips(client.job, job.id)
        assert (found.id, sending, finding) == (job.id, 3, 2)


def test_without_files_commands_run_and_the_rest_is_refused_beforehand(mini_cluster):
    with Client("api") as client:
        with pytest.raises(Unsupported, match="job folders"):
            client.submit(Dispatch(name="never"), abs, 1)
        with pytest.raises(InputError, match="absolute"):
            client.submit(Dispatch(name="never", log="a.log"), ["true"])
        assert not mini_cluster.run("squeue -h --states=all --name=never").stdout

        job = client.submit(Dispatch(), ["sh", "-c", 'echo "$USER $PWD"; exit 4'])
        assert job.wait().exit_code == 4
        with pytest.raises(Unsupported, match="log"):
            job.logs()
    log = f"~/slurm-{job.id.partition('@')[0]}.out"
    assert mini_cluster.run(f"cat {log}").stdout == "user /users/user\n"


def test_one_program_uses_several_clusters():
    with Client("login") as login, Client("api") as api:
        first, second = login.submit(Analytics(), abs, -1), api.submit(Analytics(), ["true"])
        assert (first.id[-6:], second.id[-4:]) == ("@login", "@api")
        assert api.job(first.id).result() == 1
        assert login.job(second.id).wait().state == "COMPLETED"


def test_a_backend_without_its_settings_says_what_to_add():
    with pytest.raises(ConfigError, match="host ="):
        Client("api", backend="ssh")
    with pytest.raises(ConfigError, match="url ="):
        Client("login", backend="rest")
