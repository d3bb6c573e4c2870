"""Recorded loads: a sacct dump, a Standard Workload Format file, or a table of GPU jobs."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from logisched.model.errors import InputError, extra
from logisched.model.site import Site
from logisched.planning.load import MAX_JOBS, TRAINING_CHECKPOINT, LoadJob
from logisched.tables import column_key, find_header, read_table
from logisched.user_files import read_blocks, read_bytes

MAX_BYTES = 256 * 2**20
_SWF_FIELDS = 18
_SWF_PARTIAL_RUNS = (2, 3, 4)  # statuses of the parts of a job that is also listed whole
_TABLE_COLUMNS = ("submit_time", "duration", "num_gpu")


class Trace(NamedTuple):
    """A file's jobs, the first of them submitted at second 0."""

    load: list[LoadJob]
    skipped: int
    """Jobs that never ran to an end, so that their duration is not known."""


def read_trace(path: Path, site: Site, columns: Sequence[str] | None = None) -> Trace:
    """Read any of the three formats. `columns` names the fields of a dump that has no header."""
    if path.is_fifo() or path.is_char_device():  # finding its format would use up its start
        raise InputError(f"{path} is a pipe or a device. Save the trace as a file.")
    head = next(read_blocks(path, sys.maxsize), b"")[: 2**16]  # each format has its own limit
    lines = head.decode("utf-8-sig", errors="replace").splitlines()
    header = find_header(lines, [column_key(name) for name in _TABLE_COLUMNS])
    if header and column_key("num_gpu") in header.keys:
        jobs = _read_table(path)
    elif ".swf" in map(str.lower, path.suffixes) or any(map(_swf_numbers, lines)):
        jobs = _read_swf(path)
    else:
        jobs = _read_dump(path, site, columns)
    load = [job for job in jobs if job]
    if not load:
        raise InputError(
            f"{path} has no job that ran, with the times of its submission, start and end"
        )
    first = min(job.submit for job in load)
    for job in load:
        job.submit -= first
        job.checkpoint = TRAINING_CHECKPOINT if job.job_class == "training" else None
    return Trace(load, len(jobs) - len(load))


def _check_length(path: Path) -> None:
    """Count first: parsing too many lines would take minutes and gigabytes."""
    blocks = read_blocks(path, MAX_BYTES)
    if sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks) > MAX_JOBS:
        raise InputError(f"{path} has more than the limit of {MAX_JOBS:,} lines.")


def _batch_class(gpus: int) -> str:
    return "training" if gpus else "analytics"


def _read_table(path: Path) -> list[LoadJob | None]:
    _check_length(path)
    table = read_table(path, _TABLE_COLUMNS, ["user"], max_bytes=MAX_BYTES)
    submits, durations = table.numbers("submit_time"), table.numbers("duration")
    rows = zip(submits, durations, table.integers("num_gpu"), table.texts("user"), strict=True)
    jobs: list[LoadJob | None] = []
    for row, (submit, duration, gpus, user) in enumerate(rows):
        if duration < 0 or gpus < 0:
            raise table.error(row, "duration and num_gpu cannot be negative.")
        jobs.append(LoadJob(submit, _batch_class(gpus), duration, gpus, team=user.lower()))
    return jobs


def _read_swf(path: Path) -> list[LoadJob | None]:
    """Each processor of the trace is taken for a GPU, and each group for a team."""
    _check_length(path)
    jobs: list[LoadJob | None] = []
    text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", errors="replace")  # comments may be any
    for number, line in enumerate(text.splitlines(), 1):
        if fields := _swf_numbers(line):
            if fields[10] in _SWF_PARTIAL_RUNS:
                continue
            submit, duration, limit, group = fields[1], fields[3], fields[8], fields[12]
            gpus = int(fields[4] if fields[4] > 0 else fields[7])  # -1 stands for unknown
            team = f"group{group:.0f}" if group >= 0 else ""
            ran = submit >= 0 and duration >= 0 and gpus > 0
            jobs.append(
                LoadJob(submit, "training", duration, gpus, 1, limit, team) if ran else None
            )
        elif (row := line.strip()) and not row.startswith(";") and (jobs or row[0].isdigit()):
            raise InputError(f"{path}, line {number}: a job in SWF is {_SWF_FIELDS} numbers")
    return jobs


def _swf_numbers(line: str) -> list[float] | None:
    try:
        numbers = [float(word) for word in line.split(maxsplit=_SWF_FIELDS)]
    except ValueError:
        return None
    return numbers if len(numbers) == _SWF_FIELDS and all(map(math.isfinite, numbers)) else None


def _read_dump(path: Path, site: Site, columns: Sequence[str] | None) -> list[LoadJob | None]:
    with extra("monitor"):
        import polars as pl

        from logisched.monitor.attempts import describe
        from logisched.monitor.dumps import load_dump

    frame, _ = load_dump(path, columns, site.policy.time_zone)
    classes = site.job_classes()
    frame = frame.with_columns(
        slurm_job=pl.concat_str("id", "cluster", separator="@", ignore_nulls=True)
    )
    # A job that was requeued counts once: from its first submission, for as long as its last run.
    frame = (
        describe(frame, classes, site.costs)
        .sort("submit", "start", nulls_last=True, maintain_order=True)
        .group_by("slurm_job", maintain_order=True)
        .agg(
            pl.coalesce("eligible", "submit").first().alias("submit"),
            pl.col("job_class").last(),
            (pl.col("end") - pl.col("start")).last().alias("duration"),
            pl.col("gpus", "cpus", "time_limit", "team").last(),
        )
        .drop("slurm_job")
    )
    jobs: list[LoadJob | None] = []
    for submit, name, duration, gpus, cpus, limit, team in frame.iter_rows():
        if submit is None or duration is None or duration < 0:
            jobs.append(None)
            continue
        name = name if name in classes else _batch_class(gpus)
        jobs.append(
            LoadJob(submit, name, duration, gpus or 0, cpus or 1, limit, (team or "").lower())
        )
    return jobs
