"""Read a routing problem from a VRPLIB file."""

from pathlib import Path
from typing import Any

import numpy as np
from vrplib.parse import parse_vrplib
from vrplib.parse.parse_distances import parse_distances
from vrplib.parse.parse_utils import text2lines
from vrplib.parse.parse_vrplib import group_specifications_and_sections

from logisched import InputError
from logisched.user_files import read_bytes
from logisched_workloads.dispatch.problem import (
    MAX_STOPS,
    MAX_VEHICLES,
    Matrix,
    Place,
    Problem,
    Stop,
    Vehicle,
)

MAX_BYTES = 20 * 2**20
MAX_LINES = 1_000_000
_MAX_SECTIONS = 20
_TOO_MANY = f"the limit is {MAX_STOPS:,} stops and {MAX_VEHICLES:,} vehicles."

_REQUIRED = {"dimension", "capacity", "demand", "edge_weight_type"}
_OPTIONAL = {"depot", "vehicles", "node_coord", "edge_weight", "time_window", "service_time"}
_DESCRIPTIVE = {"name", "comment", "type", "edge_weight_format", "node_coord_type"}
_DISPLAY = {"display_data", "display_data_type"}


def read_vrplib(path: Path | str) -> Problem:
    """Read a CVRP or VRPTW instance with one depot. A stop's id is its node number."""
    try:
        lines = _checked_lines(read_bytes(path, MAX_BYTES).decode("utf-8-sig"))
        with np.errstate(all="ignore"):  # Problem refuses what overflows
            return _problem(parse_vrplib("\n".join(lines), compute_edge_weights=False))
    except InputError:
        raise
    except (ValueError, RuntimeError, TypeError, IndexError, OverflowError) as error:
        raise InputError(f"Cannot read {path} as VRPLIB: {error}") from None


def _checked_lines(text: str) -> list[str]:
    """vrplib takes quadratic time or memory in sections, nodes and runs of spaces."""
    lines = text2lines(text)
    if len(lines) > MAX_LINES or text.count("_SECTION") > _MAX_SECTIONS:
        raise ValueError(f"the limit is {MAX_LINES:,} lines and {_MAX_SECTIONS} sections.")
    lines = [" ".join(line.split()) for line in lines]
    for title, *rows in group_specifications_and_sections(lines)[1]:
        if title.startswith(("DEPOT", "EDGE_WEIGHT")):
            continue
        if len(rows) - 1 > MAX_STOPS:
            raise ValueError(_TOO_MANY)
        # vrplib drops the node numbers, so rows out of order would go to the wrong stops.
        for number, row in enumerate(rows, start=1):
            if row.split()[0] != str(number):
                raise ValueError(f"{title} has {row!r} where node {number} belongs.")
    return lines


def _problem(fields: dict[str, Any]) -> Problem:
    if missing := _REQUIRED - fields.keys():
        raise ValueError(f"it has no {', '.join(sorted(missing)).upper()}.")
    if unknown := fields.keys() - _REQUIRED - _OPTIONAL - _DESCRIPTIVE - _DISPLAY:
        raise ValueError(f"{', '.join(sorted(unknown)).upper()} is not supported.")
    size = int(fields["dimension"])
    fleet_size = int(fields.get("vehicles", size - 1))
    if size - 1 > MAX_STOPS or fleet_size > MAX_VEHICLES:
        raise ValueError(_TOO_MANY)
    depot, *other_depots = np.ravel(fields.get("depot", 0)).tolist() or [0]
    if other_depots or depot not in range(size):
        raise ValueError("DEPOT_SECTION must name one of the nodes.")

    points = _by_node(fields, "node_coord", (size, 2)).tolist()
    demands = _by_node(fields, "demand", (size,)).tolist()
    services = _by_node(fields, "service_time", (size,)).tolist()
    windows = [(0, None)] * size
    if "time_window" in fields:
        windows = _by_node(fields, "time_window", (size, 2)).tolist()
    places = [Place(x, y, node) for node, (x, y) in enumerate(points)]
    stops = [
        Stop(str(node + 1), places[node], demands[node], *windows[node], services[node])
        for node in range(size)
        if node != depot
    ]
    vehicles = [
        Vehicle(str(number + 1), places[depot], float(fields["capacity"]), *windows[depot])
        for number in range(fleet_size)
    ]
    return Problem(stops, vehicles, "vrplib", speed=60, matrix=_distances(fields, size))


def _by_node(fields: dict[str, Any], name: str, shape: tuple[int, ...]) -> Matrix:
    """A section's numbers. A single value, or 0 if there is none, holds for every node."""
    try:
        values = np.asarray(fields.get(name, 0), dtype=float)
    except ValueError:
        raise ValueError(f"{name.upper()} has a short row, or text that is no number.") from None
    if values.shape not in ((), shape):
        raise ValueError(f"{name.upper()} does not match DIMENSION {shape[0]}.")
    return np.broadcast_to(values, shape)


def _distances(fields: dict[str, Any], size: int) -> Matrix:
    if "edge_weight" in fields:
        return _by_node(fields, "edge_weight", (size, size)) * (1 - np.eye(size))
    exact = np.asarray(parse_distances([], **fields), dtype=float)
    if fields["edge_weight_type"] != "EUC_2D" or (fields["node_coord"] % 1).any():
        return exact
    # The conventions under which best known costs are published.
    return np.floor(exact * 10) / 10 if "time_window" in fields else np.round(exact)
