import json
import subprocess
import time

import pytest

import logisched
from logisched import Client, Dispatch
from logisched_workloads.dispatch import Plan, example, optimize
from tests.workloads.dispatch.checks import STOPS_CSV, VEHICLES_CSV, check

pytestmark = pytest.mark.login_node


def dispatch(folder, arguments):
    command = ["logisched", "dispatch", *arguments.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_day_is_planned_and_replanned_through_the_cli(tmp_path):
    (tmp_path / "stops.csv").write_text(STOPS_CSV)
    (tmp_path / "vans.csv").write_text(VEHICLES_CSV)
    files = "stops.csv --vehicles vans.csv"
    morning = dispatch(tmp_path, f"{files} --out plan.json --draw routes.png")
    assert morning.returncode == 0, morning.stderr
    assert "4 stops on 2 routes" in morning.stdout
    assert (tmp_path / "routes.png").read_bytes().startswith(b"\x89PNG")

    [broken] = [
        route.vehicle.id
        for route in Plan.load(tmp_path / "plan.json").routes
        if any(visit.stop.id == "clinic" for visit in route.visits)
    ]
    (tmp_path / "stops.csv").write_text(f"{STOPS_CSV}cafe,52.51,13.39,5\npiano,52.5,13.4,900\n")
    noon = dispatch(tmp_path, f"{files} --current plan.json --at 12:30 --lost {broken} --json")
    assert noon.returncode == 3, noon.stderr
    plan = json.loads(noon.stdout)
    assert "demand of 900" in plan["unserved"]["piano"]
    visits = {v["stop"]["id"]: (r["vehicle"]["id"], v) for r in plan["routes"] for v in r["visits"]}
    assert visits["bakery"][1]["served"]
    assert broken not in (visits["clinic"][0], visits["cafe"][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stops.csv", "A CSV of stops needs --vehicles, the CSV of vehicles."),
        ("--example --lost van-99", "There is no vehicle van-99."),
        ("--example --draw routes", "Cannot draw to routes: name a .png, .svg or .pdf file."),
    ],
)
def test_a_mistake_is_a_message_and_no_job(tmp_path, arguments, message):
    (tmp_path / "stops.csv").write_text(STOPS_CSV)
    refused = dispatch(tmp_path, arguments)
    assert (refused.returncode, refused.stderr) == (64, f"Error: {message}\n")


def plan_with_deadline(problem):
    return optimize(problem), logisched.current().deadline


def test_time_in_the_queue_comes_out_of_the_search():
    problem = example(200)
    with Client() as client:
        blocker = client.submit(Dispatch(), ["sleep", "3"])
        before = time.time()
        job = client.submit(
            Dispatch(service_level="10s", after=[blocker]), plan_with_deadline, problem
        )
        after = time.time()
        plan, deadline = job.result(timeout=120)
    assert before - 1 <= deadline - 10 <= after + 1
    # The wait used up all the time for searching, so this is the very first plan.
    assert plan == optimize(problem, seeds=1, seconds=0)
    check(plan, problem)
