"""Times of day, as minutes after midnight."""

import re

from logisched import InputError

_CLOCK = re.compile(r"(\d{1,3})(?::([0-5]\d)(?::([0-5]\d))?)?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)


def read_clock(text: str) -> float:
    """Read `08:30` or `8:30 pm`. Hours go on past midnight: `26:00` is 2 am next day."""
    match = _CLOCK.fullmatch(text.strip())
    # A bare number could be hours, minutes or 830.
    if not match or not (match[2] or match[4]) or (match[4] and not 1 <= int(match[1]) <= 12):
        raise InputError(f"{text!r} is no time of day. Write it like 08:30.")
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    if match[4]:
        hours = hours % 12 + (12 if match[4] in "pP" else 0)
    return hours * 60 + minutes + seconds / 60


def show_clock(minutes: float) -> str:
    """Write minutes after midnight like `08:30`."""
    return "{:02}:{:02}".format(*divmod(round(minutes), 60))
