"""Reports on saved sacct output, which covers an unknown span and may hold stand-in times."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from logisched.model.site import Site
from logisched.model.states import State
from logisched.monitor.attempts import OVER, conform, to_frame
from logisched.monitor.report import Report, analyze, window_of
from logisched.slurm.dump import read_dump

_MANY_JOBS = 100  # enough for the earliest end to tell where a dump's window begins
_TIMES = ("submit", "eligible", "start", "end")
_DAY, _YEAR = 86400, 365 * 86400
_FURTHEST_YEARS = 20


def analyze_dump(
    path: Path | str,
    site: Site | None = None,
    *,
    columns: Sequence[str] | None = None,
    time_zone: str | None = None,
    window: float | None = None,
    capacity: Mapping[str, float] | None = None,
) -> Report:
    """Report on saved sacct output, or on its last `window` seconds."""
    site = site or Site()
    frame, notes = load_dump(path, columns, time_zone or site.policy.time_zone)
    first, until = window_of(frame)
    # sacct also gives the long jobs that reach into its window, but none that ended before it.
    first_end = frame.select(pl.col("end").min()).item() if len(frame) >= _MANY_JOBS else None
    return analyze(
        frame,
        site,
        since=max(first, until - window) if window else first,
        until=until,
        capacity=capacity,
        complete_since=first_end if first_end and first_end < until else None,
        notes=notes,
    )


def load_dump(
    path: Path | str, columns: Sequence[str] | None, time_zone: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """A dump's attempts as a frame with `SCHEMA`, and notes on what could not be used."""
    jobs, notes = read_dump(path, columns, time_zone)
    frame = conform(jobs) if isinstance(jobs, pl.DataFrame) else to_frame(jobs)
    return _without_endless_runs(_without_stray_times(frame, notes), notes), notes


def _without_stray_times(frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Exports write a time that was never set as one in 1970, 2106 or 9999."""
    first = pl.coalesce(_TIMES)
    usual = frame.select(first.filter(first.is_between(_DAY, 130 * _YEAR)).median()).item() or 0
    stray = {name: (pl.col(name) - usual).abs() > _FURTHEST_YEARS * _YEAR for name in _TIMES}
    if not (count := frame.select(pl.sum_horizontal(stray.values()).sum()).item()):
        return frame
    notes.append(f"Times over {_FURTHEST_YEARS} years from the rest, taken as unknown: {count:,}.")
    return frame.with_columns(pl.when(~stray[name]).then(name) for name in _TIMES)


def _without_endless_runs(frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A job that is over but has no end would hold its nodes for the rest of the window."""
    endless = pl.col("state").is_in(OVER) & pl.col("start").is_not_null() & pl.col("end").is_null()
    if not (count := frame.select(endless.sum()).item()):
        return frame
    notes.append(f"Jobs that ended at an unknown time, and count only for their wait: {count:,}.")
    return frame.with_columns(
        state=pl.when(endless).then(pl.lit(str(State.LOST))).otherwise("state"),
        end=pl.when(endless).then("start").otherwise("end"),
    )
