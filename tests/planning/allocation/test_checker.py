import pytest

from logisched.planning.allocation import Placement, Plan, violations
from logisched.planning.allocation.plan import score
from tests.planning.allocation.scenarios import job, scenario, service

SCENARIO = scenario(
    gpus=8,
    decay=0.5,
    services=[service(demand=[1, 1, 3, 1])],
    jobs=[
        job("old", work=2, running={"first_gpu": 0, "gpus": 1}),
        job("new", arrival=1, work=3, min_gpus=2, max_gpus=4, priority=10),
    ],
)
OLD, NEW = Placement("old", 0, 0, 1), Placement("new", 1, 1, 2)
HELD = [[7], [7], [6, 7], [7]]


def test_a_valid_plan_and_its_score():
    plan = Plan([OLD, NEW], {"eta": HELD})
    assert violations(SCENARIO, plan) == []
    result = score(SCENARIO, plan)
    assert result.value == pytest.approx((1 + 0.5) + 10 * (2 * 0.5 + 1 * 0.25) - 50)
    assert result.utilization == (2 + 3 + 5) / 32
    assert result.shortfall == {"eta": {2: 1}}


@pytest.mark.parametrize(
    ("jobs", "held", "complaint"),
    [
        ([OLD, Placement("new", 1, 0, 2)], HELD, "GPU 0 is used twice at step 1"),
        ([OLD, Placement("new", 1, 5, 2)], HELD, "GPU 6 is used twice at step 2"),
        ([OLD, NEW], [[7], [7], [7, 7], [7]], "GPU 7 is used twice"),
        ([OLD, Placement("new", 1, 1, 1)], HELD, "outside its range"),
        ([OLD, Placement("new", 1, 1, 3)], HELD, "not a power of two"),
        ([OLD, Placement("new", 0, 1, 2)], HELD, "before its arrival"),
        ([OLD, Placement("new", 1, 7, 2)], HELD, "do not exist"),
        ([Placement("old", 0, 3, 1)], HELD, "does not keep its block"),
        ([NEW], HELD, "is left out"),
        ([OLD, NEW, NEW], HELD, "more than once"),
        ([OLD, Placement("other", 1, 1, 2)], HELD, "not in the scenario"),
        ([OLD], [[7], [], [7], [7]], "holds 0 GPUs at step 1"),
        ([OLD], [[4, 5, 6, 7]] * 4, "holds 4 GPUs"),
        ([OLD], [[7], [7], [5, 6], [5]], "swap cap at step 2"),
        ([OLD], [[8]] * 4, "do not exist"),
        ([OLD], HELD[:3], "has 3 steps"),
    ],
)
def test_each_broken_rule_is_named(jobs, held, complaint):
    assert complaint in violations(SCENARIO, Plan(jobs, {"eta": held}))[0]
