"""A service's folder, which is all that its owner, callers and replicas share.

taken                  a claim on the name
service.json           what is wanted
scale                  how many replicas; apart, so that scaling cannot undo a rollout
secret                 what callers must know
seed                   a claim that holds the key of the service's certificate authority
authority.pem          its certificate, which callers trust
lease                  until when a service that is not detached may run
releases/RELEASE       a pickled handler, read by replicas only
jobs/RELEASE.SLOT.JOB  a claim for each job that was submitted
replicas/JOB           where a warm replica listens, and its counters
history/START.JOB      a replica's requests by minute; outlives the service
"""

import re
import secrets
import time
from collections import defaultdict
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationError

from logisched.model.classes import BUILT_IN, JobClass
from logisched.model.errors import InputError, StorageError
from logisched.serving.errors import ServiceNotFound
from logisched.serving.protocol import Limits, Replica
from logisched.slurm.files import Files

HISTORY_SECONDS = 35 * 86400
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_DRAFT = ".part"  # a file that is still being written

Record = TypeVar("Record", bound=BaseModel)


def _dump_class(job_class: JobClass) -> list[Any]:
    return [job_class.default_name(), job_class.model_dump(mode="json", exclude_unset=True)]


def _load_class(stored: Any) -> JobClass:
    if isinstance(stored, JobClass):
        return stored
    base, fields = stored
    return BUILT_IN.get(base, JobClass)(**fields)


class Spec(BaseModel):
    """What a service should be."""

    version: Literal[1] = 1
    replicas: int
    job_class: Annotated[JobClass, PlainValidator(_load_class), PlainSerializer(_dump_class)]
    limits: Limits
    detached: bool
    release: str
    """The handler that answers calls."""
    staged: str | None = None
    """The handler that is being rolled out."""

    def wants(self, release: str, slot: int) -> bool:
        """Whether such a replica should run."""
        return release in (self.release, self.staged) and slot < self.replicas


class Submitted(NamedTuple):
    """A job that was submitted to fill a slot."""

    release: str
    slot: int
    job_id: str


class History(BaseModel):
    """One replica's requests, by minute since the epoch."""

    version: Literal[1] = 1
    minutes: dict[int, float] = {}


