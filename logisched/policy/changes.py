"""A plan: how a cluster differs from its policy, and the commands that would close the gap."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

from logisched.slurm.admin_commands import Command
from logisched.slurm.hostlist import compress

Action = Literal["add", "change", "remove"]
Kind = Literal["setting", "partition", "topology", "tier", "team", "member", "reservation"]


@dataclass(frozen=True)
class Change:
    """One difference. It has no command if it lies in slurm.conf, or must wait for jobs to end."""

    action: Action
    kind: Kind
    name: str
    detail: str = ""
    command: Command = ()

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.name}" + (self.detail and f": {self.detail}")


@dataclass
class Plan:
    """The changes, in the order in which they must be made. No changes means a match."""

    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def runnable(self) -> list[Change]:
        """The changes that `apply` makes."""
        return [change for change in self.changes if change.command]

    @property
    def needs_fragments(self) -> bool:
        """Whether the rendered fragments have yet to be installed."""
        return any(change.kind in ("setting", "partition", "topology") for change in self.changes)


def differences(live: Any, wanted: Any) -> str:
    """The fields in which two records of one dataclass differ, as `name old -> new`."""
    values = (
        (one.name, getattr(live, one.name), getattr(wanted, one.name)) for one in fields(live)
    )
    return "; ".join(
        f"{name} {_show(old)} -> {_show(new)}" for name, old, new in values if old != new
    )


def _show(value: object) -> str:
    if isinstance(value, frozenset):
        return compress(sorted(value)) or "none"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M %Z}"
    return "none" if value is None else str(value)
