"""Replacing a pending job: for a smaller segment, another place, or a controller that lost it."""

import copy
import json
import logging
import time
from dataclasses import replace
from typing import Any

from logisched.client import dependencies
from logisched.client.cluster import Cluster
from logisched.client.planner import candidates
from logisched.client.record import Record, new_token
from logisched.client.requests import complete, describe, log_pattern
from logisched.client.submission import MOVED, Submission
from logisched.client.submitter import send
from logisched.client.work import interpreter
from logisched.model.classes import RESOLVED, JobClass
from logisched.model.errors import Unsupported
from logisched.model.reasons import explain_reason
from logisched.model.segments import free_and_working, smaller_segment
from logisched.model.states import State
from logisched.model.units import seconds
from logisched.runtime import layout
from logisched.slurm.ids import JobId

log = logging.getLogger("logisched")
HANDOVER = 120  # a replacement starts after this many seconds, even if its maker dies


def replace_job(old: Submission, spec: JobClass, target: Cluster | None = None) -> bool:
    """Put a new Slurm job behind a handle, unless the old one has started. Only one ever runs.

    The claim `fate.G` decides: the old job's script sets it to run, and we set it to replaced.
    """
    cluster = old.cluster
    if old.record is None or not cluster.access.shares_files:
        raise Unsupported("Replacing a job needs its folder, which this caller cannot reach")
    settle_successor(old)
    if old.fate or old.cluster is not cluster or not (record := old.record):
        return False
    target, generation, leaving = target or cluster, old.generation, copy.copy(old)
    parents = dependencies.Parents(cluster.family, spec)
    record = replace(record, spec=spec, placed=time.time())
    if target is not cluster and (parents.waiting or dependencies.children(old)):
        return False  # a chain stays on one cluster
    if parents.failed:
        return False

    request = describe(record, target.view)
    record = record.planned_as(request)
    begin = None if layout.RELEASED in old.listing else request.begin
    if target is cluster:
        later = max(begin or 0, round(time.time()) + HANDOVER)
        request = replace(request, begin=later, dependencies=parents.waiting)
        new_id = send(
            cluster, record, complete(request, record, cluster, generation + 1), generation + 1
        )
        cluster.store.amend(record, new_id)
        dependencies.repoint(old, new_id)
    else:
        record = _copy_to(target, cluster, record)
        record = replace(record, log=log_pattern(request, record, target))
        # The two guards may share no files, so this one is held until the old one is fenced.
        new_id = send(target, record, complete(replace(request, hold=True), record, target))
        target.store.amend(record, "")
        if not _point_at(old, f"{MOVED}{target.name}:{record.token}"):
            target.patiently(lambda: target.backend.cancel([new_id]))
            return False

    if not _retire(leaving):
        target.patiently(lambda: target.backend.cancel([new_id]))
        return False
    if target is not cluster or not begin or begin < time.time():
        target.patiently(lambda: target.backend.release(new_id))
    if begin and begin > time.time():
        target.patiently(lambda: target.backend.defer(new_id, begin))
    old.look()
    return True


def settle_successor(old: Submission) -> None:
    """Finish a replacement whose maker died halfway, or undo it if its job was cancelled."""
    old.look()
    cluster, name, leaving = old.cluster, f"{layout.JOB}.{old.generation + 1}", copy.copy(old)
    successor = old.listing.get(name)
    if old.fate or not successor or successor.startswith(MOVED):
        return
    rows = cluster.patiently(lambda: cluster.backend.jobs([successor]))
    rows = [row for row in rows if JobId.parse(row.id).plain == successor and old.owns(row)]
    old.look()
    if old.fate or old.generation != leaving.generation:
        return
    if any(row.start or not row.state.final for row in rows):
        dependencies.repoint(old, successor)
        if not _retire(leaving):
            cluster.patiently(lambda: cluster.backend.cancel([successor]))
    else:
        cluster.files.remove(f"{old.folder}/{name}")
    old.look()


def _retire(leaving: Submission) -> bool:
    """Fence and cancel a job, unless it has started. It takes a copy, which no watcher changes."""
    cluster, fate = leaving.cluster, f"{leaving.folder}/{layout.FATE}.{leaving.generation}"
    if cluster.files.claim(fate, layout.REPLACED) != layout.REPLACED:
        dependencies.repoint(leaving, leaving.slurm_id)
        return False
    if leaving.missing_since is None:  # or its id may be another job's by now
        cluster.patiently(lambda: cluster.backend.cancel([leaving.slurm_id]))
    return True


