"""Workload files, profiles and command-line values."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitcost import ExitcostError
from exitcost.model.machine_profile import load_machine_profile
from exitcost.workloads.catalog import built_in_workloads, load_workload
from exitcost.workloads.commands import argv_of
from helpers import answer, exitcost, refusal, rows_by_mode, write

FILE = 'command = "echo caf\u00e9 {n}"\n\n[knobs]\nn = 3\n\n[manifest]\nsgx.enclave_size = "1G"\n'


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("1G", "1 GiB").encode(),
        FILE.replace("[knobs]", "\x1b[32m[knobs]\x1b[0m").encode(),
        FILE.replace("sgx.enclave_size", '"sgx.enclave_size"').encode(),
    ],
)
def test_file_reads_the_same_however_it_was_saved(saved):
    clean = load_workload(write("w.toml", FILE))
    Path("w.toml").write_bytes(saved)
    assert load_workload("w.toml") == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\ncomand = "true"', r"w.toml, line 2: unknown key 'comand'. Did you mean 'command'"),
        ("description = 'x'", "'command' is missing"),
        ('command = ""', "line 1: 'command'.* empty"),
        ('command = "a"\ntimeout = -1', "line 2: 'timeout'"),
        ('command = "a"\n[manifest]\nsgx.enclave_sise = "1G"', "Did you mean 'sgx.enclave_size'"),
        ('command = "a"\n[server]\nclient = "b"\nreport = "wkr"', "Did you mean 'wrk'"),
        ("command = \u201ctrue\u201d", "line 1.*curly quotes"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested more than 32"),
        ("a" + ".a" * 100_000 + " = 1", "nested more than 32"),
        ("#" * (2 << 20), "over the limit of 1M"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_file_names_the_place_and_the_cause(text, message):
    with pytest.raises(ExitcostError, match=message):
        load_workload(write("w.toml", text))


@pytest.mark.parametrize(
    ("command", "argv"),
    [
        ("prog 'a b' n={n}", ["prog", "a b", "n=x y"]),
        (["prog", "{n}", "{{n}}", "${n}", "{other}"], ["prog", "x y", "{{n}}", "${n}", "{other}"]),
        ("prog < in > out", ["/bin/sh", "-c", "exec prog < in > out"]),
        ("a | b {n}", ["/bin/sh", "-c", "a | b 'x y'"]),
        ('prog "$A/b" ${C}', ["/bin/sh", "-c", 'exec prog "$A/b" ${C}']),
        ('prog "$(a)"', ["/bin/sh", "-c", 'prog "$(a)"']),
        ("A=1 prog", ["/bin/sh", "-c", "A=1 prog"]),
    ],
)
def test_a_command_gets_no_more_shell_than_it_needs(command, argv):
    assert argv_of(command, {"n": "x y"}) == argv


@pytest.mark.parametrize(
    "script",
    [
        "printf %s {v}",
        'printf %s "{v}"',
        "printf %s '{v}'",
        'true; printf %s "$(printf %s "{v}")"',
        "# it's a comment\nprintf %s {v}",
        'printf %s "`true`"\'\' ""{v}',
        "cat <<END\n{v}\nEND",
        "cat <<'END' >/dev/null\nit's\nEND\ncat <<'END'\n{v}\nEND",
        ["sh", "-c", 'printf %s "{v}"'],
    ],
)
@settings(max_examples=25)
@given(st.text("a $`'\"\\<>;*(#{}", min_size=1) | st.just("$HOME <b>"))
def test_a_knob_stays_text_wherever_it_stands(script, value):
    printed = subprocess.run(argv_of(script, {"v": value}), capture_output=True, text=True).stdout
    assert printed.removesuffix("\n") == value


def test_all_fourteen_seismic_workloads_and_the_servers_ship():
    workloads = built_in_workloads()
    assert sum(w.suite == "madagascar" for w in workloads) == 14
    assert {w.name for w in workloads if w.server} == {
        "redis",
        "memcached",
        "nginx",
        "mariadb",
        "python-api",
        "node-api",
    }
    assert all(w.runs_in_scratch and w.description for w in workloads)
    assert len(answer("list")["apps"]) == len(workloads)


@pytest.mark.parametrize("name", ["icelake", "skylake"])
def test_every_cost_of_a_profile_names_its_source(name):
    profile = load_machine_profile(name)
    assert {cost for cost, value in profile.cost_us if value} <= profile.sources.keys()


def test_bad_profile_is_explained():
    with pytest.raises(
        ExitcostError, match=r"line 2: unknown key 'transiton'. Did you mean 'transition'"
    ):
        load_machine_profile(write("p.toml", "[cost_us]\ntransiton = 3"))
    with pytest.raises(ExitcostError, match="at least 1M"):
        load_machine_profile(write("p.toml", "epc_size = 93\n[cost_us]"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run rediss", "Did you mean 'redis'"),
        ("run sort", "put `--` before sort"),
        ("run", "nothing to run"),
        ("rnu", "Did you mean 'run'"),
        ("run --mode sgz -- true", "Did you mean 'sgx'"),
        ("run --enclave-size 300M -- true", "use 512M"),
        ("run --enclave-size big -- true", "not a size"),
        ("run --rpc-threads -1 -- true", "whole number"),
        ("run --profile icelak -- true", "Did you mean 'icelake'"),
        ("run --set sgx.max_thread=4 -- true", "Did you mean 'sgx.max_threads'"),
        ("run probe --set n=many", "Give a number"),
        ("run --pin 4000 -- true", "not available"),
        ("run --stdin nothing -- true", "not a file"),
        ("run -- no-such-program", "not a program"),
        ("run --timeout 0.2 -- sleep 9", "no end after 0.2 s"),
        ("study unicmap", "Did you mean 'unicamp'"),
        ("report .", "no results"),
    ],
)
def test_bad_command_lines(arguments, message):
    assert message in refusal(*arguments.split())


def test_without_madagascar_the_error_links_to_it_and_lists_what_runs(no_gramine):
    message = refusal("run", "sfslice", env=no_gramine)
    assert "ahay.org" in message and "probe" in message.partition("can run now")[2]


def test_inputs_are_generated_once_and_restored_before_each_run(tmp_path):
    write(
        "w.toml",
        f'generate = "echo made >> {tmp_path}/log; seq {{n}} > in"\n'
        'command = "gzip -n in"\nknobs.n = 5',
    )
    for _ in range(2):
        assert rows_by_mode("w.toml", "--mode", "native", "--runs", "2")["native"]["output_matches"]
    assert Path("log").read_text() == "made\n"
    rows_by_mode("w.toml", "--mode", "native", "--set", "n=6")
    assert Path("log").read_text() == "made\nmade\n"


def test_init_writes_a_file_that_runs():
    write("it's {{ in }}", "b\na\n")
    exitcost("init", "-o", "w.toml", "--", "sort", "-o", "out \u00e9", "it's {{ in }}")
    assert load_workload("w.toml").outputs == ["out \u00e9"]
    assert rows_by_mode("w.toml", "--mode", "native")["native"]["output_matches"]
    assert "exists already" in refusal("init", "-o", "w.toml", "--", "true")


def test_inputs_follow_a_knob_that_reaches_generate_through_env():
    write(
        "w.toml",
        'generate = "seq $N > in"\ncommand = "cp in {out}"\nenv.N = "{n}"\n'
        f'knobs = {{ n = 2, out = "{Path.cwd()}/got" }}',
    )
    for n in (2, 3):
        rows_by_mode("w.toml", "--mode", "native", "--set", f"n={n}")
        assert len(Path("got").read_text().split()) == n
