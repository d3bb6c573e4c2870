"""The reservations that a policy's guarantees and windows stand for."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo

from logisched.model.calendar import Interval
from logisched.model.errors import ConfigError
from logisched.model.policy import Guarantee, Window
from logisched.policy.layout import Layout, account_of, home_partitions
from logisched.slurm.admin import Reservation
from logisched.slurm.hostlist import compress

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
    always: list[Booking] = []
    for name, guarantee in policy.guarantees.items():
        always += _book(layout, name, guarantee, [(PREFIX + name, _ALWAYS, always)], now)

    dated: list[Booking] = []
    by_hour: dict[int, list[Booking]] = defaultdict(list)

    def rivals(when: Interval) -> list[Booking]:
        nearby = (one for hour in _hours(when) for one in by_hour[hour])
        return always + [one for one in nearby if one.when.overlaps(when)]

    for name, window in policy.windows.items():
        slots = (
            (f"{PREFIX}{name}-{when.start.astimezone(zone):%Y%m%d-%H%M}", when, rivals(when))
            for when in window.intervals(now - margin, now + ahead + margin, zone)
        )
        for booking in _book(layout, name, window, slots, now):
            dated.append(booking)
            for hour in _hours(booking.when):
                by_hour[hour].append(booking)
    return always + [one for one in dated if one.when.overlaps(Interval(now, now + ahead))]


def _hours(when: Interval) -> range:
    return range(int(when.start.timestamp() / 3600), math.ceil(when.end.timestamp() / 3600))


def _book(
    layout: Layout,
    name: str,
    rule: Guarantee,
    slots: Iterable[tuple[str, Interval, list[Booking]]],
    now: datetime,
) -> list[Booking]:
    """One rule's bookings, each from its name, its time and the others that hold nodes then."""
    accounts = frozenset(account_of(layout.classes[label]) for label in rule.classes)
    candidates = _candidates(layout, name, rule)
    count = rule.nodes if isinstance(rule.nodes, int) else len(candidates)

    @cache  # most days are alike
    def choose(held: frozenset[frozenset[str]]) -> frozenset[str]:
        taken = set[str]().union(*held)
        return frozenset(islice((n for n in reversed(candidates) if n not in taken), count))

    booked = []
    for title, when, rivals in slots:
        free = choose(frozenset(other.reservation.nodes for other in rivals))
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
            nodes=free,
            accounts=accounts,
            flags=_WINDOW_FLAGS if isinstance(rule, Window) else _FLAGS,
            lend_seconds=_LEND_SECONDS if rule.lend else 0,
        )
        booked.append(Booking(name, when, reservation))
    return booked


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
    named = list(dict.fromkeys(layout.named_by_rule[name]))
    if outside := [node for node in named if node not in shared]:
        raise ConfigError(f"{name} reserves {compress(outside)}, where {classes} cannot run")
    return named
