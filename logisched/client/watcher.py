"""One watcher per client: it looks at job folders often, and asks Slurm seldom."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from weakref import WeakSet

from logisched.client import moves
from logisched.client.cluster import Cluster
from logisched.client.polling import ask_slurm, by_cluster, list_folders
from logisched.client.status import GOES_ON, Status, going_on
from logisched.client.submission import Submission
from logisched.model.errors import LogischedError

log = logging.getLogger("logisched")
Waiter = tuple[int | None, int | None, Future[Status]]  # an array task, an item, and its end
Loop = Callable[[list[Submission]], float]  # one round, which says when the next is due

FRESH = 1.0  # seconds for which Slurm's answer serves `status()`
SOON = 0.04
SLOWEST_POLL = 30.0
SUSTAINED_POLL = 2.0  # over any long stretch, at most one poll in this many seconds
POLL_BURST = 20


class Watcher:
    """Its two threads run only while someone waits, so a silent controller delays no result."""

    def __init__(self) -> None:
        self._known: WeakSet[Submission] = WeakSet()
        self._waiters: dict[Submission, list[Waiter]] = {}
        self._active = 0.0  # when a folder last changed, or a wait began
        self._gap = self._due = math.inf  # between polls, and until the next
        self._budget_from = 0.0
        self._reported: set[str] = set()
        self.unasked: set[str] = set()  # ids of new jobs, whose handles may have been dropped
        self.cancelled: set[str] = set()  # ids, whatever Slurm has said of them since
        self._start_afresh()
        _WATCHERS.add(self)

    def _start_afresh(self) -> None:
        """Also after a fork, which copies locks as they stand, and no threads."""
        self._lock, self._polling, self._moving = (threading.Lock() for _ in range(3))
        self._loops: dict[Loop, threading.Event] = {
            loop: threading.Event() for loop in (self._look, self._poll)
        }
        self._running: set[Loop] = set()

    def know(self, submission: Submission) -> None:
        """Include a submission in every poll, so that asking about many costs one call."""
        with self._lock:
            self._known.add(submission)

    def watch(self, submission: Submission, waiter: Waiter) -> None:
        """Resolve a future when its job has ended."""
        with self._lock:
            self._waiters.setdefault(submission, []).append(waiter)
            self._active = time.monotonic()
            submission.changed = True
            self._poll_within(SUSTAINED_POLL if submission.reports_itself else SOON)
            for loop, wake in self._loops.items():
                wake.set()
                if loop not in self._running:
                    self._running.add(loop)
                    threading.Thread(
                        target=self._run, args=[loop], name="logisched", daemon=True
                    ).start()

    def finish_moves(self) -> None:
        """Wait for a replacement that is under way, before the process ends."""
        with self._moving:
            pass

    def refresh(self, submission: Submission, max_age: float = FRESH) -> None:
        """Ask Slurm now, unless its last answer is recent."""
        with self._polling:
            for _ in range(3):  # the folder may show that another job has replaced it
                if submission.over or time.monotonic() - submission.polled < max_age:
                    break
                self._ask(submission.cluster, [submission])
                max_age = max(max_age, FRESH)

    def announce(self, error: BaseException | None) -> bool:
        """If this is an interrupt, note on it the jobs that go on, as far as is known."""
        if error is None or isinstance(error, Exception | SystemExit | GeneratorExit):
            return False
        with self._lock:
            known = list(self._known)
        ended = {each.id for each in known if each.status().state.final} | self.cancelled
        ids = sorted(({each.id for each in known} | self.unasked) - ended)
        # An earlier note may name jobs that were cancelled on the way out.
        others = [note for note in getattr(error, "__notes__", ()) if not note.startswith(GOES_ON)]
        error.__notes__ = [*others, going_on(ids)] if ids else others
        return True

    def hurry(self) -> None:
        """Slurm is about to have news."""
        self._poll_within(SOON)
        self._loops[self._poll].set()

    def _poll_within(self, delay: float) -> None:
        self._gap = min(self._gap, delay)
        self._due = min(self._due, time.monotonic() + delay)

    def _ask(self, cluster: Cluster, wanted: list[Submission]) -> None:
        with self._lock:
            others = [each for each in self._known if each.cluster is cluster and not each.over]
        ask_slurm(cluster, list(dict.fromkeys([*wanted, *others])))

    def _run(self, loop: Loop) -> None:
        wake = self._loops[loop]
        while True:
            with self._lock:
                wake.clear()
                if not (submissions := list(self._waiters)):
                    self._running.remove(loop)
                    return
            started = time.thread_time()
            try:
                pause = loop(submissions)
            except Exception:
                log.exception("The watcher has failed, and will try again")
                self._poll_within(pause := SUSTAINED_POLL)
            rest = 4 * (time.thread_time() - started)  # at most a fifth of a core
            time.sleep(rest)
            wake.wait(min(pause, SLOWEST_POLL) - rest)

    def _look(self, submissions: list[Submission]) -> float:
        for cluster, group in by_cluster(submissions).items():
            try:
                list_folders(cluster, group)
            except LogischedError as error:
                self._report(f"Job folders on {cluster.name} cannot be read just now", error)
            changed = [each for each in group if each.changed]
            if changed:
                self._active = time.monotonic()
            for submission in self._settle(changed):
                if submission.has_hint:
                    submission.has_hint = False
                    self.hurry()
        near = all(each.cluster.access.on_cluster for each in submissions)
        quickest, slowest = (0.005, 0.1) if near else (0.05, 1)
        return min(max((time.monotonic() - self._active) / 50, quickest), slowest)

    def _poll(self, submissions: list[Submission]) -> float:
        now = time.monotonic()
        if (wait := max(self._due, self._budget_from) - now) > 0:
            return wait
        cost = 0 if all(each.cluster.is_local for each in submissions) else SUSTAINED_POLL
        unspent = max(self._budget_from, now - POLL_BURST * SUSTAINED_POLL)
        self._budget_from, self._due = unspent + cost, math.inf
        for cluster, group in by_cluster(submissions).items():
            try:
                with self._polling:
                    self._ask(cluster, group)
            except LogischedError as error:
                self._report(f"Slurm on {cluster.name} cannot be asked just now; jobs go on", error)
                continue
            for submission in group:
                self._tend(submission)
            self._settle(group)
        # Soon after news, and ever more seldom without.
        movable = any(each.revivable or moves.may_still_move(each) for each in submissions)
        self._gap = min(self._gap * 1.6, SUSTAINED_POLL if movable else SLOWEST_POLL)
        self._poll_within(self._gap)
        return 0

    def _tend(self, submission: Submission) -> None:
        if submission.fate:
            return
        try:
            with self._moving:
                moves.tend(submission)
        except LogischedError as error:
            self._report(f"Job {submission.id} could not be moved, and waits where it is", error)
        if (status := submission.status()).blocked and status.reason != "JobHeldUser":
            self._report(f"Job {submission.id} is blocked", status.explanation)

    def _settle(self, submissions: Iterable[Submission]) -> list[Submission]:
        """Resolve what has ended, and return the submissions that are still waited for."""
        unsettled, ended = [], []
        with self._lock:
            for submission in submissions:
                submission.changed, waiting = False, []
                for task, item, future in self._waiters.pop(submission, ()):
                    if (status := submission.status(task, item)).state.final:
                        ended.append((future, status))
                    else:
                        waiting.append((task, item, future))
                if waiting:
                    self._waiters[submission] = waiting
                    unsettled.append(submission)
        for future, status in ended:
            future.set_result(status)
        return unsettled

    def _report(self, message: str, detail: object) -> None:
        if message not in self._reported:
            self._reported.add(message)
            log.warning("%s: %s", message, detail)


def _after_fork() -> None:
    for watcher in _WATCHERS:
        watcher._start_afresh()


_WATCHERS: WeakSet[Watcher] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
