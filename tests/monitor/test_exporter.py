import json
import sqlite3
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from logisched.model.errors import ConfigError, InputError, StorageError
from logisched.model.site import Site
from logisched.monitor import Exporter, History, Monitor, analyze_dump, history_path
from logisched.slurm.connect import Access
from tests.monitor.helpers import T0, StagedSlurm, gpu_node, job, samples, tag

DAY = 86400
WAITS = ("queue_wait_seconds_count", "other")


@pytest.fixture
def slurm():
    return StagedSlurm()


@pytest.fixture
def start(slurm, tmp_path):
    """Starts an exporter, each time on the same history."""

    def start(**settings):
        site = Site(monitor=settings)
        history = History(site, tmp_path / "history.sqlite")
        monitor = Monitor(Access(slurm, None), site, history, max_groups=10, clock=slurm.clock)
        return Exporter(monitor, interval=15, clock=slurm.clock)

    return start


def scrape(exporter):
    exporter.refresh()
    return samples(exporter.metrics().decode())


def test_an_attempt_counts_once_however_often_it_is_seen(slurm, start):
    slurm.now, slurm.queued = T0 + 20, [job(1, "RUNNING", start=7)]
    assert scrape(start())[WAITS] == 1
    slurm.now = T0 + 40
    slurm.queued = slurm.accounted = [job(1, "FAILED", start=7, end=30)]
    for exporter in (start(), start()):
        metrics = scrape(exporter)
        assert (metrics[WAITS], metrics["queue_wait_seconds_sum", "other"]) == (1, 7)
        assert metrics["ended_attempts_total", "other", "failed"] == 1
        assert metrics["running_jobs", "other"] == 0


def test_it_catches_up_after_days_and_counters_outlive_the_retention(slurm, start, tmp_path):
    scrape(start())
    slurm.accounted = [job(day, start=day * DAY, end=day * DAY + 5) for day in range(1, 6)]
    slurm.now = T0 + 5 * DAY + 100
    metrics = scrape(start())
    assert (metrics[WAITS], metrics["completed_jobs", "other"]) == (5, 1)
    assert scrape(start(retention="1d"))[WAITS] == 5
    stored = sqlite3.connect(tmp_path / "history.sqlite").execute("SELECT id FROM attempts")
    assert stored.fetchall() == [("5",)]


def test_what_was_forgotten_is_read_again_but_not_counted_again(slurm, start):
    slurm.now, slurm.accounted = T0 + 10, [job(1, start=1, end=2)]
    scrape(start(retention="1d"))
    slurm.now = T0 + 2 * DAY
    scrape(start(retention="1d"))
    metrics = scrape(start(window="60h"))
    assert (metrics[WAITS], metrics["completed_jobs", "other"]) == (1, 1)


def test_a_cancelled_array_counts_each_task_once(slurm, start):
    slurm.now, slurm.queued = T0 + 10, [job(12, "CANCELLED", end=5)]
    exporter = start()
    scrape(exporter)
    slurm.accounted = [job("12_[0-9%2]", "CANCELLED", end=5, count=10)]
    for _ in range(2):
        assert scrape(exporter)["ended_attempts_total", "other", "cancelled"] == 10
    assert exporter.refresh().report.overall.cancelled == 10


def test_slow_accounting_does_not_age_the_queue(slurm, start, monkeypatch):
    slurm.now, slurm.queued = T0 + 2, [job(1, "PENDING", qos="dispatch")]
    record = History.record_accounting

    def slowly(history, records):
        slurm.now = T0 + 180
        record(history, records)

    monkeypatch.setattr(History, "record_accounting", slowly)
    metrics = scrape(start())
    assert metrics["oldest_pending_seconds", "dispatch"] == 2
    assert metrics["service_level_jobs", "dispatch", "missed"] == 0
    assert metrics["exporter_data_age_seconds", "queue"] == 178


