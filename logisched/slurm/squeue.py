"""Everyone's jobs, from squeue. Its `--json` tells no more that we use, and is 50 times slower."""

from functools import lru_cache

from logisched.model.records import JobRecord
from logisched.model.states import FINAL_STATES, State
from logisched.slurm.nodes import parse_gres
from logisched.slurm.rows import Records, epoch, new_separator, read_rows
from logisched.slurm.shell import Shell, output
from logisched.slurm.values import NO_NODES, Amounts, parse_clock, parse_tres, task_count

FIELDS = (
    "JobArrayID", "State", "Name", "UserName", "Account", "Partition", "QOS", "Cluster", "Comment",
    "SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit", "tres-alloc",
    "tres-per-node", "tres-per-job", "NodeList", "Reason", "RestartCnt",
)  # fmt: skip

_state = lru_cache(maxsize=64)(State)


def read_queue(shell: Shell, *, ended: bool = False) -> Records:
    """Pending and running jobs, and with `ended` those that the controller still remembers."""
    separator = new_separator()
    fields = ",".join(f"{field}:{separator}" for field in FIELDS)
    states = ["--states=all"] if ended else []
    text = output(shell, "squeue", "--all", "--noheader", "--sort=i", *states, f"--Format={fields}")
    return parse_queue(text, separator)


def parse_queue(text: str, separator: str) -> Records:
    """The records in squeue's output of `FIELDS`."""
    records = Records()
    records.skipped = read_rows(text, separator, len(FIELDS), lambda c: records.append(_record(c)))
    return records


def _record(cells: list[str]) -> JobRecord:
    (
        job_id, word, name, user, account, partition, qos, cluster, comment,
        submit, eligible, start, end, limit, tres, per_node, per_job, node_list, reason, restarts,
    ) = cells  # fmt: skip
    state = _state(word)
    ran = state is not State.PENDING and node_list not in NO_NODES  # else its start is a forecast
    return JobRecord(
        job_id,
        state,
        name,
        user,
        "" if account == "(null)" else account,
        partition,
        "" if qos == "(null)" else qos,
        cluster,
        "" if comment == "(null)" else comment,
        int(submit),
        epoch(eligible),
        epoch(start) if ran else None,
        epoch(end) if state in FINAL_STATES else None,
        parse_clock(limit),
        *_amounts(tres, per_node, per_job),
        node_list if ran else "",
        reason,
        restarts=int(restarts),
        count=task_count(job_id) if "[" in job_id else 1,
    )


@lru_cache(maxsize=4096)
def _amounts(tres: str, per_node: str, per_job: str) -> Amounts:
    """Where a site leaves GPUs out of its TRES, what the job asked for still tells them."""
    amounts = parse_tres(tres)
    in_job, on_each = parse_gres(per_job.replace("=", ":")), parse_gres(per_node.replace("=", ":"))
    asked = sum(in_job.values()) or sum(on_each.values()) * (amounts.nodes or 1)
    return amounts._replace(
        gpus=amounts.gpus or asked, gpu_type=amounts.gpu_type or next(iter(in_job | on_each), "")
    )
