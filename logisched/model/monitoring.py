"""The `[monitor]` section of logisched.toml."""

from datetime import timedelta
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from logisched.model.base import Settings
from logisched.model.units import Duration


class MonitorSettings(Settings):
    """Where the exporter listens, how often it reads Slurm, and what it remembers."""

    host: str = "127.0.0.1"
    port: int = Field(default=9717, ge=0, le=65535)
    interval: Duration = Field(default=timedelta(seconds=15), ge=timedelta(seconds=1))
    window: Duration = Field(default=timedelta(hours=24), ge=timedelta(seconds=1))
    retention: Duration = timedelta(days=90)
    long_wait: Duration = timedelta(minutes=15)
    """What the diagnosis calls a long wait, for classes without a service level."""
    service_level_target: float = Field(default=0.95, gt=0, le=1)
    """The share of results that must come in time, below which an alert fires."""
    history: Path | None = None
    """The SQLite file; by default under the user's state folder."""
    max_label_values: int = Field(default=50, ge=1)
    """Partitions, teams and GPU types beyond this many are exported together as `other`."""

    @model_validator(mode="after")
    def _history_covers_the_window(self) -> Self:
        if self.retention < self.window:
            raise ValueError("retention must be at least as long as window")
        return self
