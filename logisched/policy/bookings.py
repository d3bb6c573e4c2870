"""The reservations that a policy's guarantees and windows stand for."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from logisched.model.calendar import Interval
from logisched.model.errors import ConfigError
from logisched.model.policy import Guarantee, Window
from logisched.policy.layout import Layout, account_of, home_partitions
from logisched.slurm.admin import Reservation
from logisched.slurm.hostlist import compress, expand

PREFIX = "logisched-"
"""A reservation is the policy's to change or delete if, and only if, its name starts so."""

_ALWAYS = Interval(datetime.min.replace(tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC))
_FLAGS = frozenset({"MAGNETIC", "IGNORE_JOBS", "NO_HOLD_JOBS_AFTER_END"})
# Without FLEX, a job is killed when its window closes, and Slurm's main scheduler keeps it off the
# nodes of every window that has yet to open.
_WINDOW_FLAGS = _FLAGS | {"FLEX"}
_LEND_SECONDS = 1  # so only jobs that ask for no notice can borrow


@dataclass(frozen=True)
class Booking:
    """A guarantee, or one occurrence of a window."""

    rule: str  # its name in the file
    when: Interval
    reservation: Reservation


def bookings(layout: Layout, now: datetime, ahead: timedelta) -> list[Booking]:
    """All that should be booked from `now`. Each rule's bookings are in order of time.

    Nodes are chosen here, from the end of the partition, and not by Slurm. It would pick others
    each day, and a long job cannot start on any node that is reserved before the job would end.
    """
    policy = layout.policy
    zone = ZoneInfo(policy.time_zone or "UTC")
    # A window's nodes depend on the earlier windows that it overlaps, theirs in turn, and so on.
    # Looking that far beyond both ends makes the choice the same whenever it is made.
    margin = timedelta(hours=25) * len(policy.windows)
    by_rule: list[list[Booking]] = []
    for name, guarantee in policy.guarantees.items():
        by_rule.append(_book(layout, name, guarantee, {PREFIX + name: _ALWAYS}, by_rule, now))
    for name, window in policy.windows.items():
        times = {
            f"{PREFIX}{name}-{when.start.astimezone(zone):%Y%m%d-%H%M}": when
            for when in window.intervals(now - margin, now + ahead + margin, zone)
        }
        by_rule.append(_book(layout, name, window, times, by_rule, now))
    return _during(Interval(now, now + ahead), by_rule)


def _book(
    layout: Layout,
    name: str,
    rule: Guarantee,
    times: dict[str, Interval],
    earlier: list[list[Booking]],
    now: datetime,
) -> list[Booking]:
    accounts = frozenset(account_of(layout.classes[label]) for label in rule.classes)
    candidates = _candidates(layout, name, rule)
    count = rule.nodes if isinstance(rule.nodes, int) else len(candidates)
    booked = []
    for title, when in times.items():
        rivals = _during(when, earlier)
        taken = {node for other in rivals for node in other.reservation.nodes}
        free = list(islice((node for node in reversed(candidates) if node not in taken), count))
        if len(free) < count:
            holders = {other.rule for other in rivals if other.reservation.nodes & set(candidates)}
            raise ConfigError(
                f"{title.removeprefix(PREFIX)} needs {count} of the nodes {compress(candidates)}, "
                f"but only {len(free)} are left beside {', '.join(sorted(holders))}"
            )
        reservation = Reservation(
            name=title,
            start=when.start if when.start > now else None,
            end=when.end,
            nodes=frozenset(free),
            accounts=accounts,
            flags=_WINDOW_FLAGS if isinstance(rule, Window) else _FLAGS,
            lend_seconds=_LEND_SECONDS if rule.lend else 0,
        )
        booked.append(Booking(name, when, reservation))
    return booked


def _during(when: Interval, by_rule: list[list[Booking]]) -> list[Booking]:
    found = []
    for booked in by_rule:
        first = bisect_right(booked, when.start, key=lambda one: one.when.end)
        found += booked[first : bisect_left(booked, when.end, key=lambda one: one.when.start)]
    return found


def _candidates(layout: Layout, name: str, rule: Guarantee) -> list[str]:
    """The nodes that a rule may take: ones that all of its classes can run on."""
    first, *others = (layout.nodes_of(*home_partitions(layout.classes[c])) for c in rule.classes)
    shared = set(first).intersection(*others)
    classes = " and ".join(rule.classes)
    if isinstance(rule.nodes, int):
        if rule.nodes > len(shared):
            raise ConfigError(
                f"{name} needs {rule.nodes} nodes, but {classes} can use {len(shared)}"
            )
        return [node for node in first if node in shared]
    named = list(dict.fromkeys(expand(rule.nodes)))
    if outside := [node for node in named if node not in shared]:
        raise ConfigError(f"{name} reserves {compress(outside)}, where {classes} cannot run")
    return named
