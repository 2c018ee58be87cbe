"""Plots of one workload's sweep. A function returns None if the rows have nothing for its plot."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from exitcost.analysis.scaling import startup_line
from exitcost.analysis.summary import Summary
from exitcost.core.settings import RPC_THREADS, describe, shown
from exitcost.core.terms import Mode
from exitcost.reporting import style
from exitcost.reporting.tables import ratio, significant, title_of
from exitcost.support.sizes import PAGE, format_size
from exitcost.verdicts.targets import Target, predicted_figure

_MAX_CELLS = 12


def _others(row: Summary, key: str) -> str:
    return describe({name: value for name, value in row.changed.items() if name != key})


@style.styled()
def heat_map(rows: Sequence[Summary]) -> Figure | None:
    """Plot the slowdown over the first swept setting and all the others."""
    keys = max((row.changed.keys() for row in rows), key=len)
    rows = [row for row in rows if row.changed.keys() == keys]
    swept = [key for key in keys if len({shown(row.changed[key]) for row in rows}) > 1]
    values = [row.slowdown for row in rows if row.slowdown]
    if not swept or len(values) < 3:
        return None
    cells = {
        (_others(row, swept[0]), describe({swept[0]: row.changed[swept[0]]})): row for row in rows
    }
    lines = list(dict.fromkeys(line for line, _ in cells))[: 2 * _MAX_CELLS]
    columns = list(dict.fromkeys(column for _, column in cells))[:_MAX_CELLS]
    figure = style.new_figure(
        f"{style.shortened(title_of(rows[0]))}: slowdown by setting", rows, 1.3 + 0.55 * len(lines)
    )
    axes = figure.subplots()
    grid = [[cells.get((line, column)) for column in columns] for line in lines]
    norm = LogNorm(min(values) / 1.05, max(values) * 1.05)
    axes.imshow(
        np.array([[row.slowdown if row else None for row in line] for line in grid], dtype=float),
        cmap="Blues",
        norm=norm,
        aspect="auto",
    )
    for y, x in np.ndindex(len(lines), len(columns)):
        if row := grid[y][x]:
            text = (
                ratio(row.slowdown, row.slowdown_ci).replace(" [", "\n[") if row.ok else row.status
            )
            dark = row.slowdown and norm(row.slowdown) > 0.6
            axes.text(
                x, y, text, ha="center", va="center", fontsize=8, color="white" if dark else "black"
            )
    name = columns[0].partition("=")[0]
    axes.set_xticks(range(len(columns)), [column.partition("=")[2] for column in columns])
    axes.set_yticks(range(len(lines)), [style.shortened(line) for line in lines])
    axes.set_xlabel(f"{name} (more blue is slower; brackets: 95% interval)")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


@style.styled()
def exitless_plot(rows: Sequence[Summary]) -> Figure | None:
    """Plot what RPC threads do to time, CPU and exits."""
    lines: dict[str, list[Summary]] = {}
    for row in sorted((row for row in rows if row.slowdown), key=lambda row: row.rpc_threads or 0):
        lines.setdefault(_others(row, RPC_THREADS), []).append(row)
    lines = {name: line for name, line in lines.items() if len({r.rpc_threads for r in line}) > 1}
    if not lines:
        return None
    title = f"{style.shortened(title_of(rows[0]))}: Exitless on {rows[0].host.cores} cores"
    figure = style.new_figure(title, rows, 3.1)
    panels = figure.subplots(1, 3, squeeze=False)[0]
    for (name, line), colour, marker in zip(
        lines.items(), style.COLOURS, style.MARKERS, strict=False
    ):
        threads = [row.rpc_threads or 0 for row in line]
        for axes, field in zip(panels, ("slowdown", "cpu_s", "counts.eexit"), strict=True):
            values = np.array([attrgetter(field)(row) for row in line], dtype=float)
            entry = name if axes is panels[-1] else None
            axes.plot(threads, values, marker=marker, color=colour, label=entry)
            axes.set_xticks(threads)
        low, high = zip(*(row.slowdown_ci or (np.nan, np.nan) for row in line), strict=True)
        panels[0].vlines(threads, low, high, color=colour, linewidth=1)
    for axes, label in zip(
        panels, ("slowdown (95% interval)", "CPU time (s)", "EEXIT count"), strict=True
    ):
        axes.set(xlabel="RPC threads", ylabel=label, ylim=(0, axes.get_ylim()[1] * 1.05))
        axes.grid()
    if any(lines):
        style.add_legend(figure, 3)
    return figure


@style.styled()
def startup_plot(rows: Sequence[Summary]) -> Figure | None:
    """Plot start-up against the enclave's size, with its fitted line."""
    if not (line := startup_line(rows)):
        return None
    figure = style.new_figure(
        f"{style.shortened(title_of(rows[0]))}: start-up against enclave size", rows, 3.1
    )
    axes = figure.subplots()
    pages, seconds = (np.array(values) for values in zip(*line.points, strict=True))
    reach = np.array([0, pages.max() * 1.04])
    fit = f"{line.intercept_s * 1e3:.0f} ms + {significant(line.us_per_page)} \u00b5s a page"
    fitted = line.intercept_s + reach * line.us_per_page / 1e6
    axes.plot(reach, fitted, color=style.GREY, linewidth=1, label=fit)
    axes.plot(pages, seconds, "o", color=style.BLUE, markersize=5, label="median start-up")
    for count, time in dict(line.points).items():
        style.name_point(axes, format_size(count * PAGE), (count, time), (4, -11), fontsize=8)
    axes.set(xlabel="enclave pages of 4 KB", xlim=(0, reach[1] * 1.04))
    axes.set(ylabel="start-up (s)", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid()
    axes.legend()
    return figure


@style.styled()
def metric_plot(native: Summary, sgx: Summary) -> Figure | None:
    """Plot the metrics that a workload reports as `name form@size`, in one panel for each name."""
    panels: dict[str, dict[str, list[int]]] = {}
    for key in sorted(sgx.metrics.keys() & native.metrics.keys()):
        name, _, size = key.rpartition("@")
        if name and size.isdecimal():
            panels.setdefault(name.partition(" ")[0], {}).setdefault(name, []).append(int(size))
    if not 0 < len(panels) <= 3:
        return None
    figure = style.new_figure(f"{style.shortened(title_of(sgx), 60)}: against size", [sgx], 3.3)
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        last = list(curves)[-1]
        drawn = [("native", native, last, style.GREY, "x")]
        drawn += [
            (f"SGX {name.partition(' ')[2]}", sgx, name, colour, marker)
            for name, colour, marker in zip(curves, style.COLOURS, style.MARKERS, strict=False)
        ]
        for label, row, name, colour, marker in drawn:
            sizes = sorted(curves[name])
            values = [row.metrics[f"{name}@{size}"] for size in sizes]
            entry = label.replace("_", " ") if title == next(iter(panels)) else None
            axes.plot(sizes, values, color=colour, marker=marker, linewidth=1, label=entry)
        sizes = sorted(curves[last])[:: 2 if len(panels) == 3 else 1]
        metric, _, unit = title.rpartition("_")
        axes.set(xscale="log", yscale="log", xlabel="size", ylabel=f"{metric} ({unit})")
        axes.set_xticks(sizes, [format_size(size) for size in sizes])
        axes.set_xticks([], minor=True)
        style.plain_log_ticks(axes.yaxis)
        axes.grid()
    style.add_legend(figure, 4)
    return figure


def _predicted_points(line: Sequence[Summary]) -> list[tuple[float, float]]:
    """Return the predicted throughput and p99 in milliseconds, or nothing if a row lacks them."""
    points = []
    for row in line:
        rate, p99 = predicted_figure(row, "throughput"), predicted_figure(row, "p99")
        if not (rate and p99):
            return []
        points.append((rate[0] or 0, 1000 * (p99[0] or 0)))
    return points


def _draw_target(axes: Axes, target: Target) -> None:
    label = f"target: {target.text}"
    if target.figure == "throughput" and target.limit:
        axes.axvline(target.limit, color="black", linewidth=1, linestyle=":", label=label)
    if target.figure == "p99" and target.limit:
        axes.axhline(1000 * target.limit, color="black", linewidth=1, linestyle="-.", label=label)


@style.styled()
def load_curve(
    knob: str, lines: Sequence[Sequence[Summary]], targets: Sequence[str] = ()
) -> Figure:
    """Plot a server's latency against its throughput, with the knob's value at each point.

    Targets are judged by the prediction where there is one, so that is drawn as well.
    """
    title = f"{style.shortened(lines[0][0].app)}: p99 against throughput, by {knob}"
    figure = style.new_figure(title, [line[0] for line in lines], 4.4)
    axes = figure.subplots()
    for number, line in enumerate(lines):
        first, look = line[0], number % len(style.COLOURS)
        colour = style.GREY if first.mode == Mode.NATIVE else style.COLOURS[look]
        name = style.shortened(first.label, 60) + (" (Exitless)" if first.rpc_threads else "")
        here = [(row.throughput or 0, 1000 * (row.p99_s or 0)) for row in line]
        curves = [(here, "-", first.basis)]
        if first.predicted and (predicted := _predicted_points(line)):
            curves.append((predicted, "--", f"predicted for {first.predicted.machine}"))
        for points, dashes, basis in curves:
            shape = dashes + style.MARKERS[look]
            axes.plot(*zip(*points, strict=True), shape, color=colour, label=f"{name}, {basis}")
            for row, point in zip(line, points, strict=True):
                style.name_point(axes, str(row.knobs[knob]), point, color=colour, fontsize=7)
    axes.set(xscale="log", yscale="log", xlabel="throughput (requests a second)", ylabel="p99 (ms)")
    for text in targets:
        _draw_target(axes, Target.parse(text))
    axes.margins(0.08)
    for axis in (axes.xaxis, axes.yaxis):
        style.plain_log_ticks(axis)
    axes.grid()
    style.add_legend(figure, 2)
    return figure
