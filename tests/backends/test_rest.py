"""What only the REST backend has, against a real slurmrestd."""

import os
import ssl
import time

import pytest

from logisched.model.errors import ConfigError, NeverSent, Refused, Unsupported
from logisched.model.states import State
from logisched.slurm.rest import api
from logisched.testing import wait_until
from tests.backends.helpers import access_to, recorded, release, slurm
from tests.backends.helpers import request_to_run as job
from tests.backends.relay import relay_to_slurmrestd

pytestmark = pytest.mark.login_node

NEWEST_VERSION = {(24, 11): 42, (25, 5): 43, (25, 11): 44, (26, 5): 45}


def rest(**settings):
    return access_to("rest", **settings).backend


@pytest.fixture
def relay():
    with relay_to_slurmrestd() as relay:
        yield relay


def test_a_unix_socket_and_a_token_from_the_environment(monkeypatch):
    monkeypatch.setenv("SLURM_JWT", slurm("scontrol", "token").removeprefix("SLURM_JWT="))
    monkeypatch.setenv("PATH", "/nowhere")
    assert len(rest(url="unix:///run/slurmrestd/socket", token_command=None).nodes()) == 11


def test_a_certificate_must_be_trusted_and_name_the_host(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    slurm(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with relay_to_slurmrestd(tls) as relay:
        with pytest.raises(ConfigError, match=r"not trusted.*self-signed"):
            rest(url=relay.url).nodes()
        with pytest.raises(ConfigError, match=r"not trusted.*mismatch"):
            rest(url=relay.url.replace("127.0.0.1", "localhost"), ca_file=str(certificate)).nodes()
        assert relay.calls == []
        assert len(rest(url=relay.url, ca_file=str(certificate)).nodes()) == 11


def test_the_newest_version_is_chosen_and_the_older_ones_work(relay):
    rest(url=relay.url).nodes()
    newest = NEWEST_VERSION[release()]
    assert relay.calls[-1] == f"/slurm/v0.0.{newest}/nodes/"

    for number in (newest - 1, newest - 2):
        backend, since = rest(version=f"v0.0.{number}"), time.time() - 1
        job_id = backend.submit(job(hold=True, partition="research", gpus=2))
        assert [(r.reason, r.gpus) for r in backend.jobs([job_id])] == [("JobHeldUser", 2)]
        backend.cancel([job_id])
        wait_until(lambda: [r for r in backend.history([job_id], since) if r.state.final])  # noqa: B023
        assert backend.facts() == rest().facts()
        wait_until(lambda: backend.nodes() == rest().nodes())  # noqa: B023


def test_a_version_without_segments_refuses_them():
    with pytest.raises(Unsupported, match=r"v0.0.40 cannot express --segment=2"):
        rest(version="v0.0.40").submit(job(nodes=2, segment=2))


def test_no_version_in_common(monkeypatch):
    monkeypatch.setattr(api, "VERSIONS", ("v0.0.98", "v0.0.97"))
    with pytest.raises(Unsupported, match="serves none of"):
        rest().nodes()


def test_a_forged_token_is_refused_and_never_shown(tmp_path):
    forged = slurm("scontrol", "token")[:-6] + "forged"
    (tmp_path / "token").write_text(forged)
    with pytest.raises(Refused, match="rejected the token from") as refusal:
        rest(token_command=None, token_file=str(tmp_path / "token")).submit(job())
    assert "forged" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_daemon_that_is_down_was_never_reached(daemons):
    backend = rest()
    backend.nodes()
    daemons("stop", "slurmrestd")
    with pytest.raises(NeverSent, match="Cannot connect"):
        backend.submit(job())


def test_polling_costs_the_same_few_calls_however_many_jobs(relay):
    backend = rest(url=relay.url)
    ids = [backend.submit(job(hold=True)) for _ in range(450)]
    costs = []
    for watched in (ids[:10], ids):
        relay.calls.clear()
        assert {record.id for record in backend.jobs(watched)} == set(watched)
        assert not any(call.endswith("/jobs/") for call in relay.calls)
        costs.append(len(relay.calls))
    assert costs == [9, 9]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_read_its_parents_replies(relay):
    backend = rest(url=relay.url)
    backend.nodes()
    relay.connections = 0
    if not (child := os.fork()):
        try:
            backend.nodes()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert (len(backend.nodes()), relay.connections) == (11, 1)


def test_a_large_waiting_array_shows_its_reason():
    backend = rest()
    records = backend.jobs([backend.submit(job(hold=True, array=range(500)))])
    assert [(record.reason, record.count) for record in records] == [("JobHeldUser", 1)] * 500


def test_many_failures_at_once_all_get_their_exit_codes():
    backend = rest()
    ids = [backend.submit(job("exit 7")) for _ in range(12)]
    wait_until(
        lambda: [(r.state, r.exit_code) for r in backend.jobs(ids)] == [(State.FAILED, 7)] * 12
    )


def test_without_an_environment_the_job_gets_the_users_login(tmp_path):
    job_id = rest().submit(job('echo "$HOME"', environment=None, log=str(tmp_path / "log")))
    wait_until(lambda: recorded(job_id)[0]["JobState"] == "COMPLETED")
    assert (tmp_path / "log").read_text() == "/users/user\n"


def test_blocks_are_never_guessed():
    with pytest.raises(Unsupported, match=r"topology\.conf"):
        rest(topology=None).topology()
    assert not rest(topology="none").topology().blocks


@pytest.mark.login_node(accounting=False)
def test_a_site_without_accounting():
    backend = rest()
    job_id = backend.submit(job("exit 2"))
    wait_until(lambda: backend.jobs([job_id])[0].exit_code == 2)
    assert backend.facts().qos == {}
    assert backend.history([job_id], 0) == backend.accounting(0, time.time()) == []
