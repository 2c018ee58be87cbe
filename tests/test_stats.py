"""`exitcost stats` on logs as people paste and save them."""

import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from exitcost.advice.logs import advise_on_log
from exitcost.cli import cli
from exitcost.results.gramine_log import parse_log
from exitcost.support import text
from helpers import answer, exitcost, refusal, write


def block(eenter, eexit, aex, sync=0, header="Total SGX stats for process 7"):
    return (
        f"----- {header} -----\n  # of EENTERs:        {eenter}\n  # of EEXITs:         {eexit}\n"
        f"  # of AEXs:           {aex}\n  # of sync signals:   {sync}\n  # of async signals:  0\n"
    )


def totals(log):
    counts = parse_log(
        text.text_blocks(io.BytesIO(log if isinstance(log, bytes) else log.encode()))
    ).counts()
    return [getattr(counts, name) for name in ("eenter", "eexit", "aex")]


LOG = (
    "hello\n" + block(1500, 1400, 30) + block(500, 400, 12, header="Total SGX stats for process 8")
)
SAVED = {
    "bom": LOG.encode("utf-8-sig"),
    "utf-16": LOG.encode("utf-16"),
    "utf-16 without a mark": LOG.encode("utf-16-be"),
    "crlf": LOG.replace("\n", "\r\n"),
    "one line": LOG.replace("\n", " "),
    "no last newline": LOG.rstrip(),
    "colours": LOG.replace(":  ", ":\x1b[1;31m  ").replace("\n", "\x1b[0m\n"),
    "time stamps": LOG.replace("\n", "\n2026-01-02T03:04:05Z app[12]: "),
    "quoted": LOG.replace("\n", "\n> ").replace("#", "\\#"),
    "json lines": LOG.replace("\n", '\\n"}\n{"log":"'),
    "thousands": LOG.replace("1500", "1,500"),
    "no-break spaces": LOG.replace(" ", "\u00a0"),
    "source location": LOG.replace("----- Total", "(host_thread.c:48:print) ----- Total"),
    "binary output": b"\xff\x00\x80" * 9 + LOG.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_processes_are_summed_however_the_log_was_saved(form):
    assert totals(SAVED[form]) == [2000, 1800, 42]


def test_threads_of_old_versions_are_not_counted_twice():
    thread = block(100, 90, 1, header="SGX stats for thread 9")
    assert totals(thread + thread + block(200, 180, 2)) == [200, 180, 2]
    assert totals(thread + thread) == [200, 180, 2]
    assert parse_log([thread]).partial


def test_a_counter_that_is_cut_off_is_unknown():
    stats = parse_log([block(5, 4, 3).partition("  # of AEX")[0]])
    assert (stats.counts().aex, stats.partial) == (None, True)


@given(
    st.lists(st.tuples(*[st.integers(0, 2**63)] * 3), min_size=1, max_size=5), st.integers(16, 300)
)
def test_totals_do_not_depend_on_where_reads_end(processes, size):
    log = "".join(block(*counts) for counts in processes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK", size)
        assert totals(log) == [sum(column) for column in zip(*processes, strict=True)]


@given(st.lists(st.sampled_from(LOG.split()) | st.text(max_size=3)))
def test_any_log_gives_counts_or_a_reason(words):
    stats = parse_log([" ".join(words)])
    assert bool(stats.totals) != bool(stats.reason)


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("error: 'sgx.enable_stats = true' is specified in non-debug mode", "Release builds"),
        ("----- SGX enclave loading time =     400000 microseconds -----", "ends before"),
        ("Gramine is starting.\nerror: Cannot open /dev/sgx_enclave (ENOENT)", "no SGX device"),
        ("Gramine is starting. Parsing TOML", "Statistics were off"),
        ("", "no Gramine statistics"),
    ],
)
def test_log_without_counters_gets_the_reason(log, reason):
    done = CliRunner().invoke(
        cli, ["stats", "--json", str(write("a.log", log))], standalone_mode=False
    )
    result = json.loads(done.stdout)
    assert reason in result["reason"]
    assert (result["eexit"], done.return_value) == (None, 1)


def test_several_logs_and_standard_input():
    with write("b.log", block(1, 1, 1)).open() as stdin:
        result = answer("stats", write("a.log", LOG), "-", stdin=stdin)
    assert (result["eenter"], result["processes"], result["evidence"]) == (2001, 3, None)
    assert "left the enclave 1,800 times" in exitcost("stats", "a.log").stdout
    assert "missing.log" in refusal("stats", "missing.log")


def test_emulated_logs_are_labelled_and_never_pooled():
    Path("e.log").write_text("exitcost: SGX is emulated: no security.\n" + LOG)
    assert answer("stats", "e.log")["evidence"] == "emulated"
    assert "no total" in refusal("stats", "e.log", write("h.log", LOG))


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (block(9000, 8000, 300), set()),
        (block(900, 800, 300), {"startup"}),
        (block(90000, 80000, 300), {"many_exits"}),
        (block(9000, 4000, 5000, sync=5000), {"raw_syscalls"}),
        (block(9000, 8000, 900000), {"many_aex"}),
        (
            "SGX enclave loading time = 64000000 microseconds\n" + block(9000, 8000, 3),
            {"slow_load"},
        ),
        ("warning: Could not set up Invariant TSC\n" + block(9000, 8000, 3), {"clock"}),
    ],
)
def test_advice_from_a_log_alone(log, expected):
    assert {item.id for item in advise_on_log(parse_log([log]))} == expected
