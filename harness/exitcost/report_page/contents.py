"""Gathers what a report shows from results folders, and fills its templates."""

import base64
import datetime
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from exitcost.advice.answers import Answer, answers, by_workload
from exitcost.analysis.scaling import scalings
from exitcost.analysis.summaries import load_summaries
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Evidence, Mode, Status
from exitcost.errors import ExitcostError
from exitcost.profile_views.sections import Section, profile_sections
from exitcost.report_page.cards import card, unprotected
from exitcost.report_page.chosen_sizes import size_sections
from exitcost.report_page.figures import figures, saved_plots
from exitcost.report_page.glossary import Glossary
from exitcost.report_page.layout import fitted
from exitcost.report_page.tuned import TunedResult, tuned_result
from exitcost.reporting import tables
from exitcost.reporting.frames import rows_frame
from exitcost.reporting.headline import leading_slowdown
from exitcost.reporting.machines import machine_lines, machines_table
from exitcost.reporting.markup import render
from exitcost.reporting.verdicts import scaling_table, targets_table
from exitcost.results.profiles import stored_profiles
from exitcost.results.shared_manifests import SharedManifests, stored_shared_manifests
from exitcost.results.store import Store, stores_in
from exitcost.results.targets import UNKNOWN_OWNER, stored_targets, target_owner
from exitcost.results.tunings import TuningRecord, stored_tunings
from exitcost.verdicts.targets import Judged, Target, judge_all

MAX_WORKLOADS = 200
"""The page shows this many, the slowest first. The CSV file has all of them."""
_Tunings = dict[object, tuple[TuningRecord, SharedManifests | None]]


def _verdicts(stores: Sequence[Store], rows: Sequence[Summary]) -> tuple[list[Judged], list[str]]:
    """Judge each folder's targets on the workload that they were given for.

    Also return a note for each folder that does not tell which workload that is.
    """
    verdicts, notes = [], []
    for store in stores:
        if not (stored := stored_targets(store.folder)):
            continue
        configs = {run.configuration.config for run in store.records()}
        workloads: dict[str, list[Summary]] = {}
        for row in rows:
            if row.config in configs:
                workloads.setdefault(target_owner(row), []).append(row)
        unowned = stored.get(UNKNOWN_OWNER, [])
        if unowned and len(workloads) > 1:
            notes.append(
                f"{', '.join(unowned)}: not judged, because {store.folder.name} holds several "
                "workloads and does not say whose target this is. Give --require again."
            )
            unowned = []
        for owner, own in workloads.items():
            verdicts += judge_all(list(map(Target.parse, stored.get(owner, unowned))), own)
    return verdicts, notes


def _tunings(stores: Sequence[Store]) -> _Tunings:
    """Return the latest tuning from each starting row. The earliest releases did not name it."""
    found: _Tunings = {}
    for store in stores:
        for tuning in stored_tunings(store.folder):
            shared = stored_shared_manifests(store.folder, tuning.baseline or "")
            found[tuning.baseline or (tuning.app, tuning.basis)] = tuning, shared
    return found


def _with_tuning(answer: Answer, tunings: _Tunings) -> tuple[Answer, TunedResult | None]:
    """If a tuning started from this answer's row, the tuned manifest gives the answer instead."""
    row = answer.row
    if not (found := tunings.get(row.config) or tunings.get((row.app, row.basis))):
        return answer, None
    tuned = tuned_result(*found, row, answer.rows)
    for other in answers(answer.rows, [tuned.row.config]) if tuned.row else []:
        if other.row == tuned.row:
            return other, tuned
    return answer, tuned


def _hardware(rows: Sequence[Summary], profiles: Sequence[Section]) -> tuple[str, str]:
    """Say whether SGX hardware took part, and then what the figures rest on."""
    ran = [row for row in rows if row.mode == Mode.SGX and row.status != Status.SKIPPED]
    kinds = {row.evidence for row in ran} | {profile.evidence for profile in profiles}
    others = " or ".join(sorted(kinds - {Evidence.MEASURED}))
    detail = " The emulator gives no security." if Evidence.EMULATED in kinds else ""
    if not kinds:
        return "No SGX hardware was used.", "These results hold no SGX run."
    if not others:
        return "These figures were measured on SGX hardware.", ""
    if Evidence.MEASURED in kinds:
        return "Only the measured figures used SGX hardware.", f"The others are {others}.{detail}"
    return "No SGX hardware was used.", f"The figures rest on {others} runs.{detail}"


def _dates(rows: Sequence[Summary]) -> str:
    days = sorted({row.last_run[:10] for row in rows if row.last_run})
    written = f"Written on {datetime.datetime.now(datetime.UTC).date()}"
    if not days:
        return f"{written}."
    span = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    return f"{written}, from runs of {span}."


