"""The jobs that a job waits for, and the jobs that wait for it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from logisched.client import lookup
from logisched.client.cluster import Cluster, Clusters
from logisched.client.polling import ask_slurm, by_cluster
from logisched.client.record import token_age
from logisched.client.submission import MOVED, Submission
from logisched.model.classes import JobClass
from logisched.model.errors import InputError, NeverSent
from logisched.model.site import Site
from logisched.model.states import State
from logisched.runtime import layout
from logisched.slurm.ids import with_task

CHILD_PATIENCE = 150  # seconds for which a child may still be on its way to Slurm
_KINDS = {"after": "afterok", "after_failure": "afternotok", "after_any": "afterany"}


class Parents:
    """A job's dependencies as they stand now.

    Those that have ended are settled here, because Slurm takes a forgotten job for a success.
    """

    def __init__(self, clusters: Clusters, spec: JobClass) -> None:
        self.failed = False  # one has ended the wrong way
        self._unfinished: list[tuple[str, Submission, int | None]] = []
        self._successors: dict[Submission, str] = {}
        found = [
            (kind, parent, task)
            for field, kind in _KINDS.items()
            if getattr(spec, field)
            for parent, task in _look_up(clusters, getattr(spec, field), kind)
        ]
        for cluster, group in by_cluster({parent for _, parent, _ in found}).items():
            cluster.patiently(partial(ask_slurm, cluster, group))
        for kind, parent, task in found:
            state = parent.status(task).state
            if not state.final:
                self._unfinished.append((kind, parent, task))
            elif kind != "afterany" and (state == State.COMPLETED) != (kind == "afterok"):
                self.failed = True
        places = {parent.cluster for _, parent, _ in self._unfinished}
        if len(places) > 1:
            raise InputError("A job cannot wait for unfinished jobs on several clusters")
        self.cluster = places.pop() if places else None  # where the job must run

    @property
    def waiting(self) -> dict[str, tuple[str, ...]]:
        """What is left for Slurm to wait for."""
        ids = defaultdict(list)
        for kind, parent, task in () if self.failed else self._unfinished:
            ids[kind].append(with_task(self._successors.get(parent, parent.slurm_id), task))
        return {kind: tuple(each) for kind, each in ids.items()}

    def adopt(self, token: str) -> bool:
        """Name a child in each unfinished parent's folder, and say whether there are any.

        A mover names its new job and then looks for children; we do the reverse, so one of us
        sees the other.
        """
        for parent in {parent for _, parent, _ in self._unfinished if parent.folder}:
            parent.cluster.files.claim(f"{parent.folder}/{layout.CHILD}.{token}", token)
            parent.look()
            successor = parent.listing.get(f"{layout.JOB}.{parent.generation + 1}", "")
            if parent.cluster is not self.cluster or (
                successor.startswith(MOVED) and not parent.fate
            ):
                raise NeverSent(f"Job {parent.id} has just moved to another cluster. Submit again.")
            if successor and not parent.fate:
                self._successors[parent] = successor
        return bool(self._unfinished)


def _look_up(clusters: Clusters, job_ids: Sequence[str], kind: str) -> Iterator[lookup.Found]:
    """An array stands for its tasks if all of them are named."""
    named = defaultdict(list)
    for parent, task in lookup.by_ids(clusters, job_ids):
        named[parent].append(task)
    for parent, tasks in named.items():
        # For afternotok, Slurm takes one failed task for a failed array.
        whole = kind != "afternotok" and parent.record and {*parent.record.task_numbers} == {*tasks}
        yield from ((parent, task) for task in ([None] if whole else tasks))


def children(parent: Submission) -> list[Submission]:
    """The submissions that depend on this one. It waits for any that is just being sent."""
    cluster, found = parent.cluster, []
    parent.look()
    for token in (token for name, token in parent.listing.items() if name.startswith(layout.CHILD)):
        folder = cluster.store.folder(token)
        while token_age(token) < CHILD_PATIENCE:
            [listing] = cluster.files.listings([folder])
            if not listing or f"{layout.JOB}.0" in listing:
                break
            time.sleep(0.1)
        found.append(lookup.by_token(cluster, token))
    return list(filter(None, found))


def repoint(parent: Submission, new_id: str) -> None:
    """Make a job's dependants wait for another Slurm job in its place."""
    cluster, old = parent.cluster, parent.slurm_id
    for child in children(parent):
        if child.record and not child.fate:
            waiting = Parents(cluster.family, child.record.spec).waiting
            swapped = {
                kind: tuple(
                    new_id + each[len(old) :] if each.split("_")[0] == old else each for each in ids
                )
                for kind, ids in waiting.items()
            }
            if swapped:
                cluster.patiently(partial(cluster.backend.depend, child.slurm_id, swapped))


def relocated(spec: JobClass, cluster: Cluster) -> JobClass:
    """A class with the settings that another cluster has for it."""
    table = cluster.connection.classes.get(spec.label, {})
    theirs = Site(classes={spec.label: table}).job_class(spec.label) if table else spec
    changes = {name: getattr(theirs, name) for name in table if name not in spec.model_fields_set}
    moved = spec.model_copy()
    vars(moved).update(changes | ({"gpu_partition": None} if "partition" in changes else {}))
    if not cluster.access.on_cluster and "workdir" not in spec.model_fields_set:
        vars(moved)["workdir"] = cluster.workdir(changes.get("workdir"))
    return moved
