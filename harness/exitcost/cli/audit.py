"""`manifest --manifest`: the audit of a user's manifest, and then the timing of its fixes."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.cli.arguments import options_from, pairs, request_from
from exitcost.cli.console import Terminal
from exitcost.cli.layout import unbroken
from exitcost.cli.parameters import Arguments
from exitcost.cli.results import shipping_step
from exitcost.core import settings as keys
from exitcost.core.setting_values import checked_value, full_key
from exitcost.core.settings import Settings
from exitcost.errors import ExitcostError
from exitcost.experiments.audit import IsServer, Price, stopping_a_server, time_fixes
from exitcost.experiments.job import ManifestFile
from exitcost.experiments.opening import open_bench
from exitcost.experiments.shipping import exporter
from exitcost.manifests.risks import NO_ATTESTATION, risks
from exitcost.reporting.tables import Table, timed_ratio
from exitcost.user_manifests.audit import MAX_EXPANSIONS, Audit, audit
from exitcost.user_manifests.source import UserManifest


@dataclass
class _Timing:
    """The price of each fix by its setting's key, or else why nothing was timed."""

    prices: dict[str, Price] = field(default_factory=dict)
    whole: Price | None = None
    out: Path | None = None
    why_not: str | None = None
    exported: bool = False


def _given_settings(arguments: Arguments) -> Settings:
    """Return the settings among the options. The workload later checks the rest, such as knobs."""
    texts = pairs(arguments.assignments, "--set")
    if arguments.rpc_threads:
        texts.setdefault(keys.RPC_THREADS, arguments.rpc_threads)
    given = {}
    for name, text in texts.items():
        with suppress(ExitcostError):
            given[full_key(name)] = checked_value(full_key(name), text)
    return Settings(given)


def _answer(found: Audit, name: str) -> str:
    possible = len([setting for setting in found.unsafe if setting.depends_on])
    certain = len(found.unsafe) - possible
    count = {0: "no unsafe setting", 1: "1 unsafe setting"}.get(certain)
    answer = f"{name} has {count or f'{certain} unsafe settings'}"
    if possible and certain:
        return f"{answer}, and {possible} more that may be unsafe."
    if possible:
        return f"{answer} for certain, but {possible} that may be unsafe."
    if not certain and (found.open_variables or found.missing_files or found.fragment):
        return f"{answer} in what could be read."
    return f"{answer}."


def _show_audit(terminal: Terminal, found: Audit, name: str) -> None:
    terminal.say(_answer(found, name), "bold")
    for setting in found.unsafe:
        risk, heading = setting.risk, setting.risk.key
        if setting.depends_on:
            heading += f", depending on {', '.join(setting.depends_on)}"
        if not risk.in_banner:
            heading += " (not in Gramine's banner)"
        terminal.say(f"\n{heading}", "bold")
        terminal.say(f"  {risk.danger} {risk.fix}")
    remarks = []
    if found.open_variables:
        remarks.append(
            f"These variables stayed open: {', '.join(found.open_variables)}. To audit what you "
            "sign, give each with `-D NAME=VALUE`, or export it if it is env.NAME."
        )
    if found.missing_files:
        remarks.append(f"These templates were not found: {', '.join(found.missing_files)}.")
    if not found.every_branch:
        remarks.append(f"Only {MAX_EXPANSIONS} ways through its open conditions were read.")
    if found.passed_through:
        remarks.append(f"The host chooses the value of {', '.join(found.passed_through)}.")
    if found.fragment:
        remarks.append(
            "It names no program, so it was read as a fragment. Audit the merged manifest too: "
            "gsc adds unsafe settings for --insecure-args and for a debug build."
        )
    elif found.attests is False:
        remarks.append(NO_ATTESTATION)
    terminal.points(remarks)


def _cost(price: Price | None) -> str:
    if not price:
        return "not timed"
    if not (change := price.ratio):
        return "unknown" if price.after.ok or not price.before.ok else "fails"
    return f"{timed_ratio(change.value, change.interval, price.after.runs)}, {price.after.basis}"


def _show_timing(terminal: Terminal, found: Audit, timing: _Timing) -> None:
    if not (whole := timing.whole):
        if timing.why_not:
            terminal.say(f"\nThe fixes were not timed. {timing.why_not}")
        return
    listed = [s.risk for s in found.unsafe if s.risk.key in timing.prices or not s.depends_on]
    cells = [
        [risk.key, "yes" if risk.in_banner else "no", _cost(timing.prices.get(risk.key))]
        for risk in listed
    ]
    cells.append(["all together", "", _cost(whole)])
    what = "request" if whole.before.throughput else "run"
    notes = [f"Above 1x, a {what} in the enclave takes longer once it is safe."]
    if len(timing.prices) < len(listed):
        notes.append("Mending those that are not timed adds no exits to the program's own work.")
    if not whole.before.ok:
        notes.append(f"It fails as it is: {whole.before.cause}.")
    for key, price in timing.prices.items():
        if price.before.ok and not price.after.ok:
            notes.append(f"With {key} mended, it failed: {price.after.cause}.")
    headings = ["setting", "in Gramine's banner", "time when safe [95%]"]
    terminal.table(Table("What the fixes cost", headings, cells, notes))
    terminal.say(f"\nThe runs are in {unbroken(timing.out)}.")


