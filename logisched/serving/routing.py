"""Which replica gets a call, and what follows when it fails. Shared by sync and async calls."""

import json
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from logisched.model.errors import LogischedError
from logisched.serving.errors import (
    DeadlineExceeded,
    HandlerFailed,
    Overloaded,
    RequestRefused,
    ServiceNotFound,
)
from logisched.serving.target import Target

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
PAUSE_SECONDS = 0.1  # between looks for a replica, while there is none
SHUN_SECONDS = 2.0  # a replica that has failed is the last choice for this long
CONNECT_SECONDS = 1.5
MIN_PATIENCE_SECONDS = 2.0
MAX_LOST_REPLIES = 3  # so that a request which kills its replica does not kill them all for ever
_LONGEST_SECONDS = 1e6  # sockets take no infinite timeout


class Router:
    """The replicas of one service. The list is renewed off the callers' path."""

    def __init__(self, name: str, discover: Callable[[], list[Target]]) -> None:
        self.name = name
        self.targets: list[Target] = []
        self.slowest_reply: float | None = None
        self.problem: Exception | None = None
        """Why the last look for replicas failed."""
        self._discover = discover
        self._refreshed_at = float("-inf")
        self._refreshing = threading.Lock()
        self._counting = threading.Lock()

    def refresh(self) -> None:
        """Look for replicas now. If that fails, the known ones stay in use."""
        with self._refreshing:
            try:
                known = {target.identity: target for target in self.targets}
                self.targets = [known.get(new.identity, new) for new in self._discover()]
                self.problem = None
            except (LogischedError, OSError) as error:
                log.debug("Could not look for replicas of %s: %s", self.name, error)
                self.problem = error
            self._refreshed_at = time.monotonic()

    def current(self, max_age: float) -> list[Target]:
        """The known replicas, at once. If the list is old, a new one is on its way."""
        now = time.monotonic()
        if now > self._refreshed_at + max_age and not self._refreshing.locked():
            self._refreshed_at = now
            threading.Thread(target=self.refresh, name="logisched-discovery", daemon=True).start()
        return self.targets

    @contextmanager
    def using(self, target: Target) -> Iterator[None]:
        """Count a call against a replica while it lasts."""
        with self._counting:
            target.in_flight += 1
        try:
            yield
        finally:
            with self._counting:
                target.in_flight -= 1


class Call:
    """One request's way to a reply, over as many replicas as it takes. Does no I/O."""

    def __init__(self, router: Router, timeout: float) -> None:
        self.patience = timeout
        """How long to wait for the replica that was just chosen."""
        self._router = router
        self._timeout = min(timeout, _LONGEST_SECONDS)
        self._tried_at = self._started_at = time.monotonic()
        self._tried: list[Target] = []
        self._found_full = self._troubled = False
        self._lost_replies = 0
        self._last_failure = ""

    @property
    def connect_patience(self) -> float:
        """How long to wait for a connection. It grows, since a busy replica is slow to accept."""
        return CONNECT_SECONDS + self._tried_at - self._started_at

    def choose(self) -> Target | None:
        """The least busy replica, or None to pause and ask again. Raises when there is no hope."""
        self._tried_at = time.monotonic()
        self.patience = self._started_at + self._timeout - self._tried_at
        if not self.patience > 0:
            cause = self._last_failure or self._router.problem or "no replica is ready"
            raise DeadlineExceeded(
                f"{self._router.name} gave no reply within {self._timeout:g} s: {cause}"
            )
        known = self._router.current(PAUSE_SECONDS if self._troubled else REFRESH_SECONDS)
        if not (targets := [target for target in known if target not in self._tried]):
            if self._found_full:
                raise Overloaded(f"Every replica of {self._router.name} is full. Scale it up.")
            if isinstance(self._router.problem, ServiceNotFound):
                raise ServiceNotFound(str(self._router.problem))
            self._tried.clear()
            self._troubled = True
            return None
        slowest = self._router.slowest_reply
        if len(targets) > 1 and slowest is not None and not self._lost_replies:
            # A frozen replica closes no connection. Leave time to ask another.
            least = min(MIN_PATIENCE_SECONDS, self._timeout / 2)
            self.patience = min(self.patience, max(least, 4 * slowest))
        now = self._tried_at
        chosen = min(targets, key=lambda t: (t.shunned_until > now, t.in_flight + random.random()))
        self._tried.append(chosen)
        return chosen

    def failed(self, target: Target, cause: object, *, sent: bool) -> None:
        """Note that a replica gave no reply."""
        target.shunned_until = time.monotonic() + SHUN_SECONDS
        self._last_failure = f"{target.url}: {cause}"
        self._troubled = True
        self._lost_replies += sent
        if self._lost_replies >= MAX_LOST_REPLIES:
            raise HandlerFailed(
                f"{self._router.name} lost this request {self._lost_replies} times, which may be "
                f"crashing its replicas. The last was {self._last_failure}"
            )

    def accepts(self, target: Target, status: int, body: bytes) -> bool:
        """Whether this is the reply. False: try another replica. Raises if it is a final no."""
        match status:
            case HTTPStatus.OK:
                seconds = time.monotonic() - self._tried_at
                self._router.slowest_reply = max(seconds, self._router.slowest_reply or 0)
                return True
            case HTTPStatus.SERVICE_UNAVAILABLE:
                self._found_full = True
            case HTTPStatus.REQUEST_ENTITY_TOO_LARGE | HTTPStatus.UNPROCESSABLE_ENTITY:
                raise RequestRefused(f"{self._router.name} refused the request: {_message(body)}")
            case HTTPStatus.INTERNAL_SERVER_ERROR:
                raise HandlerFailed(f"{self._router.name} failed: {_message(body)}")
            case _:
                self.failed(target, f"HTTP status {status}", sent=False)
        return False


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return body[:200].decode(errors="replace")
