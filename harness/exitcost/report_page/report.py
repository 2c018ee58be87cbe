"""The report: one offline page, with Markdown, CSV and figure files beside it."""

import base64
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import quote

from matplotlib.figure import Figure

from exitcost.advice.answers import answers, by_basis, by_workload
from exitcost.analysis.scaling import load_curves, scalings
from exitcost.analysis.summaries import load_summaries
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode, Status
from exitcost.errors import ExitcostError
from exitcost.host.machine import usable_cores
from exitcost.profile_views.sections import profile_sections
from exitcost.report_page.cards import card
from exitcost.reporting import plots, style, sweep_plots, tables
from exitcost.reporting.frames import rows_frame
from exitcost.reporting.machines import machine_lines, machines_table
from exitcost.reporting.markup import render
from exitcost.reporting.verdicts import scaling_table, targets_table
from exitcost.results.profiles import stored_profiles
from exitcost.results.store import Store, stores_in
from exitcost.results.targets import stored_targets
from exitcost.results.tunings import stored_tunings
from exitcost.support.files import replace_file, sha256_of
from exitcost.verdicts.targets import Judged, Target, judge_all

MAX_SWEEP_PLOTS = 3
"""Of each kind. The notebooks draw any others."""
MAX_TABLES = 200
_LEDGER = ".written.json"
_FORMATS = {
    ".html": "report.html",
    ".htm": "report.html",
    ".md": "report.md",
    ".csv": "results.csv",
}


def _figures(rows: Sequence[Summary], asked: Container[str | None]) -> Iterator[tuple[str, Figure]]:
    for number, curve in enumerate(load_curves(rows)[:MAX_SWEEP_PLOTS], 1):
        yield f"load-{number}", sweep_plots.load_curve(*curve)
    overall: dict[str, Callable[[Sequence[Summary], Container[str | None]], Figure | None]] = {
        "slowdown": plots.slowdown_plot,
        "breakdown": plots.breakdown_plot,
        "exits": lambda rows, _: plots.exits_plot(rows),
    }
    for name, plot in overall.items():
        if figure := plot(rows, asked):
            yield name, figure
    groups = by_basis(rows)
    natives = {row.baseline_key: row for row in rows if row.mode == Mode.NATIVE}
    kinds = {
        "sweep": map(sweep_plots.heat_map, groups),
        "exitless": map(sweep_plots.exitless_plot, groups),
        "startup": map(sweep_plots.startup_plot, groups),
        "sizes": (
            sweep_plots.metric_plot(natives[key], g[0])
            for g in groups
            if (key := g[0].baseline_key) in natives
        ),
    }
    for name, drawn in kinds.items():
        limit = MAX_SWEEP_PLOTS * (3 if name == "sizes" else 1)
        for number, figure in enumerate(islice(filter(None, drawn), limit), 1):
            yield f"{name}-{number}", figure


@style.styled()
def _images(figure: Figure) -> dict[str, bytes]:
    images = {}
    for kind, metadata in (("png", {"Software": None}), ("svg", {"Date": None, "Creator": None})):
        stream = io.BytesIO()
        figure.savefig(stream, format=kind, metadata=metadata, dpi=200)
        figure.set_layout_engine("none")  # laying it out takes longer than drawing it
        images[kind] = stream.getvalue()
    return images


def _verdicts(folders: Sequence[Path], rows: Sequence[Summary]) -> list[Judged]:
    """Each results folder's targets, on its own rows."""
    verdicts = []
    for store in stores_in(*folders):
        if targets := list(map(Target.parse, stored_targets(store.folder))):
            configs = {run.configuration.config for run in store.records()}
            verdicts += judge_all(targets, [row for row in rows if row.config in configs])
    return verdicts


