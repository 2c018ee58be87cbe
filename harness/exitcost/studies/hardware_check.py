"""The emulator's error, for anyone who has SGX hardware to set it against."""

from collections.abc import Sequence
from typing import Any

from exitcost.analysis.rows import Row
from exitcost.manifests.settings import ENCLAVE_SIZE, RPC_THREADS, describe
from exitcost.reporting.report import machine_lines, markdown_table
from exitcost.reporting.tables import UNKNOWN, Table, significant
from exitcost.running.job import Job
from exitcost.studies.probes import job
from exitcost.workloads.catalog import missing_programs


def check_jobs(runs: int) -> list[Job]:
    """A short set that covers transitions, start-up, pages, fork, files and a server."""
    jobs = [
        job("probe", runs, test="calls", n=1000),
        job("probe", runs, [{ENCLAVE_SIZE: size} for size in ("64M", "512M")], test="hello", n=1),
        job("probe", runs, test="pages", n=40),
        job("probe", runs, test="fork", n=2),
        job("kvstore", runs),
        job("sfslice", runs),
        job("redis", runs, [{RPC_THREADS: 0}, {RPC_THREADS: 8}]),
    ]
    return [each for each in jobs if not missing_programs(each.workload)]


def errors(reference: Sequence[Row], emulated: Sequence[Row]) -> list[dict[str, Any]]:
    """Each figure of the same jobs run twice, with the error of the second."""
    found = []
    for real, copy in zip(reference, emulated, strict=True):
        if real.mode != "sgx":
            continue
        figures: dict[str, tuple[float | None, float | None]] = {
            "median_s": (real.median_s, copy.median_s)
        }
        if real.counts_evidence == real.evidence:  # else the emulator counted for both
            figures |= {
                name: (getattr(real, name), getattr(copy, name)) for name in ("eexit", "aex")
            }
        figures |= {name: (value, copy.metrics.get(name)) for name, value in real.metrics.items()}
        found += [
            {
                "run": f"{real.app} {describe(real.knobs | real.changed)}",
                "figure": name,
                "reference": first,
                "reference_evidence": real.basis,
                "emulated": second,
                "error": second / first - 1 if first and second is not None else None,
                "cause": real.cause or copy.cause,
            }
            for name, (first, second) in figures.items()
        ]
    return found


def check_report(reference: Sequence[Row], emulated: Sequence[Row]) -> str:
    """Markdown to send in. It names the CPU and the versions, but no path, user or host."""

    def number(value: float | None) -> str:
        return UNKNOWN if value is None else significant(value)

    cells = [
        [
            item["run"],
            item["figure"],
            number(item["reference"]),
            number(item["emulated"]),
            UNKNOWN if item["error"] is None else f"{item['error']:+.0%}",
        ]
        for item in errors(reference, emulated)
    ]
    headings = ["run", "figure", f"{reference[-1].basis}>", f"{emulated[-1].basis}>", "error>"]
    table = markdown_table(Table("", headings, cells, machine_lines(reference)))
    return f"## exitcost hardware check\n\n{table}"
