"""From a dump's typed rows to one row per attempt. These steps need the whole file in view."""

from collections.abc import Collection
from zoneinfo import ZoneInfo

import polars as pl

from logisched import spellings
from logisched.model.errors import InputError
from logisched.slurm.dump.fields import ONLY_OF_JOBS, TIMES, read_amounts
from logisched.slurm.dump.text import MISFIT
from logisched.slurm.values import task_count

_MEASURED = ("peak_memory_mib", "gpu_utilization")
_WITHOUT = {
    ("eligible",): "Eligible column, so waits run from Submit and include dependencies and holds",
    ("state",): "State column, so no job counts as completed or failed",
    ("end", "elapsed", "elapsedraw"): "End column, so nothing is known of use, cost or outcomes",
    ("alloctres", "reqtres"): "AllocTRES column, so GPUs and memory are not counted",
}


def to_jobs(
    rows: pl.DataFrame, keys: Collection[str], unreadable: int, time_zone: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """The attempts, and notes on what was missing or passed over."""
    if "start" not in keys:
        raise InputError(
            "it has no Start column. Save it with the sacct call in `logisched report -h`"
        )
    notes = [f"The file has no {what}." for of, what in _WITHOUT.items() if not set(of) & set(keys)]
    if "eligible" not in keys and "submit" not in keys:
        notes[0] = "The file has no Eligible or Submit column, so it tells no waits."

    rows = _read_times(rows.filter(pl.col("state").ne_missing("STATE")), time_zone, notes)
    if "jobid" not in keys and "jobidraw" not in keys:
        rows = rows.with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    empty = pl.col("state").eq_missing("") & pl.all_horizontal(pl.col(*TIMES).is_null())
    empty &= ~pl.col("misread")
    bad = pl.col("misread") | pl.col("state").is_null() | ~pl.col("id").str.contains(r"^\d")
    bad |= pl.col("end") < pl.col("start") - 3600  # less may be a clock change
    bad = bad.fill_null(False) & ~empty
    example = rows.select(pl.col("id").filter(bad).first()).item()
    unreadable += rows.select(bad.sum()).item()
    rows = rows.filter(~bad & ~empty)
    if unreadable > len(rows) or rows.is_empty():
        raise InputError(MISFIT if unreadable else "it holds no jobs")
    if unreadable:
        such_as = f", such as that of job {example[:20]!r}" if example else ""
        notes.append(f"Rows that could not be read, and are left out: {unreadable:,}{such_as}.")

    jobs = _fold_steps(rows, tells_steps=any(key in keys for key in ONLY_OF_JOBS))
    if jobs.is_empty():
        raise InputError("it holds only job steps, and no jobs")
    return _without_repeats(_settle(read_amounts(jobs), keys), notes), notes


def _read_times(rows: pl.DataFrame, time_zone: str | None, notes: list[str]) -> pl.DataFrame:
    """Times as epoch seconds, and `misread` for rows with a time that is none."""
    try:
        zone = ZoneInfo(time_zone or "UTC").key
    except (KeyError, ValueError, OSError):
        raise InputError(f"{time_zone!r} is not a time zone, such as America/Chicago") from None
    texts = pl.concat(rows[f"{name}_text"].drop_nulls().alias("text") for name in TIMES).to_frame()
    # One example of each day suffices to tell the spellings, and the order of day and month.
    day = pl.col("text").str.replace(r"[ T]\d+:.*|^(\d{3})[\d.,]+$", "$1")
    examples = texts.filter(day.is_first_distinct())["text"].head(5000)
    try:
        found = spellings.time_spellings([*examples, *texts["text"].head(200)])
    except ValueError as error:
        raise InputError(str(error)) from None
    if any("%M" in spelling and "%S" not in spelling for spelling in found):
        notes.append("Times were saved without seconds, so waits are right only to the minute.")
    elif found and not any("%M" in s or s in spellings.COUNTERS for s in found):
        raise InputError("its times were saved as dates only, so no wait can be told from them")

    times = {
        name: pl.coalesce(
            _epoch(pl.col(name), zone), *(_spelled(pl.col(f"{name}_text"), s, zone) for s in found)
        )
        for name in TIMES
    }
    misread = (pl.col(name).is_null() & pl.col(f"{name}_text").is_not_null() for name in TIMES)
    rows = rows.with_columns(**times).with_columns(misread=pl.any_horizontal(misread))
    return _in_order(rows.drop(f"{name}_text" for name in TIMES), zone)


def _in_order(rows: pl.DataFrame, zone: str) -> pl.DataFrame:
    """When clocks go back, a time that would precede its job's last step is in the second pass."""

    def wall_clock(seconds: pl.Expr) -> pl.Expr:
        moment = (seconds * 1000).cast(pl.Int64, strict=False).cast(pl.Datetime("ms", "UTC"))
        return moment.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    for at, name in enumerate(TIMES[1:] if zone != "UTC" else (), 1):
        time = pl.col(name)
        early = pl.when(time < pl.coalesce(reversed(TIMES[:at]))).then(time)
        repeated = wall_clock(early) == wall_clock(early + 3600)
        rows = rows.with_columns(pl.when(repeated).then(time + 3600).otherwise(time).alias(name))
    return rows


def _epoch(wall_clock: pl.Expr, zone: str) -> pl.Expr:
    if zone != "UTC":
        wall_clock = wall_clock.dt.replace_time_zone(
            zone, ambiguous="earliest", non_existent="null"
        )
    return wall_clock.dt.epoch("s").cast(pl.Float64)


def _spelled(text: pl.Expr, spelling: str, zone: str) -> pl.Expr:
    if spelling in spellings.COUNTERS:
        pattern, unit, origin = spellings.COUNTERS[spelling]
        number = text.str.extract(f"^({pattern.pattern})$").str.replace(",", ".").cast(pl.Float64)
        seconds = ((number - origin) * unit).round()
        local = spelling == spellings.SPREADSHEET_DAYS
        return (
            _epoch((seconds * 1000).cast(pl.Int64).cast(pl.Datetime("ms")), zone)
            if local
            else seconds
        )
    layout = spelling.replace(".%f", "%.f").replace("%z", "%#z")
    moment = text.str.to_datetime(layout, time_unit="ms", strict=False)
    return _epoch(moment, "UTC" if "%z" in spelling else zone)


def _fold_steps(rows: pl.DataFrame, tells_steps: bool) -> pl.DataFrame:
    """Job rows, each with the highest use among its steps.

    A spreadsheet takes ids for numbers: it turns the step `12.0` into `12`, or the other way.
    """
    job_id, start = pl.col("id"), pl.col("start")
    rows = rows.with_columns(job=job_id.str.split_exact(".", 1).struct[0])
    dotted = job_id != pl.col("job")
    if tells_steps and not rows["like_a_step"].all():
        is_step = pl.col("like_a_step") | (dotted & ~job_id.str.ends_with(".0"))
    else:
        within = start.is_between(start.shift(), pl.col("end").shift().fill_null(start))
        resized = pl.when(pl.col("state") == "RESIZING").then("end").forward_fill().shift()
        within &= start.ne_missing(resized)  # then the job goes on in a row of its own
        is_step = dotted | ((pl.col("job") == pl.col("job").shift()) & within).fill_null(False)
    steps = rows.filter(is_step, pl.coalesce(_MEASURED).is_not_null()).select(
        "job", "start", *_MEASURED
    )
    jobs = rows.filter(~is_step).with_columns(id="job").drop(_MEASURED).with_row_index()
    use = (
        jobs.select("index", "job", since="start", until="end")
        .join(steps, "job")
        .filter(start.is_between("since", "until"))
        .group_by("index")
        .agg(pl.col(*_MEASURED).max())
    )
    return jobs.join(use, "index", "left", maintain_order="left").drop("index", "job")


def _settle(jobs: pl.DataFrame, keys: Collection[str]) -> pl.DataFrame:
    """Undo what sacct says of jobs that never ran, and fill in what a file's columns imply."""
    state, start, end = pl.col("state"), pl.col("start"), pl.col("end")
    if "end" not in keys:
        over = ~state.is_in(["RUNNING", "SUSPENDED", "PENDING"])
        jobs = jobs.with_columns(end=pl.when(over).then(start + pl.col("elapsed").fill_null(0)))
    given_up = state.is_in(["CANCELLED", "DEADLINE"]) | ("nodelist" in keys)
    never_ran = (state == "PENDING") | (given_up & (start == end) & ~pl.col("had_nodes"))
    unended = pl.when(start.is_null()).then(pl.lit("PENDING")).otherwise(pl.lit("RUNNING"))
    unstated = pl.when(end.is_null()).then(unended).otherwise(pl.lit("LOST"))
    arrays = jobs.select(pl.col("id").filter(pl.col("id").str.contains("[", literal=True)).unique())
    tasks = {job_id: min(task_count(job_id), 2**30) for job_id in arrays["id"]}
    return jobs.with_columns(
        start=pl.when(~never_ran.fill_null(False)).then(start),
        end=pl.when(end < start).then(start).otherwise(end),
        eligible="eligible" if "eligible" in keys else "submit",
        state=pl.when(state == "").then(unstated).otherwise(state),
        count=pl.col("id").replace_strict(tasks, default=1, return_dtype=pl.Int32),
    )


def _without_repeats(jobs: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Dumps that were appended to one another overlap. The latest word on an attempt holds."""
    attempt = pl.struct("cluster", "id", pl.coalesce("submit", "start")).hash()
    distinct = _without_stale_pending(jobs)
    if distinct.select(attempt.n_unique()).item() < len(distinct):
        distinct = distinct.sort("end", "start", maintain_order=True)
        distinct = distinct.filter(attempt.is_last_distinct())
    if repeats := len(jobs) - len(distinct):
        notes.append(f"Rows that repeat an attempt, and count once: {repeats:,}.")
    return distinct


def _without_stale_pending(jobs: pl.DataFrame) -> pl.DataFrame:
    """A pending job, or `12_[3-99]`, is out of date once another row has it, or `12_3`, started."""
    pending = pl.col("state") == "PENDING"
    if not jobs.select(pending.any()).item():
        return jobs
    first_task = pl.col("id").str.replace(r"\[(\d+).*", "$1")
    asked = pl.coalesce("submit", "eligible")
    task = pl.struct("cluster", first_task, asked).hash()
    started = task.filter(pl.col("start").is_not_null() & asked.is_not_null()).implode()
    return jobs.filter(~(pending & task.is_in(started)))
