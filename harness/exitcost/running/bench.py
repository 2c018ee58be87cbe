"""Measuring configurations of one workload in interleaved rounds, into a store."""

import hashlib
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import exitcost
from exitcost.analysis.estimate import estimate
from exitcost.analysis.facts import gather_facts
from exitcost.analysis.rows import Row, pick_rows
from exitcost.host.gramine import MISSING, debug_gramine
from exitcost.host.machine import describe_host, epc_bytes, usable_cores
from exitcost.manifests.checks import Refused, check_enclave
from exitcost.manifests.settings import RPC_THREADS, describe
from exitcost.results.store import Finished, Record, Store
from exitcost.running.device import Device, cannot_emulate
from exitcost.running.diagnose import Failure
from exitcost.running.fitting import Fitter
from exitcost.running.options import Options, Variant
from exitcost.running.rig import Outcome, Rig
from exitcost.support.files import digest
from exitcost.tracing.strace import strace_problem

NATIVE = Variant("native")
STARTUP_RUNS = 3
_RESULT_FIELDS = ("wall_s", "cpu_s", "startup_s", "counts", "metrics", "warnings")


@dataclass(frozen=True)
class _Plan:
    variant: Variant
    header: Record
    """What all the records of this configuration share."""
    skipped: str | None

    @property
    def config(self) -> str:
        return str(self.header["config"])

    @property
    def timed(self) -> bool:
        return not self.skipped and self.header["evidence"] != "estimated"


