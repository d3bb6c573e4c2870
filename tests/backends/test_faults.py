"""Tokens expire, slurmrestd restarts and SSH drops; every job still runs once."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from logisched import Analytics, Client
from logisched.slurm.rest.tokens import Token
from logisched.testing import wait_until
from tests.backends.helpers import site_for, slurm
from tests.backends.relay import relay_to_slurmrestd

pytestmark = pytest.mark.login_node

# Without shared files, all that the client knows comes through slurmrestd.
with_and_without_files = pytest.mark.parametrize("files", ["shared", "none"])


class Work:
    """A command that notes each run, and ends once it is allowed to."""

    def __init__(self, folder):
        self._runs, self._gate, self._name = folder / "runs", folder / "gate", folder.name
        self._line = f"echo run >>{self._runs}; until [ -e {self._gate} ]; do sleep 0.1; done"

    def submit(self, client):
        return client.submit(Analytics(name=self._name), ["sh", "-c", self._line])

    def wait_until_running(self):
        wait_until(self._runs.exists)

    def finish(self):
        self._gate.touch()

    def assert_ran_once_as(self, job):
        self.finish()
        assert job.wait(120).state == "COMPLETED"
        assert self._runs.read_text() == "run\n"
        assert slurm("squeue", "-h", "--states=all", f"--name={self._name}", "-o%i") == job.id


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path)


@pytest.fixture
def relay():
    with relay_to_slurmrestd() as relay:
        yield relay


def wait_for_expiry(token):
    wait_until(lambda: time.time() > Token.parse(token).expires + 1)


@with_and_without_files
def test_a_token_expires_on_its_way_with_a_submission(work, relay, files):
    command = ("scontrol", "token", "lifespan=4")
    client = Client(config=site_for("rest", url=relay.url, files=files, token_command=command))
    relay.before_submission.append(
        lambda sent: wait_for_expiry(re.search(rb"TOKEN: (\S+)", sent)[1].decode())
    )
    work.assert_ran_once_as(work.submit(client))
    assert sum(call.endswith("/submit") for call in relay.calls) >= 2


@with_and_without_files
def test_a_token_expires_in_mid_wait_and_its_file_is_renewed_late(work, relay, files, tmp_path):
    token = tmp_path / "token"
    token.write_text(slurm("scontrol", "token"))
    site = site_for("rest", url=relay.url, files=files, token_command=None, token_file=str(token))
    job = work.submit(Client(config=site))

    token.write_text(slurm("scontrol", "token", "lifespan=2"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(lambda: Client(config=site).job(job.id).wait(200))
        wait_for_expiry(token.read_text())
        relay.calls.clear()
        wait_until(lambda: len(relay.calls) >= 2, what="polls with the expired token")
        token.write_text(slurm("scontrol", "token"))
        assert not waiting.done()
        work.assert_ran_once_as(job)
        assert waiting.result().state == "COMPLETED"


@with_and_without_files
@pytest.mark.parametrize("moment", ["before_submission", "instead_of_reply"])
def test_slurmrestd_restarts_in_mid_submit(work, relay, daemons, files, moment):
    def crash(*_):
        daemons("kill", "slurmrestd")
        daemons("start", "slurmrestd")

    getattr(relay, moment).append(crash)
    job = work.submit(Client(config=site_for("rest", url=relay.url, files=files)))
    assert not getattr(relay, moment)
    work.assert_ran_once_as(job)


@with_and_without_files
def test_slurmrestd_restarts_in_mid_wait(work, daemons, files, caplog):
    job = work.submit(Client(config=site_for("rest", files=files)))
    job.add_done_callback(lambda _: None)
    work.wait_until_running()
    daemons("kill", "slurmrestd")
    wait_until(lambda: "cannot be asked" in caplog.text)
    work.finish()
    daemons("start", "slurmrestd")
    work.assert_ran_once_as(job)


@pytest.fixture
def control(tmp_path_factory):
    """The option that names a shared connection, and the command that drops it."""
    option = f"-oControlPath={tmp_path_factory.mktemp('ssh')}/socket"
    drop = ["ssh", option, "-Oexit", "localhost"]
    yield option, drop
    subprocess.run(drop, capture_output=True)


@pytest.mark.parametrize("order", ["{sbatch}; {drop}", "{drop}"], ids=["after", "before"])
def test_ssh_drops_in_mid_submit(work, control, tmp_path, order):
    option, drop = control
    once = order.format(sbatch='/usr/bin/sbatch "$@" >/dev/null', drop=" ".join(drop))
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\nrm "$0"; {once}; sleep 5\n')
    (tmp_path / "sbatch").chmod(0o755)
    site = site_for("ssh", options=(option,), setup=(f"PATH={tmp_path}:$PATH",))
    job = work.submit(Client(config=site))
    assert not (tmp_path / "sbatch").exists()
    work.assert_ran_once_as(job)


def test_ssh_drops_in_mid_wait_and_stays_away(work, control, daemons, caplog):
    option, drop = control
    job = work.submit(Client(config=site_for("ssh", options=(option,))))
    with ThreadPoolExecutor() as threads:
        logs = threads.submit(lambda: "".join(job.stream_logs()))
        work.wait_until_running()
        daemons("stop", "sshd")
        slurm(*drop)
        wait_until(lambda: "ssh to localhost" in caplog.text)
        work.finish()
        daemons("start", "sshd")
        work.assert_ran_once_as(job)
        assert logs.result() == ""
