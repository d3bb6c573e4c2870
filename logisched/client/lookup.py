"""Finding submissions again, from any process."""

from logisched.client.cluster import Cluster, Clusters
from logisched.client.polling import ask_slurm
from logisched.client.submission import Submission
from logisched.model.errors import InputError, UnknownJob
from logisched.model.tag import Tag
from logisched.runtime import layout
from logisched.slurm.files import Listing
from logisched.slurm.ids import JobId


def by_id(clusters: Clusters, job_id: str) -> tuple[Submission, int | None]:
    """The submission behind an id, and the array task that the id names, if any."""
    parsed = JobId.parse(job_id)
    if "[" in job_id:
        raise InputError(
            f"{job_id} names several tasks. Give the whole array, or one task at a time."
        )
    task = parsed.tasks[0].start if parsed.tasks else None
    cluster, slurm_id = clusters.locate(parsed.plain)
    token = cluster.store.token_of(slurm_id)
    if token and (submission := by_token(cluster, token)):
        if task is not None and submission.record and task not in submission.record.task_numbers:
            raise UnknownJob(f"Job {submission.id} has no task {task}")
        return submission, task

    stranger = Submission(cluster, slurm_id, None)
    cluster.patiently(lambda: ask_slurm(cluster, [stranger]))
    rows = [row for rows in stranger.rows.values() for row in rows]
    if not rows or (task is not None and task not in stranger.rows):
        if task is None and (alias := _task_behind(cluster, slurm_id)):
            return by_id(clusters, cluster.public_id(alias))
        raise UnknownJob(f"There is no job {job_id}, or Slurm has forgotten it")
    tag = Tag.parse(rows[0].comment)  # its driver may have died before it could note the id
    if tag and (record := cluster.store.record(tag.token)):
        cluster.files.claim(f"{cluster.store.folder(tag.token)}/{layout.JOB}.0", slurm_id)
        return by_token(cluster, record.token) or stranger, task
    return stranger, task


def by_token(cluster: Cluster, token: str, listing: Listing | None = None) -> Submission | None:
    """A submission, if it has a folder and has reached Slurm."""
    if listing is None:
        listing = cluster.files.listings([cluster.store.folder(token)])[0]
    first = listing.get(f"{layout.JOB}.0", layout.ABANDONED)
    if first == layout.ABANDONED or not (record := cluster.store.record(token)):
        return None
    submission = Submission(cluster, first, record)
    submission.take_listing(listing)
    return submission


def _task_behind(cluster: Cluster, raw_id: str) -> str | None:
    """Each array task and component also has a number of its own."""
    rows = cluster.backend.jobs([raw_id]) or cluster.backend.history([raw_id], 0)
    return rows[-1].id if len({row.id for row in rows}) == 1 and rows[-1].id != raw_id else None
