"""Reads a cluster into its history and reports on it. A failed read is told, never papered over."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import polars as pl

from logisched.model.cluster import Node, Topology
from logisched.model.errors import (
    ConfigError,
    LogischedError,
    SlurmError,
    StorageError,
    Unsupported,
)
from logisched.model.records import JobRecord
from logisched.model.site import Site
from logisched.model.states import State
from logisched.monitor.attempts import to_frame, without
from logisched.monitor.history import History, Totals
from logisched.monitor.report import Report, analyze
from logisched.slurm.connect import Access
from logisched.slurm.privacy import hides_jobs

T = TypeVar("T")

SOURCES = ("queue", "nodes", "accounting")
_SETTLE = 600.0  # how late the controller may deliver a record, once slurmdbd is back
_OVERLAP = 60.0
_CHUNK = 6 * 3600.0  # of accounting in one call, so that catching up takes little memory
_NO_ACCOUNTING = "Accounting has given no records. Only jobs seen in the queue are counted."


@dataclass(frozen=True)
class Reading:
    """The outcome of one refresh."""

    report: Report | None = None
    """None if the queue could not be read."""
    totals: Totals = field(default_factory=dict)
    errors: dict[str, LogischedError] = field(default_factory=dict)
    read_at: dict[str, float] = field(default_factory=dict)
    """When each source last answered."""
    skipped_rows: int = 0


class _Queue(NamedTuple):
    """What is kept of the queue's records, which are large."""

    pending: pl.DataFrame
    lone_users_cpus: float
    """What the jobs hold, or held lately, if they are all one user's. Else infinite."""


