from concurrent.futures import ThreadPoolExecutor

import pytest

from logisched.planning.control.lease import AnotherController, Lease
from logisched.slurm.files import LocalFiles


@pytest.fixture
def clock():
    return [1000.0]


@pytest.fixture
def lease(tmp_path, clock):
    return lambda: Lease(LocalFiles(), str(tmp_path), 60, lambda: clock[0])


def test_a_renewed_lease_keeps_others_out_until_it_is_given_up(lease, clock, tmp_path):
    first, second = lease(), lease()
    for _ in range(5):
        first.hold()
        clock[0] += 50
        with pytest.raises(AnotherController, match="ends in 10 s"):
            second.hold()
    first.give_up()
    second.hold()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_holder_that_slept_past_its_time_has_lost(lease, clock):
    first, second = lease(), lease()
    first.hold()
    clock[0] += 61
    second.hold()
    first.give_up()
    with pytest.raises(AnotherController):
        first.hold()


def test_of_many_that_start_together_one_wins(lease):
    with ThreadPoolExecutor(16) as pool:
        attempts = [pool.submit(lease().hold) for _ in range(16)]
    assert [attempt.exception() is None for attempt in attempts].count(True) == 1
