"""Everyone's jobs, from squeue. Its `--json` tells no more that we use, and is 50 times slower."""

from functools import lru_cache

from logisched.model.records import JobRecord
from logisched.model.states import FINAL_STATES, State
from logisched.slurm.nodes import parse_gres
from logisched.slurm.rows import Records, epoch, new_separator, read_rows
from logisched.slurm.shell import Shell, output
from logisched.slurm.values import NO_NODES, Amounts, parse_clock, parse_tres, task_count

# Most of what a long queue says is the same from job to job. That part is one cell, read once.
OWN = (
    "JobArrayID",
    "Name",
    "Comment",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "NodeList",
)
SHARED = (
    *("State", "UserName", "Account", "Partition", "QOS", "Cluster", "TimeLimit"),
    *("tres-alloc", "tres-per-node", "tres-per-job", "Reason", "RestartCnt"),
)
WITHIN_SHARED = "\x1f"

_Size = tuple[float | None, int | None, int | None, int | None, str, int | None]


def read_queue(shell: Shell, *, ended: bool = False) -> Records:
    """Pending and running jobs, and with `ended` those that the controller still remembers."""
    separator = new_separator()
    fields = [f"{field}:{separator}" for field in OWN]
    fields += [f"{field}:{WITHIN_SHARED}" for field in SHARED]
    options = ["--all", "--noheader", "--sort=i", f"--Format={','.join(fields)}{separator}"]
    # With no TZ, the C library looks up the zone's file for every time printed: thrice as slow.
    text = output(shell, "env", "TZ=UTC0", "squeue", *options, *["--states=all"] * ended)
    return parse_queue(text, separator)


def parse_queue(text: str, separator: str) -> Records:
    """The records in squeue's output of `OWN` and then `SHARED`."""
    records = Records()
    records.skipped = read_rows(
        text, separator, len(OWN) + 1, lambda c: records.append(_record(*c))
    )
    return records


def _record(
    job_id: str, name: str, comment: str, submit: str, eligible: str, start: str, end: str,
    node_list: str, shared: str,
) -> JobRecord:  # fmt: skip
    state, (user, account, partition, qos, cluster), size, reason, restarts = _shared(shared)
    ran = state != "PENDING" and node_list not in NO_NODES  # else its start is a forecast
    return JobRecord(
        job_id,
        state,
        name,
        user,
        account,
        partition,
        qos,
        cluster,
        "" if comment == "(null)" else comment,
        int(submit),
        epoch(eligible),
        epoch(start) if ran else None,
        epoch(end) if state in FINAL_STATES else None,
        *size,
        node_list if ran else "",
        reason,
        None,  # exit codes, for which slurm/watching.py asks
        None,
        restarts,
        task_count(job_id) if "[" in job_id else 1,
    )


@lru_cache(maxsize=4096)
def _shared(cell: str) -> tuple[State, tuple[str, str, str, str, str], _Size, str, int]:
    (
        state,
        user,
        account,
        partition,
        qos,
        cluster,
        limit,
        tres,
        per_node,
        per_job,
        reason,
        restarts,
        _,
    ) = ("" if part == "(null)" else part for part in cell.split(WITHIN_SHARED))
    size = (parse_clock(limit), *_amounts(tres, per_node, per_job))
    return State(state), (user, account, partition, qos, cluster), size, reason, int(restarts)


def _amounts(tres: str, per_node: str, per_job: str) -> Amounts:
    """Where a site leaves GPUs out of its TRES, what the job asked for still tells them."""
    amounts = parse_tres(tres)
    in_job, on_each = parse_gres(per_job.replace("=", ":")), parse_gres(per_node.replace("=", ":"))
    asked = sum(in_job.values()) or sum(on_each.values()) * (amounts.nodes or 1)
    return amounts._replace(
        gpus=amounts.gpus or asked, gpu_type=amounts.gpu_type or next(iter(in_job | on_each), "")
    )
