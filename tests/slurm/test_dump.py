import csv
import gzip
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched import user_files
from logisched.model.errors import InputError
from logisched.monitor import analyze, analyze_dump
from logisched.slurm import dump
from tests.monitor.helpers import mixed_jobs

JOBS = mixed_jobs()
PHILLIPS = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,"
    "Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)


def rows(spelling="%Y-%m-%dT%H:%M:%S", name="solve", step=None):
    """JOBS as sacct's cells, under a header."""

    def time(seconds):
        if spelling == "serial":
            return f"{seconds / 86400 + 25569:.8f}"
        return datetime.fromtimestamp(seconds, UTC).strftime(spelling) if spelling else str(seconds)

    header = "JobID JobName Partition QOS Account State Submit Eligible Start End AllocTRES"
    table = [header.split()]
    for job in JOBS:
        times = [time(moment) for moment in (job.submit, job.eligible, job.start, job.end)]
        tres = f"cpu=8,gres/gpu={job.gpus},mem=2G,node=1"
        state = "CANCELLED by 123" if job.state == "CANCELLED" else job.state
        table.append([job.id, name, job.partition, job.qos, job.account, state, *times, tres])
        if step is not None:
            steps = [times[2]] * 3 + times[3:]
            table.append([job.id + step, "a step", "", "", job.account, "FAILED", *steps, tres])
    return table


def plain(table, separator="|", end="\n"):
    return "".join(separator.join(row) + end for row in table)


