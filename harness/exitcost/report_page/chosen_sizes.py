"""What the report says of each question that `exitcost size` stored."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from exitcost.report_page.figures import SavedPlot, saved_plot
from exitcost.reporting.size_answer import answer_paragraphs, choice_notes, source_notes
from exitcost.reporting.size_plot import size_plot
from exitcost.reporting.size_table import sizes_table
from exitcost.reporting.tables import Table, title_of
from exitcost.results.store import Store
from exitcost.sizes.choice import SizeChoice, choose
from exitcost.sizes.question import stored_questions


@dataclass(frozen=True)
class SizeSection:
    """`table` has every size, and its notes give their sources."""

    title: str
    paragraphs: list[str]
    plot: SavedPlot | None
    notes: list[str]
    table: Table


def _choices(stores: Sequence[Store]) -> Iterator[SizeChoice]:
    for store in stores:
        for question in stored_questions(store.folder):
            runs = list(store.records())
            if set(question.rows) <= {run.configuration.key for run in runs}:
                yield choose(question, runs, datetime.date.today())


def size_sections(stores: Sequence[Store]) -> list[SizeSection]:
    """Answer each stored question again, so that availability is that of today."""
    sections = []
    for number, choice in enumerate(_choices(stores), 1):
        figure = size_plot(choice)
        section = SizeSection(
            title=f"Which size for {title_of(choice.native)}",
            paragraphs=answer_paragraphs(choice),
            plot=saved_plot(f"machine-size-{number}", figure) if figure else None,
            notes=choice_notes(choice),
            table=replace(sizes_table(choice, every=True), notes=source_notes(choice)),
        )
        sections.append(section)
    return sections