def _price_json(price: Price | None) -> dict[str, object] | None:
    if not price:
        return None
    ratio = price.ratio
    return {
        "ratio": ratio.value if ratio else None,
        "interval": ratio.interval if ratio else None,
        "evidence": price.after.evidence,
        "basis": price.after.basis,
        "runs": price.after.runs,
        "cause": price.before.cause or price.after.cause,
    }


def _as_json(found: Audit, timing: _Timing, path: Path) -> dict[str, object]:
    unsafe = [
        {
            "key": setting.risk.key,
            "danger": setting.risk.danger,
            "fix": setting.risk.fix,
            "in_banner": setting.risk.in_banner,
            "depends_on": setting.depends_on,
            "time_when_safe": _price_json(timing.prices.get(setting.risk.key)),
        }
        for setting in found.unsafe
    ]
    return {
        "manifest": str(path),
        "unsafe": unsafe,
        "open_variables": found.open_variables,
        "missing_files": found.missing_files,
        "every_branch": found.every_branch,
        "fragment": found.fragment,
        "passed_through": found.passed_through,
        "attests": found.attests,
        "time_when_safe": _price_json(timing.whole),
        "not_timed": timing.why_not,
        "out": str(timing.out) if timing.out else None,
    }


class _Auditor:
    """Does what follows the audit: it times the fixes, and saves the translated manifest."""

    def __init__(
        self, arguments: Arguments, terminal: Terminal, found: Audit, save: Callable[[str], None]
    ) -> None:
        self._arguments, self._terminal, self._found, self._save = arguments, terminal, found, save
        self.timing = _Timing()

    def run(self, path: Path) -> None:
        """Run the program if that is of use. Its failure is an error if the user named it."""
        arguments, found = self._arguments, self._found
        # An app's knobs can fill in variables that the audit had to leave open.
        unsafe = [each.risk for each in found.unsafe if arguments.app or not each.depends_on]
        fixes = {risk.key: risk.safe for risk in unsafe if risk.safe}
        if str(arguments.output) == "-":
            fixes = {}
        named = arguments.app or arguments.command or arguments.client or arguments.assignments
        if fixes and found.fragment and not named:
            self.timing.why_not = "That needs a whole manifest."
        elif fixes or named or arguments.rpc_threads or arguments.enclave_size or arguments.storage:
            try:
                self._use_program(fixes)
            except IsServer:
                self.timing.why_not = (
                    "The program waits for clients, so it was stopped. Give its load with "
                    "--client, or give --timeout if it ends by itself."
                )
            except ExitcostError as error:
                self.timing.why_not = str(error)
                if named or not fixes or arguments.output:
                    raise
        if arguments.output and not self.timing.exported:
            self._export_without_program(path, arguments.output)

    def _export_without_program(self, path: Path, output: Path) -> None:
        defines = pairs(self._arguments.defines, "-D")
        manifest = ManifestFile(
            path=path, defines=defines, command=[*self._arguments.command]
        ).load()
        for note in manifest.notes:
            self._terminal.note(f"{path.name}: {note}")
        settings = manifest.defaults() | _given_settings(self._arguments)
        self._save(manifest.export(settings, output.parent.resolve()))

    def _use_program(self, fixes: dict[str, Settings]) -> None:
        arguments, terminal, timing = self._arguments, self._terminal, self.timing
        request = request_from(arguments, terminal)
        workload, settings = request.single()
        if not (fixes or arguments.output):
            return
        assert request.manifest
        options = options_from(arguments, workload.name, terminal)
        with terminal, ExitStack() as stack:
            opening = open_bench(workload, options, request.manifest.load(), for_real=False)
            if workload.server or arguments.app or arguments.prepare or arguments.timeout:
                bench = stack.enter_context(opening)
            else:
                with stopping_a_server():
                    bench = stack.enter_context(opening)
            if output := arguments.output:
                export = exporter(bench, output.parent, output.name.partition(".")[0])
                self._save(export.text(bench.launcher.base | settings))
                timing.exported = True
            if "loader.log_level" in fixes and self._found.log_level:
                # A run sets the variable log_level to "error", which hides a template's default.
                settings |= {"loader.log_level": self._found.log_level}
            source = bench.launcher.source
            assert isinstance(source, UserManifest)
            if fixes := {r.key: r.safe for r in risks(source.whole | settings) if r.safe}:
                timing.prices, timing.whole = time_fixes(bench, fixes, settings, arguments.runs)
                timing.out = options.out


def audit_manifest(
    path: Path, arguments: Arguments, terminal: Terminal, save: Callable[[str], None]
) -> int:
    """Print the audit, and then time its fixes. `save` writes the file that -o asks for."""
    only_manifest = str(arguments.output) == "-"
    if only_manifest and arguments.as_json:
        raise ExitcostError("--json and `-o -` both need stdout. Give -o a file.")
    found = audit(path, pairs(arguments.defines, "-D"), _given_settings(arguments))
    in_words = not (only_manifest or arguments.as_json)
    if in_words:
        _show_audit(terminal, found, path.name)
    auditor = _Auditor(arguments, terminal, found, save)
    timing = auditor.timing
    try:
        auditor.run(path)
    finally:
        if arguments.as_json:
            terminal.json(_as_json(found, timing, path))
    if in_words:
        _show_timing(terminal, found, timing)
        if timing.out:
            terminal.next_step(shipping_step(arguments, "manifest", timing.out))
    return 1 if timing.whole and timing.whole.before.is_failure else 0
