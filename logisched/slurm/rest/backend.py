"""The backend that speaks to slurmrestd."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.connection import RestSettings
from logisched.model.errors import QueueFull, Refused, Unavailable, Unsupported
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.states import FINAL_STATES, State
from logisched.slurm.answers import may_be_a_full_queue, tagged
from logisched.slurm.description import Description
from logisched.slurm.ids import JobId, chunks
from logisched.slurm.options import dependency_text
from logisched.slurm.rest import replies
from logisched.slurm.rest.api import Api, Query
from logisched.slurm.rest.submission import submission
from logisched.slurm.shell import MOVED_ON, failure

_IDS_PER_URL = 400  # under the 8 KiB that proxies commonly allow
_DETAILED_JOBS, _DETAILED_TASKS = 8, 100  # each job's details cost a call
_SEARCHED_JOBS = 200  # one by one; beyond that, listing the whole queue is kinder
_CLOCK_SKEW = 60
_ENDED = [*sorted(FINAL_STATES - {State.LOST}), "REQUEUED", "RESIZING"]
_FILTERED_OUT = 2172  # not pending any more


class RestBackend:
    """Slurm over HTTP."""

    def __init__(self, settings: RestSettings) -> None:
        self._settings = settings
        self._api = Api(settings)

    def submit(self, request: Request) -> str:
        body = submission(request, self._api.version, self._api.user)
        try:
            return str(self._api.call("POST", "slurm/job/submit", body)["job_id"])
        except Refused as error:
            if may_be_a_full_queue(error, request, self._has_queued_jobs):
                raise QueueFull(str(error)) from None
            raise

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        states = self._states(_local(ids))
        small = [
            job_id
            for job_id, rows in states.items()  # an array's waiting tasks come as one description
            if sum(row.state != State.PENDING for row in rows) <= _DETAILED_TASKS
        ]
        random.shuffle(small)  # so that every pending job's reason is seen in time
        small.sort(key=lambda job_id: min(map(_need_for_detail, states[job_id])))
        for job_id in small[:_DETAILED_JOBS]:
            states[job_id] = _with_details(states[job_id], self._job(job_id))
        records = [record for rows in states.values() for record in rows]
        if unexplained := [one.id for one in records if _failed(one) and one.submit is None]:
            with suppress(Unavailable):  # the states stand without it
                known = {(one.id, one.state): one for one in self.history(unexplained, 0)}
                return [known.get((record.id, record.state), record) for record in records]
        return records

    def history(self, ids: Collection[str], since: float) -> list[JobRecord]:
        return [
            record
            for chunk in chunks(_local(ids), _IDS_PER_URL)
            for record in self._accounted(step=chunk, skip_steps="true")
            if (record.submit or math.inf) >= since
        ]

    def find(self, token: str, since: float) -> list[str]:
        return tagged(self._own(self._submitted_since(since - _CLOCK_SKEW)), token)

    def cancel(self, ids: Collection[str], *, only_pending: bool = False) -> None:
        only = {"job_state": ["PENDING"]} if only_pending else {}
        for chunk in chunks(_local(ids)):
            body = {"jobs": chunk, "signal": "KILL", **only}
            for status in self._api.call("DELETE", "slurm/jobs/", body).get("status") or ():
                code, message = status["error"]["code"], status["error"]["message"]
                if code not in (0, _FILTERED_OUT) and not MOVED_ON.search(message):
                    raise failure(f"Job {status['step_id']}: {message}")

    def release(self, job_id: str) -> None:
        self._update(job_id, {"hold": False, "begin_time": int(time.time())})

    def defer(self, job_id: str, begin: float) -> None:
        self._update(job_id, {"begin_time": round(begin)})

    def depend(self, job_id: str, dependencies: Mapping[str, tuple[str, ...]]) -> None:
        self._update(job_id, {"dependency": dependency_text(dependencies)})

    def facts(self) -> ClusterFacts:
        partitions = self._api.call("GET", "slurm/partitions/")
        qos = self._api.call("GET", "slurmdb/qos/") if self._api.has_accounting else {}
        return ClusterFacts(
            release=replies.parse_release(partitions),
            partitions=replies.parse_partitions(partitions),
            qos=replies.parse_qos(qos),
            max_array_size=self._settings.max_array_size,
        )

    def nodes(self) -> list[Node]:
        return replies.parse_nodes(self._api.call("GET", "slurm/nodes/"))

    def topology(self) -> Topology:
        from logisched.slurm.topology import read_topology

        if (source := self._settings.topology) is None:
            raise Unsupported(
                "slurmrestd does not tell which nodes share a block. In the rest settings, set "
                'topology to a copy of the site\'s topology.conf, or to "none" if it has no blocks.'
            )
        return Topology() if source == "none" else read_topology(Path(source).expanduser())

    def own_queue(self) -> list[JobRecord]:
        return list(self._own(self.queue()))  # slurmrestd cannot select by user

    def queue(self, *, ended: bool = False) -> list[JobRecord]:
        everything = replies.parse_jobs(self._api.call("GET", "slurm/jobs/"))
        return [job for job in everything if ended or not job.state.final]

    def accounting(self, since: float, until: float) -> list[JobRecord]:
        window = {"start_time": max(1, int(since)), "end_time": math.ceil(until)}
        return self._accounted(state=_ENDED, **window)  # with states, it selects on the end

    def close(self) -> None:
        self._api.close()

    def _job(self, job_id: str) -> list[JobRecord]:
        return replies.parse_jobs(self._api.call("GET", f"slurm/job/{job_id}"))

    def _state_rows(self, ids: list[str] | None) -> list[JobRecord]:
        reply = self._api.call("GET", "slurm/jobs/state/", job_id=ids)
        return replies.parse_states(reply)

    def _states(self, ids: list[str]) -> dict[str, list[JobRecord]]:
        """Each job's rows, from the one call that stays cheap on a long queue."""
        wanted, states = set(ids), defaultdict(list)
        rows = self._state_rows(ids if len(ids) <= _IDS_PER_URL else None) if ids else []
        for row in rows:
            states[_number(row)].append(row)
        # A task that has started goes by an id of its own: `14_1` for `9_1`. Only a question about
        # one array alone shows whose it is.
        if any("_" in states[number][0].id for number in states.keys() - wanted):
            for array in [number for number in wanted & set(states) if "_" in states[number][0].id]:
                states[array] = [
                    row._replace(id=f"{array}_{row.id.partition('_')[2]}")
                    for row in (rows if len(ids) == 1 else self._state_rows([array]))
                ]
        return {
            number: [row._replace(id=row.id.removesuffix("_*")) for row in states[number]]
            for number in wanted & set(states)
        }

    def _submitted_since(self, since: float) -> Iterable[JobRecord]:
        """The newest jobs first, until one is older."""
        numbers = {int(_number(row)) for row in self._state_rows(None)}
        for count, number in enumerate(sorted(numbers, reverse=True)):
            if count == _SEARCHED_JOBS:
                yield from replies.parse_jobs(self._api.call("GET", "slurm/jobs/"))
                return
            for job in self._job(str(number)):
                # An old array's tasks get new numbers as they start.
                if job.id.isdecimal() and (job.submit or math.inf) < since:
                    return
                yield job

    def _accounted(self, **query: Query) -> list[JobRecord]:
        if not self._api.has_accounting:
            return []
        whole = {"show_duplicates": "true", "disable_truncate_usage_time": "true"}
        return replies.parse_accounting(
            self._api.call("GET", "slurmdb/jobs/", None, **whole, **query)
        )

    def _has_queued_jobs(self) -> bool:
        return any(not job.state.final for job in self._own(self._submitted_since(0)))

    def _own(self, jobs: Iterable[JobRecord]) -> Iterable[JobRecord]:
        user = self._api.user
        return (job for job in jobs if job.user == user)

    def _update(self, job_id: str, changes: Description) -> None:
        if JobId.parse(job_id).tasks:
            raise Unsupported(f"slurmrestd can change only a whole array, not its task {job_id}")
        try:
            self._api.call("POST", f"slurm/job/{_local([job_id])[0]}", changes)
        except Refused as error:
            if not MOVED_ON.search(str(error)):
                raise


def _local(ids: Collection[str]) -> list[str]:
    """Checked, since they become part of a URL."""
    for job_id in ids:
        if JobId.parse(job_id).cluster:
            raise Unsupported(f"slurmrestd serves one cluster, and {job_id} is on another")
    return list(ids)


def _number(row: JobRecord) -> str:
    return row.id.partition("_")[0].partition("+")[0]


def _failed(record: JobRecord) -> bool:
    return record.state.final and record.state not in (State.COMPLETED, State.CANCELLED)


def _need_for_detail(record: JobRecord) -> int:
    return 0 if _failed(record) else 1 if record.state == State.PENDING else 2


def _with_details(rows: list[JobRecord], details: list[JobRecord]) -> list[JobRecord]:
    """The details name an array's waiting tasks in one expression, which Slurm may cut short."""
    by_id = {detail.id: detail for detail in details}
    for waiting in (detail for detail in details if "[" in detail.id):
        for row in rows:
            if row.state == State.PENDING:
                by_id.setdefault(row.id, waiting._replace(id=row.id, count=1))
    return [by_id.get(row.id, row) for row in rows]