def sheet(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return "\ufeff" + text.getvalue()


def aligned(table):
    header, *body = (" ".join(cell.rjust(40) for cell in row) + " " for row in table)
    return "\n".join([header, " ".join(["-" * 40] * len(table[0])) + " ", *body])


@pytest.fixture
def report(tmp_path):
    def report(content, **options):
        path = tmp_path / "jobs.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze_dump(path, **options)

    return report


SAVED = {
    "plain": plain(rows()),
    "closed by a separator": plain(rows(), end="|\n"),
    "columns reversed": plain(row[::-1] for row in rows()),
    "steps": plain(rows(step=".batch")),
    "steps that a spreadsheet took for numbers": plain(rows(step="")),
    "long delimiter": plain(rows(name="a|b"), "|#"),
    "rare delimiter": plain(rows(), "^"),
    "tabs, CRLF": plain(rows(), "\t", "\r\n"),
    "old Mac": plain(rows(), end="\r"),
    "titles and gaps": "Jobs | last month\n\n" + plain(rows(), end="\n\n||||\n"),
    "lower case": plain(rows()).lower(),
    "aligned": aligned(rows(step=".0")),
    "comma CSV": sheet(rows(name='say "a,b"\nthen c')),
    "all quoted": sheet(rows(), quoting=csv.QUOTE_ALL, delimiter="|"),
    "German sheet": sheet(rows("%d.%m.%Y %H:%M:%S"), delimiter=";"),
    "US sheet": sheet(rows("%m/%d/%Y %I:%M:%S %p")),
    "date serials": sheet(rows("serial")),
    "epoch": plain(rows(None)),
    "zoned": plain(rows("%Y-%m-%d %H:%M:%S%z")),
    "gzip": gzip.compress(plain(rows()).encode()),
    "not UTF-8": plain(rows(name="caf\xe9")).encode("latin-1"),
    "awkward names": plain(rows(name='"a|b\n7|c\n\nd')),
    "awkward names last": plain([*row[2:], row[0], row[1]] for row in rows(name="a|b\nc")),
    "the same name twice": plain(
        [*row[:8], row[1].replace("JobName", "SubmitLine"), *row[8:]] for row in rows(name="a|b\n|")
    ),
    "two overlapping dumps": plain(rows()[:40]) + plain(rows()),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_figures(report, way, monkeypatch):
    monkeypatch.setattr(user_files, "_BLOCK_BYTES", 7001)  # so that rows straddle blocks
    result, expected = report(SAVED[way]), analyze(JOBS)
    assert (result.overall, result.classes) == (expected.overall, expected.classes)
    assert result.utilization == expected.utilization
    assert not result.notes or "repeat" in result.notes[0]


def test_a_headless_file_may_hold_runs_of_separators(report):
    header, *body = rows(name="a,;b")
    assert report(plain(body), columns=header).overall == analyze(JOBS).overall


def test_a_file_with_no_header_takes_column_names(report):
    header, *body = rows(name="a|b")
    body[0][1] = "plain"
    assert report(plain(body), columns=header).overall == analyze(JOBS).overall


@settings(max_examples=15)
@given(st.text(alphabet='a1|\n" ;,', max_size=12))
def test_no_name_disturbs_its_job_or_the_next(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.txt"
    path.write_text(plain(rows(name=name)[:5]))
    jobs = dump.read_dump(path).jobs
    assert jobs.select("id", "end").rows() == [(job.id, job.end) for job in JOBS[:4]]


@pytest.mark.parametrize("damage", [lambda row: row[:4], lambda row: [*row[:8], "soon", *row[9:]]])
def test_one_bad_row_loses_one_row_and_is_counted(report, damage):
    table = rows()
    table[7] = damage(table[7])
    result = report(plain(table))
    assert result.overall == analyze(JOBS[:6] + JOBS[7:]).overall
    assert "left out: 1" in result.notes[0]


@pytest.mark.parametrize(
    "never", ["1970-01-01T00:00:00", "1969-12-31T18:00:00", "9999-12-31T23:59:59"]
)
@pytest.mark.parametrize("column", ["Submit", "Eligible", "Start", "End"])
def test_a_stand_in_time_skews_nothing_and_is_told(report, column, never):
    table, clean = rows(), analyze(JOBS)
    table[7][table[0].index(column)] = never
    result = report(plain(table))
    assert (result.since, result.until, result.overall.running) == (clean.since, clean.until, 0)
    assert result.queue_wait_histogram["+Inf"] == 0
    assert result.overall.cpu_hours == pytest.approx(clean.overall.cpu_hours, rel=0.05)
    assert result.notes[0].split(": ")[-1].startswith("1")


def test_a_simulators_dump_may_begin_in_1970(report):
    result = report("JobID|Eligible|Start\n1|1970-01-01T00:00:00|1970-01-01T00:00:09\n")
    assert (result.overall.queue_wait_seconds.p50, "years" in str(result.notes)) == (9, False)


@pytest.mark.parametrize(
    "damage", [{"account": "\ud800"}, {"partition": 7}, {"time": {"submission": 1, "end": 1e308}}]
)
def test_json_with_an_impossible_value_loses_that_job(report, shared_data, damage):
    [job] = json.loads((shared_data / "rest/25.05/slurmdb-job-timeout.json").read_text())["jobs"]
    damaged = job | damage | {"time": job["time"] | damage.get("time", {})}
    result = report(json.dumps({"jobs": [job, damaged]}))
    assert (result.overall.started, result.notes) == (1, ["Jobs that could not be read: 1."])


@settings(max_examples=25)
@given(
    st.sampled_from(["plain", "comma CSV", "aligned", "German sheet"]),
    st.integers(0, 1500),
    st.text(alphabet='09|,;\t"\r\n\0-[§', max_size=8),
)
def test_any_damage_is_read_or_refused_cleanly(tmp_path_factory, way, at, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_bytes((SAVED[way][:at] + damage + SAVED[way][at + 3 : 1500]).encode())
    try:
        json.dumps(analyze_dump(path, columns=rows()[0]).to_dict(), allow_nan=False)
    except InputError as error:
        assert "damaged.txt" in str(error)


def test_missing_stays_missing(report):
    at = "2024-01-01T10:00:00"
    result = report(
        "JobID|State|Eligible|Start|End|Timelimit|AllocTRES|NodeList\n"
        f"1|CANCELLED by 5|2024-01-01T09:00:00|{at}|{at}|Partition_Limit||None assigned\n"
        f"2|CANCELLED|Unknown|None|{at}|UNLIMITED||None assigned\n"
        "3_[0-9%2]|PENDING|Unknown|Unknown|Unknown|N/A||None assigned\n"
        f"4|COMPLETED|N/A|{at}|2024-01-01T11:00:00|Partition_Limit|cpu=1,mem=0|n1\n"
    )
    assert (result.overall.started, result.overall.cancelled, result.overall.pending) == (1, 2, 10)
    assert result.overall.queue_wait_seconds.p50 is None
    assert (result.overall.measured_use_ratio, list(result.utilization)) == ({}, ["cpu"])


def test_a_wait_across_a_clock_change_needs_the_zone(report):
    text = "JobID|Eligible|Start\n1|2024-03-10T01:55:00|2024-03-10T03:05:00\n"
    assert report(text, time_zone="America/Chicago").overall.queue_wait_seconds.p50 == 600


def test_times_without_seconds_are_noted(report):
    assert "without seconds" in report(sheet(rows("%m/%d/%Y %H:%M"))).notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (plain(rows()[1:]), "--columns"),
        (plain(rows()).encode("utf-16"), "UTF-8"),
        (plain(rows()[:1]), "no jobs"),
        (plain(row[:7] for row in rows()), "no Start column"),
        (plain(rows(), ","), "holds the separator"),
        (plain(rows("%Y-%m-%d")), "dates only"),
        ("JobID|Start\n1|01/02/2024 10:00:00\n", "day or the month"),
        (gzip.compress(plain(rows()).encode())[:-99], "Cannot read"),
        ("JobID|Start\n" + "x" * 2**21, "more than 1 MiB"),
        ('{"jobs": [', "not valid JSON"),
        ('{"nodes": []}', "no list of jobs"),
        ('{"jobs": [1, {}]}', "no job in the form"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_what_cannot_be_read_names_the_cause(report, content, cause):
    with pytest.raises(InputError, match=f"jobs.txt.*{cause}|{cause}.*jobs.txt"):
        report(content)


def test_a_real_site_gives_its_known_waits(shared_data):
    result = analyze_dump(shared_data / "sacct/phillips.log", columns=PHILLIPS.split(","))
    wait = result.to_dict()["queue_wait_seconds"]
    assert (result.overall.started, wait, result.notes) == (4046, {"p50": 14710, "p95": 34207}, [])


@pytest.mark.parametrize(
    ("name", "started"),
    [("one-multiline", 2), ("output-invalid-utf8", 2), ("output-midnight-edge-case", 294)],
)
def test_real_awkward_dumps_lose_no_row(shared_data, name, started):
    result = analyze_dump(shared_data / f"sacct/sample-sacct-{name}.txt")
    assert result.overall.started == started
    assert not any("could not be read" in note for note in result.notes)


@pytest.mark.parametrize("release", ["24.05", "25.05", "25.11"])
def test_real_json(shared_data, release):
    path = shared_data / "rest" / release / "slurmdb-job-timeout.json"
    times = json.loads(path.read_text())["jobs"][0]["time"]
    figures = analyze_dump(path).overall
    assert figures.failures == {"timeout": 1}
    assert figures.queue_wait_seconds.p50 == times["start"] - times["eligible"]


def test_the_repeated_hour_loses_no_wait_and_no_run(report):
    text = (
        "JobID|Eligible|Start|End|AllocTRES\n"
        "1|2024-11-03T01:50:00|2024-11-03T01:10:00|2024-11-03T01:40:00|gres/gpu=1\n"
        "2|2024-11-03T01:40:00|2024-11-03T01:50:00|2024-11-03T01:20:00|gres/gpu=1\n"
    )
    figures = report(text, time_zone="America/Chicago").overall
    assert (figures.queue_wait_seconds.p95, figures.gpu_hours) == (1200, 1)


@pytest.mark.parametrize("asked", ["Submit", "Eligible"])
def test_what_an_earlier_dump_saw_pending_counts_once(report, asked):
    header = f"JobID|State|{asked}|Start|End\n"
    waits = "|PENDING|2024-01-01T10:00:00|Unknown|Unknown\n"
    ran = "|COMPLETED|2024-01-01T10:00:00|2024-01-01T10:05:00|2024-01-01T11:00:00\n"
    earlier, later = f"4{waits}5_[1-100]{waits}", f"4{ran}5_1{ran}5_[2-100]{waits}"
    figures = report(header + earlier + header + later).overall
    assert (figures.completed, figures.pending) == (2, 99)


@pytest.mark.parametrize("other", ["plain", '"another', 'disk 5"'])
def test_a_name_that_begins_with_a_quote_swallows_no_rows(report, other):
    table = rows()
    table[2][1], table[-2][1] = '"big run', other
    assert report(plain(table, ";")) == report(plain(rows()))


def test_an_impossible_elapsed_time_does_not_stretch_the_window(report):
    found = report("JobID|State|Start|ElapsedRaw\n1|COMPLETED|2024-01-01T10:00:00|1e30\n")
    assert found.until - found.since == 1
