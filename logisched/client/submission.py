"""One submission as last seen, in its folder and by Slurm."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable

from logisched.client import verdict
from logisched.client.cluster import Cluster
from logisched.client.record import Record
from logisched.client.status import Status
from logisched.model.errors import StorageError
from logisched.model.records import JobRecord
from logisched.model.states import FINAL_STATES, State
from logisched.model.tag import Tag
from logisched.runtime import layout
from logisched.slurm.files import Listing
from logisched.slurm.ids import JobId
from logisched.slurm.watching import NO_USER_NAMED

ACCOUNTING_LAG = 10
MAX_RELAUNCHES = 3
REVIVABLE_FOR = 86400
MOVED = "moved:"  # in job.G, before the cluster and the token under which it goes on there


class Submission:
    """A job or an array. One that logisched did not send has no record."""

    def __init__(self, cluster: Cluster, slurm_id: str, record: Record | None) -> None:
        self.id = cluster.public_id(slurm_id)
        self.cluster, self.record = cluster, record
        self.slurm_id, self.generation = slurm_id, 0
        self.listing: Listing = {}
        self.rows: dict[int | None, list[JobRecord]] = {}  # by array task
        self.listed = self.polled = 0.0  # when the folder and Slurm were last asked
        self.last_alive = record.requested if record else 0.0
        self.missing_since: float | None = None  # from the controller
        self.accounted = False  # accounting answered when it was last asked
        self._resend_from = math.inf
        self.changed = False  # since the watcher last judged it
        self.has_hint = False  # its folder suggests that Slurm has news
        self.rows_since = self.hinted = 0.0  # when Slurm's word changed, and the hint came

    @property
    def folder(self) -> str | None:
        """Its folder, as the caller reaches it."""
        return self.cluster.store.folder(self.record.token) if self.record else None

    @property
    def fate(self) -> str | None:
        """Whether its current Slurm job has got past the guard."""
        return self.listing.get(f"{layout.FATE}.{self.generation}")

    @property
    def since(self) -> float:
        """No Slurm job that is older can be this one."""
        return self.record.requested - verdict.CLOCK_SKEW if self.record else 0

    @property
    def over(self) -> bool:
        """Whether Slurm has nothing more to tell."""
        states = set(_states(self.rows))
        return bool(states) and states <= FINAL_STATES - verdict.MAY_REQUEUE

    @property
    def reports_itself(self) -> bool:
        """Whether its folder is likely to show its end, so that Slurm need not be asked soon."""
        if not (self.record and self.cluster.access.shares_files) or self.has_hint:
            return False
        return bool(self.polled) or time.time() - self.record.requested < verdict.FILE_LAG

    @property
    def revivable(self) -> bool:
        """Whether it looks like one of the last few jobs of a controller that crashed."""
        return bool(self.missing_since) and self._resend_from < math.inf and not self.fate

    @property
    def should_be_resent(self) -> bool:
        """Whether it is certain that the controller lost it, and that nobody cancelled it."""
        return self.revivable and time.time() >= self._resend_from

    def ended_at_launch(self, rows: list[JobRecord]) -> bool:
        """Whether it was cancelled as it started, before its script could claim anything."""
        if not (rows and self.record and self.cluster.access.shares_files) or self.record.array:
            return False
        return verdict.cancelled_as_it_started(rows[-1]) and not self.fate

    def failed_to_launch(self, history: list[JobRecord]) -> bool:
        """Whether slurmd did that, as when a prolog fails or a crash has recycled the job's id."""
        by_slurm = self.ended_at_launch(history) and history[-1].reason in NO_USER_NAMED.values()
        return by_slurm and self.generation < MAX_RELAUNCHES

    def go_missing(self, history: list[JobRecord]) -> None:
        """Note that the controller has no job for it, and what accounting knows."""
        now = time.time()
        self.missing_since, self._resend_from = self.missing_since or now, math.inf
        if self.failed_to_launch(history):
            self.rows, self._resend_from = {}, now
            return
        self.take_rows(history, live=False)
        waiting = all(state == State.PENDING for state in _states(self.rows)) and not self.fate
        if not (waiting and self.record and self.cluster.access.shares_files):
            return
        facts = self.cluster.facts()
        if now - self.last_alive < facts.min_job_age:  # had it been cancelled, it would still show
            self._resend_from = now
        elif facts.qos and now - self.record.waiting_since < REVIVABLE_FOR:
            self._resend_from = (self.missing_since if self.accounted else now) + ACCOUNTING_LAG

    def look(self) -> None:
        """List the folder now."""
        self.take_listing(self.cluster.files.listings([self.folder])[0] if self.folder else {})

    def take_listing(self, listing: Listing) -> None:
        """Follow any replacement that the folder shows."""
        generation = 0
        while listing.get(f"{layout.FATE}.{generation}") == layout.REPLACED:
            generation += 1
        holder = listing.get(f"{layout.JOB}.{generation}", self.slurm_id)
        if generation < self.generation or (self.listing and not listing):
            return  # another thread has seen a later listing
        if holder.startswith(MOVED):
            self._follow(*holder.removeprefix(MOVED).split(":"))
            return
        if holder.partition("@")[0] != self.slurm_id.partition("@")[0]:
            self.rebind(holder)
        if generation != self.generation and self.record:
            amended = self.cluster.store.record(self.record.token, self.slurm_id)
            self.record, self.generation = amended or self.record, generation
        news = listing.keys() - self.listing.keys()
        self.listing, self.listed = listing, time.monotonic()
        if any(map(self._needs_slurms_word, news)):
            self.has_hint, self.hinted = True, time.time()
        self.changed |= bool(news)

    def _needs_slurms_word(self, name: str) -> bool:
        """Whether this new entry means that something has ended, and the folder cannot say how."""
        proven = self.listing.get(name) == "0" and self.record and self.record.kind == "function"
        return name.startswith(layout.STOPPED) or (name.startswith(layout.EXIT) and not proven)

    def rebind(self, slurm_id: str) -> None:
        """From now on, this is the Slurm job that does the work."""
        self.rows, self.polled, self.missing_since = {}, 0.0, None
        self.slurm_id, self.last_alive, self._resend_from = slurm_id, time.time(), math.inf

    def _follow(self, name: str, token: str) -> None:
        cluster = self.cluster.family[name]
        if (record := cluster.store.record(token)) is None:
            raise StorageError(f"Job {self.id} moved to {name}, where its folder is gone")
        listing = cluster.files.listings([cluster.store.folder(token)])[0]
        self.rebind(listing[f"{layout.JOB}.0"])
        self.cluster, self.record, self.generation, self.listing = cluster, record, 0, {}
        self.take_listing(listing)
        if not self.fate and not (record.spec.begin or record.spec.planned):
            cluster.backend.release(self.slurm_id)  # in case its mover died before it could

    def owns(self, row: JobRecord) -> bool:
        """Whether a row with our id is ours, since Slurm recycles ids."""
        if self.record is None:
            return True
        if tag := Tag.parse(row.comment):
            return tag.token == self.record.token
        if (row.submit and row.submit < self.since) or row.name not in ("", self.record.name):
            return False
        if not row.state.final or self.fate:
            return True
        return self.cluster.store.token_of(self.slurm_id) in (None, self.record.token)

    def take_rows(self, rows: Iterable[JobRecord], *, live: bool) -> None:
        """Note Slurm's answer: the controller's if `live`, or else accounting's."""
        attempts: dict[tuple[int | None, str], list[JobRecord]] = defaultdict(list)
        for row in rows:
            tasks: list[int | None] = [*JobId.parse(row.id).task_numbers]
            for task in tasks or [None]:
                attempts[task, "" if tasks else row.id].append(row)
        latest: dict[int | None, list[JobRecord]] = defaultdict(list)
        for (task, _), (*earlier, last) in attempts.items():
            latest[task].append(last._replace(restarts=len(earlier)) if earlier else last)
        if live:
            self.last_alive, self.missing_since = time.time(), None
        # An ended task stays ended when the controller forgets it before its siblings.
        merged = {
            task: rows for task, rows in self.rows.items() if all(row.state.final for row in rows)
        }
        merged |= latest
        if _states(merged) != _states(self.rows):
            self.rows_since = time.time()
        self.rows, self.changed = merged, True

    def status(self, task: int | None = None, item: int | None = None) -> Status:
        """How the whole, one array task or one item of a map stands."""
        return verdict.judge(self, task, item)


def _states(rows: dict[int | None, list[JobRecord]]) -> list[State]:
    return [row.state for each in rows.values() for row in each]
