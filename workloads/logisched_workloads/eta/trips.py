"""Trips: the service's request and reply, and the CSV that it learns from."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import ConfigDict

from logisched.model.errors import InputError
from logisched.tables import read_table

MIXED_ZONES = "either all times carry a time zone or none does."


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
        times = self.scheduled_departure, self.scheduled_arrival, self.departure
        if len({time.tzinfo is None for time in times if time}) > 1:
            raise ValueError(MIXED_ZONES)
        if self.scheduled_arrival < self.scheduled_departure:
            raise ValueError("scheduled_arrival is before scheduled_departure.")


@dataclass(slots=True)
class FinishedTrip:
    """A trip and when it really arrived."""

    trip: Trip
    arrival: datetime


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
        first = finished[0].arrival if finished else arrival
        if len({time.tzinfo is None for time in (first, start, arrival)}) > 1:
            raise table.error(row, MIXED_ZONES)
        try:
            trip = Trip(
                origin=origin,
                destination=destination,
                carrier=carrier,
                scheduled_departure=start,
                scheduled_arrival=end,
                departure=departure,
            )
        except ValueError as error:
            raise table.error(row, str(error)) from None
        if departure and arrival < departure:
            raise table.error(row, "arrival is before departure.")
        finished.append(FinishedTrip(trip, arrival))
    if not finished:
        raise InputError(f"No trip in {path} has an arrival.")
    return sorted(finished, key=lambda each: each.trip.scheduled_departure)
