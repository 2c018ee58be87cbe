"""The plot of each target against the sizes of machine."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from exitcost.reporting import style
from exitcost.reporting.size_answer import evidence_of
from exitcost.reporting.size_table import unit_of
from exitcost.reporting.tables import title_of
from exitcost.sizes.candidates import Candidate
from exitcost.sizes.catalogue import Availability
from exitcost.sizes.choice import SizeChoice
from exitcost.verdicts.targets import Target, Verdict

_MOST_SIZES = 64
_LOOKS = {
    Verdict.MET: (style.GREEN, "o"),
    Verdict.TOO_CLOSE: (style.ORANGE, "D"),
    Verdict.MISSED: (style.RED, "X"),
    Verdict.UNKNOWN: (style.GREY, "s"),
}


def _label(candidate: Candidate) -> str:
    name = style.shortened(candidate.size.name, 24)
    remarks: list[str] = ["low EPC"] if candidate.has_low_epc else []
    if candidate.availability in (Availability.CLOSED, Availability.RETIRED):
        remarks.append(candidate.availability)
    return f"{name} ({', '.join(remarks)})" if remarks else name


def _draw_target(axes: Axes, target: Target, column: int, sizes: Sequence[Candidate]) -> None:
    """Draw one target's figure on each size, coloured by the verdict on that target."""
    heading, unit = unit_of(target, sizes, column)
    for place, figure in enumerate(each.figures[column] for each in sizes):
        judged = figure.judged
        if judged.value is None:
            continue
        colour, marker = _LOOKS[judged.verdict]
        is_bound = figure.may_be_worse or figure.may_be_better
        axes.plot(
            place,
            judged.value / unit,
            marker,
            color=colour,
            fillstyle="none" if is_bound else "full",
            label=f"{judged.verdict} (only a bound)" if is_bound else judged.verdict,
        )
        if judged.interval:
            low, high = (end / unit for end in judged.interval)
            dashes = ":" if is_bound else "-"
            axes.plot([place, place], [low, high], dashes, color=colour, linewidth=1)
    axes.axhline(target.limit / unit, color="black", linewidth=1, linestyle="--", label="target")
    axes.set_title(f"Target: {target.text}", loc="left")
    axes.set(ylabel=heading, xlim=(-0.7, len(sizes) - 0.3), ylim=(0, axes.get_ylim()[1] * 1.05))
    axes.grid(axis="y")


@style.styled()
def size_plot(choice: SizeChoice) -> Figure | None:
    """Plot each predicted figure with its range on every size, and mark the recommended size."""
    best = choice.recommended
    sizes = [each for n, each in enumerate(choice.candidates) if n < _MOST_SIZES or each is best]
    columns = [
        number
        for number in range(len(choice.targets))
        if any(each.figures[number].judged.value is not None for each in sizes)
    ]
    if not columns:
        return None
    height = 3.2 + 1.6 * len(columns)
    figure = Figure(figsize=(style.WIDTH, height), dpi=150, layout="constrained")
    figure.suptitle(
        f"{style.shortened(title_of(choice.native), 60)}: target against size\n"
        f"SGX figures: {evidence_of(choice)}; each line is a range",
        fontsize=10,
    )
    panels = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    for axes, column in zip(panels, columns, strict=True):
        _draw_target(axes, choice.targets[column], column, sizes)
        if best:
            place = sizes.index(best)
            shade = {"color": style.SKY, "alpha": 0.3, "linewidth": 0}
            axes.axvspan(place - 0.5, place + 0.5, label="recommended", **shade)
    panels[-1].set_xticks(range(len(sizes)), list(map(_label, sizes)), rotation=90, fontsize=6.5)
    panels[-1].set_xlabel("size, smallest first")
    entries: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=4)
    return figure