def test_without_accounting_the_unseen_past_is_not_taken_for_idle(slurm, start):
    slurm.now, slurm.machines = T0 + 300, [gpu_node("n0", taken=4)]
    slurm.queued = [job(1, start=0, end=100, gpus=4)]
    slurm.queued += [job(2, "RUNNING", start=100, gpus=4, cpus=4)]
    assert scrape(start())["utilization_mean_ratio", "gpu"] == 1


def test_a_full_disk_is_told_and_loses_nothing(slurm, tmp_path):
    history = History(Site(), tmp_path / "history.sqlite")
    monitor = Monitor(Access(slurm, None), Site(), history, clock=slurm.clock)
    exporter = Exporter(monitor, interval=15, clock=slurm.clock)
    slurm.now = T0 + 10
    slurm.queued = slurm.accounted = [job(n, start=1, end=2) for n in range(500)]
    history._db.execute("PRAGMA max_page_count = 1")
    assert scrape(exporter)["exporter_up", "queue"] == 0
    assert b"disk is full" in exporter.respond("/healthz")[2]
    history._db.execute("PRAGMA max_page_count = 1000")
    assert scrape(exporter)[WAITS] == 500


def test_a_longer_window_reads_further_back(slurm, start):
    slurm.now, slurm.accounted = T0 + 7200, [job(1, start=1, end=2), job(2, start=7000, end=7001)]
    assert [scrape(start(window=window))[WAITS] for window in ("1h", "3h", "4h")] == [1, 2, 2]


def test_records_that_arrive_late_after_an_outage_are_found(slurm, start):
    exporter = start()
    scrape(exporter)
    slurm.down, slurm.now = {"accounting"}, T0 + 7200
    assert scrape(exporter)["exporter_up", "accounting"] == 0
    slurm.down = set()
    for seconds in range(0, 1300, 100):
        slurm.now = T0 + 7200 + seconds
        if seconds == 300:
            slurm.accounted = [job(1, start=5, end=10)]
        metrics = scrape(exporter)
    assert metrics[WAITS] == 1


def test_a_vanished_job_is_no_success_until_accounting_says_so(slurm, start):
    exporter = start()
    slurm.now, slurm.queued = T0 + 10, [job(1, "RUNNING", start=5, comment=tag("night"), gpus=2)]
    scrape(exporter)
    slurm.now, slurm.queued = T0 + 20, []
    metrics = scrape(exporter)
    assert (metrics["running_jobs", "night"], metrics["completed_jobs", "night"]) == (0, 0)
    slurm.accounted = [job(1, start=5, end=15)]  # many sites account for neither tags nor GPUs
    night = exporter.refresh().report.classes["night"]
    assert (night.completed, night.gpu_hours) == (1, pytest.approx(20 / 3600))


KILLED_MIDWAY = """
import os, sys
from pathlib import Path
from logisched.model.site import Site
from logisched.monitor import History
from tests.monitor.helpers import job

def records():
    yield from (job(n, start=1, end=2) for n in range(30_000))  # more than SQLite's cache holds
    os.kill(os.getpid(), 9)

History(Site(), Path(sys.argv[1])).record_accounting(records())
"""


def test_a_kill_in_the_middle_of_a_write_neither_loses_nor_doubles(slurm, start, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, tmp_path / "history.sqlite"])
    assert killed.returncode == -9
    slurm.now, slurm.accounted = T0 + 10, [job(n, start=1, end=2) for n in range(50)]
    metrics = scrape(start())
    assert metrics[WAITS] == metrics["completed_jobs", "other"] == 50


def test_series_do_not_grow_with_jobs_and_hold_no_names(slurm, start):
    def series(first, count):
        for n in range(first, first + count):
            own = {"user": "secret", "name": "secret", "account": f"t{n}", "partition": f"p{n}"}
            comment = tag(f"class{n}") + " secret"
            slurm.queued.append(job(n, "FAILED", start=1, end=2, comment=comment, **own))
            reason = f"ReqNodeNotAvail, UnavailableNodes:secret[1-{n}]"
            slurm.queued.append(job(f"{n}_1", "PENDING", reason=reason, **own))
        metrics = scrape(exporter)
        assert "secret" not in str(metrics)
        return len(metrics)

    slurm.now, exporter = T0 + 10, start(max_label_values=10)
    assert series(0, 30) == series(30, 10_000)


