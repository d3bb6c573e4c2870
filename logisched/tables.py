"""The one reader of users' delimited files, however they were saved."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice, starmap, tee
from pathlib import Path
from typing import TypeVar, cast

from logisched import spellings
from logisched.model.errors import InputError
from logisched.user_files import MAX_BYTES, read_bytes

T = TypeVar("T")

_HEADER_SEARCH_LINES = 50
_LONGEST_HEADER = 2**15
_SUMS = ("total", "totals", "subtotal", "grand total")  # rows that a spreadsheet's user adds
SEPARATORS = (",", ";", "\t", "|")


def column_key(name: str) -> str:
    """A column's name without case, spaces and punctuation: `Job ID` is `job_id`."""
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass(frozen=True)
class Header:
    """Where a file's header is, and what it says."""

    line: int
    """Counted from 0."""
    separator: str
    keys: list[str]


def find_header(
    lines: Sequence[str], known: Collection[str], separators: Sequence[str] = SEPARATORS
) -> Header | None:
    """The first line that names the most `known` column keys. Titles above it are passed over."""
    best, most = None, 0
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        # A separator in quotes parts nothing.
        names = re.sub('"[^"]*"', lambda quoted: column_key(quoted[0]), line[:_LONGEST_HEADER])
        for separator in separators:
            keys = [column_key(cell) for cell in names.split(separator)]
            if (found := len(set(keys).intersection(known))) > most:
                best, most = Header(number, separator, keys), found
    return best


@dataclass(frozen=True)
class Table:
    """A file's rows, read a column at a time. Every error names the file, line and value."""

    path: Path
    separator: str
    columns: Mapping[str, list[str]]
    lines: list[int]
    """Each row's line in the file, counted from 1."""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def error(self, row: int, problem: str) -> InputError:
        """An error about one row (counted from 0), for the caller's own checks."""
        return InputError(f"{self.path}, line {self.lines[row]}: {problem}")

    def texts(self, column: str) -> list[str]:
        """A column's cells, without surrounding space. An absent column is all empty."""
        return self.columns.get(column) or [""] * len(self)

    def optional_numbers(self, column: str) -> list[float | None]:
        """A column's numbers, with None for cells that have no value."""
        mark = self._decimal_mark(column)
        numbers = [spellings.read_number(cell, mark) for cell in self.texts(column)]
        self._refuse_unread(column, numbers, "a number")
        return numbers

    def numbers(self, column: str, default: float | None = None) -> list[float]:
        """A column's numbers. A cell with no value is an error, unless there is a default."""
        numbers = self.optional_numbers(column)
        return self._complete(column, [default if n is None else n for n in numbers])

    def integers(self, column: str, default: int | None = None) -> list[int]:
        """Like `numbers`, for whole numbers."""
        numbers = self.numbers(column, default)
        for row, number in enumerate(numbers):
            if number != int(number):
                raise self.error(row, f"{column} must be a whole number, not {number}.")
        return [int(number) for number in numbers]

    def optional_times(self, column: str) -> list[datetime | None]:
        """A column's times, with None for no value. They carry a zone if the file gives one."""
        cells = self.texts(column)
        moments = {cell: spellings.read_iso_time(cell) for cell in cells}
        unread = [c for c, moment in moments.items() if not (moment or spellings.is_missing(c))]
        try:
            candidates = spellings.time_spellings(unread)
        except ValueError as error:
            raise InputError(f"{self.path}, {column}: {error}") from None
        for spelling in candidates:
            for cell in unread:
                moments[cell] = moments[cell] or spellings.read_time(cell, spelling)
        times = [moments[cell] for cell in cells]
        self._refuse_unread(column, times, "like 2024-12-31 08:30")
        return times

    def times(self, column: str) -> list[datetime]:
        """Like `optional_times`, but a cell with no value is an error."""
        return self._complete(column, self.optional_times(column))

    def _complete(self, column: str, values: list[T | None]) -> list[T]:
        if None in values:
            raise self.error(values.index(None), f"{column} has no value.")
        return cast(list[T], values)

    def _decimal_mark(self, column: str) -> str:
        cells = self.texts(column)
        marked = [row for row, cell in enumerate(cells) if "." in cell or "," in cell]
        if not marked:
            return "."
        if proven := spellings.proven_decimal_mark(chain(cells, *self.columns.values())):
            return proven
        cell = cells[marked[0]]
        if ("," not in cell and self.separator != ";") or spellings.read_number(cell, ".") is None:
            return "."
        raise self.error(
            marked[0],
            f"{column} is {cell!r}, where the mark could set off decimals or thousands. "
            "Save the numbers without thousands separators, or with another count of decimals.",
        )

    def _refuse_unread(self, column: str, values: Sequence[object], expected: str) -> None:
        for row, (cell, value) in enumerate(zip(self.texts(column), values, strict=True)):
            if value is None and not spellings.is_missing(cell):
                raise self.error(row, f"{column} must be {expected}, not {cell!r}.")


