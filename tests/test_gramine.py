"""The real Gramine, on SGX hardware if there is any and otherwise on the emulator."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from exitcost.core.terms import Evidence, Mode
from exitcost.experiments import opening
from exitcost.host.gramine import debug_gramine, find_gramine
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.results.gramine_log import parse_log
from exitcost.running.device import Device
from exitcost.running.launcher import Variant
from exitcost.workloads.catalog import built_in_workloads, command_workload
from helpers import answer, exitcost, processes_in, rows_by_mode, stored, write

pytestmark = pytest.mark.gramine
SEISMIC = [w.name for w in built_in_workloads() if w.suite == "madagascar"]
SGX = ("--mode", "sgx", "--sgx", "emulator")


def assert_all_match(rows):
    assert {
        mode: (row["status"], row["cause"], row["output_matches"]) for mode, row in rows.items()
    } == dict.fromkeys(rows, ("ok", None, True))


def sign(name, gramine=None):
    """With Gramine's own tools alone."""
    gramine = gramine or find_gramine()
    key = next(Path(os.environ["EXITCOST_CACHE"]).glob("*keys/signing/key.pem"))
    for argv in (
        [gramine.tool("manifest"), f"{name}.manifest.template", f"{name}.manifest"],
        [
            gramine.tool("sgx-sign"),
            "-k",
            key,
            "-m",
            f"{name}.manifest",
            "-o",
            f"{name}.manifest.sgx",
        ],
    ):
        subprocess.run(argv, check=True, capture_output=True, env=gramine.tool_environment())


@pytest.mark.madagascar
@pytest.mark.parametrize("app", SEISMIC)
def test_seismic_program_gives_the_native_output(app):
    rows = rows_by_mode(app, *["--set", "n=8"] * (app == "sfflow"))
    assert_all_match(rows)
    assert rows["sgx"]["eenter"] > rows["sgx"]["eexit"] > 500 and rows["sgx"]["startup_s"]


@pytest.mark.parametrize(
    "app",
    [
        pytest.param(["sfricker1"], marks=pytest.mark.madagascar),
        pytest.param(["redis", "--set", "requests=3000"], marks=pytest.mark.needs("redis-server")),
    ],
)
def test_exitless_removes_the_exits(app, cache):
    plain, exitless = answer("sweep", *app, *SGX, "--runs", "1", "--rpc-threads", "0,8")["results"]
    assert_all_match({"plain": plain, "exitless": exitless})
    assert plain["eexit"] > 10_000 > 10 * exitless["eexit"]
    assert exitless["evidence"] == "emulated" and not processes_in(cache)


@pytest.mark.needs("memcached", "memcslap")
def test_servers_load_phase_is_counted_apart():
    rows = rows_by_mode("memcached", "--set", "requests=500", "--sgx", "emulator")
    assert_all_match(rows)
    counts = rows["sgx"]["counts"]
    assert counts["ocalls"]["send"] >= 2000 > counts["startup"]["ocalls"].get("send", 0)
    assert counts["pages_added"] == 0 < counts["startup"]["pages_added"]


@pytest.mark.parametrize("storage", ["allowed", "trusted", "encrypted"])
def test_storage_with_awkward_names(storage):
    name = write('caf\u00e9 "it\'s" {{ x }} {# y', "b\na\n")
    script = write("s.sh", '#!/bin/sh\necho note >&2\nexec sort -o "sorted $1" "$1"\n', 0o755)
    assert_all_match(rows_by_mode("--storage", storage, "--", f"./{script}", name))
    assert Path(f"sorted {name}").read_text() == "a\nb\n"


@pytest.mark.madagascar
@pytest.mark.parametrize("storage", ["trusted", "encrypted"])
def test_storage_of_rsf_files(storage):
    plain, other = answer(
        "sweep", "sfmf", *SGX, "--runs", "1", "--set", "n=200", "--storage", f"allowed,{storage}"
    )["results"]
    assert_all_match({"plain": plain, "other": other})
    assert other["eexit"] > plain["eexit"] + 50


def test_modes_are_interleaved_in_a_changing_order():
    answer("run", "--runs", "4", "--out", "o", "--", "true")
    modes = [run["mode"] for run in stored("o") if run["kind"] == "run"]
    rounds = [tuple(modes[n : n + 3]) for n in range(0, 12, 3)]
    assert all(len(set(order)) == 3 for order in rounds) and len(set(rounds)) > 1


