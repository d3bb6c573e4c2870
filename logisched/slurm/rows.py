"""Rows of squeue's and sacct's output, kept apart whatever names and comments hold."""

import secrets
from collections.abc import Callable

from logisched.model.records import JobRecord


class Records(list[JobRecord]):
    """Job records, and how many rows could not be read."""

    skipped = 0


def new_separator() -> str:
    """A separator that no job's name can hold, because nobody could know it beforehand."""
    return f"|{secrets.token_urlsafe(4)}|"


def read_rows(text: str, separator: str, width: int, take: Callable[[list[str]], object]) -> int:
    """Pass on each row of `width` cells, each closed by the separator. Returns how many failed."""
    cells = text.split(separator)
    at = skipped = 0
    while at < len(cells) - 1:
        after = at + width
        if after < len(cells) and cells[after][:1] in ("\n", "\r"):
            cells[at] = cells[at].rpartition("\n")[2]  # what precedes it is a line end, or a banner
            try:
                take(cells[at:after])
            except ValueError:
                skipped += 1
            at = after
        else:
            skipped += 1
            at = next((i for i in range(at + 1, len(cells)) if "\n" in cells[i][:2]), len(cells))
    return skipped


def epoch(text: str) -> int | None:
    """A time in epoch seconds. `Unknown`, `None` and `N/A` are no time."""
    return int(text) if text.isdecimal() else None