class Monitor:
    """Keeps up with one cluster. Each `refresh` reads its queue, nodes and accounting."""

    def __init__(
        self,
        access: Access,
        site: Site,
        history: History | None = None,
        *,
        window: float | None = None,
        max_groups: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._backend, self._shell, self._site = access.backend, access.shell, site
        self._history = history or History(site)
        self._window = window or site.monitor.window.total_seconds()
        self._retention = max(self._window, site.monitor.retention.total_seconds())
        self._max_groups, self._clock = max_groups, clock
        self._read_at: dict[str, float] = {}
        self._topology, self._private = Topology(), False
        self._topology_at = self._privacy_at = float("-inf")
        self._accounting_up_since: float | None = None
        self._swept_at = 0.0
        self._skipped_rows = 0

    def refresh(self) -> Reading:
        """Read Slurm and compute the report."""
        errors: dict[str, LogischedError] = {}

        def read(source: str, call: Callable[[], T]) -> T | None:
            try:
                answer = call()
            except (SlurmError, ConfigError, StorageError, Unsupported) as error:
                errors[source] = error
                return None
            self._read_at[source] = self._clock()
            return answer

        self._skipped_rows = 0
        with ThreadPoolExecutor(2) as pool:
            reading_queue = pool.submit(read, "queue", self._read_queue)
            reading_nodes = pool.submit(read, "nodes", self._read_nodes)
            read("accounting", lambda: self._catch_up(after=reading_queue))
            queue, nodes = reading_queue.result(), reading_nodes.result() or []
        if "accounting" in errors:
            self._accounting_up_since = None
        notes = [
            f"No fresh data from Slurm's {source}: {error}" for source, error in errors.items()
        ]
        report = None if queue is None else self._report(queue, nodes, notes)
        return Reading(
            report, self._history.totals(), errors, dict(self._read_at), self._skipped_rows
        )

    def report(self) -> Report:
        """Refresh, and raise the error if there is nothing to report."""
        reading = self.refresh()
        if reading.report is None:
            raise reading.errors["queue"]
        return reading.report

    def _report(self, queue: _Queue, nodes: list[Node], notes: list[str]) -> Report:
        # Not the present: if accounting was slow, jobs that have since started would seem starved.
        now = self._read_at["queue"]
        known = self._history.attempts(now - self._window)
        complete_since = None
        if not self._history.mark("accounted"):
            first_end = known.select(pl.col("end").min()).item()
            complete_since = min(first_end or now, now - _OVERLAP)
            if first_end:
                notes.append(_NO_ACCOUNTING)
        if self._skipped_rows:
            notes.append(f"Rows of Slurm's output that could not be read: {self._skipped_rows}.")
        return analyze(
            # Accounting may have been read a moment later, and know that a pending job has run.
            pl.concat([known, without(queue.pending, known)]),
            self._site,
            since=now - self._window,
            until=now,
            nodes=nodes,
            topology=self._topology,
            complete_since=complete_since,
            sees_all_jobs=not (self._private if self._shell else self._seems_private(queue, nodes)),
            max_groups=self._max_groups,
            notes=notes,
        )

    def _read_queue(self) -> _Queue:
        if self._clock() - self._privacy_at > _SETTLE:  # these seldom change
            self._private = bool(self._shell and hides_jobs(self._shell))
            self._privacy_at = self._clock()
        queue = self._noting_skipped(self._backend.queue(ended=True))
        self._history.record_queue(queue, self._clock())
        pending = to_frame(record for record in queue if record.state is State.PENDING)
        return _Queue(pending, 0 if self._shell else self._lone_users_cpus(queue))

    def _read_nodes(self) -> list[Node]:
        if self._clock() - self._topology_at > _SETTLE:
            with suppress(Unsupported):  # then there are no figures on fragmentation
                self._topology = self._backend.topology()
            self._topology_at = self._clock()
        return self._backend.nodes()

    def _seems_private(self, queue: _Queue, nodes: list[Node]) -> bool:
        """Where the config cannot be read: the nodes are busier than the visible jobs explain."""
        allocated = sum(node.cpus_allocated for node in nodes)
        if not self._private and queue.lone_users_cpus < allocated:
            with suppress(LogischedError):  # a job may have started between the reads, so ask again
                self._private = self._lone_users_cpus(self._backend.queue(ended=True)) < allocated
        return self._private

    def _lone_users_cpus(self, jobs: list[JobRecord]) -> float:
        if len({job.user for job in jobs}) > 1:
            return float("inf")
        recent = self._clock() - _OVERLAP
        return sum(job.cpus or 0 for job in jobs if job.start and (job.end or recent) >= recent)

    def _catch_up(self, after: Future[Any]) -> None:
        """Read accounting from where it was left.

        After an outage the controller delivers old records late. So the unsettled span is swept
        again, at growing intervals, until accounting has answered for `_SETTLE` without a break.
        """
        now, history = self._clock(), self._history
        if now - self._window < (begins := history.mark("begins") or now):
            begins = now - self._window  # a first run, or a longer window
            history.set_marks(begins=begins, read=begins)
        read = min(history.mark("read") or now, now)  # the clock may have been set back
        settled = history.mark("settled") or now - _SETTLE
        up_since = self._accounting_up_since or now
        sweep = now - self._swept_at >= min(self._swept_at - up_since, _SETTLE)
        since = max(min(read, settled) if sweep else read, now - self._retention) - _OVERLAP
        while since < now:
            until = min(since + _CHUNK, now)
            records = self._noting_skipped(self._backend.accounting(since, until + 1))
            after.result()  # the queue's tags go in first
            history.record_accounting(r for r in records if (r.end or 0) >= now - self._retention)
            accounted = {"accounted": until} if records else {}
            history.set_marks(read=max(read, until), settled=settled, **accounted)
            since = until
        self._accounting_up_since = up_since
        if sweep:
            self._swept_at = now
            history.set_marks(begins=max(begins, now - self._retention))
            history.forget(now - self._retention)
            if now - up_since >= _SETTLE:
                history.set_marks(settled=now - _SETTLE)

    def _noting_skipped(self, records: list[JobRecord]) -> list[JobRecord]:
        self._skipped_rows += getattr(records, "skipped", 0)
        return records
