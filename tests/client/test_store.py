import pickle
from pathlib import Path

import pytest

from logisched import Dispatch
from logisched.client.store import Store
from logisched.model.errors import StorageError
from logisched.slurm.files import LocalFiles


class CountedFiles(LocalFiles):
    calls = 0

    def read_all(self, paths):
        self.calls += 1
        return super().read_all(paths)


@pytest.mark.parametrize(
    ("order", "size", "calls"),
    [(range(100), 1, 7), (range(99, -1, -1), 1, 100), (range(4), 2**20, 4)],
    ids=["in order", "backwards", "large"],
)
def test_small_results_in_order_are_read_ahead(tmp_path, order, size, calls):
    store = Store(files := CountedFiles(), str(tmp_path), "test")
    values = {item: pickle.dumps((item, bytes(size))) for item in order}
    files.create(store.folder("a"), {f"result.{item}": data for item, data in values.items()})
    [listing] = files.listings([store.folder("a")])
    assert {item: store.result("a", item, listing) for item in order} == values
    assert files.calls == calls


def test_a_damaged_record_hides_no_other_job_but_a_newer_one_is_never_cleaned(local_client):
    damaged, whole = (local_client.submit(Dispatch(), ["true"]) for _ in range(2))
    assert damaged.result() is whole.result() is None
    record = min(Path(local_client.folder).glob("local/jobs/*/record"))
    record.write_text("\0" * 100)
    assert [job.id for job in local_client.jobs("1h")] == [whole.id]
    with pytest.raises(StorageError, match="damaged"):
        local_client.job(damaged.id)
    record.write_text('{"version": 2}')
    with pytest.raises(StorageError, match="newer"):
        local_client.clean("0")
