"""The published studies, each as jobs to run and findings to set beside the published ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from exitcost.analysis.scaling import startup_line
from exitcost.analysis.summary import Summary
from exitcost.core.settings import ENCLAVE_SIZE, RPC_THREADS
from exitcost.core.terms import Evidence, Mode
from exitcost.experiments.job import Job
from exitcost.model.machine_profile import load_machine_profile
from exitcost.studies.probes import MissingFigure, find, job, metric, sgx_and_native, sweep
from exitcost.support.sizes import KIB, MIB, format_size
from exitcost.workloads.catalog import seismic_programs

PROFILE = "skylake"
"""All four studies were made on SGX1 machines."""
_NO_AES_NI = {"OPENSSL_ia32cap": "~0x200000200000000"}
_EXITLESS = [{RPC_THREADS: 0}, {RPC_THREADS: 4}]
Rows = Sequence[Summary]
Figure = Callable[[Rows], str]
"""It puts our result into words, from the rows of a study."""


@dataclass(frozen=True)
class Rerun:
    """`is_input` marks a figure that the profile supplies, so that agreeing proves nothing."""

    name: str
    published: str
    ours: Figure
    is_input: bool = False


@dataclass(frozen=True)
class Study:
    """`jobs` takes the number of runs, and whether to keep sizes small."""

    title: str
    jobs: Callable[[int, bool], list[Job]]
    findings: Sequence[Rerun]


def _ratios(rows: Rows, test: str, name: str) -> dict[int, float]:
    sgx, native = (sweep(row, name) for row in sgx_and_native(rows, test))
    return {size: sgx[size] / native[size] for size in sgx}


def _by_size(ratios: dict[int, float], sizes: Iterable[int]) -> str:
    return ", ".join(f"{ratios[s]:,.1f}x at {format_size(s)}" for s in sizes if s in ratios)


def _span(test: str, name: str) -> Figure:
    """Give the lowest and the highest slowdown of a probe, over all its sizes."""

    def figure(rows: Rows) -> str:
        ratios = _ratios(rows, test, name).values()
        return f"{min(ratios):.2f}x to {max(ratios):.2f}x"

    return figure


def _at_sizes(test: str, name: str, *megabytes: int) -> Figure:
    return lambda rows: _by_size(_ratios(rows, test, name), [mb * MIB for mb in megabytes])


def _both(test: str, name: str) -> Figure:
    """Give a probe's time in the enclave and natively. The metric's name ends in its unit."""

    def figure(rows: Rows) -> str:
        sgx, native = (metric(row, name) for row in sgx_and_native(rows, test))
        return f"{sgx:,.1f} {name[-2:]} against {native:.2f} natively ({sgx / native:,.0f}x)"

    return figure


def _ranking(rows: Rows) -> str:
    ranked = sorted(
        (find(rows, name) for name in seismic_programs()), key=lambda row: -(row.slowdown or 0)
    )
    return ", ".join(f"{row.app} {row.slowdown:.1f}x" for row in ranked)


def _creation(rows: Rows) -> str:
    if not (line := startup_line([row for row in rows if row.knobs.get("test") == "start"])):
        raise MissingFigure("too few enclave sizes ran")
    return f"{line.intercept_s * 1e3:.0f} ms + {line.us_per_page:.1f} us a page"


def _unicamp_jobs(runs: int, quick: bool) -> list[Job]:
    sizes = [{ENCLAVE_SIZE: f"{mb}M"} for mb in (16, 32, 64, 128, 256, 512)[: 5 if quick else 6]]
    tests = {
        "files": 7068,
        "memcpy": 64,
        "primes": 100_000,
        "calls": 1000,
        "fibonacci": 40 if quick else 42,
        "random": 128 if quick else 512,
    }
    return [
        *(job(name, runs) for name in seismic_programs()),
        job("probe", runs, sizes, test="start", n=1),
        *(job("probe", runs, test=test, n=n) for test, n in tests.items()),
    ]


def _ibm_jobs(runs: int, quick: bool) -> list[Job]:
    usual = job("buffers", runs, mb_per_point=4 if quick else 32)
    small = usual.workload.with_knobs({"largest_mb": 32})
    without = small.model_copy(update={"name": "buffers-no-aes-ni", "env": _NO_AES_NI})
    return [usual, usual.model_copy(update={"workload": without})]


def _throughput(
    rows: Rows, kernel: str, form: str, mode: str = "sgx", app: str = "buffers"
) -> dict[int, float]:
    return sweep(find(rows, app, mode), f"{kernel}_MB/s {form}")


def _form_slowdown(rows: Rows, form: str, sizes: Iterable[int]) -> str:
    outside = _throughput(rows, "find_max", "resident", "native")
    inside = _throughput(rows, "find_max", form)
    return _by_size({size: outside[size] / inside[size] for size in inside}, sizes)


def _large_buffers(rows: Rows, kernel: str, app: str = "buffers") -> str:
    sgx, native = (
        _throughput(rows, kernel, "resident", mode, app)[2 * MIB] for mode in ("sgx", "native")
    )
    return f"{native:,.0f} MB/s outside, {sgx:,.0f} inside"


def _request_us(rows: Rows, mb: int, mode: str = "sgx", point: int = 0) -> float:
    changed = _EXITLESS[point] if mode == "sgx" else None
    return metric(find(rows, "kvstore", mode, changed, mb=mb), "request_us")


def _store_ratios(mode: str, point: int = 0) -> Figure:
    """Give, for both stores, the time of a plain enclave over that of another row."""
    return lambda rows: ", ".join(
        f"{_request_us(rows, mb) / _request_us(rows, mb, mode, point):.1f}x at {mb} MB"
        for mb in (64, 512)
    )


def _paging_share(rows: Rows) -> str:
    """The small store fits the EPC, so what the large one pays on top of it is paging.

    Exit-less paging still decrypts each page: it removes the fault, but not the swap.
    """
    small, large = (_request_us(rows, mb) - _request_us(rows, mb, "native") for mb in (64, 512))
    share = max(0.0, large - small) / _request_us(rows, 512)
    cost = (find(rows, "kvstore", mb=512).profile or load_machine_profile()).cost_us
    exits = cost.first_touch / (cost.first_touch + cost.page_swap or 1)
    return f"at 512 MB paging takes {share:.0%} of a request, and its exits {share * exits:.0%}"


def _guide_jobs(runs: int, quick: bool) -> list[Job]:
    points = [{RPC_THREADS: threads} for threads in (0, 8)]
    tests = {"hello": 1, "fork": 3, "pipe": 8, "calls": 1000}
    return [
        job("redis", runs, points, tests="set", requests=20_000 if quick else 100_000),
        *(job("probe", runs, test=test, n=n) for test, n in tests.items()),
    ]


def _redis(rows: Rows) -> str:
    plain, exitless = (
        metric(find(rows, "redis", changed={RPC_THREADS: n}), "SET rps") for n in (0, 8)
    )
    return f"{plain:,.0f} to {exitless:,.0f} a second ({exitless / plain - 1:+.0%})"


def _hello(rows: Rows) -> str:
    row = find(rows, "probe", test="hello")
    counts = row.counts
    return f"{counts.eenter} / {counts.eexit} / {counts.aex} (counts {row.counts_evidence})"


STUDIES = {
    "unicamp": Study(
        "Andrade and Borin, Unicamp report IC-PFG-21-15 (2021)",
        _unicamp_jobs,
        [
            Rerun(
                "Madagascar by slowdown", "sfslice most, sfkirmod least, sfricker1 5.1x", _ranking
            ),
            Rerun("Enclave creation", "29.75 ms + 58 us a page", _creation, is_input=True),
            Rerun("fread, by file size", "flat in size", _span("files", "fread_ms")),
            Rerun(
                "fwrite, by file size",
                "flat in size, unlike fread's ratio",
                _span("files", "fwrite_ms"),
            ),
            Rerun("memcpy", "about 100x at 64M", _at_sizes("memcpy", "memcpy_ms", 2, 32, 64)),
            Rerun("Fibonacci", "little or no slowdown", _span("fibonacci", "fibonacci_ms")),
            Rerun("Primes", "little or no slowdown", _span("primes", "primes_ms")),
            Rerun(
                "Random access", "left open", _at_sizes("random", "random_read_ns", 64, 128, 512)
            ),
            Rerun(
                "One transition (sched_yield)",
                "left open",
                _both("calls", "yield_us"),
                is_input=True,
            ),
        ],
    ),
    "ibm": Study(
        "Harnik and Tsfadia, Impressions of Intel SGX performance (2017)",
        _ibm_jobs,
        [
            Rerun(
                "find_max, read in place",
                "transitions dominate; the gap closes above 256K",
                lambda r: _form_slowdown(r, "in_place", (2 * KIB, 32 * KIB, 512 * KIB, 128 * MIB)),
            ),
            Rerun(
                "find_max, resident",
                "slower above 8M, collapses above 64M",
                lambda r: _form_slowdown(r, "resident", (2 * MIB, 32 * MIB, 128 * MIB)),
            ),
            Rerun(
                "find_max, copied in",
                "slower above 64K",
                lambda r: _form_slowdown(r, "copied_in", (32 * KIB, 512 * KIB, 8 * MIB)),
            ),
            Rerun(
                "SHA-256",
                "435 MB/s outside, 350 and 295 inside",
                lambda r: _large_buffers(r, "sha256"),
            ),
            Rerun("AES-128-GCM", "4,900 MB/s at best", lambda r: _large_buffers(r, "aes_gcm")),
            Rerun(
                "AES-128-GCM without AES-NI",
                "2,150 MB/s; 110 with no CPU features",
                lambda r: _large_buffers(r, "aes_gcm", "buffers-no-aes-ni"),
            ),
        ],
    ),
    "eleos": Study(
        "Orenbach, Minkin, Lifshits and Silberstein, Eleos (EuroSys 2017)",
        lambda runs, quick: [
            job("kvstore", runs, _EXITLESS, mb=mb, requests=50_000 if quick else 500_000)
            for mb in (64, 512)
        ],
        [
            Rerun("Key-value store", "11x at 64 MB, 34x at 512 MB", _store_ratios("native")),
            Rerun(
                "Gain from Exitless",
                "3.5x and 5x, with exit-less paging too",
                _store_ratios("sgx", point=1),
            ),
            Rerun(
                "Time that exit-less paging could remove",
                "not given apart",
                _paging_share,
                is_input=True,
            ),
        ],
    ),
    "gramine": Study(
        "Gramine's performance guide",
        _guide_jobs,
        [
            Rerun("Redis SET, 0 to 8 RPC threads", "43,011 to 68,120 a second (+58%)", _redis),
            Rerun("Hello world, EENTER / EEXIT / AEX", "224 / 192 / 201 (Graphene, 2020)", _hello),
            Rerun("Fork", "about 1,000x", _both("fork", "fork_ms"), is_input=True),
            Rerun(
                "Pipe, 4K written and read",
                "encryption adds 1 to 10% to an application",
                _both("pipe", "pipe_us"),
            ),
            Rerun(
                "Clock read", "one OCALL before Ice Lake", _both("calls", "clock_us"), is_input=True
            ),
        ],
    ),
}


@dataclass(frozen=True)
class Compared:
    """This sets our figure beside the published one, or says why it was `skipped`."""

    finding: str
    published: str
    ours: str | None
    skipped: str | None
    evidence: str | None
    profile_input: bool


def findings_of(study: Study, rows: Rows) -> list[Compared]:
    sgx = next((row for row in rows if row.mode == Mode.SGX), None)
    measured, results = sgx and sgx.evidence == Evidence.MEASURED, []
    for finding in study.findings:
        try:
            ours, skipped = finding.ours(rows), None
        except MissingFigure as error:
            ours, skipped = None, str(error)
        basis, supplied = sgx.basis if sgx and ours else None, finding.is_input and not measured
        results.append(Compared(finding.name, finding.published, ours, skipped, basis, supplied))
    return results
