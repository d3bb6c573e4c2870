import tomllib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.site import Site
from logisched.planning.load import DAY, HOUR, LoadJob
from logisched.planning.simulation import POLICIES, Scenario, WhatIf, mixed_load, simulate
from logisched.slurm.hostlist import expand

RACKS = '[policy]\ntime_zone = "UTC"\nracks = { r1 = "a[1-4]", r2 = "b[1-4]" }\n'
RESERVATIONS = """
guarantees.live = { classes = ["eta"], nodes = 1 }
windows.sort = { classes = ["vision"], nodes = 2, hours = "01:00-02:00", lend = false }
"""


def scenario(config="", **changes):
    return Scenario(Site(**tomllib.loads(RACKS + config)), **{"down_share": 0, **changes})


def job(submit, nodes, duration, job_class="training", **fields):
    return LoadJob(submit, job_class, duration, gpus=int(4 * nodes), **fields)


def starts(load, config="", policy="fixed"):
    """Each job's attempts as (start, state), in the order of submission."""
    outcome = simulate(scenario(config), load, policy, DAY)
    attempts = [[] for _ in load]
    for record in outcome.records():
        start = record.start - outcome.scenario.start.timestamp()
        attempts[int(record.id) - 1].append((start, record.state))
    return attempts


def first_starts(*args, **kwargs):
    return [attempts[0][0] for attempts in starts(*args, **kwargs)]


def test_priority_goes_before_age():
    load = [job(0, 8, 100), job(1, 8, 100, "fill"), job(2, 8, 100)]
    assert first_starts(load) == [0, 200, 100]


def test_backfill_starts_only_what_ends_before_the_waiting_job_is_due():
    load = [job(0, 4, 600), job(1, 8, 600), job(2, 4, 900), job(3, 4, 120)]
    assert first_starts(load) == [0, 600, 1200, 4]
    assert first_starts(load, "backfill = false") == [0, 600, 1200, 1200]


def test_the_lowest_tier_is_preempted_first_and_runs_again():
    load = [job(0, 4, 500), job(0, 4, 500, "fill"), job(100, 1, 50, "vision")]
    assert starts(load) == [
        [(0, "COMPLETED")],
        [(0, "PREEMPTED"), (151, "COMPLETED")],
        [(101, "COMPLETED")],
    ]


def test_the_youngest_is_preempted_where_the_site_says_so_and_gets_its_grace():
    load = [job(0, 4, 500, "fill"), job(5, 4, 500), job(100, 1, 50, "vision")]
    attempts = starts(load, 'preempt_first = "youngest"\ntiers.training.grace = "30s"')
    assert [own[0] for own in attempts] == [(0, "COMPLETED"), (5, "PREEMPTED"), (131, "COMPLETED")]


def test_work_that_was_not_saved_is_not_useful():
    load = [job(0, 8, 1000, "fill", checkpoint=300), job(400, 8, 100, "vision")]
    summary = simulate(scenario(), load, "fixed", 1200).summary()
    assert summary.occupancy == pytest.approx(1, abs=0.001)
    assert summary.useful_throughput == pytest.approx(1100 / 1200, abs=0.001)


def test_parts_of_nodes_are_packed():
    assert first_starts([*(job(0, 0.25, 100) for _ in range(4)), job(0, 7, 100)]) == [0] * 5


def test_a_team_at_its_quota_waits_and_holds_nobody_up():
    load = [job(0, 2, 100, team="lab"), job(1, 2, 100, team="lab"), job(2, 2, 100, team="ops")]
    assert first_starts(load, "backfill = false\nteams.lab.max_gpus = 8") == [0, 100, 2]


def test_jobs_that_can_never_run_are_counted_and_hold_nobody_up():
    load = [job(0, 9, 100), job(0, 4, 100, team="lab"), job(1, 8, 100)]
    summary = simulate(scenario("teams.lab.max_gpus = 8"), load, "fixed").summary()
    assert summary.refused == 2
    assert summary.waits_by_class["training"].p95 == 0


def test_a_guarantee_is_lent_to_fill_alone_and_taken_back():
    load = [job(0, 5, DAY, "eta"), job(1, 1, DAY), job(2, 1, DAY, "fill"), job(50, 1, 10, "eta")]
    attempts = starts(load, 'guarantees.live = { classes = ["eta"], nodes = 1 }\n')
    assert [own[0][0] for own in attempts] == [0, 1, 2, 51]
    assert [own[0][1] for own in attempts] == ["COMPLETED", "COMPLETED", "PREEMPTED", "COMPLETED"]


