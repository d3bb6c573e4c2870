"""What is to be planned: stops, vehicles and the distances between them.

Times are minutes after the midnight that starts the plan's day.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from logisched import InputError

MAX_STOPS = MAX_VEHICLES = 3000
_LARGEST_NUMBER = 1e12
_EARTH_RADIUS_KM = 6371.0088

Matrix = NDArray[np.float64]
Geometry = Literal["globe", "plane", "vrplib"]
"""Whether x and y are longitude and latitude, kilometres, or a VRPLIB file's own units."""


@dataclass(frozen=True)
class Place:
    """A point on the map. `node` is its row in the problem's distance matrix, if there is one."""

    x: float = 0
    y: float = 0
    node: int | None = None


@dataclass(frozen=True)
class Stop:
    """An order. Its service starts between `earliest` and `latest`, and takes `service` minutes."""

    id: str
    place: Place
    demand: float = 0
    earliest: float = 0
    latest: float | None = None
    service: float = 0

    def __post_init__(self) -> None:
        _check_amounts(f"Stop {self.id!r}", vars(self), "earliest", "latest")


@dataclass(frozen=True)
class Vehicle:
    """A vehicle that leaves its depot and is back there within its shift."""

    id: str
    depot: Place
    capacity: float
    shift_start: float = 0
    shift_end: float | None = None

    def __post_init__(self) -> None:
        _check_amounts(f"Vehicle {self.id!r}", vars(self), "shift_start", "shift_end")


@dataclass(frozen=True, eq=False)
class Problem:
    """Stops and vehicles. Distances are straight lines, unless `matrix` gives them."""

    stops: Sequence[Stop]
    vehicles: Sequence[Vehicle]
    geometry: Geometry = "plane"
    speed: float = 40
    """Distance covered in an hour."""
    matrix: Matrix | None = None

    def __post_init__(self) -> None:
        _check_ids("stop", [stop.id for stop in self.stops], MAX_STOPS)
        _check_ids("vehicle", [vehicle.id for vehicle in self.vehicles], MAX_VEHICLES)
        if not 0 < self.speed < _LARGEST_NUMBER:
            raise InputError(f"The speed must be above 0, not {self.speed}.")
        matrix = self.matrix
        if matrix is not None and not ((matrix >= 0) & (matrix < _LARGEST_NUMBER)).all():
            raise InputError("Every distance in the matrix must be a number from 0 to 10^12.")
        widest, tallest = (180, 90) if self.geometry == "globe" else (_LARGEST_NUMBER,) * 2
        places = [(f"Stop {stop.id!r}", stop.place) for stop in self.stops]
        places += [(f"Vehicle {vehicle.id!r}", vehicle.depot) for vehicle in self.vehicles]
        for name, place in places:
            if not (abs(place.x) <= widest and abs(place.y) <= tallest):
                raise InputError(f"{name} is off the map, at ({place.x:g}, {place.y:g}).")

    def distances(self, places: Sequence[Place]) -> Matrix:
        """The distance from each of these places to each other."""
        if self.matrix is not None:
            nodes = [-1 if place.node is None else place.node for place in places]
            if not all(0 <= node < len(self.matrix) for node in nodes):
                raise InputError("A stop or depot has no row in the distance matrix.")
            return self.matrix[np.ix_(nodes, nodes)]
        x, y = np.array([(place.x, place.y) for place in places], dtype=float).T
        if self.geometry != "globe":
            return np.asarray(np.hypot(x[:, None] - x, y[:, None] - y))
        lon, lat = np.radians(x), np.radians(y)
        across = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
        haversine = np.sin((lat[:, None] - lat) / 2) ** 2 + across
        return np.asarray(2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine.clip(max=1))))

    @property
    def minutes_per_distance(self) -> float:
        """How long one unit of distance takes to drive."""
        return 60 / self.speed


def example(stops: int = 60, seed: int = 0) -> Problem:
    """A made-up day of deliveries around one depot. The same seed gives the same day."""
    rng = random.Random(seed)
    towns = [(rng.uniform(-25, 25), rng.uniform(-25, 25)) for _ in range(6)]
    orders = []
    for number in range(1, stops + 1):
        x, y = rng.choice(towns)
        place = Place(round(rng.gauss(x, 4), 2), round(rng.gauss(y, 4), 2))
        opens = 60 * rng.choice([8, 10, 12])
        orders.append(Stop(f"order-{number}", place, rng.randint(1, 15), opens, opens + 240, 10))
    vans = [Vehicle(f"van-{n + 1}", Place(), 100, 7 * 60, 18 * 60) for n in range(stops // 10 + 1)]
    return Problem(orders, vans)


def _check_amounts(owner: str, fields: dict[str, object], opens: str, closes: str) -> None:
    amounts = {name: value for name, value in fields.items() if isinstance(value, int | float)}
    for name, amount in amounts.items():
        if not 0 <= amount < _LARGEST_NUMBER:
            raise InputError(f"{owner}: {name} must be from 0 to 10^12, not {amount:g}.")
    if closes in amounts and amounts[closes] < amounts[opens]:
        raise InputError(f"{owner}: {closes} is before {opens}. Write 2 am next day as 26:00.")


def _check_ids(kind: str, ids: list[str], limit: int) -> None:
    if len(ids) > limit:
        raise InputError(f"{len(ids):,} {kind}s are more than the limit of {limit:,}.")
    for name, count in Counter(ids).items():
        if not name:
            raise InputError(f"A {kind} has no id.")
        if count > 1:
            raise InputError(f"{count} {kind}s have the id {name!r}.")