def test_wrong_output_gives_no_slowdown():
    rows = rows_by_mode("--", "uname", "-r", code=1)
    assert [(r["status"], r["slowdown"], r["output_matches"]) for r in rows.values()][1:] == [
        ("failed", None, False)
    ] * 2
    assert "standard output, line 1" in rows["sgx"]["cause"]
    kept = Path(rows["sgx"]["cause"].rpartition(" ")[2])
    assert f"expected: {os.uname().release}" in kept.read_text()
    assert "Gramine is starting" in kept.read_text()


def test_missing_system_call_is_named():
    assert (
        "symlink"
        in rows_by_mode("--mode", "direct", "--", "ln", "-sfn", "a", "b", code=1)["direct"]["cause"]
    )


def test_clock_in_the_output_is_no_mismatch():
    assert rows_by_mode(*SGX, "--", "date", "+%s")["sgx"]["output_varies"] == ["standard output"]


def test_sweep_turns_bad_settings_into_rows_and_goes_on():
    grid = ["--rpc-threads", "0,1", "--enclave-size", "16M,48M,128M"]
    rows = answer(
        "sweep",
        *SGX,
        "--runs",
        "1",
        *grid,
        "--",
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=40M",
        "count=1",
        "status=none",
    )["results"]
    causes = {(row["rpc_threads"], row["enclave_size"] >> 20): row["cause"] for row in rows}
    assert "enclave too small" in causes[0, 16] and "power of two" in causes[0, 48]
    assert causes[0, 128] is None and "hangs" in causes[1, 128]


def test_manifest_is_repaired_from_what_gramine_denies():
    write("only-in-gramine", "x")
    script = 'case $(uname -r) in "$1") echo x;; *) cat only-in-gramine; echo;; esac'
    assert_all_match(
        rows_by_mode("--mode", "direct", "--", "sh", "-c", script, "sh", os.uname().release)
    )


@pytest.mark.needs("make")
def test_posix_spawn_is_repaired():
    write("Makefile", "all:\n\t@echo made\n")
    assert_all_match(
        rows_by_mode(
            "--mode", "direct", "--", "make", "-s", env={"MAKEFLAGS": "", "MAKELEVEL": "0"}
        )
    )


def test_untraced_command_still_runs(path_without):
    assert_all_match(
        rows_by_mode("--", "sort", "-o", "out", write("in", "b\na\n"), env=path_without("strace"))
    )


def test_exitless_with_edmm():
    row = rows_by_mode(
        *SGX, "--rpc-threads", "4", "--set", "sgx.edmm_enable=true", "--", "sort", "/etc/passwd"
    )["sgx"]
    assert row["output_matches"] and row["counts"]["edmm_changed"] > 0
    assert row["counts"]["aex_by_cause"]["edmm"] >= row["counts"]["edmm_added"] > 1000


def test_preheat_moves_every_first_touch_to_the_start():
    row = rows_by_mode(
        *SGX, "--enclave-size", "64M", "--set", "sgx.preheat_enclave=true", "--", "true"
    )["sgx"]
    counts = row["counts"]
    assert counts["aex_by_cause"]["first_touch"] == counts["pages_added"] - counts["pages_measured"]


def test_exported_template_works_with_gramines_own_tools():
    exitcost("manifest", "-o", "app.manifest.template", "--", "sh", "-c", "echo '{{ hi }}'; exit 3")
    sign("app")
    done = exitcost("emulate", "--counts", "c.json", "--", "gramine-sgx", "app", code=3)
    assert done.stdout == "{{ hi }}\n" and json.loads(Path("c.json").read_text())["eexit"] > 100

    signed = Path("app.manifest.sgx")
    signed.write_text(signed.read_text().replace("exit 3", "exit 4"))
    assert (
        "changed after signing" in exitcost("emulate", "--", "gramine-sgx", "app", code=255).stderr
    )


def test_another_enclave_cannot_unseal_a_file():
    Path("sealed").mkdir()
    exitcost("manifest", "-o", "base", "--", "sh", "-c", "true")
    mount = 'fs.mounts = [{ type = "encrypted", path = "/s", uri = "file:sealed", '
    mount += 'key_name = "_sgx_mrenclave" },'
    text = (
        Path("base")
        .read_text()
        .replace("fs.mounts = [", mount)
        .replace('"true"', '"test -e /s/f || echo secret > /s/f; read x < /s/f; echo $x"')
    )
    for name, extra in (("owner", ""), ("other", "loader.env.X = 'y'\n")):
        write(f"{name}.manifest.template", text + extra)
        sign(name)
    outputs = [
        exitcost("emulate", "--", "gramine-sgx", name).stdout
        for name in ("owner", "owner", "other")
    ]
    assert outputs[:2] == ["secret\n"] * 2 and "secret" not in outputs[2]


