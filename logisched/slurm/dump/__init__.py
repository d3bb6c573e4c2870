"""Saved sacct output, as people save it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import polars as pl

from logisched.model.errors import InputError, SlurmError
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.dump.fields import KEYS, read_fields
from logisched.slurm.dump.jobs import to_jobs
from logisched.slurm.dump.text import Cells
from logisched.user_files import read_blocks

MAX_BYTES = 4 * 2**30
MAX_JSON_BYTES = 256 * 2**20  # JSON is read whole, and takes about seven times its size
_BLANK = JobRecord("", State.LOST)


class Dump(NamedTuple):
    """A file's attempts, and what a reader of the figures should know of the file."""

    jobs: pl.DataFrame | list[JobRecord]
    """A frame has some of JobRecord's fields as its columns."""
    notes: list[str]


def read_dump(
    path: Path | str, columns: Sequence[str] | None = None, time_zone: str | None = None
) -> Dump:
    """Read sacct's delimited, aligned or JSON output. `columns` stands in for a missing header."""
    blocks = read_blocks(path, MAX_BYTES)
    first = next(blocks, b"").removeprefix("\N{BYTE ORDER MARK}".encode())
    try:
        if not first.strip():
            raise InputError("it is empty")
        if b"\0" in first[:16]:
            raise InputError("it is not UTF-8 text, nor gzipped")
        if first.lstrip().startswith(b"{"):
            document = bytearray(first)
            for block in blocks:
                document += block
                if len(document) > MAX_JSON_BYTES:
                    raise InputError("JSON may be at most 256 MiB. Use sacct --parsable2 for more.")
            return _read_json(document)
        cells = Cells(first, blocks, KEYS, columns)
        fields = pl.concat(map(read_fields, cells))
        return Dump(*to_jobs(fields, cells.keys, cells.unreadable, time_zone))
    except InputError as error:
        named = str(error).removeprefix("Cannot read ").startswith((f"{path} is ", f"{path}: "))
        raise InputError(f"{error}" if named else f"{path}: {error}") from None


def _read_json(document: bytearray) -> Dump:
    from logisched.slurm.rest.replies import parse_accounting  # it brings an HTTP client along

    records: list[JobRecord] = []
    unreadable = 0
    try:
        jobs = json.loads(document.decode(errors="replace"))["jobs"]
        for job in jobs:
            try:
                records += map(_checked, parse_accounting({"jobs": [job]}))
            except (SlurmError, TypeError, ValueError):
                unreadable += 1
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error})") from None
    except (KeyError, TypeError):
        raise InputError("it has no list of jobs, as sacct --json prints") from None
    if not records:
        raise InputError("it holds no job in the form of sacct --json, from Slurm 23.11 on")
    return Dump(records, [f"Jobs that could not be read: {unreadable}."] if unreadable else [])


def _checked(record: JobRecord) -> JobRecord:
    """JSON can hold anything where text or an amount belongs."""
    for value, example in zip(record, _BLANK, strict=True):
        if isinstance(example, str):
            str.encode(cast(str, value))
        elif value is not None and not 0 <= cast(float, value) < 2**53:
            raise ValueError(value)
    return record
