"""The attempts seen so far, in SQLite, and the counters that must survive a restart.

An attempt is known by its id and submit time, which Slurm resets at each requeue. It is counted
in the transaction that first stores it, so a kill can neither lose it nor count it twice.
"""

import re
import sqlite3
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

import polars as pl

from logisched.model.errors import ConfigError, StorageError
from logisched.model.records import JobRecord
from logisched.model.site import Site
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.monitor.attempts import OVER, SCHEMA, describe, fold_rare, to_frame, without
from logisched.monitor.figures import WAIT_BUCKETS, queue_wait

VERSION = 1
_APPLICATION_ID = 0x4C534D48
_FIELDS = tuple(SCHEMA)
_COLUMNS = ", ".join(f'"{field}"' for field in _FIELDS)
_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS attempts (
        revision INTEGER PRIMARY KEY AUTOINCREMENT, {_COLUMNS}, UNIQUE (id, submit)
    );
    CREATE INDEX IF NOT EXISTS attempts_by_end ON attempts ("end");
    CREATE TABLE IF NOT EXISTS totals (
        name, job_class, label, value, UNIQUE (name, job_class, label)
    );
    CREATE TABLE IF NOT EXISTS marks (name PRIMARY KEY, time);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_INSERT = f"REPLACE INTO attempts ({_COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})"
_KNOWN = """SELECT state, start, "end", comment, gpus, gpu_type, count FROM attempts
    WHERE id = ? AND submit = ?"""
_RESIZED = """SELECT "end" FROM attempts
    WHERE id = ? AND submit = ? AND state = 'RESIZING' AND "end" > submit"""
_BEFORE_RESIZE = """SELECT count(*) FROM attempts
    WHERE id = ? AND "end" = ? AND state = 'RESIZING' AND "end" > submit"""
_AS_LOST = _COLUMNS.replace('"state"', f"'{State.LOST}'").replace('"end"', "max(start, ?)")
_LOSE = (
    f"REPLACE INTO attempts ({_COLUMNS}) SELECT {_AS_LOST} FROM attempts WHERE id=? AND submit=?"
)
_MARK = "REPLACE INTO marks VALUES (?, ?)"
_ADD = """INSERT INTO totals VALUES (?, ?, ?, ?)
    ON CONFLICT (name, job_class, label) DO UPDATE SET value = value + excluded.value"""

Totals = dict[tuple[str, str, str], float]
"""By name, class and label: `waits` per bucket's index, `wait_seconds`, and `ended` per state."""


def history_path(site: Site, cluster: str | None = None) -> Path:
    """Where the exporter keeps a cluster's history."""
    pattern = str(site.monitor.history or "~/.local/state/logisched-monitor/{cluster}.sqlite")
    if "{cluster}" not in pattern and site.has_several_clusters:
        raise ConfigError("Put {cluster} in monitor.history, or the clusters' jobs would be mixed")
    return Path(pattern.replace("{cluster}", site.cluster_name(cluster))).expanduser()


