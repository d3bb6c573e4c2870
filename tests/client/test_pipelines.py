"""Jobs that build on each other, and what an interrupt or a full disk does to them."""

import copy
import errno
import pickle
import pprint
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import logisched
from logisched import Analytics, Client, as_completed
from logisched.client import client as client_module
from logisched.client.dependencies import Parents
from logisched.client.fingerprint import fingerprint
from logisched.client.polling import list_folders
from logisched.client.record import Record
from logisched.model.errors import NeverSent, StorageError
from logisched.runtime import layout
from logisched.runtime import main as runtime


def total(jobs):
    return sum(job.result() for job in jobs)


def test_a_child_is_given_its_parents_and_reads_their_results(local_client):
    parts = local_client.submit_map(Analytics(), abs, range(-5, 0), pack=2)
    child = local_client.submit(Analytics(after=parts, key="total"), total, parts)
    assert child.result("1m") == 15
    assert local_client.submit(Analytics(key="total"), total, parts).id == child.id


def test_a_handle_never_opens_as_another_folders_job(local_client, tmp_path):
    client_module._default_client.cache_clear()
    with Client(folder=tmp_path) as other:
        foreign = other.submit(Analytics(), abs, -1)
    assert local_client.submit(Analytics(), abs, -2).id == foreign.id
    with pytest.raises(logisched.UnknownJob, match="another cluster or folder"):
        pickle.loads(pickle.dumps(foreign))
    client_module._default_client.cache_clear()


def test_all_the_tasks_of_an_array_are_awaited_as_one_job(local_client):
    parts = local_client.submit_map(Analytics(begin="1h"), abs, range(3))

    def waiting(**fields):
        return Parents(local_client._clusters, Analytics(**fields)).waiting

    assert waiting(after=parts) == {"afterok": ("1",)}
    assert waiting(after=parts[1:]) == {"afterok": ("1_1", "1_2")}
    assert waiting(after_failure=parts) == {"afternotok": ("1_0", "1_1", "1_2")}
    with pytest.raises(logisched.UnknownJob, match="no task 7"):
        waiting(after=["1_0", "1_7"])
    local_client.cancel(parts)


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(0, 11)
    | st.text("1,'", max_size=2)
    | st.binary(max_size=1),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.text("a,", max_size=1), parts),
    max_leaves=5,
)


@given(PLAIN, PLAIN)
def test_work_is_the_same_exactly_if_its_arguments_are(one, other):
    same = pprint.pformat(one) == pprint.pformat(other)  # which sorts dicts, and tells 1 from True
    assert (fingerprint(one) == fingerprint(other)) == same
    assert fingerprint({1: one, 2: other}) == fingerprint({2: other, 1: copy.deepcopy(one)})


def test_stored_keys_keep_their_digest():
    assert fingerprint((("true",), "")) == "6dce6e557401aa904d32601893eea544"


def test_a_handle_is_the_same_argument_once_its_job_is_replaced(local_client):
    job = local_client.submit(Analytics(begin="1h"), ["true"])
    before = fingerprint(job)
    assert job.replace(cpus=2)
    assert fingerprint(job) == before
    job.cancel()


def test_a_cancellation_outlasts_a_dropped_connection(local_client, monkeypatch):
    job = local_client.submit(Analytics(begin="1h"), ["true"])
    answers = iter([Mock(side_effect=NeverSent("Connection refused")), list_folders])
    monkeypatch.setattr("logisched.client.job.list_folders", lambda *args: next(answers)(*args))
    job.cancel()
    assert job.wait(60).state == "CANCELLED"


def test_odd_commands_do_not_trip_the_search_for_their_sources(local_client, tmp_path):
    (deep := tmp_path / "deep.py").write_text("-" * 100_000 + "1")
    assert local_client.submit(Analytics(), ["true", deep]).result(60) is None
    with pytest.raises(logisched.InputError, match="NUL"):
        local_client.submit(Analytics(), ["true", "-m", "a\0"])


def test_a_traceback_names_the_file_of_a_function_that_travelled_by_value(local_client):
    error = local_client.submit(Analytics(), lambda: 1 / 0).exception()
    assert f'File "{__file__}"' in str(error.__cause__)


