"""Watching, checking and estimating a command on a machine without Gramine."""

import os
import sys
from pathlib import Path

import pytest

import exitcost as api
from helpers import answer, exitcost, processes_in, refusal, rows_by_mode, write

NATIVE = ("--mode", "native", "--runs", "3")
KEYS = (
    "app mode evidence status runs rpc_threads enclave_size median_s slowdown "
    "slowdown_ci output_matches eenter eexit aex"
)


def test_run_falls_back_to_an_estimate_and_says_why(no_gramine):
    rows = rows_by_mode("--", "sort", "/etc/passwd", env=no_gramine)
    assert [(r["evidence"], r["status"]) for r in rows.values()] == [
        ("measured", "ok"),
        ("measured", "skipped"),
        ("estimated", "ok"),
    ]
    assert all(set(KEYS.split()) <= row.keys() for row in rows.values())
    assert "not installed" in rows["direct"]["cause"]
    assert (rows["direct"]["median_s"], rows["native"]["eexit"], rows["sgx"]["output_matches"]) == (
        None,
        None,
        None,
    )
    low, high = rows["sgx"]["slowdown_ci"]
    assert 1 < low < rows["sgx"]["slowdown"] < high


def test_estimate_follows_the_calls_the_size_and_the_profile():
    def estimate(blocks, *options):
        command = ["dd", "if=/dev/zero", "of=out", "bs=512", f"count={blocks}", "status=none"]
        return answer("estimate", "--runs", "1", *options, "--", *command)["results"][1]

    few, many = estimate(10), estimate(5010)
    assert many["eexit"] - few["eexit"] == pytest.approx(5000, abs=20)
    large, old = (
        estimate(10, "--enclave-size", "4G"),
        estimate(10, "--enclave-size", "4G", "--profile", "skylake"),
    )
    assert few["startup_s"] + 3 < large["startup_s"] < old["startup_s"] / 3
    assert estimate(5010, "--rpc-threads", "4")["eexit"] < 100


def test_estimate_names_needs_and_missing_calls():
    script = "import os, threading, time; b = bytearray(300 << 20); os.memfd_create('m')\n"
    script += "for _ in range(5): threading.Thread(target=time.sleep, args=[0.3]).start()"
    needs = answer("estimate", "--runs", "1", "--", sys.executable, "-c", script)["results"][1][
        "estimate"
    ]
    assert needs["min_enclave_size"] >= 512 << 20
    assert (needs["min_threads"], needs["unsupported_syscalls"]) == (9, ["memfd_create"])


def test_sweep_and_tune_fall_back_too(no_gramine):
    rows = answer("sweep", "--runs", "1", "--enclave-size", "8M, 1g", "--", "true", env=no_gramine)[
        "results"
    ]
    assert [(r["evidence"], r["status"]) for r in rows[2:]] == [
        ("estimated", "failed"),
        ("estimated", "ok"),
    ]
    # Without EDMM, which needs 128M and is worth that only on a fast machine.
    start = ("--enclave-size", "4G", "--profile", "skylake")
    tuned = answer("tune", "--runs", "1", *start, "--", "true", env=no_gramine)
    assert (tuned["evidence"], tuned["settings"]["sgx.enclave_size"]) == ("estimated", "32M")
    assert 'sgx.enclave_size = "32M"' in Path(tuned["manifest"]).read_text()


def test_estimate_and_its_breakdown_use_one_model():
    row = answer("estimate", "--runs", "1", "--", "sh", "-c", "echo a | cat")["results"][1]
    assert row["breakdown"]["fork"] > 0 == pytest.approx(row["breakdown"]["unexplained"], abs=1e-9)


def test_dry_run_prints_the_plan_and_runs_nothing():
    plan = answer("sweep", "--dry-run", "--runs", "2", "--", "touch", "ran")
    assert (len(plan["plan"]), plan["runs"], os.listdir()) == (8, 16, [])
    assert plan["expected_s"] > 16
    values = ",".join(map(str, range(50)))
    assert "2,500 points" in refusal(
        "sweep", "--rpc-threads", values, "--set", f"sgx.max_threads={values}", "--", "true"
    )