@pytest.mark.parametrize("fault", ["refused", "hung"])
def test_stale_figures_are_not_passed_off_as_fresh(slurm, start, fault):
    slurm.now, slurm.queued = T0 + 10, [job(1, "RUNNING", start=5, cpus=4)]
    slurm.machines, exporter = [gpu_node("n0", taken=4)], start()
    assert scrape(exporter)["utilization_ratio", "gpu"] == 1
    slurm.now += 300
    if fault == "refused":
        slurm.down = {"queue", "nodes"}
        exporter.refresh()
    metrics = samples(exporter.metrics().decode())
    assert (metrics["exporter_up", "queue"], metrics["exporter_data_age_seconds", "queue"]) == (
        0,
        300,
    )
    assert {name for name, *_ in metrics if not name.startswith("exporter_")} == {
        f"queue_wait_seconds_{part}" for part in ("bucket", "count", "sum")
    }
    assert exporter.respond("/")[0] == exporter.respond("/healthz")[0] == 503


def test_requests_never_reach_slurm(slurm, start):
    exporter = start()
    exporter.refresh()
    calls = slurm.calls.copy()
    with exporter.listen("127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        assert b'logisched_exporter_up{source="queue"} 1' in urlopen(f"{url}/metrics").read()
        assert json.load(urlopen(f"{url}/report.json"))["started"] == 0
        assert b"<h1>Cluster report" in urlopen(url).read()
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{url}/elsewhere")
        with pytest.raises(InputError, match="Cannot listen"):
            exporter.listen("127.0.0.1", server.server_port)
        server.shutdown()
    assert slurm.calls == calls


def test_a_job_that_shrinks_has_waited_once(slurm, start):
    slurm.now = T0 + 100
    slurm.accounted = [job(1, "RESIZING", start=7, end=30)]
    slurm.accounted += [job(1, "RESIZING", 30, 30, 40), job(1, "COMPLETED", 40, 40, 50)]
    metrics = scrape(start())
    assert (metrics[WAITS], metrics["queue_wait_p50_seconds", "other"]) == (1, 7)


@pytest.mark.parametrize("column", ["Submit", "Eligible"])
def test_a_dump_gives_a_shrunken_job_one_wait_too(tmp_path, column):
    (tmp_path / "dump").write_text(
        f"JobID|State|{column}|Start|End\n"
        f"1|RESIZING|{T0}|{T0 + 7}|{T0 + 30}\n"
        f"1|COMPLETED|{T0 + 30}|{T0 + 30}|{T0 + 50}\n"
    )
    assert analyze_dump(tmp_path / "dump").overall.queue_wait_seconds.p50 == 7


def test_clusters_never_share_a_configured_history():
    two = {"clusters": {"home": {}, "cloud": {}}}
    site = Site(**two, monitor={"history": "/data/{cluster}.sqlite"})
    assert [history_path(site, name).stem for name in (None, "cloud")] == ["home", "cloud"]
    with pytest.raises(ConfigError, match=r"\{cluster\}"):
        history_path(Site(**two, monitor={"history": "/data/all.sqlite"}))
    assert history_path(Site(monitor={"history": "/data/one.sqlite"})).stem == "one"


def test_a_foreign_or_newer_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database, but long enough to be taken for one")
    History(Site(), tmp_path / "newer").close()
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 2")
    for path in (tmp_path / "notes", tmp_path / "newer"):
        before = path.read_bytes()
        with pytest.raises(StorageError, match=path.name):
            History(Site(), path)
        assert path.read_bytes() == before
