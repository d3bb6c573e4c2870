"""The monitor at scale: a long queue, a long history and a large dump.

`python -m benchmarks.monitor dump`, `history` or `queue` runs one part.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from benchmarks.harness import Figure, move_to_login_node, report
from logisched.config import load_site
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.monitor import History
from logisched.testing import on_login_node, wait_until
from logisched_cli.output import say

MILLION = 1_000_000
QUEUED = 20_000
DAYS = 30
LOGISCHED = [sys.executable, "-c", "from logisched_cli.main import main; main()"]
PLACES = {
    "dispatch": "production-cpu",
    "vision": "production",
    "training": "research",
    "analytics": "research-cpu",
}
COLUMNS = (
    "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|"
    "Elapsed|ExitCode|State|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|JobName"
)


def past_jobs(count: int, until: float) -> Iterator[JobRecord]:
    """Ended jobs, evenly over the last `DAYS`. One in fifty was preempted."""
    rng = random.Random(5)
    states = [State.COMPLETED] * 44 + [State.FAILED] * 4 + [State.TIMEOUT, State.PREEMPTED]
    for number in range(count):
        job_class = rng.choice(list(PLACES))
        end = int(until - DAYS * 86400 * (1 - number / count))
        start = end - 1 - int(rng.expovariate(1 / 1800))
        submit = start - int(rng.expovariate(1 / 600))
        yield JobRecord(
            id=str(MILLION + number),
            state=rng.choice(states),
            account=f"team{rng.randrange(30)}",
            partition=PLACES[job_class],
            qos=job_class,
            comment=str(Tag(job_class, f"{number:024x}", submit)),
            submit=submit,
            eligible=submit,
            start=start,
            end=end,
            time_limit=86400,
            nodes=1,
            cpus=rng.randrange(1, 17),
            gpus=rng.randrange(1, 5) * (job_class in ("vision", "training")),
            memory_mib=1024 * rng.randrange(1, 65),
        )


def dump_row(job: JobRecord) -> str:
    """A job as sacct prints `COLUMNS`: about 330 bytes, like a real site's rows."""
    submit, start, end = (
        datetime.fromtimestamp(moment or 0, UTC).isoformat()[:19]
        for moment in (job.submit, job.start, job.end)
    )
    tres = f"billing={job.cpus},cpu={job.cpus},gres/gpu={job.gpus},mem={job.memory_mib}M,node=1"
    return (
        f"{job.id}|{job.id}|site|{job.partition}|{job.qos}|{job.account}|staff|100|someone|1000|"
        f"{submit}|{submit}|{start}|{end}|00:30:00|0:0|{job.state}|1|{job.cpus}|{job.cpus}|"
        f"{job.memory_mib}M|{tres}|{tres}|1-00:00:00|node-{int(job.id) % 500}|{job.comment}\n"
    )


