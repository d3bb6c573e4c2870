"""Each rule of a compiled policy, at work on real Slurm."""

from datetime import date, timedelta

import pytest

from logisched import Analytics, Client, Dispatch, Fill, Training, Vision
from logisched.config import load_site
from logisched.testing import wait_until
from tests.policy.admin import plan, run

TOML = f"""
classes.dispatch.account = "dispatch"
classes.vision.account = "vision"
classes.genai = {{ base = "training", account = "genai" }}

[policy]
time_zone = "Asia/Tokyo"
racks = {{ rack1 = "gpu[1-4]", rack2 = "gpu[5-8]" }}
cpu_nodes = "cpu[1-3]"
book_ahead = "7d"

[policy.teams]
operations = {{ members = ["user"], share = 9 }}
genai = {{ members = ["user"], max_gpus = 8, max_cpus = 6, tiers = ["training"] }}
dispatch.members = ["user"]
vision.members = ["user"]

[policy.guarantees]
cameras = {{ classes = ["vision"], nodes = 1 }}

[policy.windows]
peak = {{ classes = ["dispatch"], nodes = "cpu3" }}
season = {{ classes = ["dispatch"], nodes = "cpu[1-2]", first_day = {date.today() + timedelta(4)} }}
"""
pytestmark = pytest.mark.login_node(config=TOML)

FOREVER = ["sleep", "600"]
DEAF = ["bash", "-c", "trap '' TERM; echo ready; sleep 600"]


@pytest.fixture(scope="module")
def client():
    with Client() as client:
        yield client


def queued(job, field):
    return run(f"squeue -h -t all -j {job.id} -O {field}:80")


def started(job):
    wait_until(lambda: queued(job, "State") == "RUNNING", what=f"job {job.id} to start")
    return job


def held_back(job, reason):
    wait_until(lambda: reason in queued(job, "Reason"), what=f"job {job.id} to wait for {reason}")
    return job


def restarts(job):
    return int(queued(job, "RestartCnt"))


def test_the_mini_cluster_matches_its_own_policy():
    assert plan(load_site()).changes == []


def test_a_team_stops_at_its_gpu_ceiling_and_others_do_not(client):
    experiment = client.site.job_class("genai", gpus=4)
    first, _ = (started(client.submit(experiment, FOREVER)) for _ in range(2))
    third = held_back(client.submit(experiment, FOREVER), "AssocGrpGRES")
    started(client.submit(Training(gpus=4), FOREVER))
    assert queued(third, "State") == "PENDING"
    first.cancel()
    started(third)


def test_a_team_stops_at_its_cpu_ceiling(client):
    experiment = client.site.job_class("genai", cpus=4)
    started(client.submit(experiment, FOREVER))
    second = held_back(client.submit(experiment, FOREVER), "AssocGrpCpuLimit")
    assert queued(second, "State") == "PENDING"


def test_a_team_cannot_use_a_tier_that_it_lacks():
    assert "Invalid qos" in run("sbatch -A genai -q eta --wrap true 2>&1 || true")


def test_share_orders_jobs_within_a_tier_and_never_across_tiers(client):
    # Slurm works out fair share every five minutes, and when it is told to reread its config.
    earlier = started(client.submit(Training(account="genai"), FOREVER))
    wait_until(lambda: queued(earlier, "TimeUsed") > "0:01")
    earlier.cancel()
    run("sudo scontrol reconfigure")
    wait_until(lambda: run("sshare -nP -A genai -u user -o RawUsage || true").strip("0\n"))
    too_large_to_start = [
        Analytics(account="operations", nodes=3),
        Training(account="genai", gpus=32),
        Training(account="operations", gpus=32),
    ]
    jobs = [client.submit(spec, FOREVER) for spec in too_large_to_start]
    lower_tier, small_share, large_share = (int(queued(job, "PriorityLong")) for job in jobs)
    assert large_share > small_share > lower_tier


def test_a_peak_window_protects_dispatch_from_work_that_it_cannot_preempt(client):
    stubborn = Analytics(qos="normal", cpus=8)
    hogs = [started(client.submit(stubborn, FOREVER)) for _ in range(2)]
    third = client.submit(stubborn, FOREVER)
    wait_until(lambda: queued(third, "Reason") != "None")
    wave = client.submit(Dispatch(cpus=8), ["printenv", "SLURMD_NODENAME"])
    wave.result(timeout=120)
    assert wave.logs().strip() == "cpu3"
    assert [queued(job, "State") for job in (*hogs, third)] == ["RUNNING", "RUNNING", "PENDING"]


def test_dispatch_spills_onto_the_nodes_of_a_window_that_has_yet_to_open(client):
    victim = started(client.submit(Analytics(nodes=2, cpus=8), FOREVER))
    waves = [started(client.submit(Dispatch(cpus=8), FOREVER)) for _ in range(3)]
    assert sorted(queued(job, "NodeList") for job in waves) == ["cpu1", "cpu2", "cpu3"]
    assert restarts(victim) == 1


