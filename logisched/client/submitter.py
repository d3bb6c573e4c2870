"""Getting a submission to Slurm once, whatever happens to the replies."""

import itertools
import time
from contextlib import suppress
from dataclasses import replace

from logisched.client import dependencies
from logisched.client.cluster import Cluster
from logisched.client.polling import ask_slurm
from logisched.client.record import Record
from logisched.client.requests import complete, describe, log_pattern, make_log_folders
from logisched.client.status import going_on
from logisched.client.submission import Submission
from logisched.client.work import Work, prepare
from logisched.model.classes import JobClass
from logisched.model.errors import (
    InputError,
    KeyConflict,
    MayHaveArrived,
    NeverSent,
    Refused,
    SlurmError,
    StorageError,
    Unavailable,
    Unsupported,
)
from logisched.model.request import Request
from logisched.model.states import State
from logisched.runtime import layout
from logisched.slurm.options import to_arguments
from logisched.slurm.shell import clean_environment

RIVAL_PATIENCE = 10  # seconds that a key's holder gets to submit, before we do it in its place
_RESOURCES = (
    "partition", "qos", "account", "reservation", "nodes", "ntasks", "cpus", "mem", "gres", "gpus",
    "constraint", "segment", "time",
)  # fmt: skip


def stage(cluster: Cluster, spec: JobClass, work: Work) -> tuple[Record, Request]:
    """Check a submission and write its folder. Slurm has not heard of it yet."""
    record, call = prepare(work, spec, cluster)
    request = describe(record, cluster.view)
    record = replace(record.planned_as(request), log=log_pattern(request, record, cluster))
    if cluster.access.on_cluster:
        request = replace(request, environment=clean_environment())
    make_log_folders(request, cluster)
    cluster.store.create(record, call, request.environment)
    return record, request


def submit(cluster: Cluster, spec: JobClass, work: Work) -> Submission:
    """Submit work, or return the job that its key already has."""
    parents = dependencies.Parents(cluster.family, spec)
    home, cluster = cluster, parents.cluster or cluster
    if cluster is not home:
        spec = dependencies.relocated(spec, cluster)
    record, request = stage(cluster, spec, work)
    if spec.key is None:
        try:
            return _send_first(cluster, record, request, parents)
        except Refused:
            cluster.files.remove(cluster.store.folder(record.token))
            raise

    for attempt in itertools.count():
        holder = _claim_key(home, cluster, record, attempt)
        if holder == (cluster, record):
            return _send_first(cluster, record, request, parents)
        try:
            existing = holder and _join(*holder, record, parents)
        except BaseException:
            cluster.files.remove(cluster.store.folder(record.token))
            raise
        if existing:
            cluster.files.remove(cluster.store.folder(record.token))
            return existing
    raise AssertionError


def send(cluster: Cluster, record: Record, request: Request, generation: int = 0) -> str:
    """Send a request until one Slurm job holds this generation, and return that job's id.

    The holder is whichever job is first named in the claim `job.G`, by us or by its own script.
    When we give up, we claim it for no job, so that a late arrival cannot run unannounced.
    """
    in_doubt, sent = False, None

    def attempt() -> str:
        nonlocal in_doubt
        if in_doubt and (arrived := _arrived(cluster, record, generation)):
            return arrived
        try:
            return cluster.backend.submit(request)
        except (MayHaveArrived, KeyboardInterrupt):
            in_doubt = True
            raise

    try:
        try:
            sent = cluster.patiently(attempt)
        except SlurmError as error:
            # A replacement needs no giving up: whichever of two jobs starts first does the work.
            holder = layout.ABANDONED if generation else _give_up(cluster, record, in_doubt)
            if holder is None or holder == layout.ABANDONED:
                raise _explained(error, request, may_run=holder is None) from None
            sent = holder
        return _settle(cluster, record, generation, sent)
    except KeyboardInterrupt as interrupt:
        holder = layout.ABANDONED if generation else sent or _give_up(cluster, record, in_doubt)
        if holder is None:
            interrupt.add_note(f"The job {request.name!r} may be queued: see `logisched list`.")
        elif holder != layout.ABANDONED:
            interrupt.add_note(f"Job {cluster.public_id(holder)} was submitted, and goes on.")
        elif in_doubt and not generation and not _withdraw(cluster, record):
            interrupt.add_note(f"The job {request.name!r} may show in the queue, but will not run.")
        raise


def _withdraw(cluster: Cluster, record: Record) -> bool:
    """Cancel an abandoned job, which would do nothing, but would wait for its nodes first."""
    with suppress(SlurmError):
        for pause in (0, 0.1, 0.4):  # our question may overtake the submission
            time.sleep(pause)
            if found := cluster.backend.find(record.token, record.requested):
                cluster.backend.cancel(found)
                return True
    return False


def _give_up(cluster: Cluster, record: Record, in_doubt: bool) -> str | None:
    """Abandon a submission, unless a job has it already. None if some job may yet run it."""
    if in_doubt and not cluster.access.shares_files:
        return None  # its script would not see our claim, so its key must stay taken
    claim = f"{cluster.store.folder(record.token)}/{layout.JOB}.0"
    try:
        return cluster.access.files.claim(claim, layout.ABANDONED)  # our patience is spent
    except (SlurmError, StorageError):
        return None if in_doubt else layout.ABANDONED


