import math

from hypothesis import given
from hypothesis import strategies as st

from logisched.model.control import ControlledService, ControlSettings
from logisched.planning.control.decision import decide
from logisched.planning.control.snapshot import Deferred, Running, ServiceState, Snapshot

STEP = 600
SETTINGS = ControlSettings(step="10m", horizon="1h", budget="0")


def job(name, gpus=1, steps=1, min_gpus=None, priority=1, patience=1):
    return Deferred(name, name, gpus, min_gpus or gpus, steps * STEP, priority, patience)


def service(demand, wanted=1, swap_cap=4, may_add=None, name="eta", gpus=1, penalty=100):
    rules = ControlledService(requests_per_replica=60, swap_cap=swap_cap, penalty=penalty)
    may_add = swap_cap if may_add is None else may_add
    return ServiceState(name, rules, gpus, wanted, wanted, may_add, demand, load=0)


def decided(free, **parts):
    return decide(Snapshot(4 * len(free), 4, free, **parts), SETTINGS)


def released(free, **parts):
    return [(start.job.id, start.gpus) for start in decided(free, **parts).releases]


def test_only_a_job_that_ends_before_the_peak_is_released():
    jobs = [job("long", steps=4, priority=9), job("short", steps=2)]
    assert released([3], deferred=jobs, services=[service([1, 1, 4, 1, 1, 1])]) == [("short", 1)]


def test_a_flexible_job_shrinks_to_what_is_free():
    jobs, running = [job("a", gpus=4, min_gpus=1)], [Running("old", 2, math.inf)]
    assert released([2], deferred=jobs, running=running) == [("a", 2)]


def test_gpus_that_lie_scattered_over_nodes_make_no_block():
    running = [Running("old", 4, math.inf)]
    assert released([2, 2], deferred=[job("a", gpus=4)], running=running) == []
    assert released([2, 2], deferred=[job("a", gpus=4, min_gpus=2)], running=running) == [("a", 2)]


def test_a_size_that_is_no_power_of_two_is_kept():
    assert released([4], deferred=[job("a", gpus=3)]) == [("a", 3)]


def test_a_long_wait_beats_a_high_priority():
    jobs = [job("new", gpus=4, priority=10), job("old", gpus=4, patience=0.05)]
    assert released([4], deferred=jobs) == [("old", 4)]


def test_nothing_passes_an_overdue_job_unless_that_can_never_start():
    parts = {"deferred": [job("a")], "services": [service([1] * 6)]}
    assert released([3], queued=[2], **parts) == []
    assert released([3], queued=[4], **parts) == [("a", 1)]


def test_a_service_starts_to_grow_in_time_for_its_swap_cap():
    assert decided([3], services=[service([1, 1, 4, 1, 1, 1], swap_cap=1)]).replicas == {"eta": 2}


def test_in_a_full_pool_the_dearest_service_queues_for_the_next_gpu():
    services = [service([2] * 6, name="cheap", penalty=1), service([3] * 6, name="dear")]
    decision = decided([0], services=services, running=[Running("old", 2, math.inf)])
    assert decision.replicas == {"cheap": 1, "dear": 3}


@given(st.data())
def test_no_decision_breaks_a_cap_a_size_or_the_pool(data):
    def number(least, most):
        return data.draw(st.integers(least, most))

    def seconds():
        return data.draw(st.sampled_from([0.5, STEP, 2.5 * STEP, math.inf]))

    free = [number(0, 4) for _ in range(number(1, 4))]
    running = [Running(f"r{n}", number(1, 7), seconds()) for n in range(number(0, 3))]
    deferred = [
        job(f"d{n}", gpus, seconds() / STEP, number(1, gpus), patience=number(0, 10) / 10)
        for n, gpus in enumerate(number(1, 20) for _ in range(number(0, 5)))
    ]
    services = [
        service(
            [number(1, 6) for _ in range(6)], number(1, 4), 2, number(0, 2), f"s{n}", number(1, 2)
        )
        for n in range(number(0, 2))
    ]
    decision = decided(free, running=running, deferred=deferred, services=services)
    assert sum(start.gpus for start in decision.releases) <= sum(free)
    assert all(s.job.min_gpus <= s.gpus <= s.job.gpus for s in decision.schedule)
    assert all(1 <= decision.replicas[s.name] <= s.wanted + s.may_add for s in services)
