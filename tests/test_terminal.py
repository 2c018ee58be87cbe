"""Every command leads with its answer, fits the terminal, and names a command to paste."""

import json
import math
import random
import re
import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from exitcost.analysis.precision import runs_needed, too_wide
from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summaries import load_summaries
from exitcost.cli import cli
from exitcost.cli.layout import table_blocks, unbroken, wrapped
from exitcost.reporting.headline import headline
from exitcost.reporting.tables import Table
from exitcost.tracing.strace import strace_problem
from helpers import exitcost, write
from records import (
    MACHINE,
    NOISE,
    SAMPLE,
    extra_runs,
    printed_for,
    runs,
    save,
    served,
    summaries,
    usage,
)

TRUE = ("--", "true")


def predicted_rows(**fields):
    native = runs("native", NOISE, usage=usage(1, 1))
    sgx = runs("sgx", [2 * n for n in NOISE], usage=usage(2, 1), profile=MACHINE, **fields)
    return summaries(native, sgx, extra_runs())


def noisy_rows():
    return summaries(runs("native", [1, 1]), runs("sgx", [1.5, 3], evidence="measured"))


def too_long(text, width=80):
    """A line may overflow only if it is one word, such as a path."""
    return [line for line in text.splitlines() if len(line) > width and len(line.split()) > 1]


def pasted(text, **variables):
    """The arguments that a shell passes when the suggested command is pasted into it."""
    after = text.partition("\nNext, to ")[2].splitlines()[1:]
    command = "\n".join(line for line in after if line.startswith("  "))
    argv = ["bash", "-c", f"printf '%s\\0' {command}"]
    words = subprocess.check_output(argv, env=variables, text=True).split("\0")[:-1]
    start = next(n for n, word in enumerate(words) if word.endswith("exitcost"))
    return words[start + 1 :]


def test_a_prediction_leads_with_its_machine_its_range_and_its_evidence():
    rows = predicted_rows()
    ahead, (_, answer, output, cause, *_) = (
        rows[-1].predicted,
        printed_for(rows, "run", *TRUE).splitlines(),
    )
    low, high = ahead.range
    assert f"mine, it takes {ahead.slowdown:.2f}x the native time" in answer
    assert f"(range {low:.2f}x to {high:.2f}x)" in answer
    assert "predicted from emulated runs; no SGX hardware was used" in answer
    assert output == "The output was the same as natively."
    assert cause.startswith("The largest cost, ")


def test_the_figures_of_a_headline_agree_with_each_other():
    rows = load_summaries(SAMPLE / "tune")
    answers = [headline(row, rows) for row in rows if row.predicted]
    assert answers
    for answer in answers:
        assert answer.time_s / answer.native_s == pytest.approx(answer.slowdown)
        assert not answer.hardware


def test_only_hardware_is_called_measured():
    on_hardware = printed_for(noisy_rows(), "run", *TRUE)
    assert "measured on SGX hardware" in on_hardware and "counts emulated" in on_hardware
    direct = printed_for(summaries(runs("native", NOISE), runs("direct", NOISE)), "run", *TRUE)
    assert "No SGX was involved" in direct and "measured" not in direct
    assert "measured" not in printed_for(predicted_rows(), "run", *TRUE)


def test_details_need_verbose_and_json_has_the_answer_too():
    rows = predicted_rows()
    assert "EEXIT" not in printed_for(rows, "run", *TRUE)
    assert "EEXIT" in printed_for(rows, "run", "-v", *TRUE)
    (answer,) = json.loads(printed_for(rows, "run", "--json", *TRUE))["headlines"]
    assert answer["slowdown"] == rows[-1].predicted.slowdown


def test_failures_missed_targets_and_caveats_need_no_verbose():
    settings = {"storage": "allowed", "sgx.insecure__rpc_thread_num": 4}
    failed = runs("direct", [1], status="failed", cause="it crashed")
    rows = [*summaries(failed), *predicted_rows(settings=settings)]
    text = printed_for(rows, "run", "--require", "slowdown<=1", *TRUE)
    for phrase in (
        "failed under gramine-direct: it crashed",
        "slowdown<=1 is missed",
        "no security",
        "allowed files are unprotected",
        "Exitless is marked insecure",
    ):
        assert phrase in text


def test_wrong_output_leads_and_has_no_figure():
    wrong = runs("sgx", [2], status="failed", cause="wrong output: line 2", output_matches=False)
    text = printed_for(summaries(runs("native", [1]), wrong), "run", *TRUE)
    assert "failed in the enclave, emulated" in text.splitlines()[1] and "wrong output" in text
    assert "native time" not in text and "the same" not in text


def test_an_interval_that_means_nothing_gives_way_to_a_number_of_runs():
    text = printed_for(noisy_rows(), "run", "-v", "--out", "o", "--require", "slowdown<=2", *TRUE)
    needed = re.search(r"about (\d+) would narrow it", text)[1]
    assert f"[needs {needed} runs]" in text and not re.search(r"\[[\d.]+, ", text)
    assert pasted(text) == [
        "run",
        "--require",
        "slowdown<=2",
        "--runs",
        needed,
        "--out",
        "o",
        *TRUE,
    ]


