"""How a submission stands, where its folder and Slurm each know a part, and either may lag."""

import time
from typing import TYPE_CHECKING

from logisched.client.status import NEVER_SATISFIED, Status
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.runtime import layout
from logisched.slurm.ids import with_task

if TYPE_CHECKING:
    from logisched.client.submission import Submission

CLOCK_SKEW = 300  # between this machine and the controller
FILE_LAG = 90  # NFS clients cache a folder for up to 60 s, and accounting lags too
REQUEUE_LAG = 15  # a requeue may show as one of these states first:
MAY_REQUEUE = frozenset({State.PREEMPTED, State.NODE_FAIL, State.BOOT_FAIL})

Outcome = tuple[State, int | None]  # with the exit code


def judge(seen: "Submission", task: int | None, item: int | None) -> Status:
    """The status of the whole, of one array task or of one item of a map."""
    record = seen.record
    tasks = (record.task_numbers if record else list(seen.rows)) if task is None else []
    row = _worst([row for each in tasks or [task] for row in _rows_of(seen, each)])
    state, code = _proven_by_folder(seen, task, item) or _told_by_slurm(seen, row, task, item)
    tag = None if record else Tag.parse(row.comment)
    return Status(
        id=with_task(seen.id, task),
        state=state,
        job_class=record.spec.label if record else tag and tag.job_class,
        name=record.name if record else row.name,
        slurm_id=with_task(seen.slurm_id, task),
        exit_code=code,
        reason=NEVER_SATISFIED if seen.fate == layout.NEVER else row.reason,
        attempt=row.restarts + 1,
        partition=row.partition,
        nodes=row.node_list,
        submitted=record.requested if record else row.submit,
        started=row.start,
        ended=row.end,
    )


def cancelled_as_it_started(row: JobRecord) -> bool:
    """That is how a failed launch looks."""
    return row.state == State.CANCELLED and bool(row.start and row.end and row.end - row.start <= 1)


def _proven_by_folder(seen: "Submission", task: int | None, item: int | None) -> Outcome | None:
    if seen.fate in (layout.NEVER, layout.CANCELLED):
        return State.CANCELLED, None
    if not seen.record or seen.record.kind != "function":
        return None
    if item is not None and f"{layout.ERROR}.{item}" in seen.listing:
        return State.FAILED, 1
    all_ranks_done = seen.record.ranks == 1 or _exit_claim(seen, task) == "0"
    if all_ranks_done and not _lacks_results(seen, task, item):
        return State.COMPLETED, 0
    return None


def _told_by_slurm(
    seen: "Submission", row: JobRecord, task: int | None, item: int | None
) -> Outcome:
    """Slurm's word, held back while a requeue or the job's files may be yet to show."""
    waited = time.time() - (seen.rows_since or seen.missing_since or 0)
    if row.state in MAY_REQUEUE and seen.record and seen.record.spec.requeue:
        lately = waited < REQUEUE_LAG and time.time() - (row.end or time.time()) < CLOCK_SKEW
        return (State.REQUEUED, None) if lately else (row.state, row.exit_code)
    if row.state == State.FAILED and row.exit_code == 1 and waited < FILE_LAG:
        shown = _exit_claim(seen, task) or any(n.startswith(layout.ERROR) for n in seen.listing)
        if not shown and _lacks_results(seen, task, item):
            return State.COMPLETING, None  # its exception has yet to show in the folder
    if row.state != State.COMPLETED:
        return row.state, row.exit_code
    if _lacks_results(seen, task, item):
        return State.COMPLETING if waited < FILE_LAG else State.LOST, None
    if row.step_exit_code and not row.restarts:  # a step died, and a later line hid that
        return State.FAILED, row.step_exit_code
    return State.COMPLETED, 0


def _rows_of(seen: "Submission", task: int | None) -> list[JobRecord]:
    """Slurm's word on a task or, where it has forgotten the task, the folder's."""
    rows = seen.rows.get(task) or seen.rows.get(None) or []
    forgotten = seen.missing_since or (seen.rows and not rows)
    code = _exit_claim(seen, task)
    overruled = rows and code == "0" and _missed_its_end(seen, _worst(rows))
    if rows and not overruled and (not forgotten or _worst(rows).state.final):
        return rows
    if code and (forgotten or overruled):
        state = State.FAILED if int(code) else State.COMPLETED
        return [JobRecord(seen.slurm_id, state, exit_code=int(code))]
    if seen.revivable:
        return [JobRecord(seen.slurm_id, State.PENDING, reason="LostByController")]
    since = seen.last_alive if seen.missing_since else seen.rows_since
    if forgotten and not rows and seen.accounted and time.time() - since > FILE_LAG:
        return [JobRecord(seen.slurm_id, State.LOST)]
    return rows or [JobRecord(seen.slurm_id, State.RUNNING if seen.fate else State.PENDING)]


def _missed_its_end(seen: "Submission", row: JobRecord) -> bool:
    """A controller that crashed may let a finished job time out, or fail to launch it again."""
    if row.state in (State.PENDING, State.RUNNING):
        return time.time() - seen.hinted > REQUEUE_LAG
    return row.state in (State.TIMEOUT, State.NODE_FAIL) or cancelled_as_it_started(row)


def _exit_claim(seen: "Submission", task: int | None) -> str | None:
    return seen.listing.get(f"{layout.EXIT}.{task or 0}")


def _lacks_results(seen: "Submission", task: int | None, item: int | None) -> bool:
    if not seen.record or seen.record.kind != "function":
        return False
    items = seen.record.items_of(task, item)
    return any(f"{layout.RESULT}.{each}" not in seen.listing for each in items)


def _worst(rows: list[JobRecord]) -> JobRecord:
    """The row that speaks for several: running, then waiting, then failed, then completed."""
    return min(
        rows,
        key=lambda row: (
            row.state.final,
            row.state == State.PENDING,
            row.state == State.COMPLETED,
            row.state == State.CANCELLED,  # often only the consequence of a sibling's failure
        ),
    )
