"""How to reach one cluster: `[cluster]`, or `[clusters.NAME]`."""

from typing import Literal

from logisched.model.base import Settings

BackendName = Literal["sbatch", "rest", "pyslurm", "ssh", "local"]


class Connection(Settings):
    """One way into one cluster."""

    backend: BackendName = "sbatch"
    folder: str = "~/.local/state/logisched"  # job folders; every node must see it
    python: str | None = None  # the interpreter that jobs use; by default, the caller's
    classes: dict[str, dict[str, object]] = {}  # what differs from `[classes]` on this cluster
