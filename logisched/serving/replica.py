"""The life of one replica, inside its job.

Nothing supervises a service. Each replica queues a standby that Slurm starts when it ends, and
submits a successor ahead of its time limit. It leaves once a newer replica in its slot is warm.
"""

import asyncio
import logging
import math
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from logisched.client.client import Client
from logisched.client.job import Job
from logisched.model.classes import JobClass
from logisched.model.errors import LogischedError, extra
from logisched.runtime.context import current
from logisched.serving.certificates import Authority
from logisched.serving.errors import ServiceNotFound
from logisched.serving.protocol import SILENCE_SECONDS, Outcome, Replica
from logisched.serving.release import unpack
from logisched.serving.server import Server
from logisched.serving.slots import Slots
from logisched.serving.store import History, Spec, Store, Submitted
from logisched.slurm.local import LocalBackend

with extra("serving"):
    import uvloop

log = logging.getLogger(__name__)

BEAT_SECONDS = 1.0
LINGER_SECONDS = 2.0  # callers get this long to notice that a replica is leaving
CHECK_SECONDS = 60.0
HANDOVER_SECONDS = 300.0
MAX_FALSE_STARTS = 3


def run(name: str, release: str, slot: int, job_class: JobClass) -> None:
    """Load the handler and answer calls, for as long as this replica is wanted."""
    with Client() as client:
        store = Store(client.files, client.folder, name)
        try:
            spec = store.spec()
            if not spec.wants(release, slot) or store.abandoned(spec):
                return
            me = Submitted(release, slot, client.job(current().job_id or "").id)
            life = _Life(store, _Succession(Slots(client, store), store, me, job_class), me)
        except ServiceNotFound:
            return
        life.load()  # a handler that misses some other service must fail aloud
        on_one_machine = isinstance(client.backend, LocalBackend)
        uvloop.run(life.serve("127.0.0.1" if on_one_machine else _own_address()))


class _Succession:
    """Keeps a job lined up to follow this one, on a thread of its own since Slurm may be slow."""

    def __init__(self, slots: Slots, store: Store, me: Submitted, job_class: JobClass) -> None:
        self._slots, self._store, self._me, self._job_class = slots, store, me, job_class
        self._born_at = time.time()
        self._standby: Job[None] | None = None
        self._ended: list[Submitted] = []
        self._over = threading.Event()
        self._busy = threading.Lock()

    def begin(self) -> None:
        """Queue the standby before loading, unless the last few replicas all died doing that."""
        with _logged("queue a standby"):
            earlier = [job for job in self._store.jobs() if job[:2] == self._me[:2]]
            live = self._slots.live()
            self._ended = [job for job in earlier if job not in live]
            if len(self._ended) < MAX_FALSE_STARTS:
                self._queue_standby()

    def watch(self) -> None:
        """Run from when the replica is warm until it leaves."""
        now, end = time.time(), current().ends_at or math.inf
        lead = max(HANDOVER_SECONDS, 3 * (now - self._born_at))
        handover_at = end - min(lead, (end - now) / 2) if end < math.inf else end
        with _logged("clear up"):
            for job in self._ended:
                self._store.remove_job(job)
            self._store.prune_history()
        while True:  # keys make repeating harmless, and it replaces a job that someone cancelled
            with self._busy, _logged("line up the next replica"):
                if self._over.is_set():
                    return
                if time.time() < handover_at:
                    self._queue_standby()
                else:
                    self._submit("successor")
                    self._cancel_standby()
            left = handover_at - time.time()
            self._over.wait(left if 0 < left < CHECK_SECONDS else CHECK_SECONDS)

    def end(self, *, needed: bool) -> None:
        """Submit nothing more, and withdraw the standby unless it is needed."""
        self._over.set()
        if not needed:
            with self._busy, _logged("cancel the standby"):
                self._cancel_standby()

    def _queue_standby(self) -> None:
        self._standby = self._submit("standby", after_any=[self._me.job_id])

    def _cancel_standby(self) -> None:
        if standby := self._standby:
            standby.cancel()
            self._store.remove_job(self._me._replace(job_id=standby.id))
            self._standby = None

    def _submit(self, role: str, **changes: Any) -> Job[None]:
        release, slot, job_id = self._me
        changes |= {"key": f"{self._store.name}-{release}-{job_id}-{role}", "retry_failed": True}
        return self._slots.submit(release, slot, self._job_class, **changes)