def _with_caveats(table: tables.Table | None, rows: Sequence[Summary]) -> tables.Table | None:
    """Put under a table of these rows what each of them left unprotected."""
    enclaves, notes = [row for row in rows if row.mode == Mode.SGX], []
    for text in unprotected(enclaves):
        affected = [row.label for row in enclaves if text in unprotected([row])]
        labels = "; ".join(dict.fromkeys(affected))
        notes.append(text if len(affected) == len(enclaves) else f"{text} It applies to: {labels}.")
    return replace(table, notes=[*notes, *table.notes]) if table else None


def _csv(rows: Sequence[Summary]) -> str:
    def as_text(cell: object) -> object:
        """A spreadsheet takes text that starts with one of these signs for a formula."""
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell

    frame = rows_frame(rows)
    for column in ("app", "basis", "cause", "knobs", "changed"):
        frame[column] = frame[column].map(as_text)
    return frame.to_csv(index=False)


def _holds_only_profiles(folder: Path) -> bool:
    has_runs = Store(folder).path.is_file() or any(folder.glob("*/runs.jsonl"))
    return not has_runs and any(stored_profiles(folder))


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _targets_tables(verdicts: Sequence[Judged], rows: Sequence[Summary]) -> Iterator[tables.Table]:
    """Yield a table for each workload that has targets, with all its settings and knobs."""
    workloads: dict[tuple[str, str], list[Summary]] = {}
    for row in rows:
        workloads.setdefault((row.app, row.command), []).append(row)
    apps = Counter(app for app, _ in workloads)
    for (app, command), own in workloads.items():
        configs = {row.config for row in own}
        table = targets_table([each for each in verdicts if each.config in configs], own)
        if table := _with_caveats(table, own):
            yield replace(table, title=f"Targets of {app if apps[app] == 1 else command}")


def report_files(folders: Sequence[Path], assets: str) -> tuple[dict[str, bytes], bytes]:
    """Return the files of the folder `assets`, and the Markdown as it must read from outside it."""
    profiles = profile_sections(folders)
    with_runs = [folder for folder in folders if not _holds_only_profiles(folder)]
    rows, stores = load_summaries(*with_runs), list(stores_in(*with_runs))
    if not (rows or profiles):
        raise ExitcostError(
            f"{folders[0]} holds no finished run. Run the command again with that --out."
        )
    tunings, sizes, groups = _tunings(stores), scalings(rows), by_workload(rows)
    verdicts, unjudged = _verdicts(stores, rows)
    starts = {tuning.baseline for tuning, _ in tunings.values()}
    found = [_with_tuning(answer, tunings) for answer in answers(rows, starts)]
    found.sort(key=lambda pair: -(leading_slowdown(pair[0].row) or math.inf))
    cards = [card(answer, tuned, verdicts, sizes) for answer, tuned in found[:MAX_WORKLOADS]]
    plots = saved_plots(figures(rows, {answer.row.config for answer, _ in found}, verdicts))
    deciding: list[tables.Table | None] = [*_targets_tables(verdicts, rows)]
    results = []
    for group in groups[:MAX_WORKLOADS]:
        deciding.append(_with_caveats(machines_table(group), group))
        results.append(_with_caveats(tables.results_table(group, cpu=True), group))
        results.append(_with_caveats(tables.metrics_table(group), group))
    scaled = [row for row in rows if any(row.config in size.configs for size in sizes)]
    fewest_runs = min((row.runs for row in scaled), default=0)
    deciding.append(_with_caveats(scaling_table(sizes, fewest_runs), scaled))
    choices = size_sections(stores)
    values = {
        "dates": _dates(rows),
        "hardware": _hardware(rows, profiles),
        "choices": choices,
        "cards": cards,
        "unjudged": unjudged,
        "deciding": list(filter(None, deciding)),
        "profiles": profiles,
        "plots": plots,
        "tables": list(filter(None, results)),
        "left_out": max(0, len(groups) - MAX_WORKLOADS),
        "runs": sum(row.runs for row in rows),
        "machines": machine_lines(rows),
        "data_url": _data_url,
        "fitted": fitted,
    }

    def filled(name: str, assets: str = "") -> bytes:
        more = {"assets": assets, "glossary": Glossary()}
        return render(f"report_page/templates/{name}.j2", values | more).encode()

    files = {name: filled(name) for name in ("report.html", "report.md")}
    files["results.csv"] = _csv(rows).encode() if rows else b""
    for profile in profiles:
        if profile.picture:
            files[profile.picture_name] = profile.picture
    for plot in [*plots, *(each.plot for each in choices if each.plot)]:
        files |= {f"{plot.name}.png": plot.png, f"{plot.name}.svg": plot.svg}
    for number, each in enumerate(cards, 1):
        if each.tuned and each.tuned.manifest:
            files[f"tuned-{number}.manifest.template"] = each.tuned.manifest.encode()
    return files, filled("report.md", f"{quote(assets)}/")