def _settle(cluster: Cluster, record: Record, generation: int, sent: str) -> str:
    """Offer a job that Slurm has accepted as the holder, and withdraw it if it is not."""
    try:
        holder = cluster.store.claim_job(record.token, generation, sent)
    except StorageError as error:  # such as a full disk
        cluster.patiently(lambda: cluster.backend.cancel([sent]))
        raise StorageError(f"Job {sent} was withdrawn, as it cannot be recorded: {error}") from None
    except SlurmError as error:  # which speaks of the connection to its folder, not of the job
        raise MayHaveArrived(f"Job {sent} was submitted, and goes on, but: {error}") from None
    if holder.partition("@")[0] == sent.partition("@")[0]:
        return sent
    with suppress(Unavailable):  # the guard stops it anyway
        cluster.patiently(lambda: cluster.backend.cancel([sent]))
    if holder == layout.ABANDONED:
        raise NeverSent("Another caller with the same key gave up on it. Submit it again.")
    with suppress(StorageError, Unavailable):  # the job's tag also leads to its folder
        cluster.store.index(holder, record.token)
    return holder


def _arrived(cluster: Cluster, record: Record, generation: int) -> str | None:
    """The job from an earlier try: one that has started, or one that waits in the queue."""
    listing = cluster.files.listings([cluster.store.folder(record.token)])[0]
    if holder := listing.get(f"{layout.JOB}.{generation}"):
        return holder if holder != layout.ABANDONED else None
    found = cluster.backend.find(record.token, record.requested)
    return next((job_id for job_id in found if job_id not in listing.values()), None)


def _explained(error: SlurmError, request: Request, *, may_run: bool) -> SlurmError:
    if may_run:
        return MayHaveArrived(f"The job {request.name!r} may or may not be queued: {error}")
    kind = NeverSent if isinstance(error, Unavailable) else type(error)
    message = f"The job {request.name!r} was not submitted: {error}"
    asked = [word for word in to_arguments(request) if word[2:].startswith(_RESOURCES)]
    return kind(
        f"{message}\nIt asked for {' '.join(asked)}" if kind is Refused and asked else message
    )


def _send_first(
    cluster: Cluster, record: Record, request: Request, parents: dependencies.Parents
) -> Submission:
    folder = cluster.store.folder(record.token)
    if parents.failed:  # it still gets an id, so that the outcome does not depend on timing
        cluster.files.claim(f"{folder}/{layout.FATE}.0", layout.NEVER)
    try:
        if parents.adopt(record.token) or parents.failed:
            request = replace(request, dependencies=parents.waiting, hold=parents.failed)
        sent = send(cluster, record, complete(request, record, cluster))
    except (InputError, Unsupported, NeverSent, StorageError):
        _give_up(cluster, record, in_doubt=False)  # which frees its key
        raise
    try:
        if parents.failed:
            cluster.patiently(lambda: cluster.backend.cancel([sent]))
        return Submission(cluster, sent, record)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(going_on([cluster.public_id(sent)]))
        raise


def _claim_key(
    home: Cluster, cluster: Cluster, record: Record, attempt: int
) -> tuple[Cluster, Record] | None:
    """Who holds this attempt at the key; None if that is over with, or cleaned away."""
    key, offer = record.spec.key or "", record.token
    offer += f"@{cluster.name}" if cluster is not home else ""
    holder = home.store.claim_key(key, attempt, offer)
    if holder == offer:
        return cluster, record
    if home.store.key_holder(key, attempt + 1):
        return None
    token, _, name = holder.partition("@")
    cluster = home.family[name] if name else home
    return (cluster, held) if (held := cluster.store.record(token)) else None


def _join(
    cluster: Cluster, held: Record, ours: Record, parents: dependencies.Parents
) -> Submission | None:
    """The job of the key's holder, or None if the key is to have a new one."""
    claim = f"{cluster.store.folder(held.token)}/{layout.JOB}.0"
    holder = cluster.files.claimed(claim)
    while not holder and time.time() < held.requested + RIVAL_PATIENCE:
        time.sleep(0.05)
        holder = cluster.files.claimed(claim)
    if holder == layout.ABANDONED:
        return None
    if held.fingerprint != ours.fingerprint and not (holder and ours.spec.retry_failed):
        raise _conflict(held, holder)
    if not holder:  # its driver died, before or after Slurm took it
        if found := cluster.patiently(lambda: _arrived(cluster, held, 0)):
            holder = cluster.store.claim_job(held.token, 0, found)
            if holder == layout.ABANDONED:
                return None
        else:
            request = describe(held, cluster.view)
            return _send_first(cluster, held, request, parents)
    if cluster.store.token_of(holder) is None:
        cluster.store.index(holder, held.token)
    submission = Submission(cluster, holder, held)
    submission.look()
    if ours.spec.retry_failed:
        cluster.patiently(lambda: ask_slurm(submission.cluster, [submission]))
        if (state := submission.status().state).final and state != State.COMPLETED:
            return None
    if held.fingerprint != ours.fingerprint:
        raise _conflict(held, holder)
    return submission


def _conflict(held: Record, job_id: str | None) -> KeyConflict:
    owner = f"job {job_id}" if job_id else "another job"
    return KeyConflict(f"The key {held.spec.key!r} belongs to {owner}, which does different work")
