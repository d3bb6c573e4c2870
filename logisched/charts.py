"""The one matplotlib set-up: a shared look, no window, and no change to the user's settings."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from logisched.model.errors import InputError, extra
from logisched.user_files import write_file

with extra("charts"):
    import matplotlib
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a828c"),
)

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c4c9cf",
    "axes.grid": True,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "date.converter": "concise",
    "font.size": 9,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "savefig.dpi": 144,
    "svg.fonttype": "none",
    "svg.hashsalt": "logisched",  # the same chart gives the same file
    "text.parse_math": False,  # a dollar sign in a label is text
}


@contextmanager
def figure(width: float = 7.0, height: float = 3.5) -> Iterator[Figure]:
    """A figure in the shared look, sized in inches. Draw and save it inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def to_svg(chart: Figure) -> str:
    """The chart as an `<svg>` element, to place in an HTML page."""
    buffer = io.StringIO()
    chart.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def save(chart: Figure, path: Path | str) -> None:
    """Write the chart in the format of the path's extension: .png, .svg or .pdf."""
    drawn = io.BytesIO()
    try:
        chart.savefig(drawn, format=Path(path).suffix[1:].lower() or "png")
    except (ValueError, RuntimeError) as error:  # no such format, or it needs LaTeX
        raise InputError(f"Cannot write the chart {path}: {error}") from None
    write_file(path, drawn.getvalue())
