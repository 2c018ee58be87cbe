"""Plots that compare workloads. A function returns None if the rows have nothing for its plot."""

from collections.abc import Container, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from exitcost.advice.answers import Answer, answers
from exitcost.analysis.breakdown import PARTS, direct_twin
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode
from exitcost.model.costs import Part
from exitcost.reporting import style
from exitcost.reporting.tables import significant, title_of

MAX_WORKLOADS = 30
_PART_COLOURS = (
    "#cccccc",
    style.SKY,
    style.BLUE,
    style.RED,
    style.GREEN,
    style.PURPLE,
    style.ORANGE,
    style.YELLOW,
    "black",
    style.GREY,
    "#8c510a",
    "#ebd9b4",
    "white",
)


def _slowest(
    rows: Sequence[Summary], asked: Container[str | None]
) -> tuple[list[Answer], list[str], str]:
    """Return the answers to draw from the bottom up, their labels, and a remark on any left out."""
    found = sorted(
        (a for a in answers(rows, asked) if a.row.slowdown), key=lambda a: a.row.slowdown or 0
    )
    shown = found[-MAX_WORKLOADS:]
    apps = [answer.row.app for answer in shown]
    mixed = len({answer.row.basis for answer in shown}) > 1
    labels = [
        style.shortened(title_of(a.row) if apps.count(a.row.app) > 1 else a.row.app)
        + (f"\n{a.row.basis}" if mixed else "")
        for a in shown
    ]
    return shown, labels, f" (the {len(shown)} slowest of {len(found)})" if found != shown else ""


def _height(labels: Sequence[str]) -> float:
    return 1.9 + sum(0.13 + 0.13 * len(label.splitlines()) for label in labels)


@style.styled()
def slowdown_plot(rows: Sequence[Summary], asked: Container[str | None] = ()) -> Figure | None:
    """Plot each workload's slowdown under gramine-direct and gramine-sgx."""
    shown, labels, remark = _slowest(rows, asked)
    if not shown:
        return None
    figure = style.new_figure(
        f"Slowdown against native{remark}", [a.row for a in shown], _height(labels)
    )
    axes = figure.subplots()
    series: dict[str, list[tuple[int, Summary]]] = {}
    for place, answer in enumerate(shown):
        series.setdefault(f"gramine-sgx, {answer.row.basis}", []).append((place, answer.row))
        if direct := direct_twin(answer.row, answer.rows):
            series.setdefault("gramine-direct, no SGX", []).append((place, direct))
    for number, (name, points) in enumerate(sorted(series.items(), reverse=True)):
        sgx = points[0][1].mode == Mode.SGX
        values = [row.slowdown or 1 for _, row in points]
        ends = np.array([row.slowdown_ci or [row.slowdown or 1] * 2 for _, row in points])
        colour = style.COLOURS[number % len(style.COLOURS)] if sgx else style.GREY
        places = [place + (0.12 if sgx else -0.2) for place, _ in points]
        axes.errorbar(
            values,
            places,
            xerr=abs(ends.T - values),
            fmt="o" if sgx else "s",
            color=colour,
            markersize=5 if sgx else 3.5,
            capsize=2,
            linewidth=1,
            label=name,
        )
        if sgx:
            for height, value, (_, high) in zip(places, values, ends, strict=True):
                text = f"{significant(value)}x"
                style.name_point(axes, text, (high, height), (5, 0), va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log",
        xlabel="time over native time\n(bars: 95% interval, or an estimate's range)",
        ylim=(-0.6, len(shown) - 0.4),
    )
    axes.margins(x=0.1)
    axes.set_yticks(range(len(shown)), labels)
    style.plain_log_ticks(axes.xaxis, "x")
    axes.grid()
    style.add_legend(figure, 2)
    return figure


@style.styled()
def breakdown_plot(rows: Sequence[Summary], asked: Container[str | None] = ()) -> Figure | None:
    """Plot where each workload's time goes."""
    shown, labels, remark = _slowest(rows, asked)
    if not shown:
        return None
    figure = style.new_figure(
        f"Where the time goes{remark}", [a.row for a in shown], _height(labels) + 0.2, parts=True
    )
    axes = figure.subplots()
    parts = [{name: max(0.0, value) for name, value in (a.parts or {}).items()} for a in shown]
    left = [0.0] * len(shown)
    for (name, label), colour in zip(PARTS.items(), _PART_COLOURS, strict=True):
        widths = [100 * each.get(name, 0) / (sum(each.values()) or 1) for each in parts]
        axes.barh(
            range(len(shown)),
            widths,
            0.72,
            left,
            color=colour,
            edgecolor="#444444",
            linewidth=0.4,
            hatch="////" if name == Part.UNEXPLAINED else None,
            label=label,
        )
        left = [start + width for start, width in zip(left, widths, strict=True)]
    for place, answer in enumerate(shown):
        axes.text(101, place, f"{significant(answer.row.slowdown or 0)}x", va="center", fontsize=8)
    axes.set(
        xlim=(0, 100),
        ylim=(-0.6, len(shown) - 0.4),
        xlabel="share of the time under gramine-sgx (%),\nand the slowdown",
    )
    axes.set_yticks(range(len(shown)), labels)
    style.add_legend(figure, 4)
    return figure


@style.styled()
def exits_plot(rows: Sequence[Summary]) -> Figure | None:
    """Plot the counts of EENTER, EEXIT and AEX against the time that the enclave adds."""
    counted = [
        r
        for r in rows
        if r.mode == Mode.SGX and r.counts.eenter and r.median_s and (r.slowdown or 0) > 1
    ]
    if len(counted) < 2:
        return None
    figure = style.new_figure("Transitions against added time", counted, 4.2)
    panels = figure.subplots(1, 3, sharey=True, squeeze=False)[0]
    groups: dict[str, list[Summary]] = {}
    named = {row.app: row for row in reversed(counted)}  # More labels would overlap.
    for row in counted:
        apart = f", counts {row.counts_evidence}" if row.counts_evidence != row.evidence else ""
        exitless = ", Exitless" if row.rpc_threads else ""
        groups.setdefault(row.basis + apart + exitless, []).append(row)
    for axes, counter in zip(panels, ("eenter", "eexit", "aex"), strict=True):
        for number, (name, group) in enumerate(groups.items()):
            added = [(row.median_s or 0) * (1 - 1 / (row.slowdown or 1)) for row in group]
            counts = [max(1, getattr(row.counts, counter) or 0) for row in group]
            look = number % len(style.COLOURS)
            marker, colour = style.MARKERS[look], style.COLOURS[look]
            entry = name if counter == "aex" else None
            axes.plot(counts, added, marker, color=colour, alpha=0.8, label=entry)
            for row, point in zip(group, zip(counts, added, strict=True), strict=True):
                if row is named[row.app]:
                    app = style.shortened(row.app, 14)
                    style.name_point(axes, app, point, color=style.GREY, fontsize=7)
        axes.margins(x=0.2)
        axes.set(xscale="log", yscale="log", xlabel=f"{counter.upper()} count")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid()
    panels[0].set_ylabel("time added to native (s)")
    style.plain_log_ticks(panels[0].yaxis)
    style.add_legend(figure, 2)
    return figure
