"""Bringing many submissions up to date in a few calls."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from logisched.client.cluster import Cluster
from logisched.client.submission import ACCOUNTING_LAG, Submission
from logisched.model.errors import Refused, Unavailable
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.runtime import layout
from logisched.slurm.ids import JobId


def by_cluster(submissions: Iterable[Submission]) -> dict[Cluster, list[Submission]]:
    """Submissions under the cluster that they are on now."""
    groups = defaultdict(list)
    for submission in submissions:
        groups[submission.cluster].append(submission)
    return groups


def list_folders(cluster: Cluster, submissions: list[Submission]) -> None:
    """Read the folders, in one round trip."""
    ours = [(each, folder) for each in submissions if (folder := each.folder)]
    listings = cluster.access.files.listings([folder for _, folder in ours])
    for (each, folder), listing in zip(ours, listings, strict=True):
        if each.folder == folder:  # it has not moved meanwhile
            each.take_listing(listing)


def ask_slurm(cluster: Cluster, submissions: list[Submission]) -> None:
    """Ask the controller, and accounting about what the controller cannot tell."""
    asked = {each: each.slurm_id for each in submissions}
    live = _by_id(cluster.backend.jobs(set(asked.values())))
    for each, slurm_id in asked.items() if len(asked) > 1 else ():
        if not (each.record or each.missing_since or slurm_id in live):  # it may be another user's
            live |= _by_id(cluster.backend.jobs([slurm_id]))
    # Folders come second: a job that shows as cancelled because it was replaced says so by now.
    list_folders(cluster, submissions)
    current = [
        each for each in submissions if asked[each] == each.slurm_id and each.cluster is cluster
    ]
    forgotten = []
    for each in current:
        rows = list(filter(each.owns, live.get(each.slurm_id, ())))
        if rows and _lacks_no_task(each, rows) and not each.ended_at_launch(rows):
            each.take_rows(rows, live=True)
        else:
            forgotten.append((each, rows))
    if forgotten:
        _ask_accounting(cluster, forgotten)
    _settle_duplicates(cluster, current, live)
    for each in current:
        each.polled = time.monotonic()


def _lacks_no_task(submission: Submission, rows: list[JobRecord]) -> bool:
    """Whether the controller, with what we saw before, accounts for every task of an array."""
    tasks = {task for row in rows for task in JobId.parse(row.id).task_numbers}
    expected = set(submission.record.task_numbers if submission.record else submission.rows)
    ended = {task for task, seen in submission.rows.items() if seen[0].state.final}
    return not tasks or (bool(expected) and expected <= tasks | ended)


def _ask_accounting(cluster: Cluster, forgotten: list[tuple[Submission, list[JobRecord]]]) -> None:
    history: dict[str, list[JobRecord]] | None = {}
    try:
        with suppress(Refused):  # a site may keep accounting from its users
            since = min(each.since for each, _ in forgotten)
            history = _by_id(
                cluster.backend.history({each.slurm_id for each, _ in forgotten}, since)
            )
    except Unavailable:
        history = None
    for each, live in forgotten:
        each.accounted = history is not None
        past = list(filter(each.owns, (history or {}).get(each.slurm_id, ())))
        if not live or each.failed_to_launch(past):
            each.go_missing(past)
            continue
        past = [row for row in past if row.state.final]
        lately = time.time() - (live[-1].end or 0) < 3 * ACCOUNTING_LAG
        if each.ended_at_launch(live) and not past and lately and cluster.facts().qos:
            live = [live[-1]._replace(state=State.COMPLETING)]  # until accounting says who did it
        each.take_rows(past, live=False)
        each.take_rows(live, live=True)


def _settle_duplicates(
    cluster: Cluster, submissions: list[Submission], live: dict[str, list[JobRecord]]
) -> None:
    """Deal with a job that the controller accepted after we had sent it again."""
    ours = {each.record.token: each for each in submissions if each.record}
    if not cluster.access.shares_files:  # we cannot see which one the guard let through
        for token, each in ours.items():
            if each.status().exit_code == layout.NOT_THE_ONE:
                twins = set(cluster.backend.find(token, each.since)) - {each.slurm_id}
                for row in cluster.backend.jobs(twins) if twins else ():
                    if JobId.parse(row.id).plain in twins and row.exit_code != layout.NOT_THE_ONE:
                        each.rebind(JobId.parse(row.id).plain)
        return
    strays = []
    for job_id, (row, *_) in live.items():
        tag = Tag.parse(row.comment)
        owner = ours.get(tag.token) if tag and row.state == State.PENDING else None
        # A replacement has a later id, and may not be in the folder yet.
        if owner and job_id.isdecimal() and int(job_id) < int(JobId.parse(owner.slurm_id).number):
            strays.append(job_id)
    if strays:
        cluster.backend.cancel(strays, only_pending=True)


def _by_id(rows: list[JobRecord]) -> dict[str, list[JobRecord]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.id if row.id.isdecimal() else JobId.parse(row.id).plain].append(row)
    return groups