def test_a_result_that_cannot_travel_is_named_as_the_cause(local_client):
    with pytest.raises(TypeError, match="result cannot be pickled"):
        local_client.run(Analytics(), lambda: threading.Lock())


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "stop", [lambda jobs: jobs[0].result(), lambda jobs: list(as_completed(jobs)), interrupt]
)
def test_an_interrupt_names_every_job_that_goes_on(local_client, monkeypatch, stop):
    with pytest.raises(KeyboardInterrupt) as stopped, Client() as client:
        jobs = [client.submit(Analytics(begin="1h"), ["true"]) for _ in range(3)]
        jobs.pop().cancel()
        with monkeypatch.context() as patch:
            patch.setattr("concurrent.futures.Future.result", interrupt)
            patch.setattr("concurrent.futures.as_completed", interrupt)
            stop(jobs)
    assert stopped.value.__notes__ == ["The work goes on; `logisched cancel 1 2` ends it."]
    client.cancel(jobs)


@pytest.mark.parametrize("call", [Client.submit, Client.run])
@pytest.mark.parametrize("step", ["client.Job", "submitter.Submission"])
def test_an_interrupt_names_a_job_that_has_no_handle_yet(local_client, monkeypatch, call, step):
    monkeypatch.setattr(f"logisched.client.{step}", interrupt)
    with pytest.raises(KeyboardInterrupt, match="logisched cancel 1"):
        call(local_client, Analytics(key="once"), ["true"])


def test_an_interrupt_counts_the_items_that_have_no_handles_yet(local_client, monkeypatch):
    monkeypatch.setattr(local_client, "_handle", interrupt)
    with pytest.raises(KeyboardInterrupt, match="3 items were submitted"):
        local_client.map(Analytics(), abs, range(3))


def test_an_interrupt_inside_pydantic_stays_an_interrupt(monkeypatch):
    record = Record("0", 0, Analytics(time="1h"), "command", [], "")
    monkeypatch.setattr("logisched.model.units.seconds", interrupt)  # in a field's serializer
    with pytest.raises(KeyboardInterrupt):
        record.dump()


def test_an_interrupt_leaves_an_executor_at_once_and_names_dropped_jobs_too(local_client):
    later = Analytics(begin="1h")
    local_client.run(Analytics(), ["true"])
    local_client.submit(later, ["true"])
    with pytest.raises(KeyboardInterrupt) as stopped, local_client.executor(later) as pool:
        interrupt(pool.submit(abs, 1))
    assert stopped.value.__notes__ == ["The work goes on; `logisched cancel 2 3` ends it."]
    local_client.cancel(local_client.jobs())


def test_an_executor_cancels_its_pending_work_in_one_call(local_client, monkeypatch):
    pool, calls = local_client.executor(Analytics(begin="1h")), []
    futures = [pool.submit(abs, number) for number in range(3)]
    cancel = local_client.backend.cancel
    monkeypatch.setattr(local_client.backend, "cancel", lambda ids: calls.append(cancel(ids)))
    pool.shutdown(cancel_futures=True)
    assert ([future.cancelled() for future in futures], len(calls)) == ([True] * 3, 1)


def fill_the_disk(patch, writes):
    write, left = Path.write_bytes, iter(range(writes))

    def write_bytes(path, data):
        if next(left, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    patch(Path, "write_bytes", write_bytes)


def test_a_costly_result_waits_for_room(tmp_path, monkeypatch):
    fill_the_disk(monkeypatch.setattr, writes=2)
    monkeypatch.setattr(runtime.time, "sleep", lambda _: None)
    runtime._write(tmp_path / "result", b"eight hours", patience=8 * 3600)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"eight hours"]


def test_a_disk_that_stays_full_is_named_as_the_cause(local_client):
    job = local_client.submit(Analytics(), fill_the_disk, setattr, writes=10**9)
    assert "disk or your quota may be full" in str(job.exception())
    assert job.status().exit_code == layout.NO_ROOM


def test_a_job_can_be_cancelled_on_a_full_disk(local_client, monkeypatch):
    def no_room(*_):
        raise StorageError("No space left on device")

    job = local_client.submit(Analytics(begin="1h"), ["true"])
    monkeypatch.setattr(local_client.files, "claim_all", no_room)
    job.cancel()
    assert job.wait(60).state == "CANCELLED"
