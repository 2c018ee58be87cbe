"""A marker in variables, input, output or a manifest reaches no shared file, and not the cache."""

import json
import os
import pty
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.core.failure import FailureKind
from exitcost.core.failure_log import FailureLog
from exitcost.core.terms import Mode, RunKind
from exitcost.diagnosis import signs as diagnose
from exitcost.errors import ExitcostError
from exitcost.experiments.opening import open_bench
from exitcost.experiments.planning import plan
from exitcost.experiments.writer import RunWriter
from exitcost.options import Options
from exitcost.results.older import public_cause
from exitcost.running.executor import Executor
from exitcost.running.launcher import Launcher, Variant
from exitcost.running.program import learn_program
from exitcost.running.starting import StartingState, work_folder
from exitcost.support.masking import Mask
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.staging import stage_workload
from helpers import EXITCOST, ROOT, answer, exitcost, stored, write

_random = random.Random(21)
VARIABLE, IN_FILE, INPUT, MANIFEST, SECOND_LINE = (
    "".join(_random.choices("ghjkmnpqrstvwxz", k=12)) for _ in range(5)
)
SHORT = "q7Z"
ENV = {"API_KEY": f"/{VARIABLE}", "PEM": f"begin\n{SECOND_LINE}\nend", "PIN": SHORT}
VALUES = [VARIABLE, SECOND_LINE, IN_FILE, MANIFEST]
SECRETS = 'echo "$API_KEY $PEM $PIN $IN_FILE $FROM_MANIFEST $(cat in.txt)"'


@pytest.fixture(autouse=True)
def secrets(monkeypatch, tmp_path):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    write("in.txt", f"{INPUT}\n")


