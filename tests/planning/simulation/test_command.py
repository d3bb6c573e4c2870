import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from logisched.model.errors import InputError
from logisched_cli.main import build_app

SMALL = ["--racks", "4", "--days", "1", "--jobs", "200"]


@pytest.fixture(autouse=True)
def default_config(tmp_path, monkeypatch):
    (tmp_path / "logisched.toml").touch()
    monkeypatch.setenv("LOGISCHED_CONFIG", str(tmp_path / "logisched.toml"))


def simulate(*arguments):
    result = CliRunner().invoke(
        build_app(), ["simulate", *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_same_seed_gives_the_same_figures():
    first, again, other = (
        json.loads(simulate(*SMALL, "--policy", "adaptive", "--json", "--seed", seed))
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first["jobs"] == 200
    assert 0.8 < first["occupancy"] <= 1


def test_policies_and_what_ifs_stand_side_by_side(tmp_path):
    page = tmp_path / "report.html"
    table = simulate(*SMALL, "--peak", 2, "--quota", "research=64", "--html", page)
    header = [name.strip() for name in table.splitlines()[1].split("  ") if name.strip()]
    assert header[:3] == ["blind", "blind, what if", "none"]
    assert len(header) == 8
    assert "vision" in page.read_text()


def test_a_full_disk_names_the_page_and_keeps_the_figures():
    result = CliRunner().invoke(build_app(), ["simulate", *SMALL, "--json", "--html", "/dev/full"])
    assert json.loads(result.stdout)["jobs"] == 200
    assert "Cannot write /dev/full: No space" in str(result.exception)


def test_the_page_never_replaces_the_trace(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text("submit_time,duration,num_gpu\n0,1,1\n")
    result = CliRunner().invoke(build_app(), ["simulate", str(trace), "--html", str(trace)])
    assert "would replace an input" in result.stderr
    assert trace.read_text().startswith("submit_time")


@pytest.mark.parametrize(
    "name",
    ["block_topology.txt", "expected.slinky-dra-block.conf", "expected.slinky-oci-sim-tree.conf"],
)
def test_the_philly_trace_runs_on_real_topologies(shared_data, name):
    trace = shared_data / "trace/trace_job_Philly_SLO.csv"
    options = [
        "--topology",
        shared_data / "topology" / name,
        "--jobs",
        3000,
        "--policy",
        "adaptive",
    ]
    figures = json.loads(simulate(trace, *options, "--json"))
    assert (figures["jobs"], figures["refused"]) == (3000, 0)
    assert figures["occupancy"] > 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "best"], "The policies are"),
        (["--mix", "web"], "The mixes are"),
        (["--racks", 0], "one rack"),
        (["--days", "nan"], "days"),
        (["--jobs", 10**9], "2,000,000 jobs"),
        (["--down", 2], "dead nodes"),
        (["--quota", "nobody=4"], "operations, research"),
        (["--add-racks", -20], "one rack"),
    ],
)
def test_bad_options_are_refused_with_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(*arguments)


def test_the_docs_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/simulation.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["outcome"].summary().jobs == 400
    for arguments in re.findall(r"^logisched simulate (.*)", page, re.MULTILINE):
        assert "occupancy" in simulate(*arguments.split()).lower()
