"""Ctrl-C while waiting for several jobs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from logisched import Job


@contextmanager
def naming_on_interrupt(jobs: Iterable[Job[Any]]) -> Iterator[None]:
    """Say how to end all of these jobs and their arrays, and not just the one being awaited."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        ids = " ".join(dict.fromkeys(re.sub(r"^(\d+)_\d+", r"\1", job.id) for job in jobs))
        interrupt.__notes__ = [f"The work goes on; `logisched cancel {ids}` ends it."]
        raise
