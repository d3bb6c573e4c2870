"""What goes into a training job and what comes out. Submitting one does not import torch."""

import csv
import io
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from pydantic import BaseModel, Field

from logisched import InputError
from logisched.tables import as_csv_text
from logisched.user_files import write_file
from logisched_workloads.training.history import History


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """How to train. The same recipe and history give the same weights, however often it resumes."""

    steps: int = Field(default=2000, ge=1)
    horizon: int = Field(default=7, ge=1, le=366)
    """Days to forecast."""
    lookback: int = Field(default=28, ge=7, le=1000)
    """Days that the network sees."""
    batch: int = Field(default=256, ge=1, le=1_000_000)
    """Examples in a step, over all ranks."""
    width: int = Field(default=64, ge=1, le=8192)
    learning_rate: float = Field(default=0.003, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    checkpoint_seconds: float = Field(default=60, ge=0)
    """The most work that a kill without notice can lose."""

    def check(self, history: History) -> None:
        """Refuse a history too short to train on and still hold the last days out."""
        if history.days < (needed := self.lookback + 2 * self.horizon):
            raise InputError(
                f"Forecasting {self.horizon} days needs {needed} days of history, "
                f"and there are {history.days}."
            )
        if (date.max - history.first_day).days < history.days + self.horizon:
            raise InputError(f"There are no days to forecast after {date.max}.")


@dataclass(frozen=True)
class Forecast:
    """Each item's demand from `first_day` on, and how good the network was on held-out days."""

    first_day: date
    demand: dict[str, list[float]]
    error: float
    """The mean absolute error, per item and day."""
    baseline_error: float
    """The same, for repeating the week before."""
    ranks: int
    device: str
    resumed_from: int
    """The step at which the last attempt began."""
    weights: bytes = field(repr=False)
    """The network's state dict, as `torch.save` writes it."""

    def rows(self) -> list[tuple[date, str, float]]:
        """The forecast as date, item and demand."""
        return [
            (self.first_day + timedelta(day), item, round(amount, 2))
            for item, amounts in self.demand.items()
            for day, amount in enumerate(amounts)
        ]

    def save(self, path: Path | str) -> None:
        """Write the forecast as CSV."""
        text = io.StringIO()
        rows = [map(as_csv_text, row) for row in self.rows()]
        csv.writer(text).writerows([("date", "item", "demand"), *rows])
        write_file(path, text.getvalue().encode())


def train(history: History, recipe: Recipe | None = None) -> Forecast:
    """The job. It runs once per rank, and goes on from its checkpoint after a requeue."""
    recipe = recipe or Recipe()
    recipe.check(history)
    from logisched_workloads.training.loop import run

    return run(history, recipe)
