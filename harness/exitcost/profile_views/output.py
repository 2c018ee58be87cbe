"""Writes the files of a profile, and gives the terminal what it shows of it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from exitcost.advice.rules import advise_on_profile
from exitcost.analysis.summary import Summary
from exitcost.core.frozen import Json
from exitcost.core.profile_summary import Profiled
from exitcost.core.terms import Mode
from exitcost.profile_views import flamegraph
from exitcost.profile_views.tables import ProfileView
from exitcost.reporting.headline import caveats
from exitcost.reporting.tables import Table, seconds
from exitcost.results.profiles import DOCUMENT, PAGE, PROFILE_FORMAT, PROFILES
from exitcost.results.store import log_folder_name
from exitcost.support.files import replace_file, unused_path


class ProfileOutput:
    """One finished profile, whose files go to a new `folder` within the results."""

    def __init__(self, done: Profiled, out: Path) -> None:
        self._done, self._out, run = done, out, done.attribution
        self.folder = unused_path(out / PROFILES, log_folder_name(done.workload))
        self._view = ProfileView(run, done.basis, done.native, done.directory)
        self._perf = {
            other.mode.value: ProfileView(other, flamegraph.label_of(other), {}, done.directory)
            for other in done.perf
        }
        self.advice = advise_on_profile(done, self._view.wall_s)

    @property
    def headline(self) -> str:
        """Describe the whole run in one line."""
        done, run = self._done, self._done.attribution
        exits = f" and {run.eexit:,} exits" if run.eexit else ""
        load = f" for {run.requests:,} requests" if run.requests else ""
        return f"{done.workload}: {seconds(self._view.wall_s)}{exits}{load}, {done.basis}"

    def tables(self) -> Iterator[Table]:
        """Yield the tables of the enclave's run, and then one for each run under perf."""
        yield from self._view.tables()
        for mode, view in self._perf.items():
            yield view.functions(
                *view.run.notes, f"Its flame graph is {self.folder / mode / PAGE}."
            )

    def _drawn(self, view: ProfileView, folder: Path) -> Json:
        run = view.run
        if run.mode == Mode.SGX:
            unprotected = caveats([Summary.model_validate(self._done.configuration)])
            run = replace(run, notes=[*unprotected, *run.notes])
        page = flamegraph.write(run, folder, self._done.workload, view.basis).resolve()
        folded = sorted(map(str, page.parent.glob("*.folded")))
        return {**view.to_json(), "flamegraph": str(page), "folded": list(folded)}

    def write(self) -> Json:
        """Write the flame graphs and profile.json, and return what profile.json holds."""
        document: Json = {
            "format": PROFILE_FORMAT,
            "workload": self._done.workload,
            **self._drawn(self._view, self.folder),
            "advice": list(map(asdict, self.advice)),
            "out": str(self._out),
        }
        if self._perf:
            document["perf"] = {m: self._drawn(v, self.folder / m) for m, v in self._perf.items()}
        replace_file(self.folder / DOCUMENT, json.dumps(document, indent=2))
        return document