def holders(folder, markers):
    """The files that have any marker in their name or content."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    contents = {path: os.fsencode(path) + path.read_bytes() for path in paths}
    return {path for path in paths if any(m.encode() in contents[path] for m in markers)}


def assert_private(out, cache, *printed):
    """Returns the private files, which may hold input and output."""
    markers = [*VALUES, INPUT, f" {SHORT} "]
    for text in printed:
        assert [marker for marker in markers if marker in text] == []
    found = holders(out, markers)
    assert [path for path in found if path.stat().st_mode & 0o077] == []
    assert {path.name.partition(".")[0] for path in found if path.suffix != ".log"} <= {"tuned"}
    assert [path for path in holders(out, VALUES) if path.suffix == ".log"] == []
    assert holders(cache, VALUES) == set()
    return found


def reported(out):
    done = exitcost("report", out)
    return done.stdout + done.stderr


def workload(script, more=""):
    write("job.sh", f"#!/bin/sh\n{script}\n", 0o755)
    return write("job.toml", f'command = "./job.sh"\nenv.IN_FILE = "{IN_FILE}"\n{more}')


SIGNS = [
    "There are no available TCS pages",
    "EDMM feature was requested",
    "version `GLIBC_2.99' not found",
    "error: failed allocating 0x1-0x2",
    "failed creating checkpoint: Cannot allocate",
    "out of memory",
    "Too many open files",
    "stack overflow",
    "Host injected malicious signal 2",
    "Hash of trusted file '$API_KEY' does not match",
    "Disallowing access to file '$API_KEY'",
    "$API_KEY: cannot open shared object file",
    "$API_KEY: Permission denied",
    "Cannot connect to AESM",
    "$API_KEY: timestamp out of range",
    "$API_KEY: Function not implemented",
    "joblib will operate in serial mode",
    "exitcost emulator: it stops\n",
    "error: bad input",
]
WAYS = [
    *(f'echo "{sign.replace("`", "_")} $({SECRETS})"; exit 1' for sign in SIGNS),
    f'echo "joblib will operate in serial mode $({SECRETS})"',
    f"{SECRETS}; kill -SEGV $$",
    f"{SECRETS}; kill -KILL $$",
    f"{SECRETS}; sleep 60",
    SECRETS,
    f"{SECRETS} > out.txt",
    f"(printf '\\0'; {SECRETS}) > out.bin",
    'touch "made-$IN_FILE" "$PIN"',
    'touch "$(cat in.txt).csv"',
    'mkdir "$(cat in.txt)"',
    'ln -s "$API_KEY" "$(cat in.txt)"',
    'echo "n1=$(cat in.txt)" > "$(cat in.txt).rsf"',
]


class FaultyLauncher(Launcher):
    """Gramine cannot be made to fail in every way on demand, so the program acts each one out."""

    way = 0

    def launch(self, variant, folder, timeout, idle=False):
        launch = super().launch(
            Variant(Mode.NATIVE), folder, 1 if "sleep" in WAYS[self.way] else 60
        )
        return replace(launch, native=False, env={**launch.env, "WAY": str(self.way)})


@pytest.mark.views
def test_no_way_of_failing_shares_a_marker(cache):
    cases = "\n".join(f"{number}) {way};;" for number, way in enumerate(WAYS))
    script = f"echo ok > out.txt; printf '\\0' > out.bin\ncase $WAY in\n{cases}\nesac"
    notes, kinds = [], set()
    options = Options(Path("../out").resolve(), sgx="estimate", note=notes.append)
    with open_bench(load_workload(workload(script)), options, for_real=False) as bench:
        real, variant = bench.launcher, Variant(Mode.DIRECT)
        runner = bench.repairer.runner
        runner.launcher = FaultyLauncher(
            real.staged, real.source, real.base, real.toolchain, real.work
        )
        for FaultyLauncher.way in range(len(WAYS)):
            outcome = runner.run(variant)
            assert outcome.failure, WAYS[FaultyLauncher.way]
            kinds.add(outcome.failure.kind)
            planned = plan(bench.program, real, variant, f"way-{FaultyLauncher.way}", None)
            RunWriter(options).add(planned, RunKind.RUN, 0, outcome)
    unreached = {FailureKind.MACHINE, FailureKind.MEMORY, FailureKind.REFUSED}
    signed = {sign.kind for sign in diagnose.SIGNS} - unreached
    assert kinds >= signed | {"crash", "killed", "timeout", "exit", "output"}
    private = assert_private("../out", cache, *notes, reported("../out"))
    for line in stored("../out"):
        assert Path(line["cause"].rpartition(" ")[2]).is_file()
    assert len(private) > len(SIGNS)  # the input is there for the user to debug with


@pytest.mark.parametrize(
    ("script", "more"),
    [
        (f"{SECRETS}; exit 1", ""),
        ("true", f"prepare = '{SECRETS}; false'"),
        ("true", f"files = ['in.txt', 'job.sh']\ngenerate = ['{SECRETS}; false']"),
    ],
    ids=["program", "prepare", "generate"],
)
def test_a_native_failure_names_a_private_file(script, more, cache):
    done = exitcost("run", workload(script, more), "--mode", "native", "--out", "../out", code=2)
    (log,) = assert_private("../out", cache, done.stdout, done.stderr)
    assert log.name in done.stderr and f"$API_KEY $PEM $PIN $IN_FILE  {INPUT}" in log.read_text()


def test_a_scratch_workload_leaves_no_variable_in_the_cache(cache):
    more = "files = ['job.sh']\ngenerate = ['echo $API_KEY > key']"
    job = workload('cat key > "copy-$IN_FILE"; date +%N > "$PIN-$IN_FILE"', more)
    result = answer("estimate", job, "--runs", "2", "--out", "../out")
    assert result["results"][0]["output_varies"] == ["$PIN-$IN_FILE"]
    assert not assert_private("../out", cache, json.dumps(result))


def test_a_variable_is_shown_only_as_the_axis_of_a_sweep(cache):
    given = ["--set", f"loader.env.TOKEN={MANIFEST}", "--set", "loader.env.BATCH=1,2"]
    options = ["--sgx", "estimate", "--mode", "sgx", "--runs", "1", "--rpc-threads", "0"]
    result = answer("sweep", *options, *given, "--out", "../out", "--", "true")
    assert [(row["changed"]["loader.env.BATCH"]) for row in result["results"]] == ["1", "2"]
    assert result["results"][0]["settings"]["loader.env.TOKEN"] == "(hidden)"
    assert not assert_private("../out", cache, json.dumps(result))


def test_a_profile_hides_what_names_and_arguments_took_from_secrets(cache):
    job = workload(
        '/bin/echo "$API_KEY" $PIN to "$(cat in.txt)" > "part-$(cat in.txt).csv"; '
        'cat in.txt > "$IN_FILE"'
    )
    result = answer("profile", job, "--sgx", "estimate", "--out", "../out")
    names = {Path(each["name"]).name for each in result["by_file"]}
    assert "/bin/echo $API_KEY $PIN to *" in {each["name"] for each in result["by_process"]}
    assert names >= {"part-*.csv", "$IN_FILE", "in.txt"}
    assert not assert_private("../out", cache, json.dumps(result), reported("../out"))


@pytest.mark.gramine
def test_a_manifest_with_secrets_runs_and_is_tuned_in_private(cache):
    write("job.sh", f"[ -e /proc/mounts ] || [ -z $FAIL ] || {SECRETS}\necho ${{#FROM_MANIFEST}}\n")
    given = ["--set", f"loader.env.FROM_MANIFEST={MANIFEST}"]
    derive = ["manifest", *given, "-o", "app.manifest.template", "--", "sh", "job.sh"]
    exitcost(*derive, env={"FROM_MANIFEST": MANIFEST})
    own = ["--manifest", "app.manifest.template", "--runs", "1", "--out", "../out"]
    tuned = exitcost("tune", "--json", *own)
    assert MANIFEST in Path(json.loads(tuned.stdout)["manifest"]).read_text()
    failed = exitcost("run", *own, "--set", "loader.env.FAIL=yes", code=1)
    assert "wrong output" in failed.stdout
    printed = [tuned.stdout, tuned.stderr, failed.stdout, failed.stderr, reported("../out")]
    assert assert_private("../out", cache, *printed)


def test_init_lists_no_output_that_is_named_after_a_secret():
    exitcost("init", "-o", "w.toml", "--", "sh", "-c", 'touch plain "$(cat in.txt).csv" "$PIN"')
    assert load_workload("w.toml").outputs is None and not holders(".", [INPUT]) & {Path("w.toml")}


def test_a_process_that_is_named_after_a_secret_is_not_named(cache):
    job = workload('cp /bin/sleep "$(cat in.txt)"; "./$(cat in.txt)" 99 & sleep 99')
    done = exitcost("run", job, "--timeout", "3", "--out", "../out", code=2)
    assert "sleep" in done.stderr and "another process" in done.stderr
    assert_private("../out", cache, done.stderr)


@pytest.mark.needs("strace")
def test_without_views_the_refusal_hides_the_name_of_the_written_file():
    job = load_workload(workload('touch "$(cat in.txt)-$PIN.csv"'))
    with stage_workload(job) as staged, work_folder() as (folder, _):
        start = StartingState(staged, folder, Path("../out"), "There are no views.")
        with pytest.raises(ExitcostError, match=r"/\*-\$PIN\.csv it is not run again"):
            learn_program(Executor(staged, start, print))


def test_a_clients_variable_is_hidden_in_the_name_of_a_metric(cache):
    write("s.py", "import socket, sys\ns = socket.create_server(('127.0.0.1', int(sys.argv[1])))")
    server = f"{sys.executable} -S -c 'import s, signal; signal.pause()' {{port}}"
    write("w.toml", f'command = "{server}"\nmetrics = "m"\nserver.client = "echo $API_KEY 5 > m"')
    result = answer("run", "w.toml", "--mode", "native", "--runs", "1", "--out", "../out")
    assert result["results"][0]["metrics"] == {"$API_KEY": 5}


def on_a_terminal(env):
    ours, theirs = pty.openpty()
    argv = [*EXITCOST, "run", "--mode", "native", workload(f"{SECRETS} | tr '\\n' ' '; exit 1")]
    env = {name: value for name, value in os.environ.items() if name != "CI"} | env
    subprocess.run(argv, stdin=subprocess.DEVNULL, stderr=theirs, env=env, timeout=300)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(1 << 16).decode()


def test_only_a_terminal_outside_ci_shows_the_excerpt_and_it_is_masked():
    assert f"$API_KEY $PEM $PEM $PEM $PIN $IN_FILE  {INPUT}" in on_a_terminal({})
    assert INPUT not in (shown := on_a_terminal({"CI": "true"})) and "its output is in" in shown


@given(st.text("abcdef/", min_size=5).filter(lambda text: text.strip("/")), st.text(), st.text())
def test_a_value_is_masked_wherever_it_stands(value, before, after):
    assert value not in Mask({"X": value})(before + value + after)


def test_a_short_value_is_masked_as_a_word():
    assert Mask({"N": "12", "ON": "1"})("line 123: a_12_b n=12 1") == "line 123: a_${N}_b n=$N 1"


def test_a_long_line_is_masked_before_it_is_cut():
    lines = [("expected", b"x" * 500), ("got", b"x" * 190 + VARIABLE.encode() * 40)]
    excerpt = FailureLog.of(lines, [], Mask({"KEY": VARIABLE * 40})).excerpt
    assert excerpt.endswith("x$KEY") and len(excerpt) < 500


@pytest.mark.parametrize(
    ("old", "kept"),
    [
        ("exit code 3: SECRET", "exit code 3"),
        ("wrong output: standard output, line 2: expected 'a', got 'SECRET'", "line 2"),
        ("wrong output: SECRET.csv was not written", "wrong output"),
        ("flaky, wrong in 1 of 2 runs; wrong output: SECRET, line 1", "1 of 2 runs"),
        ("file not allowed (SECRET: Permission denied); list it", "file not allowed"),
        ("SECRET.rsf is broken: its payload is missing", "wrong output"),
        ("trusted file /SECRET changed after its hash was taken", "trusted file"),
        ("the client failed: SECRET", "the client failed"),
        ("Gramine goes by the owner's permissions, even for root; chmod u+rw /SECRET", "owner"),
    ],
)
def test_an_old_cause_keeps_only_our_words(old, kept):
    cause = public_cause(old)
    assert kept in cause and "SECRET" not in cause and public_cause(cause) == cause


def test_a_report_of_old_results_shares_no_marker(cache):
    shutil.copytree(ROOT / "tests" / "format-1" / "failed", "old")
    secret = {"loader.env.TOKEN": MANIFEST}
    lines = [
        line
        | {"cause": line["cause"] and f"exit code 1: {INPUT}", "output_varies": [VARIABLE]}
        | {"settings": line["settings"] | secret, "changed": secret}
        for line in stored("old")
    ]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    write("old/runs.jsonl", text)
    printed = exitcost("report", "old", "-o", "shared/page.html").stdout
    assert "exit code 1" in Path("shared/page.html").read_text()
    assert not assert_private("shared", cache, printed)
    assert Path("old/runs.jsonl").read_text() == text
