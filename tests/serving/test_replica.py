"""A replica's decision to stay or leave, without Slurm."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from logisched import Eta
from logisched.model.errors import StorageError
from logisched.serving import Limits, replica
from logisched.serving.handler import Endpoint
from logisched.serving.store import Spec, Store, Submitted
from logisched.slurm.files import LocalFiles


@pytest.fixture
def store(tmp_path):
    store = Store(LocalFiles(), str(tmp_path), "eta")
    store.create("r1")
    store.write("secret", b"secret")
    store.write("releases/r1", b"")
    store.write(
        "service.json",
        Spec(replicas=1, job_class=Eta(), limits=Limits(), detached=False, release="r1"),
    )
    store.renew_lease(600)
    return store


@pytest.fixture
def stays(store, monkeypatch):
    """Whether the replica is still there after so many more beats, of a second each."""
    clock = SimpleNamespace(now=0)
    fake_time = SimpleNamespace(time=replica.time.time, monotonic=lambda: clock.now)
    monkeypatch.setattr(replica, "time", fake_time)
    monkeypatch.setattr(replica, "unpack", lambda _: Endpoint(abs))
    life = replica._Life(store, Mock(), Submitted("r1", 0, "7"))

    def beat():
        clock.now += 1
        return life._beat("https://127.0.0.1:1")

    return lambda beats: all(beat() for _ in range(beats))


def test_a_replica_leaves_when_its_owner_stops_renewing(store, stays):
    assert stays(3)
    store.renew_lease(-1)
    assert not stays(1)


def test_a_lease_that_lapses_on_a_full_disk_gets_time_to_be_renewed(store, stays, monkeypatch):
    renew = store.write
    with monkeypatch.context() as full:
        full.setattr(store, "write", Mock(side_effect=StorageError("No space left on device")))
        assert stays(100)
        renew("lease", b"0")
        assert stays(100)
    assert stays(20)
    assert not stays(20)
