import csv
import io
import json
import resource
from pathlib import Path

import pytest
from typer.testing import CliRunner

from logisched import Dispatch, charts
from logisched.model.errors import InputError
from logisched_cli.main import build_app
from tests.monitor.helpers import MANUAL

ROWS = (
    "1|=cmd()|COMPLETED|2024-01-01T00:00:00|2024-01-01T00:05:00|2024-01-01T01:05:00|gres/gpu=2\n"
    "2|maps|FAILED|2024-01-01T00:00:00|2024-01-01T00:00:10|2024-01-01T01:00:10|gres/gpu=1\n"
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(*arguments, config=""):
        (tmp_path / "site.toml").write_text(config)
        monkeypatch.setenv("LOGISCHED_CONFIG", str(tmp_path / "site.toml"))
        return (
            CliRunner()
            .invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
            .stdout
        )

    return run


@pytest.fixture
def report(run, tmp_path):
    (tmp_path / "jobs").write_text(ROWS)
    columns = "JobID,Account,State,Eligible,Start,End,AllocTRES"
    return lambda *more: run(
        "report", tmp_path / "jobs", "--columns", columns, *more, config="costs.gpu_hour = 3"
    )


def test_json(report):
    figures = json.loads(report("--json", "--gpus=4"))
    assert (figures["started"], figures["queue_wait_seconds"]) == (2, {"p50": 10, "p95": 300})
    assert figures["cost_per_completed_run"] == 9
    assert figures["utilization"]["gpu"]["mean_ratio"] == pytest.approx(3 * 60 / 65 / 4)


def test_csv_holds_no_formula(report):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(report("--csv")))}
    assert list(rows) == ["all", "other", "'=cmd()", "maps"]
    assert (rows["all"]["queue_wait_seconds_p95"], rows["maps"]["failures_failed"]) == (
        "300.0",
        "1",
    )


def test_tables_and_the_page(report, tmp_path):
    assert report("--html", tmp_path / "page.html").splitlines()[2].split()[:3] == [
        "2",
        "10s",
        "5m",
    ]
    assert "<svg" in (tmp_path / "page.html").read_text()


def test_the_page_never_replaces_the_dump(report, tmp_path):
    report("--html", tmp_path / "jobs")
    assert (tmp_path / "jobs").read_text() == ROWS


def test_a_page_or_chart_that_cannot_be_written_leaves_the_older_one(report, tmp_path):
    def draw():
        with charts.figure() as figure:
            figure.subplots()
            charts.save(figure, older)

    older = tmp_path / "older.svg"
    draw()
    before, limits = older.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for write in (draw, lambda: report("--html", older)):
        with pytest.raises(InputError, match="Cannot write"):
            try:
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
                write()
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert older.read_bytes() == before


def test_a_window_takes_the_end_of_the_file(report):
    figures = json.loads(report("--json", "--window=2m"))
    assert (figures["started"], figures["completed"], figures["failed"]) == (0, 1, 0)


def test_a_missing_file_is_named(run):
    with pytest.raises(InputError, match="nowhere: No such file"):
        run("report", "nowhere")


def test_alerts_follow_the_classes_service_levels(run):
    shipped = Path(__file__).parents[2] / "deploy/monitoring/rules.yml"
    assert run("export", "--rules") == shipped.read_text()
    rules = run("export", "--rules", config='classes.vision.service_level = "10m"')
    assert 'logisched_oldest_pending_seconds{job_class="vision"} > 600\n' in rules


def test_it_reports_on_the_local_backend(local_client):
    local_client.run(Dispatch(), ["true"])
    metrics = CliRunner().invoke(build_app(), ["export", "--once"], catch_exceptions=False).stdout
    assert 'logisched_queue_wait_seconds_count{job_class="dispatch"} 1.0' in metrics


def test_the_manuals_example_runs():
    names = {}
    exec(MANUAL.read_text().split("```python")[1].split("```")[0], names)
    assert "<svg" in names["page"]
