"""Everyone's ended attempts, from sacct, with what their steps were measured to use."""

import re

from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.rows import Records, epoch, new_separator, read_rows
from logisched.slurm.shell import Shell, checked
from logisched.slurm.values import (
    NO_NODES,
    exit_code,
    parse_clock,
    parse_size,
    parse_tres,
    task_count,
)

FIELDS = (
    "JobID", "State", "JobName", "User", "Account", "Partition", "QOS", "Cluster", "Comment",
    "Submit", "Eligible", "Start", "End", "Timelimit", "AllocTRES", "ReqTRES", "NodeList",
    "ExitCode", "TotalCPU", "TRESUsageInTot",
)  # fmt: skip
MEMORY_USED = r"(?:^|,)mem=([\d.]+[KMGTP]?)"
GPU_PERCENT_USED = r"gres/gpuutil=(\d+)"

# Asking by state selects on the end time, and spares slurmdbd the whole pending queue.
_ENDED = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"


def read_accounting(shell: Shell, since: float, until: float) -> Records:
    """The attempts that ended in a window. There are none where the site keeps no accounts."""
    separator = new_separator()
    window = [f"--starttime=uts{since:.0f}", f"--endtime=uts{until:.0f}", f"--state={_ENDED}"]
    layout = [
        "--noheader",
        "--parsable",
        f"--delimiter={separator}",
        f"--format={','.join(FIELDS)}",
    ]
    reply = shell.run(["sacct", "--allusers", "--duplicates", "--noconvert", *window, *layout])
    if "accounting storage is disabled" in reply.stderr:
        return Records()
    return parse_accounting(checked(reply), separator)


def parse_accounting(text: str, separator: str) -> Records:
    """The records in sacct's output of `FIELDS`, where each job's steps follow it."""
    records = Records()

    def take(cells: list[str]) -> None:
        row = dict(zip(FIELDS, cells, strict=True))
        job_id, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            records.append(_record(row))
        elif records and records[-1].id == job_id:
            records[-1] = _with_step(records[-1], row["TRESUsageInTot"])

    records.skipped = read_rows(text, separator, len(FIELDS), take)
    return records


def _record(row: dict[str, str]) -> JobRecord:
    ran = row["NodeList"] not in NO_NODES  # a job cancelled while pending is given a Start too
    amounts = parse_tres(row["AllocTRES"] or row["ReqTRES"])
    return JobRecord(
        id=row["JobID"],
        state=State(row["State"]),
        name=row["JobName"],
        user=row["User"],
        account=row["Account"],
        partition=row["Partition"],
        qos=row["QOS"],
        cluster=row["Cluster"],
        comment=row["Comment"],
        submit=int(row["Submit"]),
        eligible=epoch(row["Eligible"]),
        start=epoch(row["Start"]) if ran else None,
        end=epoch(row["End"]),
        time_limit=parse_clock(row["Timelimit"]),
        node_list=row["NodeList"] if ran else "",
        exit_code=exit_code(row["ExitCode"]),
        count=task_count(row["JobID"]),
        cpu_seconds=parse_clock(row["TotalCPU"]) or None,  # zero where nothing is gathered
        **amounts._asdict(),
    )


def _with_step(job: JobRecord, usage: str) -> JobRecord:
    if (memory := re.search(MEMORY_USED, usage)) and (mib := parse_size(memory[1])):
        job = job._replace(peak_memory_mib=max(mib, job.peak_memory_mib or 0))
    if gpu := re.search(GPU_PERCENT_USED, usage):
        job = job._replace(gpu_utilization=max(int(gpu[1]) / 100, job.gpu_utilization or 0))
    return job
