"""Past demand: one row of days for each item."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from logisched import InputError
from logisched.tables import Table, read_table

MAX_CELLS = 20_000_000
_LARGEST_DEMAND = 1e12
_ALIASES = {
    **dict.fromkeys(["day", "order_date"], "date"),
    **dict.fromkeys(["item_id", "sku", "product", "series"], "item"),
    **dict.fromkeys(["quantity", "qty", "units", "sales"], "demand"),
}


@dataclass(frozen=True, eq=False)
class History:
    """`demand[i, d]` is the demand for `items[i]`, `d` days after `first_day`."""

    items: Sequence[str]
    first_day: date
    demand: NDArray[np.float32]

    def __post_init__(self) -> None:
        if self.demand.ndim != 2 or not 0 < len(self.items) == len(self.demand):
            raise InputError("The demand must have one row of days for each item.")
        if not ((self.demand >= 0) & (self.demand <= _LARGEST_DEMAND)).all():
            raise InputError("Every demand must be a number from 0 to 10^12.")

    @property
    def days(self) -> int:
        """How many days it covers."""
        return int(self.demand.shape[1])

    @property
    def next_day(self) -> date:
        """The first day to forecast."""
        return self.first_day + timedelta(self.days)


def read_history(path: Path | str) -> History:
    """Read date, item and demand. An item's rows of one day add up, and a day without any is 0."""
    table = read_table(path, ["date", "item", "demand"], aliases=_ALIASES)
    names, amounts = table.texts("item"), table.numbers("demand")
    _check_names(table)
    for row, amount in enumerate(amounts):
        if not 0 <= amount <= _LARGEST_DEMAND:
            raise table.error(row, f"demand must be from 0 to 10^12, not {amount:g}.")
    days = np.array([moment.toordinal() for moment in table.times("date")])
    first, last = date.fromordinal(days.min()), date.fromordinal(days.max())
    items = {name: index for index, name in enumerate(sorted(set(names)))}
    shape = (len(items), (last - first).days + 1)
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(
            f"{path} has {len(items):,} items from {first} to {last}. "
            f"The limit for items times days is {MAX_CELLS:,}."
        )
    if 2 * len(set(days)) < shape[1]:
        raise InputError(
            f"{path} has no rows for most days from {first} to {last}. "
            "It must be daily demand: look for a mistyped date."
        )
    demand = np.zeros(shape, dtype=np.float32)
    np.add.at(demand, ([items[name] for name in names], days - days.min()), amounts)
    return History(list(items), first, demand)


def _check_names(table: Table) -> None:
    """Two spellings of one item would split its demand in two."""
    names, spellings = table.texts("item"), dict[str, str]()
    for name in dict.fromkeys(names):
        if not name:
            raise table.error(names.index(name), "item has no value.")
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            problem = (
                f"items {name!a} and {other!a} look alike. Spell them the same, or rename one."
            )
            raise table.error(names.index(name), problem)


def example(items: int = 40, days: int = 365, seed: int = 0) -> History:
    """Made-up demand with a weekly rhythm, a yearly season and noise."""
    rng = np.random.default_rng(seed)
    day = np.arange(days)
    level = rng.lognormal(3, 0.7, (items, 1))
    week = np.array([1.3, 1.1, 1, 1, 1.2, 0.6, 0.3]) * rng.uniform(0.9, 1.1, (items, 7))
    season = 1 + 0.3 * np.sin(2 * np.pi * (day / 365 + rng.random((items, 1))))
    demand = rng.poisson(level * week[:, day % 7] * season).astype(np.float32)
    return History([f"item-{n + 1}" for n in range(items)], date(2024, 1, 1), demand)
