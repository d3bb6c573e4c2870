"""The few columns of squeue and sacct that watching one's own jobs needs."""

import re

from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.ids import on_cluster
from logisched.slurm.rows import epoch, new_separator, read_rows
from logisched.slurm.values import NO_NODES, exit_code

# Reasons of our own, by accounting's word for a job that had started. Slurm always notes who
# cancelled a job, but not in its saved state, so a crash can erase that.
NO_USER_NAMED = {"CANCELLED by 0": "CancelledByRoot", "CANCELLED": "CancelledBeforeCrash"}
_CELL = new_separator()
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
    "--Format=" + ",".join(f"{name}:{_CELL}" for name in _SQUEUE),
]
SACCT = [
    *("sacct", "--allocations", "--duplicates", "--noheader", "--parsable"),
    *(f"--delimiter={_CELL}", "--format=" + ",".join(_SACCT)),
]


def parse_squeue(text: str, cluster: str = "") -> list[JobRecord]:
    """The reply to `SQUEUE`."""
    records = []
    read_rows(text, _CELL, len(_SQUEUE), lambda cells: records.append(_record(cells, cluster)))
    return records


def parse_sacct(text: str, cluster: str = "") -> list[JobRecord]:
    """The reply to `SACCT`. A site may store no comments, but sbatch's command line has ours."""
    records = []

    def take(cells: list[str]) -> None:
        tag = re.search(r"--comment=(logisched:\S+)", cells.pop())
        name = cells.pop()
        row = _record([*cells, "", name, tag[1] if tag else ""], cluster)
        reason = NO_USER_NAMED.get(cells[1], row.reason) if row.start else row.reason
        records.append(row._replace(reason=reason))

    read_rows(text, _CELL, len(_SACCT), take)
    return records


def _record(cells: list[str], cluster: str) -> JobRecord:
    job_id, word, code, step_code, submit, start, end, partition, nodes, reason, *rest = cells
    restarts, name, comment = rest
    state = State(word)
    ran = state != State.PENDING and nodes not in NO_NODES
    return JobRecord(
        id=on_cluster(job_id, cluster),
        state=state,
        name=name,
        comment="" if comment == "(null)" else comment,
        partition=partition,
        node_list=nodes if ran else "",
        reason=reason,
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