OWN = """
loader.entrypoint = "file:{{ gramine.libos }}"
libos.entrypoint = "/bin/cat"
loader.argv = ["cat", "in"]
loader.log_level = "{{ log_level }}"
loader.env.LD_LIBRARY_PATH = "/lib"
fs.mounts = [
  { path = "/lib", uri = "file:{{ gramine.runtimedir() }}" }, { path = "/bin", uri = "file:/bin" }
]
sgx.thread_num = 4
sgx.enclave_size = "1G"
sgx.trusted_files = [
  "file:{{ gramine.libos }}", "file:{{ gramine.runtimedir() }}/", "file:/bin/cat", {{ more }}
]
"""


def test_users_own_manifest_is_run_explained_and_tuned():
    write("in", "text\n")
    own = ("--manifest", write("cat.manifest.template", OWN))
    assert "file not allowed" in rows_by_mode(*SGX, *own, "-D", "more=", code=1)["sgx"]["cause"]
    tuned = answer("tune", *own, "-D", 'more="file:in"', "--sgx", "emulator", "--runs", "5")
    assert (
        tuned["settings"]["sgx.enclave_size"] in ("32M", "128M")
        and tuned["recommendations"][0]["applied"]
    )
    assert Path("cat.manifest.template").read_text() == OWN
    assert 0 < sum(line[0] == "+" for line in Path(tuned["diff"]).read_text().splitlines()[2:]) <= 4


def test_tuned_manifest_runs_and_is_secure_unless_asked():
    command = ["sed", "s/1/2/", write("in", ("1" * 99 + "\n") * 20_000)]
    tuned = answer(
        "tune",
        "--sgx",
        "emulator",
        "--enclave-size",
        "1G",
        "--runs",
        "5",
        "--out",
        "o",
        "--",
        *command,
    )
    assert tuned["settings"]["sgx.insecure__rpc_thread_num"] == 0 and tuned["storage"] == "trusted"
    assert "CVE-2022-21233" in tuned["exitless"]["security_price"] and tuned["exitless"]["gain"]
    assert all(item["gain_ci"][0] > 1 for item in tuned["recommendations"])
    Path("t.manifest.template").write_text(Path(tuned["manifest"]).read_text())
    sign("t")
    assert exitcost("emulate", "--", "gramine-sgx", "t").stdout == ("2" + "1" * 98 + "\n") * 20_000


@pytest.mark.madagascar
def test_larger_stdio_buffers_remove_exits():
    small, large = answer("sweep", "sfslice", *SGX, "--runs", "1", "--set", "stdio_buffer=0,256K")[
        "results"
    ]
    assert large["output_matches"] and large["eexit"] < small["eexit"] / 3


@pytest.mark.debug_gramine
@pytest.mark.parametrize("profile", ["none", "icelake", "skylake"])
def test_counts_equal_those_of_a_debug_gramine_in_the_same_run(profile):
    gramine = debug_gramine(Path(os.environ["EXITCOST_TEST_DEBUG_GRAMINE"]))
    # The counts are read when the first process ends, so its children get time to finish exiting.
    script = "echo a | cat; exec sleep 1"
    exitcost("manifest", "-o", "a.manifest.template", "--", "sh", "-c", script)
    write(
        "a.manifest.template",
        Path("a.manifest.template").read_text() + "sgx.debug = true\nsgx.enable_stats = true\n",
    )
    sign("a", gramine)
    done = exitcost(
        "emulate", "--profile", profile, "--counts", "c.json", "--", gramine.tool("sgx"), "a"
    )
    ours, theirs = (
        json.loads(Path("c.json").read_text()),
        parse_log([done.stderr]).counts().to_json(),
    )
    names = ("eenter", "eexit", "aex", "processes")
    assert [ours[name] for name in names] == [theirs[name] for name in names]


@pytest.mark.debug_gramine
def test_counts_from_a_second_install():
    prefix = os.environ["EXITCOST_TEST_DEBUG_GRAMINE"]
    row = rows_by_mode(*SGX, "--debug-gramine", prefix, "--", "true")["sgx"]
    assert (
        row["counts"]["load_time_s"] > 0
        and row["eexit"] > 100
        and row["counts_evidence"] == "emulated"
    )


