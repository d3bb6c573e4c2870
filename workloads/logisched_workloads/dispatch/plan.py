"""A plan: who drives where and when. It is saved as JSON, and re-planning starts from it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, computed_field

from logisched import InputError
from logisched.user_files import read_bytes, write_file
from logisched_workloads.dispatch.problem import Geometry, Stop, Vehicle


class Leg(BaseModel, frozen=True, allow_inf_nan=False):
    """One drive. A vehicle that is early waits before it sets off."""

    distance: float
    departure: float
    arrival: float


class Visit(Leg, frozen=True):
    """The drive to a stop, where service starts on arrival."""

    stop: Stop
    served: bool = False


class Route(BaseModel, frozen=True, allow_inf_nan=False):
    """One trip from a vehicle's depot. A lost vehicle's trip has no drive `home`."""

    vehicle: Vehicle
    visits: list[Visit] = Field(min_length=1)
    home: Leg | None

    @property
    def distance(self) -> float:
        """The length of the whole trip."""
        return sum(leg.distance for leg in [*self.visits, self.home] if leg)

    @property
    def load(self) -> float:
        """The demand of all its stops."""
        return sum(visit.stop.demand for visit in self.visits)


class Plan(BaseModel, frozen=True):
    """Routes that keep every capacity, time window and shift, and the stops that they leave out."""

    version: Literal[1] = 1
    geometry: Geometry
    routes: list[Route]
    unserved: dict[str, str]
    """Why each stop is left out, by its id."""
    lost: list[str] = []
    """Vehicles that are out of service for the rest of the day."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> float:
        """The distance of all routes, with what has already been driven."""
        return round(sum(route.distance for route in self.routes), 3)

    def summary(self) -> str:
        """The plan in one line."""
        stops = sum(len(route.visits) for route in self.routes)
        unit = "" if self.geometry == "vrplib" else " km"
        left_out = f", {len(self.unserved)} not served" if self.unserved else ""
        return f"{stops} stops on {len(self.routes)} routes, cost {self.cost:,.1f}{unit}{left_out}"

    def draw(self, path: Path | str) -> None:
        """Draw the routes to a .png, .svg or .pdf file."""
        from logisched_workloads.dispatch.drawing import draw  # matplotlib is slow to import

        draw(self, path)

    def save(self, path: Path | str) -> None:
        """Write the plan as JSON."""
        write_file(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, path: Path | str) -> "Plan":
        """Read a plan that `save` wrote."""
        try:
            return cls.model_validate_json(read_bytes(path))
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"]])
            raise InputError(f"{path} is not a saved plan: {cause}.") from None