def timed(action: Callable[[], object]) -> float:
    """The seconds that an action takes."""
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def report_on(path: Path, rows: int) -> tuple[float, float]:
    """The seconds and peak MB of the whole `logisched report` command."""
    began = time.perf_counter()
    command = [*LOGISCHED, "report", str(path), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout and json.load(process.stdout)["started"] == rows
    usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def dump(folder: Path) -> list[Figure]:
    """A report on a million rows, and on a quarter of them."""
    say("Writing a dump of a million rows")
    whole, quarter = folder / "whole.txt", folder / "quarter.txt"
    with whole.open("w") as large, quarter.open("w") as small:
        for file in (large, small):
            print(COLUMNS, file=file)
        for number, row in enumerate(map(dump_row, past_jobs(MILLION, time.time()))):
            large.write(row)
            if number < MILLION // 4:
                small.write(row)
    runs = [(*report_on(whole, MILLION), *report_on(quarter, MILLION // 4)) for _ in range(3)]
    seconds, memory, quarter_seconds, quarter_memory = map(
        statistics.median, zip(*runs, strict=True)
    )
    return [
        Figure("report on a million rows", seconds, "s", at_most=5),
        Figure("  its peak memory", memory, "MB", at_most=1000),
        Figure("  time, over that for a quarter", seconds / quarter_seconds, "x", at_most=4.4),
        Figure("  memory, over that for a quarter", memory / quarter_memory, "x", at_most=4.4),
    ]


@contextmanager
def exporter(history: Path) -> Iterator[tuple[int, str]]:
    """The real `logisched export`, as its process id and its URL, once it has figures."""
    command = [*LOGISCHED, "export", "--port=0", "--interval=2s", f"--history={history}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            url = process.stderr.readline().split()[-1]
            wait_until(lambda: "logisched_pending_jobs" in get(url))
            yield process.pid, url
        finally:
            process.terminate()


def get(url: str) -> str:
    """A page's text."""
    with urllib.request.urlopen(url) as reply:
        return str(reply.read().decode())


def metric(url: str, name: str) -> float:
    """The sum of a metric's series."""
    return sum(map(float, re.findall(rf"(?m)^logisched_{name}\b.* (\S+)$", get(url))))


def history(folder: Path) -> list[Figure]:
    """The exporter on a million jobs of history."""
    say("Filling a history with a million jobs")
    path, jobs = folder / "history.sqlite", past_jobs(MILLION, time.time())
    with closing(History(load_site(), path)) as kept:
        for _ in range(MILLION // 50_000):
            kept.record_accounting(islice(jobs, 50_000))

    with exporter(path) as (pid, url):
        assert metric(url, "queue_wait_seconds_count") == MILLION
        get(url.removesuffix("metrics"))  # the page, which loads matplotlib
        scrapes = []
        for _ in range(300):  # some of these meet a refresh
            scrapes.append(timed(lambda: get(url)) * 1000)
            time.sleep(0.05)
        status = Path(f"/proc/{pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return [
        Figure("scrape, median", statistics.median(scrapes), "ms", at_most=20),
        Figure("scrape, P95", statistics.quantiles(scrapes, n=20)[-1], "ms", at_most=20),
        Figure("exporter's peak memory, a million jobs kept", peak, "MB", at_most=200),
    ]


def queue(folder: Path) -> list[Figure]:
    """A full refresh with many separate jobs pending, beside bare squeue."""
    say(f"Queueing {QUEUED:,} jobs")
    for partition in PLACES.values():
        subprocess.run(
            ["sudo", "scontrol", "update", f"Partition={partition}", "State=DOWN"], check=True
        )
    now, names = int(time.time()), list(PLACES)
    lines = (
        f"--qos={name} --partition={PLACES[name]} --comment={Tag(name, f'{number:024x}', now)}\n"
        for number, name in enumerate(names * (QUEUED // len(names)))
    )
    submit = ["xargs", "-L1", "-P4", "sbatch", "--quiet", "--time=5", "--wrap=true"]
    subprocess.run(submit, input="".join(lines), text=True, check=True, stderr=subprocess.DEVNULL)
    return beside_squeue(folder)


def beside_squeue(folder: Path) -> list[Figure]:
    """Time bare squeue in each pause between the exporter's refreshes."""

    def squeue(*options: str) -> float:
        return timed(lambda: subprocess.run(["squeue", *options], capture_output=True, check=True))

    pairs = []
    with exporter(folder / "queue.sqlite") as (_, url):
        assert metric(url, "pending_jobs") == QUEUED
        for _ in range(11):
            previous = metric(url, "exporter_refresh_seconds")
            while (latest := metric(url, "exporter_refresh_seconds")) == previous:
                time.sleep(0.5)
            pairs.append((latest, squeue("-h", "-o", "%i|%T|%P|%q|%V|%S|%C|%r")))
    refresh, bare = map(statistics.median, zip(*pairs, strict=True))
    return [
        Figure(f"full refresh, {QUEUED:,} queued", refresh, "s"),
        Figure("  bare squeue -o", bare, "s"),
        Figure("  refresh / squeue -o", refresh / bare, "x", at_most=2.5),
        Figure("  squeue --json / refresh", squeue("--json") / refresh, "x"),
    ]


def main() -> int:
    """Run the parts named on the command line, or all."""
    parts = [part for part in (dump, history, queue) if part.__name__ in sys.argv[1:]]
    if parts != [dump] and not on_login_node():
        move_to_login_node(slurm_conf=f"MaxJobCount={2 * QUEUED}")
    with tempfile.TemporaryDirectory() as folder:
        figures = [
            figure for part in parts or (dump, history, queue) for figure in part(Path(folder))
        ]
    return report("Monitoring", figures)


if __name__ == "__main__":
    sys.exit(main())
