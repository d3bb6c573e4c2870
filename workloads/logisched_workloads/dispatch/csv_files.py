"""Read a routing problem from a CSV of stops and a CSV of vehicles."""

from pathlib import Path

from logisched import InputError
from logisched.spellings import is_missing
from logisched.tables import Table, read_table
from logisched_workloads.dispatch.clock import read_clock
from logisched_workloads.dispatch.problem import Geometry, Place, Problem, Stop, Vehicle

MAX_BYTES = 5 * 2**20

_PLACE_COLUMNS = ["lat", "lon", "x", "y"]
_PLACE_ALIASES = {"latitude": "lat", "longitude": "lon", "lng": "lon", "long": "lon"}
_STOP_ALIASES = {
    **_PLACE_ALIASES,
    **dict.fromkeys(["stop", "stop_id", "order_id"], "id"),
    **dict.fromkeys(["window_start", "ready_time", "tw_start", "opens"], "earliest"),
    **dict.fromkeys(["window_end", "due_time", "tw_end", "closes", "due", "deadline"], "latest"),
    **dict.fromkeys(["service_minutes", "service_time"], "service"),
}
_VEHICLE_ALIASES = {
    **_PLACE_ALIASES,
    **{f"depot_{column}": column for column in _PLACE_COLUMNS},
    **dict.fromkeys(["vehicle", "vehicle_id"], "id"),
    "start": "shift_start",
    "end": "shift_end",
}


def read_csv(stops: Path | str, vehicles: Path | str, *, speed: float = Problem.speed) -> Problem:
    """Read the two files. `speed` is in km/h, along straight lines."""
    orders = read_table(
        stops,
        ["id", "demand"],
        [*_PLACE_COLUMNS, "earliest", "latest", "service"],
        aliases=_STOP_ALIASES,
        max_bytes=MAX_BYTES,
    )
    fleet = read_table(
        vehicles,
        ["id", "capacity"],
        [*_PLACE_COLUMNS, "shift_start", "shift_end"],
        aliases=_VEHICLE_ALIASES,
        max_bytes=MAX_BYTES,
    )
    geometry: Geometry = "globe" if "lat" in orders or "lon" in orders else "plane"
    return Problem(_stops(orders, geometry), _vehicles(fleet, geometry), geometry, speed)


def _stops(table: Table, geometry: Geometry) -> list[Stop]:
    rows = zip(
        _ids(table),
        _places(table, geometry),
        table.numbers("demand"),
        [opens or 0 for opens in _clocks(table, "earliest")],
        _clocks(table, "latest"),
        table.numbers("service", default=0),
        strict=True,
    )
    return [Stop(*row) for row in rows]


def _vehicles(table: Table, geometry: Geometry) -> list[Vehicle]:
    rows = zip(
        _ids(table),
        _places(table, geometry),
        table.numbers("capacity"),
        [starts or 0 for starts in _clocks(table, "shift_start")],
        _clocks(table, "shift_end"),
        strict=True,
    )
    return [Vehicle(*row) for row in rows]


def _ids(table: Table) -> list[str]:
    for row, name in enumerate(table.texts("id")):
        if not name:
            raise table.error(row, "id has no value.")
    return table.texts("id")


def _places(table: Table, geometry: Geometry) -> list[Place]:
    x, y = ("lon", "lat") if geometry == "globe" else ("x", "y")
    if x not in table or y not in table:
        raise InputError(
            f"{table.path} needs columns lat and lon, or x and y, alike in both files."
        )
    return [Place(*point) for point in zip(table.numbers(x), table.numbers(y), strict=True)]


def _clocks(table: Table, column: str) -> list[float | None]:
    clocks = []
    for row, cell in enumerate(table.texts(column)):
        try:
            clocks.append(None if is_missing(cell) else read_clock(cell))
        except InputError as error:
            raise table.error(row, f"{column}: {error}") from None
    return clocks
