"""The `[control]` section of logisched.toml."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from logisched.model.base import Settings
from logisched.model.classes import Count, Word
from logisched.model.units import Duration

MAX_STEPS = 1008

Positive = Annotated[float, Field(gt=0, le=1e9)]
Share = Annotated[float, Field(gt=0, le=1)]


class ControlledService(Settings):
    """A service that the controller scales."""

    requests_per_replica: Positive  # per minute, with headroom
    min_replicas: Count = 1
    max_replicas: Count = 1000
    swap_cap: Count = 1  # replicas added per step
    penalty: Positive = 100  # when not all demand can be met, higher penalties are served first
    forecast: Path | None = None  # where it has no row, the service's own history is used
    quantile: Share = 0.95  # of that history

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        return self


class ControlSettings(Settings):
    """Which GPUs the controller plans, how far ahead, and for which services."""

    partition: Word = "research"  # its GPUs are the pool
    qos: str = "standby"  # for added replicas; it must preempt nobody
    step: Duration = timedelta(minutes=30)
    horizon: Duration = timedelta(hours=24)
    interval: Duration = timedelta(seconds=30)  # between looks at the cluster
    budget: Duration = timedelta(seconds=2)  # for each plan
    warm_up: Duration = timedelta(minutes=2)  # how long a new replica takes to answer
    decay: Share = 0.99
    tolerance: Share = 0.1  # demand this far above the forecast corrects the whole curve
    services: dict[Word, ControlledService] = {}

    @property
    def steps(self) -> int:
        """How many steps a plan has."""
        return self.horizon // self.step

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not timedelta(0) < self.interval <= self.step:
            raise ValueError("interval must be above zero, and at most one step")
        if not 2 <= self.steps <= MAX_STEPS:
            raise ValueError(f"horizon must be from 2 to {MAX_STEPS} steps long")
        return self
