"""The local backend's own machinery. tests/client runs whole jobs on it."""

import getpass
import os
import signal
import time
from pathlib import Path

import pytest

from logisched.model.errors import NeverSent, StorageError
from logisched.model.states import State
from logisched.slurm.files import LocalFiles
from logisched.slurm.local import LocalBackend
from logisched.slurm.local.spool import Spool
from logisched.testing import wait_until
from tests.backends.helpers import request_to_run as job


@pytest.fixture
def backend(tmp_path):
    backend = LocalBackend(str(tmp_path / "{user}"))
    yield backend
    backend.cancel([row.id for row in backend.queue()])
    backend.close()


@pytest.fixture
def spool(tmp_path):
    return tmp_path / getpass.getuser() / "local-spool"


def reaches(backend, job_id, state):
    return wait_until(lambda: [row for row in backend.jobs([job_id]) if row.state == state])[0]


def test_each_job_has_its_own_variables_and_none_stay_on_disk(backend, spool, tmp_path):
    log, line = tmp_path / "log", 'echo "$SECRET/$SLURM_GPUS_ON_NODE"'
    for variables, gpus in [({"SECRET": "hush"}, 2), ({}, 0)]:
        request = job(line, environment={"PATH": "/bin", **variables}, gpus=gpus, log=str(log))
        reaches(backend, backend.submit(request), State.COMPLETED)
    assert log.read_text() == "hush/2\n/\n"
    wait_until(lambda: not [*spool.glob("*/script"), *spool.glob("*/environment")])


def test_jobs_outlive_their_client_and_one_anothers_supervisors(backend):
    doomed = backend.submit(job("kill -9 $PPID"))
    held = backend.submit(job("exit 3", hold=True))
    backend.close()
    reaches(backend, doomed, State.NODE_FAIL)
    backend.release(held)
    assert reaches(backend, held, State.FAILED).exit_code == 3


def test_a_launcher_that_died_is_replaced(backend, tmp_path):
    log = tmp_path / "log"
    reaches(backend, backend.submit(job("ps -o ppid= $PPID", log=str(log))), State.COMPLETED)
    os.kill(launcher := int(log.read_text()), signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{launcher}").exists())
    with pytest.raises(NeverSent):
        backend.submit(job())
    reaches(backend, backend.submit(job()), State.COMPLETED)


def test_sparing_a_running_job_does_not_undo_its_cancellation(backend):
    reaches(backend, job_id := backend.submit(job("sleep 300")), State.RUNNING)
    backend.cancel([job_id])
    backend.cancel([job_id], only_pending=True)
    reaches(backend, job_id, State.CANCELLED)


def test_a_full_disk_does_not_hide_how_a_job_ended(backend, spool, monkeypatch):
    def no_room(_, path, data):
        raise StorageError(f"{path}: No space left on device")

    with Spool(spool).create(job(), {}) as (spooled, _):
        monkeypatch.setattr(LocalFiles, "write", no_room)
        spooled.report(0, {"state": State.FAILED, "exit_code": 3, "end": time.time()})
    assert [(row.state, row.exit_code) for row in backend.jobs([spooled.id])] == [("FAILED", 3)]


def test_forgetting_spares_what_is_needed_and_reuses_no_id(backend, spool):
    ended, parent = backend.submit(job()), backend.submit(job())
    child = backend.submit(job(hold=True, dependencies={"afterok": (parent,)}))
    other = LocalBackend(str(spool.parent))
    *_, last = others = [other.submit(job()) for _ in range(2)]
    other.close()
    for job_id in (ended, parent, *others):
        reaches(backend, job_id, State.COMPLETED)

    def left(age):
        backend.forget(age)
        return {path.name for path in spool.iterdir()}

    assert len(left(time.time())) == 5
    wait_until(lambda: left(0) == {parent, child, last})
    assert int(backend.submit(job())) > int(last)