def _csv(rows: Sequence[Summary]) -> str:
    """A spreadsheet takes text that starts with one of these signs for a formula."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell

    frame = rows_frame(rows)
    for column in ("app", "basis", "cause", "knobs", "changed"):
        frame[column] = frame[column].map(as_text)
    return frame.to_csv(index=False)


def _holds_only_profiles(folder: Path) -> bool:
    has_runs = Store(folder).path.is_file() or any(folder.glob("*/runs.jsonl"))
    return not has_runs and any(stored_profiles(folder))


def _contents(folders: Sequence[Path], assets: str) -> tuple[dict[str, bytes], bytes]:
    """The files of the assets folder, and the Markdown as it must read from outside it."""
    profiles, first = profile_sections(folders), folders[0]
    folders = [folder for folder in folders if not _holds_only_profiles(folder)]
    rows = load_summaries(*folders)
    if not (rows or profiles):
        raise ExitcostError(
            f"{first} holds no finished run. Run the command again with that --out."
        )
    tunings = {(t.app, t.basis): t for t in stored_tunings(*folders)}
    asked = {tuning.baseline for tuning in tunings.values()}
    found = sorted(
        answers(rows, asked),
        key=lambda answer: -((answer.row.predicted or answer.row).slowdown or float("inf")),
    )
    with ProcessPoolExecutor(min(usable_cores(), 8), get_context("fork")) as pool:
        drawn = [
            (name, figure, pool.submit(_images, figure)) for name, figure in _figures(rows, asked)
        ]
        files, figures = {"results.csv": _csv(rows).encode() if rows else b""}, []
    files |= {each.picture_name: each.picture for each in profiles if each.picture}
    for name, figure, drawing in drawn:
        images = drawing.result()
        files |= {f"{name}.{kind}": image for kind, image in images.items()}
        figures.append(
            {
                "name": name,
                "title": figure.get_suptitle().replace("\n", ". "),
                "svg": base64.b64encode(images["svg"]).decode(),
            }
        )
    groups, sizes, verdicts = by_workload(rows), scalings(rows), _verdicts(folders, rows)
    machines = map(machines_table, groups[:MAX_TABLES])
    leading = [targets_table(verdicts, rows), *machines, scaling_table(sizes)]
    values = {
        "answers": [
            card(a, tunings.get((a.row.app, a.row.basis)), verdicts, sizes)
            for a in found[:MAX_TABLES]
        ],
        "leading": list(filter(None, leading)),
        "evidence": sorted(
            {row.evidence for row in rows if row.mode == Mode.SGX and row.status != Status.SKIPPED}
            | {"predicted" for row in rows if row.predicted}
            | {each.evidence for each in profiles if each.evidence}
        ),
        "profiles": profiles,
        "tunings": [(t.app, tables.recommendations_table(t)) for t in tunings.values()],
        "figures": figures,
        "tables": [
            table
            for group in groups[:MAX_TABLES]
            for table in (tables.results_table(group, cpu=True), tables.metrics_table(group))
            if table
        ],
        "left_out": max(0, len(groups) - MAX_TABLES),
        "runs": sum(row.runs for row in rows),
        "machines": machine_lines(rows),
    }
    markdown = "report_page/templates/report.md.j2"
    files["report.html"] = render("report_page/templates/report.html.j2", values).encode()
    files["report.md"] = render(markdown, values | {"assets": ""}).encode()
    return files, render(markdown, values | {"assets": f"{quote(assets)}/"}).encode()


def write_report(folders: Sequence[Path], output: Path | None) -> Path:
    """Write every form of the report, replacing only files that are as an earlier one left them."""
    if output and output.suffix.lower() not in _FORMATS:
        raise ExitcostError(
            f"Cannot tell the format of {output}. End its name in .html, .md or .csv."
        )
    first = folders[0].parent if folders[0].is_file() else folders[0]
    assets = output.with_name(f"{output.stem}-files") if output else first / "report"
    contents, linked_markdown = _contents(folders, assets.name)
    files = {assets / name: content for name, content in contents.items()}
    if output:
        name = _FORMATS[output.suffix.lower()]
        files[output] = linked_markdown if name == "report.md" else contents[name]
    ledger = assets / _LEDGER
    ours = set(json.loads(ledger.read_text())) if ledger.is_file() else set()
    ours |= {hashlib.sha256(content).hexdigest() for content in files.values()}
    for path in files:
        if os.path.lexists(path) and not (path.is_file() and sha256_of(path) in ours):
            raise ExitcostError(
                f"{path} is not as exitcost left it. Move it away, or give another --output."
            )
    replace_file(ledger, json.dumps(sorted(ours)))
    for path, content in files.items():
        replace_file(path, content)
    return output or assets / "report.html"
