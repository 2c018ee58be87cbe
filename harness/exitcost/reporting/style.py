"""What all plots share: fonts, colours, and the label that says what they rest on."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import BboxBase

from exitcost.analysis.summary import Summary
from exitcost.core.settings import Storage
from exitcost.core.terms import Mode

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00"),
    *("#CC79A7", "#56B4E9", "#F0E442"),
)
GREY = "#777777"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
MARKERS = "osD^vP"
WIDTH = 7.0


@contextmanager
def styled() -> Iterator[None]:
    """Apply our settings while a plot is drawn or saved, and then restore those of a notebook."""
    with matplotlib.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "grid.color": "#e6e6e6",
            "lines.markersize": 4,
            "legend.frameon": False,
            "legend.fontsize": 8,
            "text.parse_math": False,  # a $ in a workload's name is a $
            "svg.hashsalt": "exitcost",
        }
    ):
        yield


def new_figure(title: str, rows: Sequence[Summary], height: float, parts: bool = False) -> Figure:
    """Make an empty figure whose title says what `rows` rest on, or their breakdown if `parts`."""
    figure = Figure(figsize=(WIDTH, height), dpi=150, layout="constrained")
    bases = dict.fromkeys(r.parts_basis if parts else r.basis for r in rows if r.mode == Mode.SGX)
    label = f"SGX figures: {'; '.join(bases) or 'none'}"
    if any(row.mode == Mode.SGX and row.settings.storage == Storage.ALLOWED for row in rows):
        label += "; includes runs with unprotected storage"
    figure.suptitle("\n".join(textwrap.fill(line, 84) for line in (title, label)), fontsize=10)
    return figure


def shortened(text: str, width: int = 44) -> str:
    """Cut the middle out of a long label, so that it leaves room for the data."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}\u2026{text[-width // 2 :]}"


def plain_log_ticks(axis: Axis, suffix: str = "") -> None:
    """Label a logarithmic axis with ordinary numbers, and not with powers of ten."""
    low, high = axis.get_view_interval()
    steps: Sequence[float] = (1, 1.5, 2, 3, 4, 5, 7)
    if high / low > 5:
        steps = (1,) if high / low > 300 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:,.10g}" + suffix)
    axis.set_minor_formatter(NullFormatter())


def name_point(
    axes: Axes, text: str, point: tuple[float, float], offset: tuple[int, int] = (4, 3), **font: Any
) -> None:
    """Put a label beside a point. The offset is in typographic points."""
    axes.annotate(text, point, offset, textcoords="offset points", **font)


def _move_to_free_place(label: Annotation, taken: list[BboxBase], bounds: BboxBase) -> None:
    """Try each corner of the label's point, and leave the label out if no corner is free."""
    x, y = label.xyann
    box = label.get_window_extent()
    points_per_pixel = 72 / label.figure.dpi
    left, below = -x - box.width * points_per_pixel, -y - box.height * points_per_pixel
    for label.xyann in ((x, y), (x, below), (left, y), (left, below)):
        box = label.get_window_extent()
        if not box.count_overlaps(taken) and bounds.x0 <= box.x0 and box.x1 <= bounds.x1:
            taken.append(box)
            return
    label.set_visible(False)


def fix_layout(figure: Figure) -> None:
    """Lay a finished figure out once and for all, with no label on top of another."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    taken: list[BboxBase] = []
    for label in figure.findobj(Annotation):
        _move_to_free_place(label, taken, figure.bbox)


def add_legend(figure: Figure, most_columns: int) -> None:
    """Put the legend under the plot, in as many columns as its longest label leaves room for."""
    labels = [label for axes in figure.axes for label in axes.get_legend_handles_labels()[1]]
    columns = 120 // (10 + max(map(len, labels), default=0))
    figure.legend(loc="outside lower center", ncols=max(1, min(most_columns, columns)))