def test_vision_keeps_its_guaranteed_node_between_jobs(client):
    stubborn = Training(qos="normal", gpus=4, segment=None)
    hogs = [started(client.submit(stubborn.but(gpus=gpus), FOREVER)) for gpus in (16, 12)]
    waiting = client.submit(stubborn, FOREVER)
    for _ in range(2):
        batch = client.submit(Vision(gpus=4), ["printenv", "SLURMD_NODENAME"])
        batch.result(timeout=120)
        assert batch.logs().strip() == "gpu8"
    assert [queued(job, "State") for job in (*hogs, waiting)] == ["RUNNING", "RUNNING", "PENDING"]


def test_vision_goes_beyond_its_guarantee(client):
    specs = [Vision(gpus=4), Vision(gpus=4), Vision(gpus=8), Vision(gpu_type="a100")]
    jobs = [started(client.submit(spec, FOREVER)) for spec in specs]
    assert [queued(job, "NodeList") == "gpu8" for job in jobs] == [True, False, False, False]


@pytest.mark.parametrize(
    ("node", "borrower", "owner"),
    [
        ("cpu3", Fill(cpus=8), Dispatch(cpus=8, qos="normal")),
        ("gpu8", Fill(gpus=4), Vision(gpus=4, qos="normal")),
    ],
    ids=["window", "guarantee"],
)
def test_fill_borrows_an_idle_reserved_node_and_yields_it(client, node, borrower, owner):
    # The owner runs in a QoS that preempts nobody, so the loan alone takes the node back.
    there = {"nodelist": node}
    fill = started(client.submit(borrower.but(options=there), DEAF))
    wait_until(lambda: "ready" in fill.logs())
    started(client.submit(owner.but(options=there), FOREVER))
    assert (queued(fill, "State"), restarts(fill)) == ("PENDING", 1)


def test_fill_backfills_without_delaying_a_waiting_large_job(client):
    rack = {"exclude": "gpu[5-8]", "exclusive": True}
    blocker = started(client.submit(Training(gpus=4, time="30m", options=rack), FOREVER))
    large = client.submit(Training(gpus=16, time="8h", options=rack), FOREVER)
    wait_until(lambda: queued(large, "StartTime") != "N/A")
    promised = queued(large, "StartTime")

    too_long = client.submit(Fill(gpus=4, min_time="2h", options=rack), FOREVER)
    fill = started(client.submit(Fill(gpus=4, options=rack), FOREVER))
    wait_until(lambda: queued(fill, "TimeLimit") != "4:00:00", what="backfill to cut the limit")
    assert queued(fill, "EndTime") <= promised == queued(blocker, "EndTime")
    assert queued(large, "StartTime") == promised
    assert queued(too_long, "State") == "PENDING"


def test_a_victim_without_grace_is_killed_at_once_and_again_after_its_requeue(client):
    there = {"nodelist": "cpu1"}
    victim = client.submit(Analytics(cpus=8, options=there), DEAF)
    for attempt in (1, 2):
        wait_until(lambda attempt=attempt: victim.logs().count("ready") == attempt)
        client.submit(Dispatch(options=there), ["true"]).result(timeout=120)
        # After KillWait, srun would be killed along with its task, and could not say this.
        assert victim.logs().count("task 0: Killed") == attempt
    assert not victim.done()


def test_fill_is_preempted_before_younger_analytics(client):
    there = {"nodelist": "cpu1"}
    fill = started(client.submit(Fill(cpus=4, options=there), FOREVER))
    analytics = started(client.submit(Analytics(cpus=4, options=there), FOREVER))
    started(client.submit(Dispatch(cpus=4, options=there), FOREVER))
    assert (restarts(fill), restarts(analytics)) == (1, 0)


@pytest.mark.parametrize(
    ("need", "nodes"),
    [
        ({"gpu_type": "a100"}, "1234"),
        ({"gpu_type": "h100"}, "567"),
        ({"gpu_memory": "48GB"}, "567"),
    ],
    ids=["a100", "h100", "48GB"],
)
def test_a_job_gets_the_gpus_that_it_needs_and_waits_rather_than_take_others(client, need, nodes):
    wanted = Training(gpus=4, **need)
    jobs = [started(client.submit(wanted, FOREVER)) for _ in nodes]
    assert sorted(queued(job, "NodeList") for job in jobs) == [f"gpu{n}" for n in nodes]
    extra = client.submit(wanted, FOREVER)
    wait_until(lambda: queued(extra, "Reason") != "None")
    assert queued(extra, "State") == "PENDING"


def test_plan_warns_of_a_reserved_node_that_has_failed():
    run("sudo scontrol update NodeName=gpu8 State=DRAIN Reason=fan")
    warnings = plan(load_site()).warnings
    run("sudo scontrol update NodeName=gpu8 State=RESUME")
    assert warnings == ["cameras reserves gpu8, which is down or drained."]
