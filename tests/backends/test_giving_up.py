"""What the caller is told, and what is left in the queue, when a submission cannot finish."""

import pytest

from logisched import Analytics, Client
from logisched.model.errors import MayHaveArrived, NeverSent, Refused, StorageError, UnknownJob
from tests.backends.helpers import EVERY_BACKEND, site_for, slurm

pytestmark = pytest.mark.login_node


@pytest.fixture
def spec(request):
    return Analytics(name=request.node.name, key=request.node.name, begin="1h")


def queued(spec):
    return slurm("squeue", "-h", f"--name={spec.name}", "-o%i").split()


def raising(error):
    def fail(*_):
        raise error

    return fail


def after_acceptance(client, monkeypatch, strike):
    submit = client.backend.submit

    def submit_and_strike(request):
        job_id = submit(request)
        strike()
        return job_id

    monkeypatch.setattr(client.backend, "submit", submit_and_strike)


def lose_files(client, monkeypatch, error):
    monkeypatch.setattr(client.files, "claim", raising(error))


def test_ctrl_c_before_the_reply_leaves_no_job(spec, monkeypatch):
    after_acceptance(client := Client(), monkeypatch, raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        client.submit(spec, ["true"])
    assert queued(spec) == []


def test_ctrl_c_withdraws_a_job_that_is_still_on_its_way(spec, monkeypatch):
    after_acceptance(client := Client(), monkeypatch, raising(KeyboardInterrupt))
    answers = iter([lambda *_: [], client.backend.find])
    monkeypatch.setattr(client.backend, "find", lambda *args: next(answers)(*args))
    with pytest.raises(KeyboardInterrupt):
        client.submit(spec, ["true"])
    assert queued(spec) == []


def test_ctrl_c_tells_of_a_job_that_it_could_not_withdraw(spec, monkeypatch):
    after_acceptance(client := Client(), monkeypatch, raising(KeyboardInterrupt))
    monkeypatch.setattr(client.backend, "find", raising(NeverSent("Connection refused")))
    with pytest.raises(KeyboardInterrupt, match="may show in the queue, but will not run"):
        client.submit(spec, ["true"])


def test_ctrl_c_after_the_reply_names_the_job(spec, monkeypatch):
    client = Client()
    after_acceptance(
        client, monkeypatch, lambda: lose_files(client, monkeypatch, KeyboardInterrupt())
    )
    with pytest.raises(KeyboardInterrupt) as interrupt:
        client.submit(spec, ["true"])
    [job_id] = queued(spec)
    assert interrupt.value.__notes__ == [f"Job {job_id} was submitted, and goes on."]
    assert Client().job(job_id).spec.name == spec.name


@pytest.mark.parametrize("reply_lost", [False, True])
def test_a_queued_job_is_never_called_unsent_because_its_folder_is_cut_off(
    spec, monkeypatch, reply_lost
):
    def cut_off():
        lose_files(client, monkeypatch, NeverSent("ssh: Connection refused"))
        if reply_lost:
            raise MayHaveArrived("the connection dropped")

    after_acceptance(client := Client(patience="0"), monkeypatch, cut_off)
    with pytest.raises(MayHaveArrived):
        client.submit(spec, ["true"])
    assert len(queued(spec)) == 1


def test_a_job_that_cannot_be_recorded_is_withdrawn(spec, monkeypatch):
    client, full = Client(), StorageError("No space left on device")
    after_acceptance(client, monkeypatch, lambda: lose_files(client, monkeypatch, full))
    with pytest.raises(StorageError, match=r"withdrawn.*No space"):
        client.submit(spec, ["true"])
    assert queued(spec) == []


@pytest.mark.parametrize("ending", [MayHaveArrived, KeyboardInterrupt])
def test_without_shared_files_a_key_stays_with_a_job_that_may_have_arrived(
    spec, monkeypatch, ending
):
    monkeypatch.setattr("logisched.client.submitter.RIVAL_PATIENCE", 0)
    site = site_for("rest", files="none")
    after_acceptance(client := Client(config=site, patience="0"), monkeypatch, raising(ending()))
    with pytest.raises(ending, match="be queued"):
        client.submit(spec, ["true"])
    assert [Client(config=site).submit(spec, ["true"]).id] == queued(spec)


def test_a_refusal_says_what_was_asked(spec):
    with pytest.raises(Refused, match=r"asked for --partition=\S+ .*--constraint=nosuch"):
        Client().submit(spec.but(features=["nosuch"]), ["true"])


def test_an_environment_that_is_too_large_gets_one_try(spec, monkeypatch):
    client = Client()
    client.plan(spec)
    with monkeypatch.context() as patch, pytest.raises(Refused, match="so large an environment"):
        patch.setenv("BIG", "x" * 2**17)
        client.submit(spec, ["true"])


@pytest.mark.parametrize("backend", EVERY_BACKEND[:-1])
def test_an_id_that_slurm_would_wrap_around_is_no_job(backend, spec):
    client = Client(backend=backend)
    job = client.submit(spec, ["true"])
    for job_id in (0, 2**32 + int(job.id)):
        with pytest.raises(UnknownJob):
            client.job(job_id)
