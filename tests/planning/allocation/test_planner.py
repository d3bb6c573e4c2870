import itertools
import signal
import threading

import pytest
from hypothesis import given, settings

from benchmarks.allocation_scenarios import KINDS, generate
from logisched.model.errors import InputError
from logisched.planning.allocation import (
    Plan,
    allocate,
    baselines,
    load_scenario,
    planner,
    solver,
    upper_bound,
    violations,
)
from logisched.planning.allocation.heuristic import Packer, quick_plan
from logisched.planning.allocation.improvement import improvements
from logisched.planning.allocation.plan import score
from tests.planning.allocation.scenarios import any_scenario, job, scenario, service

REFERENCE = {  # FIFO's value and utilization, and the bound
    "training-heavy": (303.3, 0.607, 882.6),
    "mixed": (105.8, 0.484, 999.6),
    "realtime-heavy": (314.1, 0.523, 916.9),
    "peak-week": (839.5, 0.621, 2063.0),
    "storm": (426.7, 0.574, 2400.4),
    "quiet": (2278.7, 0.508, 2773.1),
    "large": (4733.7, 0.580, 8948.1),
}


@pytest.fixture(scope="module")
def reference(shared_data):
    folder = shared_data.with_name("allocation")
    return {name: load_scenario(folder / f"{name}.json") for name in REFERENCE}


def plans(problem, looks):
    """The heuristic's plan and each improvement, on a clock that only moves when looked at."""
    packer, ticks = Packer(problem), itertools.count()
    first = quick_plan(packer)
    return [first, *improvements(packer, first, lambda: 100 * (1 - next(ticks) / looks), seed=0)]


@given(any_scenario())
@settings(max_examples=200)
def test_every_plan_is_valid_and_better_than_the_last(problem):
    found = plans(problem, looks=200)
    for plan in found + [baseline.plan for baseline in baselines(problem).values()]:
        assert violations(problem, plan) == []
    values = [score(problem, plan).value for plan in found]
    assert values == sorted(values)
    assert values[-1] <= upper_bound(problem, seconds=0.05) + 1e-4


@given(any_scenario(most_gpus=4, most_steps=4, most_jobs=2))
def test_no_plan_could_pay_a_lower_penalty(problem):
    services = problem.services
    choices = list(itertools.product(*(range(s.min_gpus, s.peak + 1) for s in services)))
    least = dict.fromkeys(choices, 0)
    for step, free in enumerate(problem.capacity):
        least = {
            held: min(reachable)
            + sum(
                s.penalty * max(0, s.demand[step] - n) for s, n in zip(services, held, strict=True)
            )
            for held in choices
            if sum(held) <= free
            and (
                reachable := [
                    cost for old, cost in least.items() if within_caps(services, old, held)
                ]
            )
        }
    shortfall = allocate(problem, 0).score.shortfall
    paid = sum(s.penalty * sum(shortfall.get(s.name, {}).values()) for s in services)
    assert paid == min(least.values())


def within_caps(services, before, after):
    return all(new - old <= s.swap_cap for s, old, new in zip(services, before, after, strict=True))


def test_fifo_gives_the_reference_values(reference):
    for name, (value, utilization, _) in REFERENCE.items():
        result = baselines(reference[name])["fifo"].score
        assert (round(result.value, 1), round(result.utilization, 3)) == (value, utilization), name


@pytest.mark.parametrize("name", ["quiet", "realtime-heavy", "training-heavy"])
def test_the_bound_is_the_reference_bound(reference, name):
    assert upper_bound(reference[name], 300) == pytest.approx(REFERENCE[name][2], abs=0.3)


def test_share_of_the_bound_on_the_reference_scenarios(reference):
    quick, improved = [], []
    for name, problem in reference.items():
        first, *_, last = (score(problem, plan) for plan in plans(problem, looks=20_000))
        assert first.unmet == last.unmet == 0
        quick.append(first.value / REFERENCE[name][2])
        improved.append(last.value / REFERENCE[name][2])
    assert sum(quick) / 7 >= 0.90
    assert sum(improved) / 7 >= 0.98
    assert min(improved) >= 0.95


def test_share_of_the_bound_on_a_generated_scenario():
    problem = generate(KINDS["large"], seed=1)
    assert score(problem, plans(problem, 20_000)[-1]).value >= 0.97 * upper_bound(problem, 0)


def test_a_bound_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(solver, "_LEAST_RELAXATION_SECONDS", 0)
    with pytest.raises(InputError, match="too large for a bound"):
        upper_bound(generate(KINDS["large"], seed=1), 0)


def test_ctrl_c_does_not_wait_for_the_solver(monkeypatch):
    may_end = threading.Event()

    def deaf_run(_):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # as good as being in C++
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_end.wait()

    monkeypatch.setattr(solver.highspy.Highs, "run", deaf_run)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            upper_bound(scenario())
    finally:
        may_end.set()
        signal.signal(signal.SIGINT, before)


def test_a_service_grows_ahead_of_a_steep_rise():
    best = allocate(scenario(services=[service(demand=[1, 1, 1, 3])], jobs=[]), 0)
    assert [len(gpus) for gpus in best.plan.services["eta"]] == [1, 1, 2, 3]


def test_an_impossible_peak_falls_on_the_service_with_the_lower_penalty():
    peak = {"demand": [1, 3, 1, 1], "swap_cap": 2}
    services = [service("cheap", **peak), service("dear", penalty=100, **peak)]
    assert allocate(scenario(services=services), 0).score.shortfall == {"cheap": {1: 2}}


def test_backfill_fills_a_gap_without_delaying_the_more_urgent_job():
    jobs = [
        job("old", work=4, running={"first_gpu": 0, "gpus": 2}),
        job("long", work=3, max_gpus=1),
        job("short", work=2, max_gpus=1),
        job("urgent", work=4, min_gpus=4, max_gpus=4, priority=9),
    ]
    plan = baselines(scenario(services=[], jobs=jobs))["backfill"].plan
    assert {j.name: j.start for j in plan.jobs} == {"old": 0, "short": 0, "urgent": 2, "long": 3}


def test_jobs_that_cannot_run_are_left_out_with_the_reason():
    jobs = [job("odd", min_gpus=3, max_gpus=3), job("wide", min_gpus=4, max_gpus=4), job(arrival=9)]
    assert allocate(scenario(jobs=jobs)).left_out == {
        "odd": "no power of two lies between 3 and 3 GPUs",
        "wide": "it needs 4 GPUs, and services never leave more than 3",
        "a": "it arrives after the horizon",
    }


def test_the_first_plan_comes_before_the_search():
    problem, seen = generate(KINDS["mixed"], seed=1), []
    best = allocate(problem, 0.3, on_plan=seen.append)
    assert (seen[0], seen[-1]) == (allocate(problem, 0), best)


def test_an_invalid_plan_is_never_returned(monkeypatch):
    monkeypatch.setattr(planner, "quick_plan", lambda _: Plan([], {"eta": [[]] * 4}))
    with pytest.raises(AssertionError, match="invalid plan"):
        allocate(scenario())


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf")])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(InputError, match="budget"):
        allocate(scenario(), budget)
