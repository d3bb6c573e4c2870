"""Finding submissions again, from any process."""

from collections import defaultdict
from collections.abc import Sequence

from logisched.client.cluster import Cluster, Clusters
from logisched.client.polling import ask_slurm
from logisched.client.submission import Submission
from logisched.model.errors import InputError, UnknownJob
from logisched.model.tag import Tag
from logisched.runtime import layout
from logisched.slurm.ids import JobId

_NO_JOB = 2**32 - 2

Found = tuple[Submission, int | None]
"""A submission, and the array task that the id names, if any."""


def by_id(clusters: Clusters, job_id: str) -> Found:
    """The submission behind an id."""
    return by_ids(clusters, [job_id])[0]


def by_ids(clusters: Clusters, job_ids: Sequence[str]) -> list[Found]:
    """The submission behind each id. Those that have folders cost two round trips in all."""
    places = [clusters.locate(JobId.parse(job_id).plain) for job_id in job_ids]
    slurm_ids = defaultdict(list)
    for cluster, slurm_id in places:
        slurm_ids[cluster].append(slurm_id)
    indexed: dict[tuple[Cluster, str], Submission | None] = {}
    for cluster, ids in slurm_ids.items():
        tokens = cluster.store.tokens_of(ids)
        found = by_tokens(cluster, [token for token in tokens if token])
        indexed |= {(cluster, id_): found.get(t or "") for id_, t in zip(ids, tokens, strict=True)}
    return [
        _with_task(job_id, submission) if (submission := indexed[place]) else _ask(job_id, *place)
        for job_id, place in zip(job_ids, places, strict=True)
    ]


def by_token(cluster: Cluster, token: str) -> Submission | None:
    """A submission, if it has a folder and has reached Slurm."""
    return by_tokens(cluster, [token]).get(token)


def by_tokens(cluster: Cluster, tokens: Sequence[str]) -> dict[str, Submission]:
    """By token, those that have a folder and have reached Slurm."""
    found, tokens = {}, list(dict.fromkeys(tokens))
    for token, (listing, record) in zip(tokens, cluster.store.survey(tokens), strict=True):
        first = listing.get(f"{layout.JOB}.0", layout.ABANDONED)
        if record and first != layout.ABANDONED:
            found[token] = Submission(cluster, first, record)
            found[token].take_listing(listing)
    return found


def _with_task(job_id: str, submission: Submission) -> Found:
    task = _task(job_id)
    if task is not None and submission.record and task not in submission.record.task_numbers:
        raise UnknownJob(f"Job {submission.id} has no task {task}")
    return submission, task


def _task(job_id: str) -> int | None:
    if "[" in job_id:
        raise InputError(
            f"{job_id} names several tasks. Give the whole array, or one task at a time."
        )
    tasks = JobId.parse(job_id).tasks
    return tasks[0].start if tasks else None


def _ask(job_id: str, cluster: Cluster, slurm_id: str) -> Found:
    """A job that the index does not have."""
    task, stranger = _task(job_id), Submission(cluster, slurm_id, None)
    if not 0 < int(JobId.parse(slurm_id).number[:11]) < _NO_JOB:  # sacct would show other jobs
        raise UnknownJob(f"There is no job {job_id}")
    cluster.patiently(lambda: ask_slurm(cluster, [stranger]))
    rows = [row for rows in stranger.rows.values() for row in rows]
    if not rows or (task is not None and task not in stranger.rows):
        if task is None and (alias := cluster.patiently(lambda: _task_behind(cluster, slurm_id))):
            return by_id(cluster.family, cluster.public_id(alias))
        raise UnknownJob(f"There is no job {job_id}, or Slurm has forgotten it")
    tag = Tag.parse(rows[0].comment)  # its driver may have died before it could note the id
    if tag and cluster.store.record(tag.token):
        cluster.store.claim_job(tag.token, 0, slurm_id)
        return by_token(cluster, tag.token) or stranger, task
    return stranger, task


def _task_behind(cluster: Cluster, raw_id: str) -> str | None:
    """Each array task and component also has a number of its own."""
    rows = cluster.backend.jobs([raw_id]) or cluster.backend.history([raw_id], 0)
    return rows[-1].id if len({row.id for row in rows}) == 1 and rows[-1].id != raw_id else None