class StandInHardware(Device):
    """Hardware cannot be had, so this runs on the emulator but, like hardware, gives no counts."""

    def environment(self, env, folder):
        emulated = Device(Evidence.EMULATED, self.profile).environment(env, folder)
        del emulated["EXITCOST_EMULATOR_COUNTS"]
        return emulated


def test_hardware_path_labels_counts_by_where_they_come_from(monkeypatch):
    monkeypatch.setattr(
        opening,
        "choose_device",
        lambda *_: StandInHardware(Evidence.MEASURED, load_machine_profile()),
    )
    with opening.open_bench(command_workload(["true"]), Options(Path("o"))) as bench:
        (row,) = bench.measure([Variant(Mode.SGX)], 1, startup=False)
    assert row.counts_evidence == ("measured" if find_gramine().prints_stats else "emulated")
    assert row.evidence == "measured" and row.counts.eexit > 100


IN_GRAMINE = f'[ "$(uname -r)" != {os.uname().release} ]'


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"date +%s%N; {IN_GRAMINE} && echo ERROR; true", "line 2 is one too many"),
        ("uname -r > out-$(date +%s%N)", "line 1"),
        ("date +%s%N; echo steady > out-$(date +%s%N)", None),
    ],
    ids=["after a time", "in a generated file", "right"],
)
def test_only_what_varies_natively_is_excused(script, cause):
    row = rows_by_mode("--mode", "direct", "--", "sh", "-c", script, code=int(bool(cause)))[
        "direct"
    ]
    assert row["output_matches"] == (not cause) and (not cause or cause in row["cause"])


def test_program_that_is_sometimes_wrong_is_flaky_for_good():
    uname = "syscall(63, $names = ' ' x 390);"  # loading POSIX would take most of each run
    script = uname + "print(index($names, $ARGV[0]) < 0 && rand() < 0.25 ? 'no' : 'yes')"
    command = ["--mode", "direct", "--out", "o", "--", "perl", "-e", script, os.uname().release]
    for runs in ("40", "41"):
        row = rows_by_mode("--runs", runs, *command, code=1)["direct"]
        assert row["flaky"] and f"wrong in {row['wrong_runs']} of" in row["cause"]


def test_control_characters_and_accents_reach_the_program_in_any_locale():
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}
    assert_all_match(rows_by_mode("--", "echo", "\x1b[1m\x7f", "caf\u00e9", env=env))
    write("in", "text\n")
    own = write("cat.manifest.template", "# caf\u00e9" + OWN)
    assert_all_match(
        rows_by_mode("--manifest", own, "-D", 'more="file:in"', "--mode", "direct", env=env)
    )


def test_users_own_preload_stays_beside_ours():
    write(
        "p.c",
        '#include <unistd.h>\n__attribute__((constructor)) void f(void) { write(1, "!", 1); }',
    )
    subprocess.run(["cc", "-shared", "-fPIC", "p.c", "-o", "p.so"], check=True)
    write("w.toml", f'command = "echo hi"\nenv.LD_PRELOAD = "{Path.cwd()}/p.so"')
    assert_all_match(rows_by_mode("w.toml", "--mode", "direct", "--set", "stdio_buffer=64K"))


def test_encrypted_mount_of_the_users_is_said_not_to_be_compared():
    Path("db").mkdir()
    mount = '[{ type = "encrypted", path = "/db", uri = "file:db" },'
    text = OWN.replace("/bin/cat", "/bin/tee").replace('["cat", "in"]', '["tee", "/db/out"]')
    text = text.replace(
        "fs.mounts = [", f'fs.insecure__keys.default = "{"0" * 32}"\nfs.mounts = {mount}'
    )
    own = ("--manifest", write("tee.manifest.template", text), "-D", "more=")
    done = exitcost("run", *own, "--mode", "direct", "--runs", "2", "--stdin", write("in", "x"))
    assert "db/out is in an encrypted" in done.stderr and not os.listdir("db")


def test_damaged_emulator_and_key_are_made_again(cache):
    assert_all_match(rows_by_mode(*SGX, "--", "echo", "1"))
    for path in [*cache.glob("*builds/*/libexitcost-sgx.so"), *cache.glob("*keys/*/key.pem")]:
        path.write_text("")
    assert_all_match(rows_by_mode(*SGX, "--", "echo", "2"))