class History:
    """One cluster's history. With no path it is kept in memory."""

    def __init__(self, site: Site, path: Path | None = None) -> None:
        self._site, self._path = site, path
        self._lock = threading.RLock()
        self._recent, self._revision = to_frame([]), 0
        with self._guarded():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._db = sqlite3.connect(path or ":memory:", timeout=30, check_same_thread=False)
            stamp = self._value("PRAGMA application_id"), self._value("PRAGMA user_version")
            if not self._value("SELECT count(*) FROM sqlite_master"):
                self._db.executescript(_TABLES)
            elif stamp != (_APPLICATION_ID, VERSION):
                self._db.close()
                raise StorageError(f"{path} is not a logisched history of version {VERSION}")

    def record_accounting(self, records: Iterable[JobRecord]) -> None:
        """Store ended attempts. Accounting has the last word on them."""
        with self._transaction():
            self._store((r for r in records if r.state in OVER and r.end), final=True)

    def record_queue(self, records: Iterable[JobRecord], now: float) -> None:
        """Store what started or ended. What vanished is lost, until accounting tells its end."""
        with self._transaction():
            running = set(self._db.execute('SELECT id, submit FROM attempts WHERE "end" IS NULL'))
            ran = (
                record if (record.id, record.submit) in running else self._since_resize(record)
                for record in records
                if record.start or record.end
            )
            seen = {(r.id, r.submit): r for r in ran}
            self._store((r for key, r in seen.items() if r.end or key not in running), final=False)
            last_seen = self.mark("queue") or now
            self._db.executemany(_LOSE, ((last_seen, *key) for key in running - seen.keys()))
            self._db.execute(_MARK, ("queue", now))

    def attempts(self, since: float) -> pl.DataFrame:
        """Those that are running or ended since then. `since` may only move forward."""
        # After the first call only what changed is read, by the table's own order.
        index = "NOT INDEXED" if self._revision else "INDEXED BY attempts_by_end"
        with self._transaction():
            rows = self._db.execute(
                f"SELECT {_COLUMNS} FROM attempts {index} "
                'WHERE revision > ? AND ("end" >= ? OR "end" IS NULL)',
                (self._revision, since),
            )
            parts = [to_frame(part, _FIELDS) for part in iter(lambda: rows.fetchmany(5000), [])]
            self._revision = int(self._value("SELECT max(revision) FROM attempts") or 0)
        # One step at a time, so that there are never more than two copies of the window.
        self._recent = self._recent.filter(pl.col("end").fill_null(since) >= since)
        if parts:
            changed = pl.concat(parts)
            self._recent = without(self._recent, changed)
            self._recent = pl.concat([self._recent, changed], rechunk=True)
        return self._recent

    def totals(self) -> Totals:
        """The counters. They only ever grow, whatever the retention."""
        with self._guarded():
            rows = self._db.execute("SELECT * FROM totals ORDER BY name, job_class, label")
            return {(name, job_class, label): value for name, job_class, label, value in rows}

    def mark(self, name: str) -> float | None:
        """A time that `set_marks` stored."""
        with self._guarded():
            return self._value("SELECT max(time) FROM marks WHERE name = ?", name)

    def set_marks(self, **times: float) -> None:
        """Remember how far the reading has come."""
        with self._transaction():
            self._db.executemany(_MARK, times.items())

    def forget(self, before: float) -> None:
        """Drop the attempts that ended before a time. If read again, they are not counted again."""
        with self._transaction():
            self._db.execute(_MARK, ("forgotten", max(before, self.mark("forgotten") or 0)))
            self._db.execute('DELETE FROM attempts WHERE "end" < ?', (before,))

    def close(self) -> None:
        """Let go of the file."""
        self._db.close()

    def _since_resize(self, record: JobRecord) -> JobRecord:
        """Accounting begins a new attempt when a job shrinks, but the queue keeps the old times."""
        while resized := self._db.execute(_RESIZED, (record.id, record.submit)).fetchone():
            record = record._replace(submit=resized[0], eligible=resized[0], start=resized[0])
        return record

    def _only_shrank(self, record: JobRecord) -> bool:
        at_once = record.start == record.submit
        return at_once and bool(self._value(_BEFORE_RESIZE, record.id, record.submit))

    def _store(self, records: Iterable[JobRecord], final: bool) -> None:
        started, ended, row_of = [], [], attrgetter(*_FIELDS)
        forgotten = self.mark("forgotten") or 0
        for record in records:
            # A cancelled array is `12` to the queue, and `12_[0-9]` to accounting.
            job_id = re.sub(r"_\[.*\]", "", record.id) if "[" in record.id else record.id
            known = self._db.execute(_KNOWN, (job_id, record.submit or 0)).fetchone()
            state, start, end, tag, gpus, gpu_type, count = known or (None,) * 7
            end_known = end is not None and state != State.LOST
            if end_known and not final:
                continue
            # Many sites leave comments and GPUs out of accounting, where the queue showed them.
            record = record._replace(
                id=job_id,
                submit=record.submit or 0,
                comment=str(Tag.parse(record.comment) or tag or ""),  # and none of the user's text
                gpus=record.gpus or gpus or record.gpus,
                gpu_type=record.gpu_type or gpu_type or "",
            )
            self._db.execute(_INSERT, row_of(record))
            if record.end and record.end < forgotten:
                continue
            if record.start and start is None and not self._only_shrank(record):
                started.append(record)
            if record.end and not end_known:
                ended.append(record)
            elif end_known and count and record.count > count:
                ended.append(record._replace(count=record.count - count))
        if started or ended:
            self._count(started, ended)

    def _count(self, started: list[JobRecord], ended: list[JobRecord]) -> None:
        classes, limit = self._site.job_classes(), self._site.monitor.max_label_values
        counted = [name for (name,) in self._db.execute("SELECT DISTINCT job_class FROM totals")]
        frame = describe(to_frame(started + ended), classes, self._site.costs)
        frame = fold_rare(frame, "job_class", limit, [*classes, *counted])
        added: Totals = defaultdict(float)
        waits = frame.head(len(started)).select("job_class", queue_wait()).drop_nulls()
        for job_class, wait in waits.iter_rows():
            added["waits", job_class, str(bisect_left(WAIT_BUCKETS, wait))] += 1
            added["wait_seconds", job_class, ""] += wait
        for job_class, record in zip(frame["job_class"][len(started) :], ended, strict=True):
            added["ended", job_class, record.state.lower()] += record.count
        self._db.executemany(_ADD, ((*key, value) for key, value in added.items()))

    def _value(self, query: str, *parameters: object) -> float | None:
        value: float | None = self._db.execute(query, parameters).fetchone()[0]
        return value

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """One thread at a time, and SQLite's errors as ours."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"The history {self._path} cannot be used: {error}") from error
