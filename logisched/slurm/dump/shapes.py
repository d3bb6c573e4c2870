"""Which free texts a row's stray separators belong to, told from what other cells look like."""

import re
from collections.abc import Sequence
from functools import cache

_MOST_STRAYS = 100
_FREE_TEXT = {
    *("jobname", "comment", "submitline", "constraints", "workdir", "admincomment"),
    *("systemcomment", "extra", "stdout", "stderr", "container"),
}
_TIME = rb"\d.{4,40}|[A-Za-z]{3,9} \d.{4,30}|Unknown|None|N/A|"
_SHAPES = {
    key: re.compile(rb"(?i)\s*(%b)\s*" % shape)
    for keys, shape in {
        "submit eligible start end": _TIME,
        "jobid jobidraw": rb"\d\S*",
        "alloctres reqtres tresusageintot": rb"\w+=.*|",
        "ncpus alloccpus nnodes": rb"[\d.,]*K?",
        "timelimit": rb"[\d:-]*|Partition_Limit|UNLIMITED|INVALID",
        "state": rb"[A-Z_]+\+?( by \S+)?",
    }.items()
    for key in keys.split()
}


def fit(cells: list[bytes], keys: Sequence[str]) -> list[bytes] | None:
    """The cells as a plausible row of these columns, or None if they make none."""

    @cache
    def rest(column: int, shift: int) -> list[bytes] | None:
        """The row from a column on, given how many strays earlier columns took."""
        row = []
        while column < len(keys) and keys[column] not in _FREE_TEXT:
            row.append(cells[column + shift])
            if (shape := _SHAPES.get(keys[column])) and not shape.fullmatch(row[-1]):
                return None
            column += 1
        at = column + shift
        if column == len(keys):
            return None if any(map(bytes.strip, cells[at:])) else row
        # Where the shapes leave a choice, the name is the likeliest to hold a separator.
        choices = range(min(len(cells) - len(keys), _MOST_STRAYS) - shift + 1)
        for strays in reversed(choices) if keys[column] == "jobname" else choices:
            if (after := rest(column + 1, shift + strays)) is not None:
                return [*row, b" ".join(cells[at : at + strays + 1]), *after]
        return None

    closed = len(cells) == len(keys) + 1 and not cells[-1].strip()  # as by sacct --parsable
    return (closed and fit(cells[:-1], keys)) or rest(0, 0)
