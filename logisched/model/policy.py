"""The `[policy]` section of logisched.toml: tiers, partitions, teams and reserved capacity."""

import math
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from logisched.model.base import Settings
from logisched.model.calendar import Calendar, TimeZone, not_empty, one_or_many
from logisched.model.units import Duration, Span

MAX_PRIORITY = 50_000
MAX_RULES = 50  # guarantees, and windows
MAX_RANGES = 200  # of hours, in all windows: each is a reservation a day
MAX_PARTS = 200  # tiers, and partitions
LEAST_KILL_WAIT = 5  # slurmd waits this many seconds, however low KillWait is


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # `max_gpus = false` means no ceiling to a person, and 0 to Python
        raise ValueError("give a number, or leave it out")
    return value


def _like(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text[:80]!r} is not {what}")
        return text

    return AfterValidator(check)


def _node_list(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z]([\w.,\[\]-]|, )*", value, re.ASCII)):
        raise ValueError(f'{value!r:.80} is not a node list, such as "gpu[01-18],himem1"')
    if "ALL" in re.split(", ?", value.upper()):
        raise ValueError("Slurm reads ALL as every node of the cluster: name the nodes")
    return value.replace(" ", "")


def _count_or_node_list(value: object) -> int | str:
    if re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        return int(str(value))
    if isinstance(value, str) and value[:1].isalpha():
        return _node_list(value)
    raise ValueError('give a count above 0, or a node list such as "cpu[1-4]"')


# These end up in slurm.conf and on sacctmgr's command line, which has no reliable quoting.
Name = Annotated[str, _like(r"\w[\w.-]{0,39}", "a name of up to 40 letters, digits, _, . and -")]
LowerName = Annotated[Name, AfterValidator(str.lower)]  # as the accounting database has it
LowerNames = Annotated[tuple[LowerName, ...], BeforeValidator(one_or_many)]
UserName = Annotated[str, _like(r"\w[\w.@-]{0,254}", "a user name")]
NodeList = Annotated[str, PlainValidator(_node_list)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_switch)]
PositiveCount = Annotated[Count, Field(gt=0)]


class Tier(Settings):
    """One QoS. `grace` is the notice that this tier's own jobs get when they are preempted."""

    priority: Annotated[Count, Field(le=MAX_PRIORITY)]
    preempts: LowerNames = ()
    grace: Duration = timedelta(0)

    @property
    def grace_seconds(self) -> int:
        """The grace time in whole seconds, as Slurm keeps it."""
        return math.ceil(self.grace.total_seconds())


class Partition(Settings):
    """A partition over the GPU racks or the CPU nodes, or over the part of them in `nodes`."""

    pool: Literal["gpu", "cpu"]
    nodes: NodeList | None = None
    tiers: LowerNames = ()
    max_time: Span | None = None
    default_time: Span | None = None
    default: bool = False


class Team(Settings):
    """A Slurm account: its members, fair share, ceilings and tiers (all of them, by default)."""

    members: Annotated[tuple[UserName, ...], BeforeValidator(one_or_many)] = ()
    share: PositiveCount = 1
    max_gpus: Count | None = None
    max_cpus: Count | None = None
    tiers: Annotated[LowerNames, AfterValidator(not_empty)] | None = None


class Guarantee(Settings):
    """Nodes, by count or by name, kept for some job classes. With `lend`, fill may borrow them."""

    classes: Annotated[LowerNames, AfterValidator(not_empty)]
    nodes: Annotated[int | str, PlainValidator(_count_or_node_list)]
    lend: bool = True


class Window(Guarantee, Calendar):
    """A guarantee that holds only at the times of its calendar."""


