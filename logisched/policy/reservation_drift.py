"""How the cluster's reservations differ from the policy's calendar."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from zoneinfo import ZoneInfo

from logisched.policy.bookings import PREFIX, Booking, bookings
from logisched.policy.changes import Change, Plan, differences
from logisched.policy.layout import Layout
from logisched.slurm import admin_commands as commands
from logisched.slurm.admin import Reservation, Setup
from logisched.slurm.hostlist import compress

_RENEW_AT = 0.4  # of book_ahead: two weeks before the end, by default


def plan_reservations(layout: Layout, setup: Setup, now: datetime) -> Plan:
    """Free nodes first, then change reservations in place, then book."""
    policy = layout.policy
    zone = ZoneInfo(policy.time_zone or "UTC")
    live = {
        name: reservation
        for name, reservation in setup.reservations.items()
        if name.startswith(PREFIX) and reservation.end > now
    }
    in_use = setup.reservations_in_use
    wanted, warnings = _due(bookings(layout, now, policy.book_ahead), live, layout, now, zone)

    names = {booking.reservation.name for booking in wanted}
    freeing = [_removal(live[name], name in in_use) for name in sorted(live.keys() - names)]
    staying = [live[name] for name in names & live.keys()]
    updating, booking = [], []
    # The farthest date goes first. An interrupted run then leaves gaps, which the next one sees.
    for one in sorted(wanted, key=lambda one: one.when.end, reverse=True):
        new, name = one.reservation, one.reservation.name
        create = commands.put_reservation(new, None)
        if (old := live.get(name)) is None:
            booking.append(Change("add", "reservation", name, _summary(one, zone), create))
        elif detail := differences(_comparable(old, now), new):
            # In place, the old terms still hold if Slurm refuses the new ones.
            if name in in_use or _can_update(_comparable(old, now), one, staying):
                update = commands.put_reservation(new, old)
                updating.append(Change("change", "reservation", name, detail, update))
            else:
                delete = commands.delete_reservation(name)
                freeing.append(Change("remove", "reservation", name, "to book it anew", delete))
                booking.append(Change("add", "reservation", name, detail, create))
    return Plan(freeing + updating + booking, warnings + _failed_nodes(wanted, setup))


def _can_update(old: Reservation, wanted: Booking, staying: list[Reservation]) -> bool:
    """Not if a flag must go or a past start move; or if it trades nodes, since each would block."""
    new, (start, end) = wanted.reservation, wanted.when
    if not old.flags <= new.flags or (new.start and not old.start):
        return False
    return not any(
        other.end > start
        and (other.start or start) < end
        and other.name != new.name
        and other.nodes & new.nodes
        for other in staying
    )


def _due(
    calendar: list[Booking],
    live: dict[str, Reservation],
    layout: Layout,
    now: datetime,
    zone: ZoneInfo,
) -> tuple[list[Booking], list[str]]:
    """The bookings that should exist by now, and warnings about those that are running out.

    Each day brings a new date into view. That is no difference until the booked dates run low.
    """
    due, warnings = [], []
    for rule, group in groupby(calendar, key=lambda one: one.rule):
        dates = list(group)
        booked = [place for place, one in enumerate(dates) if one.reservation.name in live]
        if booked and (unbooked := dates[booked[-1] + 1 :]):
            first = unbooked[0].when.start
            if first > now + layout.policy.book_ahead * _RENEW_AT:
                dates = dates[: booked[-1] + 1]
            else:
                warnings.append(
                    f"The reservations of {rule} are running out: there are none from "
                    f"{first.astimezone(zone):%a %Y-%m-%d}. `logisched policy apply` books more."
                )
        due += dates
    for name, window in layout.policy.windows.items():
        if window.last_day < now.astimezone(zone).date():
            warnings.append(f"The last day of {name} was {window.last_day}. Give it new dates.")
    return due, warnings


def _failed_nodes(wanted: list[Booking], setup: Setup) -> list[str]:
    """Slurm finds no substitute for a node that was reserved by name."""
    failed = {node.name for node in setup.nodes if not node.usable}
    lost: dict[str, set[str]] = defaultdict(set)
    for one in wanted:
        lost[one.rule] |= one.reservation.nodes & failed
    return [
        f"{rule} reserves {compress(sorted(nodes))}, which is down or drained."
        for rule, nodes in lost.items()
        if nodes
    ]


def _comparable(live: Reservation, now: datetime) -> Reservation:
    """Less the flag that Slurm adds, and begun if it has by our clock, which may be ahead."""
    start = live.start if live.start and live.start > now else None
    return replace(live, start=start, flags=live.flags - {"SPEC_NODES"})


def _removal(old: Reservation, in_use: bool) -> Change:
    if not in_use:
        return Change("remove", "reservation", old.name, "", commands.delete_reservation(old.name))
    command = commands.retire_reservation(old.name) if "MAGNETIC" in old.flags else ()
    detail = "jobs are using it; apply again when they have ended"
    return Change("remove", "reservation", old.name, detail, command)


def _summary(booking: Booking, zone: ZoneInfo) -> str:
    reservation = booking.reservation
    what = f"{compress(sorted(reservation.nodes))} for {','.join(sorted(reservation.accounts))}"
    if reservation.name == PREFIX + booking.rule:
        return what
    start, end = (moment.astimezone(zone) for moment in booking.when)
    return f"{what}, {start:%a %H:%M} to {end:%a %H:%M %Z}"
