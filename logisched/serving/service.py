"""Starting, finding, scaling, replacing and stopping services."""

import atexit
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from logisched.client.client import Client
from logisched.model.classes import BUILT_IN, JobClass
from logisched.model.errors import InputError, LogischedError
from logisched.serving.caller import Caller
from logisched.serving.errors import ServiceError, ServiceNotFound
from logisched.serving.handler import Endpoint, In, Out
from logisched.serving.protocol import Limits, Replica
from logisched.serving.release import pack
from logisched.serving.routing import Router
from logisched.serving.slots import Slots
from logisched.serving.store import Spec, Store
from logisched.serving.target import Target

START_SECONDS = 600.0
LEASE_SECONDS = 120.0
MAX_REPLICAS = 1000
_NOT_FOR_REPLICAS = ("key", "after", "after_failure", "after_any", "begin", "components")


@dataclass(frozen=True)
class Status:
    """A service at one moment."""

    name: str
    wanted: int
    replicas: list[Replica]
    """Those that are ready."""
    job_class: JobClass
    secret_file: str
    ca_file: str

    @property
    def ready(self) -> int:
        """How many replicas take calls."""
        return len(self.replicas)

    def to_dict(self) -> dict[str, Any]:
        """As JSON, for programs that call the replicas themselves."""
        return {
            "name": self.name,
            "wanted": self.wanted,
            "ready": self.ready,
            "job_class": self.job_class.label,
            "secret_file": self.secret_file,
            "ca_file": self.ca_file,
            "replicas": [
                {"job_id": replica.job_id, "url": replica.url, "requests": replica.requests}
                for replica in self.replicas
            ],
        }


class Service(Caller[In, Out]):
    """A handle to warm replicas. Call it like the handler.

    Leaving its `with` block stops the service, if this process started it and did not detach it.
    """

    def __init__(self, client: Client, store: Store, reply_type: Any) -> None:
        self.name = store.name
        self._client = client
        self._store = store
        self._slots = Slots(client, store)
        self._owned = False
        self._token = store.token()
        super().__init__(Router(self.name, self._discover), store.spec().limits, reply_type)
        self._router.refresh()

    def __repr__(self) -> str:
        return f"<Service {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned and self.running():
            self.stop()
        self._disown()

    def status(self) -> Status:
        """How many replicas are wanted, and which are ready."""
        return _status(self._store)

    def running(self) -> bool:
        """Whether it has not been stopped. A later service of the same name does not count."""
        return self._store.token() == self._token

    def history(self, since: datetime | None = None) -> dict[datetime, int]:
        """Requests in each minute that had any, for up to five weeks. Overload counts too."""
        first = since.timestamp() // 60 if since else 0
        counts = sorted(self._store.history().items())
        return {datetime.fromtimestamp(60 * at, UTC): round(n) for at, n in counts if at >= first}

    def scale(
        self,
        replicas: int,
        *,
        wait: bool = True,
        timeout: float = START_SECONDS,
        job_class: JobClass | None = None,
    ) -> None:
        """Set the number of replicas, and start any that are missing, as `job_class` if given."""
        job_class = job_class and _of_one_replica(self._client, job_class, self.name)
        spec = self._store.scale(_checked(replicas))
        try:
            self._settle(spec, job_class, timeout if wait else None)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{self.name} is now set to {replicas} replicas, and their jobs go on: "
                "see `logisched services list`."
            )
            raise

    def rollout(self, handler: Callable[[In], Out], *, timeout: float = START_SECONDS) -> None:
        """Warm up new replicas beside the old, then switch. If that fails, the old ones stay."""
        release, packed = secrets.token_hex(4), pack(Endpoint(handler))
        old = self._store.spec().release
        try:
            self._store.write(f"releases/{release}", packed)
            self._store.update(staged=release)
            self._slots.wait_until_warm(release, self._slots.fill(release), timeout)
            self._store.update(release=release, staged=None)
        finally:
            with suppress(ServiceNotFound):
                if (spec := self._store.spec()).staged == release:
                    spec = self._store.update(staged=None)
                self._router.refresh()
                self._slots.cancel_unwanted(spec)
                self._store.remove(f"releases/{old if spec.release == release else release}")

    def stop(self) -> None:
        """End the service and all its jobs. Requests under way are finished."""
        self._disown()
        self._slots.stop()
        self._router.refresh()

    def _settle(self, spec: Spec, job_class: JobClass | None, timeout: float | None) -> None:
        """Make the jobs match the spec. With a timeout, wait until they are warm."""
        self._slots.cancel_unwanted(spec)
        started = self._slots.fill(spec.release, job_class)
        if timeout is not None:
            self._slots.wait_until_warm(spec.release, started, timeout)
        self._router.refresh()

    def _own(self) -> None:
        """Tie the service to this process, however that ends."""

        def renew_lease() -> None:
            while self._owned:
                with suppress(LogischedError):
                    if not self.running():
                        return
                    self._store.renew_lease(LEASE_SECONDS)
                time.sleep(LEASE_SECONDS / 8)

        self._owned = True
        atexit.register(self.__exit__)
        threading.Thread(target=renew_lease, name="logisched-lease", daemon=True).start()

    def _disown(self) -> None:
        self._owned = False
        atexit.unregister(self.__exit__)

    def _discover(self) -> list[Target]:
        try:
            spec, secret = self._store.spec(), self._store.read("secret").decode()
        except ServiceNotFound:
            self._router.targets = []
            raise
        replicas = [r for r in self._store.replicas(spec.release) if r.slot < spec.replicas]
        # If all are silent, the fault is more likely the file system's or a clock's.
        replicas = [replica for replica in replicas if replica.alive] or replicas
        authority = self._store.authority()
        return [Target(replica.url, secret, authority) for replica in replicas] if authority else []


