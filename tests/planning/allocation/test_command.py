import json

import pytest
from typer.testing import CliRunner

from logisched.model.errors import InputError
from logisched.planning.allocation import Placement, Plan, load_scenario, violations
from logisched_cli.commands.allocate import app
from tests.planning.allocation.scenarios import document, job, service


@pytest.fixture
def saved(tmp_path):
    def save(**fields):
        path = tmp_path / "day.json"
        path.write_text(json.dumps(document(**fields)), encoding="utf-8-sig")
        return path

    return save


def run(*arguments):
    return CliRunner().invoke(app, ["--budget", "0", *map(str, arguments)], catch_exceptions=False)


def test_json_is_a_valid_plan_with_its_bound_and_baselines(saved):
    path = saved()
    result = json.loads(run(path, "--json", "--bound").stdout)
    plan = Plan([Placement(**placed) for placed in result["jobs"]], result["services"])
    assert violations(load_scenario(path), plan) == []
    assert (result["value"], result["bound"], result["gap"]) == pytest.approx((4, 4, 0))
    assert set(result["baselines"]) == {"fifo", "backfill"}


def test_a_shortfall_is_stated_and_drawn_and_names_stay_text(saved, tmp_path):
    path = saved(services=[service(demand=[1, 1, 6, 1], swap_cap=4)], jobs=[job("$x^$ <b>")])
    result = run(path, "--chart", tmp_path / "day.svg")
    assert "service 'eta' lacks 2 GPU-steps" in result.stderr
    chart = (tmp_path / "day.svg").read_text()
    for text in ("fifo: value", "backfill: value", "unmet demand", "$x^$ &lt;b&gt;"):
        assert text in chart


def running(name, first_gpu, gpus):
    return job(name, max_gpus=4, running={"first_gpu": first_gpu, "gpus": gpus})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"jobs": [running("a", 0, 2), running("b", 1, 1)]}, "'a' and 'b' both hold GPU 1"),
        ({"jobs": [running("a", 3, 2)]}, "holds GPU 4, but the last is 3"),
        ({"jobs": [running("a", 0, 3)]}, "not a power of two"),
        ({"jobs": [running("a", 0, 4)]}, r"\('eta' 1\), but running jobs \('a'\) leave 0 of 4"),
        ({"jobs": [running("a", 0, 1) | {"arrival": 2}]}, "arrives only at step 2"),
        ({"jobs": [job(), job()]}, "2 jobs are named 'a'"),
        ({"jobs": [job(min_gpus=4)]}, "min_gpus 4 above its max_gpus 2"),
        ({"jobs": [job(work=-1)]}, "jobs.0.work"),
        ({"jobs": [job(priority=float("nan"))]}, "jobs.0.priority"),
        ({"services": [service(min_gpus=3)]}, "peak demand of 2"),
        ({"services": [service(demand=[1])]}, "1 demand values for 4 steps"),
        ({"gpus": 10**9}, "gpus: .* 32000"),
        ({"gpus": 8000, "steps": 1000, "services": []}, "limit of 1,000,000"),
    ],
)
def test_an_impossible_scenario_names_its_conflict(saved, fields, message):
    with pytest.raises(InputError, match=message):
        load_scenario(saved(**fields))


def test_an_endless_file_is_refused_for_its_size():
    with pytest.raises(InputError, match=r"^/dev/zero is larger than the limit of 10 MiB"):
        load_scenario("/dev/zero")


@pytest.mark.parametrize("content", [b"", b"{", b"\xff\xfe{}", b"[" * 100_000, b"[]"], ids=len)
def test_a_file_that_is_no_scenario_is_refused(tmp_path, content):
    (tmp_path / "day.json").write_bytes(content)
    with pytest.raises(InputError, match=r"day\.json"):
        load_scenario(tmp_path / "day.json")
