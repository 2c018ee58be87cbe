"""The longer workloads before and after tuning."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.gains.figures import Timed
from exitcost.reporting.style import BLUE, GREY, ORANGE, WIDTH, styled


def plot(cases: Mapping[str, Timed], path: Path) -> None:
    """Each pair of bars is scaled to its own time before."""
    with styled():
        figure = Figure(figsize=(WIDTH, 1.3 + 0.5 * len(cases)), dpi=130, layout="constrained")
        axes = figure.subplots()
        for place, timed in enumerate(cases.values()):
            whole = timed.before.run_s
            for shift, word, times, native in (
                (-0.2, "derived", timed.before, timed.native),
                (0.2, "tuned", timed.after, timed.native_after),
            ):
                start_s = 0 if times.server else times.start_s - native.start_s
                parts = (native.run_s, start_s, times.run_s - native.run_s - start_s)
                left = 0.0
                for seconds, colour in zip(parts, (GREY, BLUE, ORANGE), strict=True):
                    width = max(0.0, min(seconds, times.run_s - left))
                    axes.barh(place + shift, width / whole, 0.36, left / whole, color=colour)
                    left += width
                label = f" {word}: {times.run_s:.1f} s"
                axes.text(times.run_s / whole, place + shift, label, va="center", size=8)
        for colour, label in (
            (GREY, "native, with the same moves"),
            (BLUE, "added start-up"),
            (ORANGE, "added after it"),
        ):
            axes.plot([], [], "s", color=colour, label=label)
        axes.set_yticks(range(len(cases)), list(cases))
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "25%", "50%", "75%", "100%"])
        axes.set(xlim=(0, 1.22), xlabel="Share of the time with the derived manifest")
        axes.invert_yaxis()
        figure.legend(loc="outside lower center", ncols=3)
        bases = "; ".join(dict.fromkeys(timed.basis for timed in cases.values()))
        figure.suptitle(
            f"What tuning wins back, at equal protection\nSGX figures: {bases}", size=10
        )
        figure.savefig(path)