class _Life:
    """Serves, announces itself, and sees when to leave."""

    def __init__(self, store: Store, succession: _Succession, me: Submitted) -> None:
        self._store, self._succession, self._me = store, succession, me
        self._history = History()
        self._counted: dict[Outcome, int] = {}
        self._started_at = time.time()
        succession.begin()
        secret = store.read("secret").decode()
        endpoint = unpack(store.read(f"releases/{me.release}"))
        self._authority = Authority(store.seed())
        store.write("authority.pem", self._authority.certificate)
        self._server = Server(endpoint, store.spec().limits, secret)
        self._announced_at = self._doubt_lease_until = time.monotonic()

    def load(self) -> None:
        self._server.load()

    async def serve(self, host: str) -> None:
        ended = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ended.set)
        threading.Thread(target=self._succession.watch, daemon=True).start()
        async with self._server.listening(host, self._authority.vouch_for(host)) as port:
            url = f"https://{host}:{port}"
            print(f"{self._store.name} is ready at {url}")
            while not ended.is_set() and await asyncio.to_thread(self._beat, url):
                with suppress(TimeoutError):  # each beat reads every peer's record
                    pause = BEAT_SECONDS * max(1, len(self._server.peers) / 50)
                    await asyncio.wait_for(ended.wait(), pause)
            await asyncio.to_thread(self._withdraw, ended_by_slurm=ended.is_set())
        with _logged("save the history"):
            self._save_history()

    def _beat(self, url: str) -> bool:
        """Announce this replica. False if it should leave. When in doubt, it stays."""
        release, slot, job_id = self._me
        with _logged("reach the service's folder"):
            try:
                spec = self._store.spec()
                if not spec.wants(release, slot) or self._orphaned(spec):
                    return False
            except ServiceNotFound:
                return False
            peers = [peer for peer in self._store.replicas(release) if peer.alive]
            if any(peer.slot == slot and peer.started_at > self._started_at for peer in peers):
                return False
            self._server.peers = [url, *(peer.url for peer in peers if peer.slot != slot)]
            record = Replica(
                job_id=job_id,
                release=release,
                slot=slot,
                url=url,
                started_at=self._started_at,
                seen_at=time.time(),
                traffic=self._server.traffic,
            )
            self._store.write(f"replicas/{job_id}", record)
            self._announced_at = time.monotonic()
            self._save_history()
        return True

    def _orphaned(self, spec: Spec) -> bool:
        """Whether the owner has died. A full or absent disk also keeps it from renewing."""
        lapsed, now = self._store.abandoned(spec), time.monotonic()
        if now - self._announced_at > SILENCE_SECONDS:
            self._doubt_lease_until = now + SILENCE_SECONDS
        return lapsed and now > self._doubt_lease_until

    def _save_history(self) -> None:
        counts = dict(self._server.traffic.requests)
        new = {outcome: count - self._counted.get(outcome, 0) for outcome, count in counts.items()}
        self._counted = counts
        # A caller tries every replica before it gives up, so each takes its share of a refusal.
        refused = new[Outcome.OVERLOADED] / max(1, len(self._server.peers))
        if demand := new[Outcome.OK] + new[Outcome.ERROR] + refused:
            minutes, minute = self._history.minutes, int(time.time() // 60)
            minutes[minute] = minutes.get(minute, 0) + demand
            self._store.write(f"history/{self._started_at:.0f}.{self._me.job_id}", self._history)

    def _withdraw(self, *, ended_by_slurm: bool) -> None:
        with _logged("withdraw"), suppress(ServiceNotFound):
            self._store.remove(f"replicas/{self._me.job_id}")
            self._store.spec()  # raises if it was stopped: then there is nobody to hand over to
            time.sleep(LINGER_SECONDS)
        self._succession.end(needed=ended_by_slurm)


@contextmanager
def _logged(action: str) -> Iterator[None]:
    """Trouble with Slurm or the file system must not take a working replica down."""
    try:
        yield
    except LogischedError as error:
        log.warning("Could not %s: %s", action, error)


def _own_address() -> str:
    """This node's address on the cluster's network."""
    with suppress(OSError):
        if not (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    return socket.gethostname()