@pytest.mark.parametrize(("first", "noise"), [(2, 0.3), (3, 0.5), (3, 1), (7, 1)])
def test_the_runs_that_are_asked_for_narrow_the_interval(first, noise):
    generator = random.Random(1)

    def interval(count):
        return Ratio.of(
            [math.exp(generator.gauss(0, noise)) for _ in range(count)], [1] * count
        ).interval

    wide = [ends for ends in (interval(first) for _ in range(100)) if too_wide(ends)]
    still = [ends for ends in wide if too_wide(interval(runs_needed(ends, first)))]
    assert len(wide) > 30 and len(still) < len(wide) / 10


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo 'a  b' \"$HOME\" `date` | cat"],
        ["echo", *["a-rather-long-argument"] * 12],
        ["echo", "two\nlines\t\x1b[31m", "", "é*"],
    ],
)
def test_the_next_command_can_be_pasted(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    options = ["--prepare", "rm -f x", "--enclave-size", "1G", "--profile"]
    text = printed_for(
        predicted_rows(), "run", "--runs", "3", *options, "skylake,icelake", "--", *command
    )
    assert pasted(text) == ["tune", *options, "skylake", "--", *command]
    assert not too_long(text) and "\x1b" not in text


def test_the_next_command_holds_no_value_of_a_variable():
    text = printed_for(predicted_rows(), "run", "--set", "loader.env.PIN=s3cret", *TRUE)
    assert "s3cret" not in text
    assert pasted(text, PIN="a b") == ["tune", "--set", "loader.env.PIN=a b", *TRUE]


def test_advice_that_the_first_piece_refers_to_is_shown_too():
    rows = load_summaries(SAMPLE / "sweep")
    text = printed_for(rows, "sweep", *TRUE)
    title = re.search(r'under "(.+?)"', text)[1]
    assert f"\n{title}: " in text


def test_a_sweep_leads_with_its_best_point_and_shows_a_point_that_failed():
    def point(size, times, **fields):
        return runs("sgx", times, config=size, changed={"sgx.enclave_size": size}, **fields)

    rows = summaries(
        runs("native", NOISE),
        point("1G", [9 * n for n in NOISE]),
        point("256M", [3 * n for n in NOISE]),
        point("1M", [1], status="failed", cause="it is too small"),
    )
    text = printed_for(rows, "sweep", *TRUE)
    assert text.splitlines()[0].endswith("the lowest slowdown is with enclave_size=256M.")
    assert re.search(r"enclave_size=1G +9.00x", text) and "it is too small" in text


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("verbose", [[], ["--verbose"]])
def test_stored_results_fit_the_terminal(width, verbose, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    service = summaries(served("native", 50_000), served("direct", 40_000), served("sgx", 9_000))
    target = ("--require", "p99<=10ms")
    save("old", served("native", 50_000), served("sgx", 9_000))
    save("new", served("native", 50_000), served("sgx", 4_000))
    texts = [
        printed_for(service, "run", *verbose, *target, *TRUE),
        printed_for(load_summaries(SAMPLE / "sweep"), "sweep", *verbose, *target, *TRUE),
        printed_for(service, "study", *verbose),
        printed_for([], "compare", *verbose, "old", "new"),
    ]
    assert texts[-1].startswith("There is a regression")
    assert [too_long(text, width) for text in texts] == [[]] * len(texts)
    assert max(map(len, "".join(texts).splitlines())) > width - 10


def test_all_help_fits_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in cli.commands:
        assert not too_long(CliRunner().invoke(cli, [name, "--help"]).stdout)


@pytest.mark.skipif(bool(strace_problem()), reason="programs cannot be traced")
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("estimate -v --runs 1 -- true", 0),
        ("tune -v --sgx estimate --runs 1 -- true", 0),
        ("profile -v --sgx estimate -- true", 0),
        ("manifest --sgx estimate -- true", 0),
        ("sweep --dry-run redis", 0),
        ("doctor -v", 0),
        ("list", 0),
        ("stats -v a.log", 0),
        ("run --require slowdown -- true", 2),
        ("run --sgx wrong", 2),
    ],
)
def test_real_commands_fit_80_columns_in_a_pipe(command, code):
    write("a.log", "----- Total SGX stats for process 7 -----\n  # of EEXITs: 90000\n")
    done = exitcost(*command.split(), code=code, env={"COLUMNS": ""})
    assert done.stdout or done.stderr
    assert not too_long(done.stdout) and not too_long(done.stderr)


def test_paths_and_commands_in_prose_are_not_broken():
    path, command = f"my results/{'a-b' * 30}/page.html", "`exitcost run -- sort in.txt`"
    text = wrapped(f"{'word ' * 13}{command} and {unbroken(path)}.", 80)
    assert command in text and path in text


WORDS = st.lists(st.text("abc1", min_size=1, max_size=40), min_size=1, max_size=5).map(" ".join)


@settings(max_examples=40)
@given(st.lists(st.tuples(WORDS, st.booleans(), WORDS), min_size=1, max_size=12))
def test_any_table_fits_and_loses_nothing(columns):
    headings = [f"{name}>" if numeric else name for name, numeric, _ in columns]
    cells = [cell for _, _, cell in columns]
    blocks = table_blocks(Table("", headings, [cells]), 80)
    assert max(len(line) for block in blocks for text in block for line in text.split("\n")) <= 80
    body = "".join(block[1] for block in blocks)
    assert all(body.count(letter) >= "".join(cells).count(letter) for letter in "abc1")