def _point_at(old: Submission, pointer: str) -> bool:
    """Name a job on another cluster as the next generation, unless a child has come meanwhile."""
    files, claim = old.cluster.files, f"{old.folder}/{layout.JOB}.{old.generation + 1}"
    if files.claim(claim, pointer) != pointer:
        return False
    if children := dependencies.children(old):
        files.remove(claim)
    return not children


def tend(submission: Submission) -> None:
    """Do whatever a job that has not started is due."""
    record = submission.record
    if record is None or submission.fate or not submission.cluster.access.shares_files:
        return
    if submission.should_be_resent:
        log.warning("The controller has lost job %s, so it is sent again", submission.id)
        replace_job(submission, record.spec)
        return
    overdue = time.time() - record.waiting_since > seconds(record.spec.burst_after)
    if (
        overdue
        and may_still_move(submission)
        and _is_stuck(submission)
        and not resegment(submission)
    ):
        _burst(submission, record)


def may_still_move(submission: Submission) -> bool:
    """Whether a job has not started, and has a smaller segment or a later place to try."""
    record = submission.record
    if not record or not (record.spec.resegment or len(record.spec.places) > 1):
        return False
    return not (submission.fate or submission.cluster.is_local or submission.status().state.final)


def resegment(submission: Submission) -> bool:
    """Give a stuck job that opted in a smaller segment, if it would then start."""
    cluster, record = submission.cluster, submission.record
    if not (record and record.spec.resegment and _is_stuck(submission)) or cluster.is_local:
        return False
    request = describe(record, cluster)
    if not (request.nodes and record.segment):
        return False
    if explain_reason(submission.status().reason).kind == "limit":
        return False
    # A replacement queues behind the others, so nodes that backfill keeps for them are no use.
    others_wait = any(
        row.id != submission.slurm_id and row.reason in ("Resources", "Priority") and row.gpus
        for row in cluster.backend.queue()
    )
    nodes = candidates(request, cluster.nodes(max_age=1))
    room = free_and_working(cluster.topology(), nodes, count_planned=not others_wait)
    choice = smaller_segment(request.nodes, record.segment, *room, record.spec.min_segment or 1)
    if choice is None:
        return False
    log.info("Job %s: %s", submission.id, choice.reason)
    return replace_job(submission, amended(record.spec, segment=choice.size))


def amended(spec: JobClass, **changes: Any) -> JobClass:
    """A resolved class with some fields changed."""
    checked = JobClass.model_validate(changes, context=RESOLVED)
    return spec.model_copy(update={name: getattr(checked, name) for name in changes})


def at_first_place(spec: JobClass, cluster: Cluster) -> tuple[JobClass, Cluster]:
    """A class as it is in the first of its `places`, and the cluster that has that place."""
    if not spec.places or cluster.is_local:
        return spec, cluster
    partition, _, name = spec.places[0].partition("@")
    if name and name != cluster.name:
        spec = dependencies.relocated(spec, cluster := cluster.family[name])
    spec = spec.model_copy()
    vars(spec).update({"partition": partition, "gpu_partition": None} if partition else {})
    return spec, cluster


def _burst(submission: Submission, record: Record) -> None:
    if later := record.spec.places[1:]:
        home = submission.cluster.family.home
        spec, target = at_first_place(amended(record.spec, places=later), home)
        if replace_job(submission, spec, target):
            log.info("Job %s has moved to %s", submission.id, later[0])


def _is_stuck(submission: Submission) -> bool:
    status = submission.status()
    by_choice = explain_reason(status.reason).kind in ("dependency", "deferred", "held")
    return bool(submission.rows) and status.state == State.PENDING and not by_choice


def _copy_to(target: Cluster, source: Cluster, record: Record) -> Record:
    """Give a submission a folder on another cluster."""
    call = source.files.read(f"{source.store.folder(record.token)}/{layout.CALL}")
    changes: dict[str, Any] = {"token": new_token()[0]}
    if not target.access.on_cluster:
        changes["checksums"] = {}
    if call:
        if not target.access.shares_files:
            raise Unsupported(
                f"A function cannot move to {target.name}, whose files are out of reach"
            )
        line, _, pickles = call.partition(b"\n")
        header = json.loads(line)
        if snapshot := header["sources"]:
            data = source.files.read(snapshot) or b""
            header["sources"] = target.store.share(snapshot.rpartition("-")[2], data)
        argv, archive = interpreter(record.spec, target)
        changes |= {"argv": argv, "blobs": [path for path in (header["sources"], archive) if path]}
        call = json.dumps(header).encode() + b"\n" + pickles
    environment = source.store.environment(record.token) if target.access.on_cluster else None
    record = replace(record, **changes)
    target.store.create(record, call, environment)
    return record
