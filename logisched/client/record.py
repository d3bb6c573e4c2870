"""What was submitted, kept so that any later process can follow or replace it."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from logisched.model.classes import RESOLVED, JobClass
from logisched.model.errors import StorageError
from logisched.model.request import Request
from logisched.model.tag import Tag
from logisched.model.units import seconds
from logisched.runtime import layout
from logisched.slurm.ids import JobId
from logisched.slurm.launch import Kind

TOKEN_PATTERN = r"[0-9a-f]{23}"


class DamagedRecord(StorageError):
    """No release could read it, as after a crash of the file server."""


def new_token() -> tuple[str, float]:
    """A name for a submission, and the time. Tokens start with that, so they sort by age."""
    now = time.time()
    return f"{int(now * 1e6):013x}{secrets.token_hex(5)}", now


def token_age(token: str) -> float:
    """How many seconds ago a token was made."""
    return time.time() - int(token[:13], 16) / 1e6


@dataclass(frozen=True)
class Record:
    """One submission, as first asked for."""

    token: str
    requested: float
    spec: JobClass  # with the config's settings filled in
    kind: Kind
    argv: Sequence[str]
    source: str = ""  # a batch script's text
    checksums: Mapping[str, str] = field(default_factory=dict)
    fingerprint: str = ""  # of the work, if it has a key
    blobs: Sequence[str] = ()  # the shared files that it needs
    items: int = 0  # of a map
    pack: int = 1  # items per array task
    name: str = ""
    array: str = ""  # its task numbers, as sbatch takes them
    ranks: int = 1
    segment: int | None = None
    placed: float | None = None  # when a replacement was sent
    log: str | None = None  # a Slurm filename pattern

    @property
    def tag(self) -> Tag:
        """What marks its Slurm jobs."""
        return Tag(self.spec.label, self.token, int(self.requested))

    @property
    def tasks(self) -> int:
        """The size of a map's array; 0 for other work."""
        return -(-self.items // self.pack)

    @property
    def deadline(self) -> float | None:
        """When its class promises a result."""
        level = self.spec.service_level
        return self.requested + seconds(level) if level else None

    @property
    def waiting_since(self) -> float:
        """When its current Slurm job was sent."""
        return self.placed or self.requested

    def planned_as(self, request: Request) -> "Record":
        """With what planning has worked out."""
        array = f"0-{self.tasks - 1}" if self.items else request.options.get("array") or ""
        return replace(
            self, name=request.name, array=array, ranks=request.ranks, segment=request.segment
        )

    @cached_property
    def task_numbers(self) -> list[int]:
        """The tasks of its array, if it is one."""
        return JobId.parse(f"0_[{self.array}]").task_numbers if self.array else []

    def items_of(self, task: int | None, item: int | None = None) -> range:
        """The items of a function's whole map, one task or one item. A lone call is item 0."""
        if item is not None or not self.items:
            return range(item or 0, (item or 0) + 1)
        every = range(self.items)
        return every if task is None else every[task * self.pack : (task + 1) * self.pack]

    def dump(self) -> bytes:
        """As JSON."""
        stored = vars(self) | {"version": layout.VERSION, "spec": _dump_spec(self.spec)}
        stored.pop("task_numbers", None)
        return json.dumps(stored).encode()

    @classmethod
    def load(cls, data: bytes) -> "Record":
        """From JSON."""
        try:
            stored = json.loads(data)
            if (version := stored.pop("version")) != layout.VERSION:
                raise StorageError(f"A newer logisched wrote this job's folder (format {version})")
            return cls(**stored | {"spec": _load_spec(stored["spec"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedRecord(f"A job's record is damaged: {error}") from error


def _dump_spec(spec: JobClass) -> dict[str, Any]:
    serializer = JobClass.__pydantic_serializer__
    try:
        fields = serializer.to_python(spec, mode="json", exclude_defaults=True)
    except ValueError as error:  # pydantic wraps even Ctrl-C, which a caller's retry would swallow
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    return {
        "fields": fields | {"class_name": spec.label, "components": []},
        "given": sorted(spec.model_fields_set & JobClass.model_fields.keys()),
        "components": [_dump_spec(component) for component in spec.components],
    }


def _load_spec(stored: dict[str, Any]) -> JobClass:
    components = [_load_spec(component) for component in stored["components"]]
    spec = JobClass.model_validate(stored["fields"], context=RESOLVED)
    return JobClass.model_construct(set(stored["given"]), **vars(spec) | {"components": components})
