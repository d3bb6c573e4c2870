"""From a dump's cells to typed columns. Slurm's spellings are read once per distinct value."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

from logisched import spellings
from logisched.model.states import State
from logisched.slurm import values
from logisched.slurm.nodes import parse_gres
from logisched.slurm.sacct import GPU_PERCENT_USED, MEMORY_USED

TIMES = ("submit", "eligible", "start", "end")
ONLY_OF_JOBS = ("partition", "qos", "user", "timelimit")  # sacct leaves these empty for steps
_NAMES = ("account", "partition", "qos", "cluster", "reason")
KEYS = frozenset({
    *TIMES, *ONLY_OF_JOBS, "jobid", "jobidraw", "state", "account", "cluster", "comment", "reason",
    "nodelist", "exitcode", "alloctres", "reqtres", "allocgres", "alloccpus", "ncpus", "nnodes",
    "allocnodes", "timelimitraw", "elapsed", "elapsedraw", "totalcpu", "maxrss", "ntasks",
    "tresusageintot",
})  # fmt: skip


def read_fields(cells: pl.DataFrame) -> pl.DataFrame:
    """One block's rows, steps included. A time that is not in sacct's spelling stays as text."""

    def cell(*keys: str) -> pl.Expr:
        """The first of these columns that the file has."""
        return next((pl.col(key) for key in keys if key in cells.columns), pl.lit(""))

    def each(function: Callable[[str], Any], kind: type[pl.DataType], *keys: str) -> pl.Expr:
        distinct = cells.select(cell(*keys).unique()).to_series()
        results = pl.Series([function(value.strip()) for value in distinct], dtype=kind)
        return cell(*keys).replace_strict(distinct, results, default=None, return_dtype=kind)

    allocated = cell("alloctres").str.contains("=", literal=True)
    no_nodes = cell("nodelist").str.contains(r"(?i)^\s*(none assigned|\(null\))?\s*$")
    usage = cell("tresusageintot")
    memory_used = pl.coalesce(
        _mebibytes(usage.str.extract(MEMORY_USED)),
        _mebibytes(cell("maxrss")) * each(_count, pl.Int32, "ntasks"),
    )
    raw = cell("elapsedraw").cast(pl.Float64, strict=False).cast(pl.UInt32, strict=False)
    elapsed = pl.coalesce(raw, _clock(cell("elapsed")))
    fields = {
        "id": cell("jobid", "jobidraw").str.strip_chars(),
        "state": each(_state, pl.String, "state"),
        **{name: each(_name, pl.String, name) for name in _NAMES},
        "comment": cell("comment").str.extract(r"^\s*(logisched:\S+)").fill_null(""),
        **{name: _iso_time(cell(name)) for name in TIMES},
        **{f"{name}_text": _unread_time(cell(name)) for name in TIMES},
        **({} if "end" in cells.columns else {"elapsed": elapsed}),
        "time_limit": pl.coalesce(
            each(values.parse_clock, pl.Float32, "timelimit"),
            each(_count, pl.Float32, "timelimitraw") * 60,
        ),
        "tres": pl.when(allocated).then(cell("alloctres")).otherwise(cell("reqtres")),
        "nodes": each(_count, pl.Int32, "nnodes", "allocnodes"),
        "cpus": each(_count, pl.Int32, "alloccpus", "ncpus"),
        "gpus": each(_gpus, pl.Int32, "allocgres"),
        "exit_code": each(values.exit_code, pl.Int32, "exitcode"),
        "cpu_seconds": _clock(cell("totalcpu")).replace(0, None),
        "peak_memory_mib": memory_used.replace(0, None),
        "gpu_utilization": usage.str.extract(GPU_PERCENT_USED).cast(pl.Float32) / 100,
        "had_nodes": ~no_nodes if "nodelist" in cells.columns else allocated,
        "like_a_step": pl.all_horizontal(cell(key).str.strip_chars() == "" for key in ONLY_OF_JOBS),
    }
    rows = cells.lazy().with_columns(**fields).select(*fields)
    return rows.with_columns(pl.col("tres").cast(pl.Categorical)).collect(engine="in-memory")


def read_amounts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Spell out the `tres` column, for the whole file at once. It beats the plain counts."""
    distinct = jobs["tres"].unique()
    schema = dict.fromkeys(values.Amounts._fields, pl.Int64()) | {"gpu_type": pl.String()}
    table = pl.DataFrame([values.parse_tres(tres) for tres in distinct], schema, orient="row")
    found = jobs.select("tres").join(table.with_columns(distinct), "tres", maintain_order="left")
    return jobs.with_columns(
        found["gpu_type"],
        found["memory_mib"],
        nodes=pl.coalesce(found["nodes"], "nodes"),
        cpus=pl.coalesce(found["cpus"], "cpus"),
        gpus=pl.max_horizontal(found["gpus"], "gpus"),
    )


def _iso_time(text: pl.Expr) -> pl.Expr:
    return text.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False, cache=False)


def _unread_time(text: pl.Expr) -> pl.Expr:
    unread = pl.when(_iso_time(text).is_null()).then(text).str.strip_chars().str.to_uppercase()
    return pl.when(~unread.is_in([*map(str.upper, spellings.MISSING), "0"])).then(unread)


def _clock(text: pl.Expr) -> pl.Expr:
    parts = text.str.strip_chars().str.extract_groups(values.CLOCK_PATTERN).struct
    terms = (parts[i].cast(pl.Float64) * unit for i, unit in enumerate(values.CLOCK_UNITS))
    return pl.when(parts[3].is_not_null()).then(pl.sum_horizontal(terms))


def _mebibytes(text: pl.Expr) -> pl.Expr:
    parts = text.str.strip_chars().str.extract_groups(values.SIZE_PATTERN).struct
    unit = parts[1].replace_strict(values.MIB_PER_UNIT, default=None, return_dtype=pl.Float32)
    return parts[0].cast(pl.Float32) * unit


def _state(text: str) -> str | None:
    """Null for what cannot be a state. sacct cuts long ones short in its aligned output."""
    word = str(State(text))
    cut_short = (state for state in State if text.endswith("+") and state.startswith(word))
    return str(next(cut_short, word)) if re.fullmatch("[A-Z_]*", word) else None


def _name(text: str) -> str:
    return "" if spellings.is_missing(text) else text


def _count(text: str) -> int | None:
    return values.parse_count(re.sub(r"[,.\s](?=\d{3}\b)", "", text))  # a spreadsheet's 1,024


def _gpus(text: str) -> int | None:
    return min(sum(parse_gres(text).values()), 2**30) or None
