"""Chooses the plots of a report, and saves each as PNG and SVG."""

import io
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from multiprocessing import get_context

from matplotlib.figure import Figure
from matplotlib.text import Text

from exitcost.advice.answers import by_basis
from exitcost.analysis.scaling import load_curves
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode
from exitcost.host.machine import usable_cores
from exitcost.reporting import plots, style, sweep_plots
from exitcost.verdicts.targets import Judged

MAX_SWEEP_PLOTS = 3
"""A report has this many plots of each kind. The notebooks draw any others."""


@dataclass(frozen=True)
class SavedPlot:
    """`words` is all the text in the plot, in which the glossary looks for its terms."""

    name: str
    title: str
    words: str
    aspect: float
    png: bytes
    svg: bytes


def figures(
    rows: Sequence[Summary], asked: Container[str | None], verdicts: Sequence[Judged]
) -> Iterator[tuple[str, Figure]]:
    """Yield each plot that these rows call for, with the name of its files."""
    for number, (knob, lines) in enumerate(load_curves(rows)[:MAX_SWEEP_PLOTS], 1):
        configs = {row.config for line in lines for row in line}
        targets = dict.fromkeys(each.target for each in verdicts if each.config in configs)
        yield f"load-{number}", sweep_plots.load_curve(knob, lines, list(targets))
    overall = {
        "slowdown": plots.slowdown_plot(rows, asked),
        "breakdown": plots.breakdown_plot(rows, asked),
        "exits": plots.exits_plot(rows),
    }
    yield from ((name, figure) for name, figure in overall.items() if figure)
    groups = by_basis(rows)
    natives = {row.baseline_key: row for row in rows if row.mode == Mode.NATIVE}
    kinds = {
        "sweep": map(sweep_plots.heat_map, groups),
        "exitless": map(sweep_plots.exitless_plot, groups),
        "startup": map(sweep_plots.startup_plot, groups),
        "sizes": (
            sweep_plots.metric_plot(natives[key], group[0])
            for group in groups
            if (key := group[0].baseline_key) in natives
        ),
    }
    for name, drawn in kinds.items():
        limit = MAX_SWEEP_PLOTS * (3 if name == "sizes" else 1)
        for number, figure in enumerate(islice(filter(None, drawn), limit), 1):
            yield f"{name}-{number}", figure


@style.styled()
def saved_plot(name: str, figure: Figure) -> SavedPlot:
    """Save one figure in both formats."""
    style.fix_layout(figure)
    png, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None}, dpi=200)
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return SavedPlot(
        name,
        figure.get_suptitle().replace("\n", ". "),
        " ".join(text.get_text() for text in figure.findobj(Text)),
        figure.get_figwidth() / figure.get_figheight(),
        png.getvalue(),
        svg.getvalue(),
    )


def saved_plots(named: Iterator[tuple[str, Figure]]) -> list[SavedPlot]:
    """Save the figures on several cores, since saving them is most of a report's time."""
    with ProcessPoolExecutor(min(usable_cores(), 8), get_context("fork")) as pool:
        saving = [pool.submit(saved_plot, name, figure) for name, figure in named]
    return [each.result() for each in saving]
