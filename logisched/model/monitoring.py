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
    interval: Duration = timedelta(seconds=15)
    window: Duration = timedelta(hours=24)
    retention: Duration = timedelta(days=90)
    long_wait: Duration = timedelta(minutes=15)
    """What the diagnosis calls a long wait, for classes without a service level."""
    history: Path | None = None
    """The SQLite file; by default under the user's state folder."""
    max_label_values: int = Field(default=50, ge=1)
    """Partitions, teams and GPU types beyond this many are exported together as `other`."""

    @model_validator(mode="after")
    def _history_covers_the_window(self) -> Self:
        if self.retention < self.window:
            raise ValueError("retention must be at least as long as window")
        return self