DEFAULT_TIERS = {
    "eta": Tier(priority=1000, preempts=("training", "analytics", "fill")),
    "standby": Tier(priority=900),  # planned scale-ups, which take only free GPUs
    "dispatch": Tier(priority=800, preempts=("analytics", "fill")),
    "vision": Tier(priority=600, preempts=("training", "fill")),
    "training": Tier(priority=300, grace=timedelta(seconds=20)),
    "analytics": Tier(priority=200),
    "fill": Tier(priority=0),
}
DEFAULT_PARTITIONS = {
    "production": Partition(pool="gpu"),
    "research": Partition(pool="gpu"),
    "production-cpu": Partition(pool="cpu"),
    "research-cpu": Partition(pool="cpu", default=True),
}


class Policy(Settings):
    """What the cluster enforces. Listed tiers amend the defaults; partitions replace them."""

    time_zone: TimeZone | None = None
    racks: dict[Name, NodeList] = {}
    cpu_nodes: NodeList | None = None
    partitions: dict[Name, Partition] = Field(default=DEFAULT_PARTITIONS, max_length=MAX_PARTS)
    tiers: dict[LowerName, Tier] = Field(default={}, max_length=MAX_PARTS)
    teams: dict[LowerName, Team] = {}
    guarantees: dict[Name, Guarantee] = Field(default={}, max_length=MAX_RULES)
    windows: dict[Name, Window] = Field(default={}, max_length=MAX_RULES)
    book_ahead: Duration = timedelta(days=35)
    preempt_first: Literal["lowest-tier", "youngest"] = "lowest-tier"
    backfill: bool = True
    gpu_weight: PositiveCount = 16  # what a GPU counts for in fair share, in CPUs
    kill_wait: Duration | None = None
    requeue_delay: Duration = timedelta(seconds=10)

    def kills_at_once(self, qos: str | None) -> bool:
        """Whether this site preempts a tier's jobs with no notice at all.

        A policy that names no nodes says nothing of the cluster, whose QoS may well give notice.
        """
        name = (qos or "").lower()
        has_nodes = self.racks or self.cpu_nodes or any(p.nodes for p in self.partitions.values())
        is_victim = any(name in tier.preempts for tier in self.tiers.values())
        return bool(has_nodes and is_victim and name in self.tiers and not self.tiers[name].grace)

    def states_tier(self, name: str) -> bool:
        """Whether the file itself has this tier, which is otherwise there only by default."""
        return self.tiers[name] is not DEFAULT_TIERS.get(name)

    @field_validator("tiers", mode="before")
    @classmethod
    def _amend_default_tiers(cls, stated: Any) -> Any:
        if not isinstance(stated, dict):
            return stated
        tiers: dict[str, Any] = dict(DEFAULT_TIERS)
        for name, tier in stated.items():
            amends = name in DEFAULT_TIERS and isinstance(tier, dict)
            tiers[name] = vars(DEFAULT_TIERS[name]) | tier if amends else tier
        return tiers

    # Of two such validators, the later runs first.
    @field_validator("tiers", "teams", mode="before")
    @classmethod
    def _names_have_no_case(cls, stated: Any) -> Any:
        if not isinstance(stated, dict):
            return stated
        if len(lowered := {str(name).lower(): one for name, one in stated.items()}) < len(stated):
            raise ValueError("two names differ only in letter case, which Slurm ignores")
        return lowered

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.windows and self.time_zone is None:
            raise ValueError('windows need a time_zone, such as time_zone = "America/Chicago"')
        if sum(len(window.hours) for window in self.windows.values()) > MAX_RANGES:
            raise ValueError(f"the windows may have at most {MAX_RANGES} ranges of hours together")
        if not timedelta(days=2) <= self.book_ahead <= timedelta(days=366):
            raise ValueError("book_ahead must be from 2d to 366d")
        if not timedelta(seconds=5) <= self.requeue_delay <= timedelta(hours=1):
            raise ValueError("requeue_delay must be from 5s to 1h")
        if self.kill_wait is not None and not (
            LEAST_KILL_WAIT <= self.kill_wait.total_seconds() <= 3600
        ):
            raise ValueError("kill_wait must be from 5s, the least that Slurm honours, to 1h")
        if any(tier.grace > timedelta(days=1) for tier in self.tiers.values()):
            raise ValueError("a tier's grace must be at most 1d")
        return self