@pytest.mark.parametrize(
    "command", ["od -An -tx8 -N32 /dev/urandom", "head -c 99 /dev/urandom > out"]
)
def test_output_that_varies_is_reported_as_such(command):
    row = rows_by_mode(*NATIVE, "--", "sh", "-c", command)["native"]
    assert (row["status"], row["output_matches"], len(row["output_varies"])) == ("ok", None, 1)


def test_only_the_variables_that_it_needs_are_passed_and_none_is_written_down(no_gramine):
    env = no_gramine | {
        "API_TOKEN": "hunter2-token",
        "WANTED": "needed-value",
        "ALSO": "second-value",
    }
    exitcost("run", "--runs", "1", "--out", "o", "--", "sh", "-c", "echo $WANTED $ALSO", env=env)
    kept = "".join(path.read_text() for path in Path("o").rglob("*") if path.is_file())
    assert "[loader.env.WANTED]\npassthrough = true" in kept and "loader.env.ALSO" in kept
    assert not any(text in kept for text in ("hunter2", "API_TOKEN", "needed-value"))


def test_stdin_is_fed_to_every_run():
    row = rows_by_mode(
        *NATIVE, "--stdin", write("in put", "needle\n"), "--out", "o", "--", "grep", "needle"
    )["native"]
    assert row["output_matches"] and row["runs"] == 3


def test_native_failure_is_quoted_only_in_a_file():
    write("w.toml", "command = 'sh -c \"echo broken >&2; exit 3\"'")
    assert "(exit code 3); its output is in o/failures/w_native.log" in refusal(
        "run", "w.toml", "--out", "o"
    )
    assert Path("o/failures/w_native.log").read_text().startswith("it printed: broken")


@pytest.mark.parametrize("lingering", ["sleep 500 &", "setsid sleep 500 &"])
def test_no_background_process_outlives_a_run(tmp_path, lingering):
    refusal("run", "--timeout", "1", "--", "sh", "-c", f"{lingering} sleep 500")
    assert not processes_in(tmp_path)


@pytest.mark.needs("redis-server", "redis-benchmark")
def test_redis_reports_each_command_and_stops(cache):
    row = rows_by_mode("redis", "--set", "requests=500", "--mode", "native")["native"]
    assert set(row["metrics"]) == {
        f"{c} {m}" for c in ("SET", "GET") for m in ("rps", "p50_ms", "p99_ms")
    }
    assert row["output_matches"] and row["startup_s"] > 0
    assert not processes_in(cache)


def test_server_that_never_listens_is_explained():
    write("w.toml", "command = 'sh -c \"echo no config; exit 4\" {port}'\nserver.client = 'true'")
    assert "never became ready; exit code 4" in refusal("run", "w.toml")


def test_python_interface():
    (row,) = api.run(["true"], modes=["native"], runs=4, out="o")
    frame = api.load_results("o")
    timed = frame[frame.kind == "run"]
    assert timed.wall_s.median() == pytest.approx(row.median_s) and len(timed) == 4
    assert (
        timed.eexit.isna().all()
        and timed.iloc[0].tools["hyperfine"]
        and len(timed.iloc[0].binary_sha256) == 64
    )
    assert api.load_rows("o") == [row]
    with pytest.raises(api.ExitcostError):
        api.run("no-such-app")


def test_doctor_gives_a_fix_for_each_missing_part(no_gramine):
    report = answer("doctor", env=no_gramine)
    missing = {check["name"]: check["fix"] for check in report["checks"] if not check["ok"]}
    assert report["evidence"] == "estimated"
    assert "install-gramine" in missing["Gramine"] and "RSFROOT" in missing["Madagascar"]


def test_hardware_check_refuses_to_pretend():
    if os.path.exists("/dev/sgx_enclave"):
        pytest.skip("this machine has SGX")
    assert "needs SGX hardware" in refusal("hardware-check")
    assert "Cannot use the SGX hardware" in refusal("run", "--sgx", "hardware", "--", "true")
