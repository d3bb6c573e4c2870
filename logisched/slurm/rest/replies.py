"""slurmrestd's JSON as records. It is the same from v0.0.40 on, wherever it is read here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from logisched.model.cluster import Limits, Node
from logisched.model.errors import Refused
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.nodes import is_usable, parse_gres
from logisched.slurm.rest.api import Json
from logisched.slurm.values import NO_NODES, Amounts, parse_tres, task_count

_NO_VALUE = 2**32 - 2
# The flags that squeue shows in place of the base state, in its order.
_OVERRIDING = (
    *("COMPLETING", "STAGE_OUT", "CONFIGURING", "RESIZING", "REQUEUED", "REQUEUE_FED"),
    *("REQUEUE_HOLD", "SPECIAL_EXIT", "STOPPED", "REVOKED", "RESV_DEL_HOLD", "SIGNALING"),
)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Refused(f"slurmrestd's reply is not as its API version says: {error!r}") from error


@_reading()
def parse_jobs(reply: Json) -> list[JobRecord]:
    """A reply from `slurm/job/ID` or `slurm/jobs/`."""
    return [_live_job(job) for job in reply.get("jobs") or ()]


@_reading()
def parse_accounting(reply: Json) -> list[JobRecord]:
    """A reply from `slurmdb/job/ID` or `slurmdb/jobs/`, oldest attempt first."""
    records = [_accounted_job(job) for job in reply.get("jobs") or ()]
    return sorted(records, key=lambda record: (record.submit or 0, record.restarts))


@_reading()
def parse_states(reply: Json) -> list[JobRecord]:
    """A reply from `slurm/jobs/state/`, which calls the component `10+1` by its raw id, `11+1`.

    `10_*` is what is left of an array whose waiting tasks were cancelled.
    """
    records = []
    for row in reply.get("jobs") or ():
        raw, plus, offset = row["job_id"].partition("+")
        name = f"{int(raw) - int(offset)}+{offset}" if plus else raw
        records.append(JobRecord(name, _state(row["state"])))
    return records


@_reading()
def parse_nodes(reply: Json) -> list[Node]:
    """A reply from `slurm/nodes/` or `slurm/node/NAME`."""
    return [
        Node(
            name=node["name"],
            partitions=tuple(node["partitions"]),
            state=(state := "+".join(node["state"]).lower()),
            usable=is_usable(state),
            features=tuple(node["features"]),
            cpus=node["cpus"],
            cpus_allocated=node["alloc_cpus"],
            memory_mib=node["real_memory"],
            memory_allocated_mib=node["alloc_memory"],
            gpus=parse_gres(node["gres"]),
            gpus_allocated=parse_gres(node["gres_used"]),
        )
        for node in reply.get("nodes") or ()
    ]


@_reading()
def parse_partitions(reply: Json) -> dict[str, Limits]:
    """A reply from `slurm/partitions/`."""
    return {
        partition["name"]: Limits(minutes=_number(partition["maximums"]["time"]))
        for partition in reply.get("partitions") or ()
    }


@_reading()
def parse_qos(reply: Json) -> dict[str, Limits]:
    """A reply from `slurmdb/qos/`."""
    return {
        qos["name"]: Limits(
            minutes=_number(qos["limits"]["max"]["wall_clock"]["per"]["job"]),
            queued_jobs=_number(qos["limits"]["max"]["jobs"]["per"]["user"]),
        )
        for qos in reply.get("qos") or ()
    }


@_reading()
def parse_release(reply: Json) -> tuple[int, int]:
    """The Slurm release, which every reply states."""
    version = reply["meta"]["slurm"]["version"]
    return int(version["major"]), int(version["minor"])


def _live_job(job: Json) -> JobRecord:
    state = _state(job["job_state"])
    ran = bool(job["nodes"]) and state != State.PENDING  # until then, start and end are guesses
    # Slurm cuts a long expression short, and it then stands for its first tasks only.
    waiting = re.sub(r"%.*|[,:-]?\d*\.\.\..*", "", job["array_task_string"])
    tasks = f"[{waiting}]" if waiting else _number(job["array_task_id"])
    record = JobRecord(
        id=_id(job["job_id"], _number(job["array_job_id"]), tasks, _number(job["het_job_id"])),
        state=state,
        user=job["user_name"],
        comment=job["comment"],
        submit=_moment(job["submit_time"]),
        eligible=_moment(job["eligible_time"]),
        start=_moment(job["start_time"]) if ran else None,
        end=_moment(job["end_time"]) if state.final else None,
        time_limit=_seconds(job["time_limit"]),
        reason=job["state_reason"],
    )
    amounts = parse_tres(job["tres_alloc_str"] if ran else job["tres_req_str"])
    per_node = job["gres_detail"] or [job["tres_per_node"]] * (amounts.nodes or 1)
    return _completed(record, job, _or_gpus_in(amounts, ",".join(per_node), job["tres_per_job"]))


def _accounted_job(job: Json) -> JobRecord:
    times, array, state = job["time"], job["array"], _state(job["state"]["current"])
    ran = job["nodes"] not in NO_NODES
    tasks = _tasks_in_mask(array["task"]) if array["task"] else _number(array["task_id"])
    steps = job.get("steps") or ()
    cpu_time = times["total"]["seconds"] + times["total"]["microseconds"] / 1e6
    used = [_counts(step["tres"]["requested"]["total"]) for step in steps]
    record = JobRecord(
        id=_id(job["job_id"], array["job_id"], tasks, job["het"]["job_id"]),
        state=state,
        user=job["user"],
        comment=job["comment"]["job"],
        submit=_moment(times["submission"]),
        eligible=_moment(times["eligible"]),
        start=_moment(times["start"]) if ran else None,
        end=_moment(times["end"]),
        time_limit=_seconds(times["limit"]),
        reason=job["state"]["reason"],
        cpu_seconds=cpu_time or None,
        peak_memory_mib=max((one.get("mem", 0) / 2**20 for one in used), default=0) or None,
        gpu_utilization=max(
            (one["gres/gpuutil"] / 100 for one in used if "gres/gpuutil" in one), default=None
        ),
    )
    counts = _counts(job["tres"]["allocated" if ran else "requested"])
    amounts = parse_tres(",".join(f"{name}={count}" for name, count in counts.items()))
    return _completed(record, job, _or_gpus_in(amounts, job["used_gres"]))


def _completed(record: JobRecord, job: Json, amounts: Amounts) -> JobRecord:
    """Add what the controller and accounting spell alike."""
    return record._replace(
        name=job["name"],
        account=job["account"],
        partition=job["partition"],
        qos=job["qos"],
        cluster=job["cluster"],
        node_list=job["nodes"] if record.start else "",
        exit_code=_exit_code(job["exit_code"]) if record.state.final else None,
        step_exit_code=_exit_code(job["derived_exit_code"]),
        restarts=job.get("restart_cnt", 0),
        count=task_count(record.id),
        **amounts._asdict(),
    )


def _id(raw: int, array: int | None, tasks: str | int | None, leader: int | None) -> str:
    """A job's id as squeue writes it, from the numbers in the controller's description."""
    if array and tasks is not None:
        return f"{array}_{tasks}"
    return f"{leader}+{raw - leader}" if leader else str(raw)


def _tasks_in_mask(mask: str) -> str | None:
    """Accounting keeps an array's waiting tasks as bits: `0x3C` is `[2-5]`."""
    bits = f"{int(mask, 16):b}"[::-1]
    runs = [(run.start(), run.end() - 1) for run in re.finditer("1+", bits)]
    listed = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"[{listed}]" if runs else None


def _state(words: list[str]) -> State:
    return State(next((word for word in _OVERRIDING if word in words), words[0]))


def _number(value: Json | int) -> int | None:
    """A plain number, or one that comes with `set` and `infinite`."""
    if isinstance(value, int):
        return value
    return value["number"] if value["set"] and not value["infinite"] else None


def _moment(value: Json | int) -> int | None:
    number = _number(value)
    return number if number and number < _NO_VALUE else None


def _seconds(minutes: Json) -> int | None:
    return 60 * number if (number := _number(minutes)) else None


def _exit_code(outcome: Json) -> int | None:
    signal = _number(outcome["signal"]["id"])
    return 128 + signal if signal else _number(outcome["return_code"])  # as a shell would give it


def _counts(tres: list[Json]) -> dict[str, int]:
    return {f"{one['type']}/{one['name']}".rstrip("/"): one["count"] for one in tres}


def _or_gpus_in(amounts: Amounts, *gres: str) -> Amounts:
    """A site that does not account for GPUs leaves them out of TRES."""
    if amounts.gpus or not (gpus := next(filter(None, map(parse_gres, gres)), None)):
        return amounts
    return amounts._replace(gpus=sum(gpus.values()), gpu_type=min(gpus) if len(gpus) == 1 else "")