def test_a_window_admits_only_jobs_that_end_before_it_opens():
    fillers = [job(0, 1, DAY) for _ in range(6)]
    load = [*fillers, job(1, 1, HOUR / 2), job(2, 1, 3 * HOUR), job(1.5 * HOUR, 2, 60, "vision")]
    window = 'windows.sort = { classes = ["vision"], nodes = 2, hours = "01:00-02:00" }'
    assert first_starts(load, window)[6:] == [1, 2 * HOUR, 1.5 * HOUR]


# Two long jobs, one in each rack, leave a node free in each from second 5.
FRAGMENTED = [job(0, 3, HOUR), job(0, 1, 5), job(0, 3, HOUR), job(10, 2, 70)]


@pytest.mark.parametrize(
    ("policy", "config", "start"),
    [
        ("blind", "", 10),
        ("none", "", HOUR),
        ("fixed", "", HOUR),
        ("adaptive", "", 10),
        ("adaptive", "[classes.training]\nmin_segment = 2", HOUR),
    ],
)
def test_the_policies_on_fragmented_racks(policy, config, start):
    assert first_starts(FRAGMENTED, config, policy)[-1] == start


def test_a_split_job_runs_slower():
    outcome = simulate(scenario(split_slowdown=0.3), FRAGMENTED, "blind")
    assert [record.end - record.start for record in outcome.records()][-1] == pytest.approx(100)


def test_a_stuck_job_gets_a_smaller_segment():
    load = [job(0, 3, HOUR), job(0, 3, HOUR), job(0, 1, 50), job(0, 1, 50), job(1, 2, 70)]
    assert first_starts(load, policy="adaptive")[-1] == pytest.approx(61, abs=4)


def test_the_stated_share_of_nodes_is_dead_and_their_jobs_run_again():
    cluster = Scenario(down_share=0.1, repair_seconds=HOUR).with_racks(4)
    outcome = simulate(cluster, mixed_load(cluster, "large", 300, DAY), "fixed", DAY)
    states = Counter(record.state for record in outcome.records())
    assert outcome.summary().dead_share == pytest.approx(0.1, abs=0.02)
    assert states["NODE_FAIL"] > 0
    assert states["COMPLETED"] == 300


def test_what_if_changes_the_cluster_and_not_the_jobs():
    base, load = scenario(), [job(0, 4, 100, team="lab") for _ in range(4)]

    def p95(change):
        return simulate(*change.apply(base, load), "fixed").summary().waits_by_class["training"].p95

    assert p95(WhatIf()) == 100
    assert p95(WhatIf(add_racks=2)) == 0
    assert p95(WhatIf(quotas={"lab": 16})) == 300


def test_more_cpu_nodes_keep_those_that_the_policy_reserves():
    config = 'cpu_nodes = "c[1-2]"\nguarantees.plans = { classes = ["dispatch"], nodes = "c2" }'
    machines = scenario(config, cpu_nodes=3).machines("cpu", DAY)
    assert (len(machines.names), list(machines.reservations.values())) == (3, [[1]])


any_job = st.builds(
    LoadJob,
    submit=st.integers(0, 3 * HOUR),
    job_class=st.sampled_from(["training", "training", "fill", "vision", "eta"]),
    duration=st.integers(1, 2 * HOUR),
    gpus=st.sampled_from([1, 2, 3, 4, 8, 12, 16, 20]),
    time_limit=st.integers(0, 4 * HOUR),
)


@settings(max_examples=60)
@given(
    st.lists(any_job, min_size=15, max_size=40),
    st.sampled_from(POLICIES),
    st.sampled_from(["", RESERVATIONS]),
)
def test_no_node_is_overfull_and_no_job_is_lost(load, policy, config):
    cluster = scenario('tiers.training.grace = "0"\n' + config, down_share=0.1, repair_seconds=HOUR)
    outcome = simulate(cluster, load, policy, 4 * HOUR)
    records = list(outcome.records())
    for moment in {record.start for record in records}:
        held = Counter()
        for record in records:
            if record.start <= moment < record.end:
                held.update(dict.fromkeys(expand(record.node_list), record.gpus // record.nodes))
        assert max(held.values(), default=0) <= 4
    last_states = {record.id: record.state for record in records}
    assert len(last_states) == len(load) - outcome.summary().refused
    for number, state in last_states.items():
        job_class = sorted(load, key=lambda job: job.submit)[int(number) - 1].job_class
        assert state == "COMPLETED" or (state == "NODE_FAIL" and job_class in ("vision", "eta"))