def read_table(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    aliases: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
) -> Table:
    """Read the named columns of a delimited file. `aliases` maps other spellings to those names."""
    names = {column_key(name): name for name in (*required, *optional)}
    names |= {column_key(alias): name for alias, name in (aliases or {}).items()}
    content = read_bytes(path, max_bytes)
    try:
        content.decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV (UTF-8).") from None

    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")
    head = list(islice(text, _HEADER_SEARCH_LINES))
    header = find_header(head, names)
    found = [names.get(key) for key in header.keys] if header else []
    if missing := [name for name in required if name not in found]:
        raise InputError(f"{path} has no column {', '.join(missing)} in its header.")
    if header is None:
        raise InputError(f"{path} has no header with any of {', '.join(optional)}.")
    if repeated := [name for name in found if name and found.count(name) > 1]:
        raise InputError(f"{path} has two columns for {repeated[0]}.")

    places = {name: place for place, name in enumerate(found) if name}
    table = Table(Path(path), header.separator, {name: [] for name in places}, [])
    summed = False
    for line, cells in _rows(path, chain(head[header.line + 1 :], text), header):
        cells += [""] * (len(found) - len(cells))
        label = cells[0].lower()
        if label.startswith("#") and not any(cells[1:]):
            continue
        if label.rstrip(":") in _SUMS:
            if label == "total" and all(cells[places[name]] for name in required):
                # Total is also a firm's name. Only one such row can be the sum of all above it.
                columns = ((cells[place], table.columns[name]) for name, place in places.items())
                if summed or not (summed := any(starmap(_is_sum, columns))):
                    raise InputError(
                        f"{path}, line {line}: {cells[0]!r} could be a name or a sum. "
                        "Give the row another name, or delete it."
                    )
            continue
        table.lines.append(line)
        if any(cells[len(found) :]):
            raise table.error(-1, f"{len(cells)} cells, but the header has {len(found)}.")
        for name, place in places.items():
            table.columns[name].append(cells[place])
    if not table.lines:
        raise InputError(f"{path} has a header but no rows.")
    return table


def _rows(path: Path | str, body: Iterator[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its first line."""
    read = partial(csv.reader, delimiter=header.separator, skipinitialspace=True)
    body, again = tee(body)
    reader, line = read(body), header.line + 2
    try:
        for row in reader:
            own_lines = list(islice(again, header.line + 2 + reader.line_num - line))
            if len(own_lines) > 1:
                list(read(own_lines, strict=True))  # a stray quote would swallow the rows below
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line += len(own_lines)
    except csv.Error as error:
        problem = f"a quote is not closed, or a cell is too long ({error})"
        raise InputError(f"{path}, line {line}: {problem}.") from None


def _is_sum(cell: str, above: Sequence[str]) -> bool:
    for mark in ".,":
        total, *parts = (spellings.read_number(each, mark) or 0 for each in (cell, *above))
        if total and math.isclose(total, sum(parts), rel_tol=0.001):
            return True
    return False


def as_csv_text(value: object) -> object:
    """A value for a CSV cell: text that a spreadsheet would run as a formula is made plain."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
