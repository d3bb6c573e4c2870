"""Numbers and dates as people and spreadsheets spell them.

A spelling is chosen for a whole column, because one cell (01/02/2024, 1,234) is often ambiguous
where its neighbours are not.
"""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

MISSING = frozenset({"", "-", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"})

EPOCH_SECONDS = "epoch seconds"
EPOCH_MILLISECONDS = "epoch milliseconds"
SPREADSHEET_DAYS = "spreadsheet days"

# Each counter is recognised by its size: (pattern, seconds per unit, its value on 1970-01-01).
COUNTERS = {
    EPOCH_SECONDS: (re.compile(r"\d{9,10}(\.\d*)?"), 1.0, 0),
    EPOCH_MILLISECONDS: (re.compile(r"\d{12,13}(\.0*)?"), 0.001, 0),
    SPREADSHEET_DAYS: (re.compile(r"[2-7]\d{4}([.,]\d*)?"), 86400.0, 25569),
}

_ADVICE = "Write dates as 2024-12-31."
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_FORMATS = (
    *(
        f"%Y-%m-%d{gap}{clock}{zone}"
        for gap in "T "
        for clock in _CLOCKS[:3]
        for zone in ("", "%z")
    ),
    *(f"{date} {clock}" for date in _DATES[1:] for clock in _CLOCKS),
    *_DATES,
    *COUNTERS,
)

_GROUPING = str.maketrans(
    {"\N{MINUS SIGN}": "-", "'": None, " ": None, "\xa0": None, "\u202f": None}
)
_NUMBER_BY_DECIMAL_MARK = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+|(?=,\d))(,\d*)?([eE][+-]?\d{1,2})?"),
}


def is_missing(cell: str) -> bool:
    """Whether a cell says that it has no value."""
    return cell.lower() in MISSING


def read_number(cell: str, decimal_mark: str) -> float | None:
    """The finite number in a cell, or None if it holds none in this spelling."""
    cell = cell.translate(_GROUPING)
    if not _NUMBER_BY_DECIMAL_MARK[decimal_mark].fullmatch(cell):
        return None
    thousands_mark = "," if decimal_mark == "." else "."
    number = float(cell.replace(thousands_mark, "").replace(decimal_mark, "."))
    return number if math.isfinite(number) else None


def proven_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if read_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def read_iso_time(cell: str) -> datetime | None:
    """The time in a cell like 2024-12-31T08:30. It is the usual spelling, and quick to read."""
    try:
        return datetime.fromisoformat(cell) if cell[4:5] == "-" else None
    except ValueError:
        return None


def read_time(cell: str, spelling: str) -> datetime | None:
    """The time in a cell, or None if it holds none in this spelling."""
    if spelling in COUNTERS:
        pattern, unit, origin = COUNTERS[spelling]
        if not pattern.fullmatch(cell):
            return None
        seconds = (float(cell.replace(",", ".")) - origin) * unit
        zone = None if spelling == SPREADSHEET_DAYS else UTC
        return datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=round(seconds))
    try:
        moment = datetime.strptime(cell, spelling)
    except ValueError:
        return None
    return moment if moment.year >= 1900 else None


def time_spellings(cells: Iterable[str]) -> list[str]:
    """The spellings that together read these cells. Cells that are no time are passed over.

    Raises ValueError if day and month cannot be told apart.
    """
    choices: list[tuple[str, list[str]]] = []  # an example, and the spellings still open for it
    junk = 0
    for cell in cells:
        for _, spellings in choices:
            if fitting := [s for s in spellings if read_time(cell, s)]:
                spellings[:] = fitting
                break
        else:
            if fitting := [s for s in _FORMATS if read_time(cell, s)]:
                choices.append((cell, fitting))
            elif (junk := junk + 1) > 20:
                break  # trying every spelling is slow, and this is no column of times
    orders = {s[0][:2] for _, s in choices if len(s) == 1 and s[0][2] in "/-"} & {"%d", "%m"}
    if len(orders) > 1:
        raise ValueError("some dates have the day first and others the month. " + _ADVICE)
    chosen = []
    for example, spellings in choices:
        spellings = [s for s in spellings if s[:2] in orders] or spellings
        if {"%d", "%m"} <= {s[:2] for s in spellings}:
            raise ValueError(f"{example!r} could have the day or the month first. {_ADVICE}")
        chosen.append(spellings[0])
    return chosen
