"""From a dump's bytes to frames of cells, a block at a time.

sacct quotes nothing, so a name may hold the separator or a line break. Regular lines go straight
to polars, and only the others are pieced together here.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import methodcaller

import polars as pl

from logisched.model.errors import InputError
from logisched.slurm.dump.shapes import fit
from logisched.tables import SEPARATORS, Header, column_key, find_header

MISFIT = (
    "its rows do not fit its columns. Check their names, and that no value holds the separator: "
    "sacct's own `|` is safe, a comma is not"
)
_CELL = b"\x1f"
_LONGEST_ROW = 2**20
_MOST_LINES_IN_A_ROW = 200


class Cells:
    """The `wanted` columns of a dump as frames of text. `unreadable` counts the rows lost."""

    def __init__(
        self,
        first: bytes,
        rest: Iterable[bytes],
        wanted: Collection[str],
        columns: Sequence[str] | None,
    ) -> None:
        self._newline = b"\n" if b"\n" in first[:_LONGEST_ROW] else b"\r"
        *head, _ = (first + self._newline).split(self._newline, 60)
        lines = [line[:_LONGEST_ROW].decode(errors="replace").rstrip("\r") for line in head]
        header, self._spans = _layout(lines, wanted, columns)
        self._all_keys, self._separator = header.keys, header.separator.encode()
        self._places = {key: header.keys.index(key) for key in header.keys if key in wanted}
        self.keys, self.unreadable = frozenset(self._places), 0

        # Spreadsheets quote; sacct's own "|" files do not, and a name there may begin with one.
        quotes = self._separator != b"|" or lines[max(header.line, 0)].startswith('"')
        self._may_quote = quotes and len(self._separator) == 1
        body = first[sum(len(line) + 1 for line in head[: header.line + 1]) :]
        self._blocks = chain([body], rest)
        self._piece: list[bytes] = []  # the lines so far of a row that is not yet whole

    def __iter__(self) -> Iterator[pl.DataFrame]:
        tail = b""
        for block in self._blocks:
            text, _, tail = (tail + block).rpartition(self._newline)
            if self._is_quoted(text) and text.count(b'"') % 2:  # it may end inside a quoted cell
                cut = _start_of_open_row(text, self._newline)
                if cut < len(text):
                    text, tail = text[: max(cut - 1, 0)], text[cut:] + self._newline + tail
            if len(tail) > _LONGEST_ROW:
                raise InputError("it has a line of more than 1 MiB, so it is not sacct's output")
            yield self._frame(text)
        last = self._frame(tail)
        self._drop_piece()
        yield last

    def _is_quoted(self, text: bytes) -> bool:
        if not (self._may_quote and b'"' in text):
            return False
        return bool(re.search(b'(?m)(^|%b) ?"' % re.escape(self._separator), text))

    def _frame(self, text: bytes) -> pl.DataFrame:
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").removesuffix(b"\r").replace(self._newline, b"\n")
        separator = self._separator
        if self._spans or self._is_quoted(text) or len(separator) > 1:
            text, separator = self._unify(text.replace(_CELL, b" ")), _CELL
        lines = text.split(b"\n")
        counts = list(map(methodcaller("count", separator), lines))
        if self._piece or set(counts) != {len(self._all_keys) - 1}:
            text = b"\n".join(self._mend(lines, counts, separator))
        del lines
        if not text:
            return pl.DataFrame(schema=dict.fromkeys(self._places, pl.String))
        names = [str(place) for place in range(len(self._all_keys))]
        frame = pl.read_csv(
            separator.join(map(str.encode, names)) + b"\n" + text,
            separator=separator.decode(),
            columns=[names[place] for place in self._places.values()],
            infer_schema=False,
            quote_char=None,
            encoding="utf8-lossy",
        )
        return frame.select(
            pl.col(str(place)).fill_null("").alias(key) for key, place in self._places.items()
        )

    def _unify(self, text: bytes) -> bytes:
        """The same rows, with cells parted by one byte that needs no quoting."""
        if len(self._separator) > 1:
            return text.replace(self._separator, _CELL)
        lines = io.StringIO(text.decode(errors="replace"))
        rows: Iterable[list[str]]
        if self._spans:
            rows = ([line[span].strip() for span in self._spans] for line in lines)
        else:
            rows = _quoted_rows(list(lines), self._separator.decode(), len(self._all_keys))
        try:
            return "\n".join("\x1f".join(row).replace("\n", " ") for row in rows).encode()
        except csv.Error as error:
            raise InputError(f"a quoted cell is not closed ({error})") from None

    def _mend(self, lines: list[bytes], counts: list[int], separator: bytes) -> Iterator[bytes]:
        """Rows with the right number of cells. A line that fits nowhere costs only itself."""
        needed = len(self._all_keys) - 1
        for line, count in zip(lines, counts, strict=True):
            if count == needed and not self._piece:
                yield line
            elif count >= needed and (row := self._fit(line, separator)):
                self._drop_piece()
                yield row
            elif line.strip(separator + b" ") or self._piece:
                self._piece.append(line)
                yield from self._join_piece(separator)

    def _join_piece(self, separator: bytes) -> Iterator[bytes]:
        """The row that the latest line completes, if it does."""
        for first in range(len(self._piece) - 1):
            joined = b" ".join(self._piece[first:])
            if joined.count(separator) < len(self._all_keys) - 1:
                break
            if row := self._fit(joined, separator):
                del self._piece[first:]
                self._drop_piece()
                yield row
                return
        if len(self._piece) > _MOST_LINES_IN_A_ROW:
            self._drop_piece()
            if self.unreadable > 5 * _MOST_LINES_IN_A_ROW:  # no need to try a million more
                raise InputError(MISFIT)

    def _drop_piece(self) -> None:
        # A line with no cells is a remark, or the end of a name in the last column.
        self.unreadable += sum(self._separator in line or _CELL in line for line in self._piece)
        self._piece.clear()

    def _fit(self, line: bytes, separator: bytes) -> bytes | None:
        cells = fit(line.split(separator), self._all_keys)
        return separator.join(cells) if cells else None


def _start_of_open_row(text: bytes, newline: bytes) -> int:
    """Where the last lines with an odd count of quotes begin; the text's end if none are near."""
    cut, quotes = len(text) + 1, 0
    for line in reversed(text[-_LONGEST_ROW // 2 :].split(newline)):
        cut, quotes = cut - len(line) - 1, quotes + line.count(b'"')
        if quotes % 2:
            return text.rfind(newline, 0, cut) + 1
    return len(text)


def _quoted_rows(lines: list[str], separator: str, columns: int) -> Iterator[list[str]]:
    """Rows of CSV. A name that merely begins with a quote does not swallow the rows below it."""
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    at = 0
    while at < len(lines):
        first = at
        reader = read(map(lines.__getitem__, range(first, len(lines))), strict=True)
        with suppress(csv.Error):
            for row in reader:
                end = first + reader.line_num
                ends = (lines[at], lines[end - 1])
                if end > at + 1 and all(line.count(separator) >= columns - 1 for line in ends):
                    break  # each is a row of its own
                yield row
                at = end
        if at < len(lines):
            line = lines[at].rstrip("\n")
            row = next(read([line]))
            yield row if len(row) == columns else line.split(separator)
            at += 1


def _layout(
    lines: list[str], wanted: Collection[str], columns: Sequence[str] | None
) -> tuple[Header, list[slice]]:
    """The header, and the place of each column if they are aligned as sacct does by default."""
    for number, line in enumerate(lines[1:], 1):
        if re.fullmatch(r"-{2,}( -{2,})+ ?", line):
            spans = [slice(*dashes.span()) for dashes in re.finditer("-+", line)]
            return Header(number, " ", [column_key(lines[number - 1][s]) for s in spans]), spans

    marks = Counter(mark for line in lines for mark in re.findall(r'[^\w\s"]+', line[:4096]))
    separators = [*SEPARATORS, *(mark for mark, _ in marks.most_common(8))]
    whole_marks = re.findall(r'(?<=[a-zA-Z])[^\w\s"]{2,4}(?=[A-Z])', lines[0][:4096])
    header = find_header(lines, wanted, [*dict.fromkeys(whole_marks + separators)])
    if header and len(set(header.keys).intersection(wanted)) > 1:
        return header, []
    if not columns:
        raise InputError(
            "it has no header with sacct's field names. If it was saved with "
            "--noheader, name its columns, as in --columns JobID,State,Eligible,Start,End"
        )

    def rows_that_fit(separator: str) -> int:
        unquoted = (line if separator == "|" else re.sub('"[^"]*"', "", line) for line in lines)
        cells = (line.split(separator) for line in unquoted)
        return sum(len(row) >= len(columns) and not any(row[len(columns) :]) for row in cells)

    separator = max(separators, key=rows_that_fit)
    if not rows_that_fit(separator):
        raise InputError(f"--columns names {len(columns)} columns, but no row has that many")
    return Header(-1, separator, [column_key(name) for name in columns]), []