class Store:
    """Reads and writes one service's folder."""

    def __init__(self, files: Files, state_folder: str, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a service. Use up to 64 letters, digits, '-', '_' and '.'."
            )
        self.name = name
        self._files = files
        self._folder = f"{state_folder}/services/{name}"
        self.secret_path = f"{self._folder}/secret"
        self.authority_path = f"{self._folder}/authority.pem"

    @staticmethod
    def names(files: Files, state_folder: str) -> list[str]:
        """The names that services have or had."""
        [listing] = files.listings([f"{state_folder}/services"])
        return sorted(filter(_NAME.fullmatch, listing))

    def create(self, token: str) -> bool:
        """Take the name. False if another service has it."""
        self._files.make_folder(self._folder.rpartition("/")[0])
        self._files.make_folder(self._folder)
        if self._files.claim(f"{self._folder}/taken", token) != token:
            return False
        for part in ("releases", "jobs", "replicas", "history"):
            self._files.make_folder(f"{self._folder}/{part}")
        return True

    def token(self) -> str | None:
        """What the name was taken with, if it is taken."""
        return self._files.claimed(f"{self._folder}/taken")

    def seed(self) -> str:
        """The authority's key. The first replica to ask chooses it."""
        return self._files.claim(f"{self._folder}/seed", secrets.token_hex(31))

    def authority(self) -> str | None:
        """The authority's certificate, once a replica has written it."""
        return data.decode() if (data := self._files.read(self.authority_path)) else None

    def delete(self) -> None:
        """Remove all but the history, and give up the name."""
        folders = ("releases", "jobs", "replicas")  # they stay, for a late replica may write there
        held = [f"{folder}/{name}" for folder in folders for name in self._list(folder)]
        files = ("service.json", "scale", "secret", "seed", "authority.pem", "lease")
        for part in (*files, *held, "taken"):
            self.remove(part)

    def read(self, part: str) -> bytes:
        """A file that every running service has."""
        if (data := self._files.read(f"{self._folder}/{part}")) is None:
            raise ServiceNotFound(f"No service named {self.name} is running.")
        return data

    def write(self, part: str, content: bytes | BaseModel) -> None:
        """Replace a file in one step."""
        data = content if isinstance(content, bytes) else content.model_dump_json().encode()
        self._files.write(f"{self._folder}/{part}", data)

    def remove(self, part: str) -> None:
        """Delete a file or folder, if it exists."""
        self._files.remove(f"{self._folder}/{part}")

    def spec(self) -> Spec:
        """What is wanted now."""
        spec = self._parse(Spec, "service.json", self.read("service.json"))
        scale = self._files.read(f"{self._folder}/scale")
        return spec.model_copy(update={"replicas": int(scale)}) if scale else spec

    def scale(self, replicas: int) -> Spec:
        """Change how many replicas are wanted."""
        spec = self.spec()
        self.write("scale", str(replicas).encode())
        return spec.model_copy(update={"replicas": replicas})

    def update(self, **changes: Any) -> Spec:
        """Change anything else that is wanted."""
        spec = self.spec().model_copy(update=changes)
        self.write("service.json", spec)
        return spec

    def renew_lease(self, seconds: float) -> None:
        """Let a service that is not detached run this much longer."""
        self.write("lease", str(time.time() + seconds).encode())

    def abandoned(self, spec: Spec) -> bool:
        """Whether the process that the service depends on has died."""
        return not spec.detached and float(self.read("lease")) < time.time()

    def add_job(self, job: Submitted) -> None:
        """Remember a job, so that it can be cancelled."""
        self._files.claim(f"{self._folder}/{_job_part(job)}", job.job_id)

    def remove_job(self, job: Submitted) -> None:
        """Forget a job that has ended."""
        self.remove(f"replicas/{job.job_id}")
        self.remove(_job_part(job))

    def jobs(self) -> list[Submitted]:
        """The jobs that were submitted and are not forgotten."""
        names = (name.split(".", 2) for name in self._list("jobs"))
        return [Submitted(release, int(slot), job_id) for release, slot, job_id in names]

    def replicas(self, release: str) -> list[Replica]:
        """The newest replica of a release in each slot that has one."""
        found = self._records(Replica, "replicas", self._list("replicas"))
        found.sort(key=lambda replica: (replica.slot, replica.started_at))
        return list({each.slot: each for each in found if each.release == release}.values())

    def history(self) -> dict[int, float]:
        """All replicas' requests, by minute since the epoch."""
        total: dict[int, float] = defaultdict(float)
        for history in self._records(History, "history", self._list("history")):
            for minute, requests in history.minutes.items():
                total[minute] += requests
        return total

    def prune_history(self) -> None:
        """Delete the history of replicas that started long ago."""
        for name in self._list("history"):
            if int(name.partition(".")[0]) < time.time() - HISTORY_SECONDS:
                self.remove(f"history/{name}")

    def _list(self, part: str) -> list[str]:
        [listing] = self._files.listings([f"{self._folder}/{part}"])
        return [name for name in listing if not name.endswith(_DRAFT) and name[0] != "."]

    def _records(self, kind: type[Record], part: str, names: list[str]) -> list[Record]:
        contents = ((name, self._files.read(f"{self._folder}/{part}/{name}")) for name in names)
        return [self._parse(kind, f"{part}/{name}", data) for name, data in contents if data]

    def _parse(self, kind: type[Record], part: str, data: bytes) -> Record:
        try:
            return kind.model_validate_json(data)
        except ValidationError:
            raise StorageError(
                f"{self._folder}/{part} is damaged, or from another version of logisched."
            ) from None


def _job_part(job: Submitted) -> str:
    return f"jobs/{job.release}.{job.slot}.{job.job_id}"
