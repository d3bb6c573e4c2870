"""The few columns of squeue and sacct that watching one's own jobs needs."""

import re

from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.ids import on_cluster
from logisched.slurm.rows import epoch, read_rows
from logisched.slurm.values import NO_NODES, exit_code

CANCELLED_BY_ROOT = "CancelledByRoot"  # a reason of our own, which only accounting can give
_CELL, _ROW = "\x1f", "\x1e"  # ASCII's own separators, so that a name may hold "|" or a newline
_SQUEUE = (
    "JobArrayID", "State", "exit_code", "DerivedEC", "SubmitTime", "StartTime", "EndTime",
    "Partition", "NodeList", "Reason", "RestartCnt", "Name", "Comment",
)  # fmt: skip
_SACCT = (
    "JobID", "State", "ExitCode", "DerivedExitCode", "Submit", "Start", "End",
    "Partition", "NodeList", "Reason", "JobName", "SubmitLine",
)  # fmt: skip

SQUEUE = [
    *("squeue", "--all", "--noheader", "--states=all"),
    "--Format=" + ",".join(f"{name}:{_CELL}" for name in _SQUEUE) + _ROW,
]
SACCT = [
    *("sacct", "--allocations", "--duplicates", "--noheader", "--parsable"),
    *(f"--delimiter={_CELL}", "--format=" + ",".join(_SACCT)),
]


def parse_squeue(text: str, cluster: str = "") -> list[JobRecord]:
    """The reply to `SQUEUE`."""
    rows = (row.split(_CELL) for row in text.split(_ROW))
    return [_record(cells, cluster) for cells in rows if len(cells) > len(_SQUEUE)]


def parse_sacct(text: str, cluster: str = "") -> list[JobRecord]:
    """The reply to `SACCT`. A site may store no comments, but sbatch's command line has ours."""
    records = []

    def take(cells: list[str]) -> None:
        tag = re.search(r"--comment=(logisched:\S+)", cells.pop())
        name = cells.pop()
        records.append(_record([*cells, "", name, tag[1] if tag else ""], cluster))

    read_rows(text, _CELL, len(_SACCT), take)
    return records


def _record(cells: list[str], cluster: str) -> JobRecord:
    job_id, word, code, step_code, submit, start, end, partition, nodes, reason = cells[:10]
    restarts, name, comment = cells[10:13]
    state = State(word)
    ran = state != State.PENDING and nodes not in NO_NODES
    return JobRecord(
        id=on_cluster(job_id.rpartition("\n")[2], cluster),  # a banner may precede the first row
        state=state,
        name=name,
        comment="" if comment == "(null)" else comment,
        partition=partition,
        node_list=nodes if ran else "",
        reason=CANCELLED_BY_ROOT if word == "CANCELLED by 0" else reason,
        submit=epoch(submit),
        start=epoch(start) if ran else None,
        end=epoch(end) if state.final else None,
        exit_code=_exit_code(code) if state.final else None,
        step_exit_code=_exit_code(step_code),
        restarts=int(restarts or 0),
    )


def _exit_code(text: str) -> int | None:
    if text.isdecimal():  # Slurm 22.05's squeue prints the raw wait status
        text = f"{int(text) >> 8 & 255}:{int(text) & 127}"
    return exit_code(text)
