"""Tools for tests: a real Slurm in a container, and a pytest plugin (see `plugin`)."""

import importlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from logisched.testing.minicluster import MiniCluster
    from logisched.testing.setup import Setup

__all__ = ["MiniCluster", "Setup", "on_login_node", "wait_until"]

T = TypeVar("T")


def __getattr__(name: str) -> Any:
    # Late, because pytest loads this package in every project, with or without the extra.
    if name in ("MiniCluster", "Setup"):
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def on_login_node() -> bool:
    """Whether this process runs inside a mini cluster. It is never true on a real one."""
    return Path("/etc/minicluster/settings").exists()


def wait_until(condition: Callable[[], T | None], timeout: float = 120, what: str = "") -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return result
