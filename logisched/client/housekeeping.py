"""Listing a user's submissions, and removing old ones."""

import time

from logisched.client import lookup
from logisched.client.cluster import Cluster
from logisched.client.polling import ask_slurm, by_cluster
from logisched.client.record import token_age
from logisched.client.submission import Submission
from logisched.model.tag import Tag
from logisched.slurm.ids import JobId


def submissions(cluster: Cluster, tokens: list[str]) -> dict[str, Submission]:
    """By token, those that have reached Slurm, with its latest word on each."""
    found = lookup.by_tokens(cluster, tokens)
    for place, group in by_cluster(found.values()).items():
        ask_slurm(place, group)
    return found


def recent(cluster: Cluster, age: float) -> list[Submission]:
    """Those of the last `age` seconds, and older ones that are still queued."""
    queued = _queued(cluster)
    tokens = [
        token for token in cluster.store.tokens() if token in queued or token_age(token) < age
    ]
    found = submissions(cluster, tokens)
    for token in queued.keys() & set(tokens) - found.keys():  # its driver died in mid-submit
        found[token] = lookup.by_id(cluster.family, cluster.public_id(queued[token]))[0]
    return list(found.values())


def clean(cluster: Cluster, age: float) -> int:
    """Remove the folders of jobs that ended at least `age` seconds ago, and count them."""
    store = cluster.store
    old = [token for token in store.tokens() if token_age(token) > age]
    found, queued, ended = submissions(cluster, old), _queued(cluster), []
    for token in old:
        if submission := found.get(token):
            status = submission.status()
            is_over = status.state.final and time.time() - (status.ended or 0) >= age
        else:  # never sent, unless its driver has just done so, or died doing it
            is_over = token_age(token) > 3600 and token not in queued
        if is_over:
            ended.append(store.folder(token))
    cluster.files.remove(*ended)
    records = (record for _, record in store.survey(store.tokens()) if record)
    store.prune({blob for record in records for blob in record.blobs})
    if forget := getattr(cluster.backend, "forget", None):  # the local backend's spool
        forget(age)
    return len(ended)


def _queued(cluster: Cluster) -> dict[str, str]:
    """The ids of the caller's pending and running jobs, by token."""
    tags = ((Tag.parse(row.comment), row.id) for row in cluster.backend.own_queue())
    return {tag.token: JobId.parse(job_id).plain for tag, job_id in tags if tag}