def serve(
    client: Client,
    job_class: JobClass,
    handler: Callable[[In], Out],
    *,
    detach: bool = False,
    timeout: float = START_SECONDS,
    limits: Limits | None = None,
) -> Service[In, Out]:
    """Start replicas of a handler, and return once all are warm. The class's `name` names it.

    The service ends with this process, unless it is detached.
    """
    endpoint = Endpoint(handler)
    packed, resolved = pack(endpoint), client.site.resolve(job_class)
    name = resolved.name or f"{job_class.label}-{secrets.token_hex(3)}"
    store = Store(client.files, client.folder, name)
    spec = Spec(
        replicas=_checked(resolved.replicas),
        job_class=_of_one_replica(client, job_class, name),
        limits=limits or Limits(),
        detached=False,  # until it is warm, so that a start that is killed leaves nothing behind
        release=secrets.token_hex(4),
    )
    slots = Slots(client, store)
    if slots.defunct():
        slots.stop()
    if not store.create(spec.release):
        raise ServiceError(
            f"A service named {name} is already running. Roll the handler out to it, "
            f"or end it with `logisched services stop {name}`."
        )
    with ExitStack() as undo:
        undo.callback(slots.stop)
        store.write("secret", secrets.token_urlsafe(32).encode())
        store.write(f"releases/{spec.release}", packed)
        store.renew_lease(LEASE_SECONDS)
        store.write("service.json", spec)
        service: Service[In, Out] = Service(client, store, endpoint.reply_type)
        service._own()
        undo.callback(service._disown)
        service._settle(store.scale(spec.replicas), None, timeout)
        if detach:
            store.update(detached=True)
            service._disown()
        undo.pop_all()
    return service


def attach(client: Client, name: str, reply: type[Out] | None = None) -> Service[Any, Out]:
    """A running service. Its replies are plain JSON values, unless `reply` gives their type."""
    return Service(client, Store(client.files, client.folder, name), reply or Any)


def stop(client: Client, name: str) -> None:
    """End a service, even one whose folder is damaged or half made."""
    store = Store(client.files, client.folder, name)
    if store.token() is None:
        raise ServiceNotFound(f"No service named {name} is running.")
    Slots(client, store).stop()


def statuses(client: Client) -> list[Status]:
    """All of this user's services."""
    found = []
    for name in Store.names(client.files, client.folder):
        store = Store(client.files, client.folder, name)
        with suppress(ServiceNotFound):
            if not store.abandoned(store.spec()):
                found.append(_status(store))
    return found


def _status(store: Store) -> Status:
    spec = store.spec()
    ready = [r for r in store.replicas(spec.release) if r.alive and r.slot < spec.replicas]
    files = store.secret_path, store.authority_path
    return Status(store.name, spec.replicas, ready, spec.job_class, *files)


def _checked(replicas: int) -> int:
    if not (isinstance(replicas, int) and 0 <= replicas <= MAX_REPLICAS):
        raise InputError(f"A service has 0 to {MAX_REPLICAS:,} replicas, not {replicas!r}.")
    return replicas


def _of_one_replica(client: Client, job_class: JobClass, name: str) -> JobClass:
    """The same request as a built-in class, which any later process can submit."""
    resolved = client.site.resolve(job_class)
    if unfit := [field for field in _NOT_FOR_REPLICAS if getattr(resolved, field)]:
        raise InputError(f"A service's job class cannot set `{unfit[0]}`.")
    if (resolved.nodes or 1) > 1 or resolved.tasks_per_node > 1:
        raise InputError("A replica is one process on one node. Ask for more `replicas` instead.")
    base = next((kind for kind in BUILT_IN.values() if isinstance(job_class, kind)), JobClass)
    plain = client.site.resolve(base(class_name=job_class.label))
    fields: dict[str, Any] = {
        field: value
        for field in JobClass.model_fields
        if (value := getattr(resolved, field)) != getattr(plain, field)
        or field in job_class.model_fields_set
    }
    # A standby takes over sooner than a requeued job would, and is meant to wait.
    fields |= {"requeue": False, "if_late": "run", "replicas": 1}
    fields |= {"class_name": job_class.label, "name": name}
    fields["workdir"] = client.plan(job_class).workdir
    return base(**fields)
