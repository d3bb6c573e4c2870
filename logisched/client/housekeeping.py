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
    listings = cluster.files.listings([cluster.store.folder(token) for token in tokens])
    found = {
        token: submission
        for token, listing in zip(tokens, listings, strict=True)
        if (submission := lookup.by_token(cluster, token, listing))
    }
    for place, group in by_cluster(found.values()).items():
        ask_slurm(place, group)
    return found


def recent(cluster: Cluster, age: float) -> list[Submission]:
    """Those of the last `age` seconds, and older ones that are still queued."""
    queued = {
        tag.token: JobId.parse(row.id).plain
        for row in cluster.backend.queue()
        if (tag := Tag.parse(row.comment))
    }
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
    found, removed = submissions(cluster, old), 0
    for token in old:
        if submission := found.get(token):
            status = submission.status()
            ended = status.state.final and time.time() - (status.ended or 0) >= age
        else:  # never sent, unless its driver has just done so, or died doing it
            ended = token_age(token) > 3600 and not cluster.backend.find(token, 0)
        if ended:
            cluster.files.remove(store.folder(token))
            removed += 1
    records = filter(None, map(store.record, store.tokens()))
    store.prune({blob for record in records for blob in record.blobs})
    return removed
