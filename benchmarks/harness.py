"""What all benchmarks share: a fresh cluster to run on, and a table of figures and verdicts."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from logisched.testing import on_login_node
from logisched_cli.output import print_table, say


@dataclass(frozen=True)
class Figure:
    """One measurement. Without a bound it is only there for comparison."""

    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        """Whether it is outside its bounds. A value that is not a number is outside any."""
        high_enough = self.at_least is None or self.value >= self.at_least
        low_enough = self.at_most is None or self.value <= self.at_most
        return not (high_enough and low_enough)

    def row(self) -> list[str]:
        """Its name, value, target and verdict."""
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = ", ".join(f"{sign} {self._text(x)}" for sign, x in bounds.items() if x is not None)
        verdict = "MISSED" if self.missed else "met"
        return [self.name, self._text(self.value), target, verdict if target else ""]

    def _text(self, value: float) -> str:
        digits = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return f"{digits} {self.unit}".strip()


def report(title: str, figures: Iterable[Figure]) -> int:
    """Print the figures, and return an exit code: 1 if any missed its target."""
    figures = list(figures)
    print_table(["Figure", "Measured", "Target", "Verdict"], [f.row() for f in figures], title)
    return int(any(figure.missed for figure in figures))


def move_to_login_node(**setup: Any) -> None:
    """Return on a login node. On the host, rerun this program on a fresh cluster's, and exit."""
    if on_login_node():
        return
    from logisched.testing import MiniCluster, Setup

    with MiniCluster.temporary(Setup(**setup), progress=say) as cluster:
        code = cluster.attach(["python", *sys.orig_argv[1:]])
    sys.exit(code)
