"""Predicted against measured."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.scorecard.scores import RowScore

_STYLES = {"check": ("#0072b2", "o"), "fit": ("#999999", "s")}


def plot(scores: Sequence[RowScore], path: Path) -> None:
    """On logarithmic axes, and then each row's error, which those axes hide."""
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    both, errors = figure.subplots(1, 2)
    for use, (colour, marker) in _STYLES.items():
        for index, each in enumerate(scores):
            if each.case.use == use:
                real, reach = each.case.measured, (each.value - each.low, each.high - each.value)
                both.errorbar(real, each.value, [[r] for r in reach], color=colour, marker=marker)
                errors.errorbar(
                    each.value / real,
                    -index,
                    xerr=[[r / real] for r in reach],
                    color=colour,
                    marker=marker,
                )
        both.plot([], [], marker, color=colour, label=f"{use} rows")
    both.axline((1, 1), (10, 10), color="black", linewidth=0.6)
    both.set(xscale="log", yscale="log", ylabel="Predicted from emulated runs, with its range")
    both.set_xlabel("Measured on SGX by others (slowdown, s or µs)")
    both.legend()
    errors.axvline(1, color="black", linewidth=0.6)
    errors.set(xscale="log", xlabel="Predicted over measured")
    errors.set_xticks([0.5, 0.7, 1, 1.4, 2], minor=False)
    errors.set_xticks([], minor=True)
    errors.set_yticks(range(0, -len(scores), -1), [each.case.title for each in scores], size=8)
    for axis in (both.xaxis, both.yaxis, errors.xaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    figure.savefig(path, dpi=90)
