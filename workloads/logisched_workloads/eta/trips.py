"""Trips: the service's request and reply, and the CSV that it learns from."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import ConfigDict

from logisched import InputError
from logisched.tables import read_table

YEARS = range(1900, 2200)
LONGEST_TRIP = timedelta(days=366)


@dataclass(slots=True, kw_only=True)
class Trip:
    """A trip that has not arrived. `departure` is the actual one, once it has left."""

    __pydantic_config__ = ConfigDict(extra="forbid")  # a misspelt field must not pass as absent

    origin: str
    destination: str
    scheduled_departure: datetime
    scheduled_arrival: datetime
    departure: datetime | None = None
    carrier: str = ""

    def __post_init__(self) -> None:
        _check_times(self.scheduled_departure, self.scheduled_arrival, self.departure)
        if self.scheduled_arrival < self.scheduled_departure:
            raise InputError("scheduled_arrival is before scheduled_departure.")


@dataclass(slots=True)
class FinishedTrip:
    """A trip and when it really arrived."""

    trip: Trip
    arrival: datetime

    def __post_init__(self) -> None:
        _check_times(self.trip.scheduled_departure, self.arrival)
        if self.trip.departure and self.arrival < self.trip.departure:
            raise InputError("arrival is before departure.")


@dataclass(slots=True)
class Arrival:
    """Half of such trips arrive by `p50`, and nine in ten by `p90`."""

    p50: datetime
    p90: datetime


def read_trips(path: Path | str) -> list[FinishedTrip]:
    """The trips in a CSV file that have arrived, in order of scheduled departure."""
    table = read_table(
        path,
        required=["origin", "destination", "scheduled_departure", "scheduled_arrival", "arrival"],
        optional=["departure", "carrier"],
        aliases={"actual_departure": "departure", "actual_arrival": "arrival"},
    )
    columns = zip(
        table.texts("origin"),
        table.texts("destination"),
        table.texts("carrier"),
        table.times("scheduled_departure"),
        table.times("scheduled_arrival"),
        table.optional_times("departure"),
        table.optional_times("arrival"),
        strict=True,
    )
    finished: list[FinishedTrip] = []
    for row, (origin, destination, carrier, start, end, departure, arrival) in enumerate(columns):
        if arrival is None:
            continue  # cancelled, or still under way
        try:
            trip = Trip(
                origin=origin,
                destination=destination,
                carrier=carrier,
                scheduled_departure=start,
                scheduled_arrival=end,
                departure=departure,
            )
            finished.append(FinishedTrip(trip, arrival))
            _check_zones(finished[0].arrival, arrival)
        except InputError as error:
            raise table.error(row, str(error)) from None
    if not finished:
        raise InputError(f"No trip in {path} has an arrival.")
    return sorted(finished, key=lambda each: each.trip.scheduled_departure)


def _check_times(start: datetime, *others: datetime | None) -> None:
    """Databases write dates such as 9999-12-31 and 1970-01-01 for "unknown"."""
    if start.year not in YEARS:
        raise InputError(f"the year must be from {YEARS[0]} to {YEARS[-1]}, not {start.year}.")
    for other in filter(None, others):
        _check_zones(start, other)
        if abs(other - start) > LONGEST_TRIP:
            raise InputError(f"{other} is over a year from the scheduled departure, {start}.")


def _check_zones(one: datetime, other: datetime) -> None:
    if (one.tzinfo is None) != (other.tzinfo is None):
        raise InputError("either all times carry a time zone or none does.")