class Bench:
    """Runs that the store has already are not repeated."""

    def __init__(self, fitter: Fitter, options: Options) -> None:
        self.fitter, self.options = fitter, options
        self.store = Store(options.out)
        self._host = describe_host()
        self._series = digest(
            fitter.fit.identity, self._host, options.cpus and sorted(options.cpus)
        )
        self._warm: set[str] = set()
        self._noted: set[str] = set()

    @property
    def rig(self) -> Rig:
        """The workload as it is fitted now."""
        return self.fitter.rig

    def note(self, message: str) -> None:
        """Tell the user something, once."""
        if message not in self._noted:
            self._noted.add(message)
            self.options.note(message)

    def _skipped(self, variant: Variant) -> str | None:
        rig = self.rig
        if variant.mode == "direct" and not (rig.gramine and rig.gramine.supports("direct")):
            return MISSING
        if variant.mode == "sgx" and rig.device.evidence == "estimated" and strace_problem():
            return "; and ".join(filter(None, [rig.device.reason, strace_problem()]))
        return None

    def _plan(self, variant: Variant, stage: str) -> _Plan:
        rig, sgx, native = self.rig, variant.mode == "sgx", variant.mode == "native"
        workload, settings, skipped = (
            rig.subject.stage.workload,
            rig.settings(variant),
            self._skipped(variant),
        )
        gramine = None if native else rig.gramine
        text = "" if native or skipped else rig.source.text(settings)
        manifest = hashlib.sha256(text.encode()).hexdigest() if text else None
        if manifest:
            self.store.keep_manifest(manifest, text)
        identity = (gramine and gramine.fingerprint, sgx and rig.device.fingerprint)
        header = {
            "app": workload.name,
            "mode": variant.mode,
            "evidence": rig.device.evidence if sgx else "measured",
            "series": self._series,
            "config": digest(self._series, variant.mode, manifest, identity),
            "stage": stage,
            "knobs": workload.knobs,
            "changed": {key: settings[key] for key in variant.settings if key in settings},
            "settings": settings,
            "host": self._host | {"epc_bytes": epc_bytes()},
            "tools": {
                "exitcost": exitcost.__version__,
                "hyperfine": rig.timer.version,
                "gramine": gramine and gramine.version_text,
                "gramine_debug": gramine and gramine.is_debug_build,
            },
            "binary_sha256": rig.subject.binary_sha256(),
            "manifest_sha256": manifest,
            "profile": rig.device.profile.numbers() if sgx else None,
            "facts": gather_facts(
                rig.subject.stage, rig.subject.footprint, self.fitter.protection(settings), settings
            ),
        }
        return _Plan(variant, header, skipped)

    def _record(self, plan: _Plan, kind: str, number: int, outcome: Outcome, **more: Any) -> None:
        failure = outcome.failure
        status = (
            "ok"
            if not failure
            else failure.kind
            if failure.kind in ("timeout", "skipped")
            else "failed"
        )
        result = {
            "kind": kind,
            "round": number,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "status": status,
            "cause": failure and self.fitter.redacted(failure.cause),
            "output_matches": outcome.matches,
            "output_varies": sorted(self.rig.subject.varying),
            "counts_evidence": plan.header["evidence"] if outcome.counts else None,
        }
        values = {name: getattr(outcome, name) for name in _RESULT_FIELDS}
        record = result | values | more | plan.header
        self.store.append(record)
        self.options.stored(record)

    def _warm_up(self, plans: Sequence[_Plan]) -> dict[str, Outcome]:
        """One unrecorded run for each mode, in which the manifest is confirmed or repaired."""
        failed = {}
        for plan in plans:
            mode = plan.variant.mode
            if mode not in self._warm and mode != "native":
                self.options.progress(f"{plan.header['app']}: confirming the manifest ({mode})")
                # Without Exitless, which may hang: this run gives the later ones their deadline.
                plain = {RPC_THREADS: 0} if plan.header["settings"].get(RPC_THREADS) else {}
                outcome = self.fitter.confirm(Variant(mode, plan.variant.settings | plain))
                if not outcome.failure:
                    self._warm.add(mode)
                elif not plain:
                    failed[plan.config] = outcome
        return failed

    def _sign_ahead(self, plans: Sequence[_Plan], idle: bool) -> None:
        """On all cores, and before any timing starts."""
        self.options.progress(f"{self.rig.subject.stage.workload.name}: signing enclaves")
        work = [(plan.variant, kind) for plan in plans for kind in {False, idle}]
        pool = ThreadPoolExecutor(min(usable_cores(), 8))
        try:
            list(pool.map(lambda item: self.rig.prepare(*item), work))
        finally:
            pool.shutdown(cancel_futures=True)

    def _warn_of_spinning(self, plan: _Plan) -> None:
        rpc, threads = (
            plan.header["settings"].get(RPC_THREADS, 0),
            self.rig.subject.footprint.threads,
        )
        free = max(0, usable_cores() - threads - bool(self.rig.subject.stage.workload.server))
        if rpc > free:
            self.note(
                f"Exitless threads spin, and there are more of them than free cores ({free}), so "
                "it can look worse here than on a larger machine. --pin chooses the cores."
            )

    def _time(
        self,
        plans: list[_Plan],
        runs: int,
        startup: bool,
        failed: dict[str, Outcome],
        finished: Finished,
    ) -> set[str]:
        """Returns the configurations that failed."""
        broken = set[str]()
        idle_runs = STARTUP_RUNS if startup and not self.rig.subject.stage.workload.server else 0
        self._sign_ahead(plans, idle_runs > 0)
        for number in range(runs):
            # Each round has its own order, so that no configuration always follows the same one.
            for plan in random.Random(number).sample(plans, len(plans)):
                key = (plan.config, plan.header["stage"])
                if plan.config not in broken and (*key, "run", number) not in finished:
                    what = f"{plan.variant.mode} {describe(plan.header['changed'])}".strip()
                    self.options.progress(
                        f"{plan.header['app']}: round {number + 1}/{runs}, {what}"
                    )
                    self._warn_of_spinning(plan)
                    outcome = failed.get(plan.config) or self.rig.run(plan.variant)
                    self._record(plan, "run", number, outcome)
                    if outcome.failure:
                        broken.add(plan.config)
                if (
                    plan.config not in broken
                    and number < idle_runs
                    and (*key, "startup", number) not in finished
                ):
                    self._record(
                        plan, "startup", number, Outcome(wall_s=self.rig.run_idle(plan.variant))
                    )
        return broken

    def _counting_rig(self) -> tuple[Rig, bool] | None:
        """Where counts come from when the timed runs give none, and whether Gramine prints them."""
        rig = self.rig
        if self.options.debug_gramine:
            return self.fitter.rig_for(debug_gramine(self.options.debug_gramine), rig.device), True
        if rig.device.evidence != "measured" or not rig.gramine:
            return None
        if rig.gramine.prints_stats:
            return rig, True
        self.note(
            "This release build of Gramine prints no statistics, so counts are emulated. "
            "--debug-gramine names a debug build to measure them."
        )
        if cannot_emulate():
            return None
        return self.fitter.rig_for(rig.gramine, Device("emulated", rig.device.profile)), False

    def _count(self, plans: Sequence[_Plan], finished: Finished) -> None:
        if not plans or not (counting := self._counting_rig()):
            return
        rig, gramine_stats = counting
        for plan in plans:
            if (plan.config, plan.header["stage"], "counts", 0) not in finished:
                self.options.progress(f"{plan.header['app']}: counting exits")
                outcome = rig.run(plan.variant, gramine_stats=gramine_stats)
                if outcome.failure:
                    self.note(f"The run that counts exits failed: {outcome.failure.cause}.")
                else:
                    counted = Outcome(counts=outcome.counts)
                    self._record(plan, "counts", 0, counted, counts_evidence=rig.device.evidence)

    def _estimate(self, plan: _Plan, native: Row) -> None:
        rig, settings = self.rig, plan.header["settings"]
        try:
            check_enclave(settings, (1, 9), stats=True)
            if native.median_s is None:
                raise Refused("the native run failed")
            result = estimate(
                rig.subject.footprint,
                self.fitter.protection(settings),
                settings,
                rig.device.profile,
                native.median_s,
                plan.header["facts"],
            )
        except Refused as error:
            self._record(plan, "estimate", 0, Outcome(Failure("refused", str(error))))
            return
        outcome = Outcome(
            wall_s=result.wall_s,
            startup_s=result.startup_s,
            counts=result.counts,
            warnings=result.warnings,
        )
        self._record(plan, "estimate", 0, outcome, estimate=result.details)

    def _rows(self, plans: Sequence[_Plan]) -> list[Row]:
        records = (record for record in self.store.records() if record["series"] == self._series)
        return pick_rows(records, [(plan.config, plan.header["stage"]) for plan in plans])

    def measure(
        self, variants: Sequence[Variant], runs: int, *, stage: str = "main", startup: bool = True
    ) -> list[Row]:
        """A row for each variant. Native is always timed too, as the baseline."""

        def planned() -> tuple[list[_Plan], list[_Plan]]:
            wanted = [self._plan(variant, stage) for variant in (NATIVE, *variants)]
            return wanted, list({plan.config: plan for plan in wanted}.values())

        wanted, plans = planned()
        finished = self.store.finished()
        failed = self._warm_up(
            [p for p in plans if p.timed and (p.config, stage, "run", runs - 1) not in finished]
        )
        wanted, plans = planned()  # a repair changes the manifests
        timed = [plan for plan in plans if plan.timed]
        broken = self._time(timed, runs, startup, failed, finished)
        self._count(
            [p for p in timed if p.variant.mode == "sgx" and p.config not in broken], finished
        )
        for plan in plans:
            if plan.skipped:
                self._record(plan, "run", 0, Outcome(Failure("skipped", plan.skipped)))
            elif not plan.timed:
                self._estimate(plan, self._rows(plans[:1])[0])
        return self._rows(wanted[1:])
