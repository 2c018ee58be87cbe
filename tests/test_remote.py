"""--host and --slurm, against a real sshd and a real one-node Slurm on loopback."""

import getpass
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from exitcost.remote.slurm import queued_jobs
from exitcost.results.tunings import stored_tunings
from exitcost.support.process import ProcessTree
from helpers import EXITCOST, answer, eventually, exitcost, processes_in, refusal, stored, write
from records import agree_with_any_time

WORKLOAD = 'files = ["nap.sh"]\ncommand = "./nap.sh"'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def daemon(stack, name, *arguments, env=None):
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return stack.enter_context(ProcessTree([program, *map(str, arguments)], env=env))


@pytest.fixture
def workload():
    write("nap.sh", "#!/bin/sh\nexec sleep 0.1\n", 0o755)
    return write("w.toml", WORKLOAD)


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """The environment in which `--host box` reaches our sshd, which has a cache of its own."""
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    for name in ("host", "user", "csh"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
        )
    # With this key, tcsh reads the command as a login shell would, in a home of its own.
    (programs := folder / "home/.local/bin").mkdir(parents=True)
    remote = ["env", f"EXITCOST_CACHE={folder}/cache", f"XDG_DATA_HOME={folder}/data"]
    remote += [f"{name}={os.environ.get(name, '')}" for name in ("PATH", "PYTHONPATH")]
    write(programs / "exitcost", f'#!/bin/sh\nexec {shlex.join(remote + EXITCOST)} "$@"', 0o755)
    write(folder / "home/.cshrc", "echo -n Welcome\n")
    forced = f'command="HOME={folder}/home exec tcsh -c \\"$SSH_ORIGINAL_COMMAND\\""'
    keys = [(folder / f"{name}.pub").read_text() for name in ("user", "csh")]
    write(folder / "user.pub", f"{keys[0]}{forced} {keys[1]}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    server = (
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile "
        f"{folder}/user.pub\nPidFile none\nStrictModes no\nUsePAM "
        f"{'no' if os.geteuid() else 'yes'}\nPasswordAuthentication "
        "no\nKbdInteractiveAuthentication no\n"
    )
    client = (
        f"Host box\nIdentityFile {folder}/user\nHost csh\nIdentityFile {folder}/csh\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known\nStrictHostKeyChecking "
        "accept-new\nBatchMode yes\n"
    )
    with ExitStack() as stack:
        daemon(stack, "sshd", "-D", "-f", write(folder / "sshd_config", server))
        eventually(lambda: accepts(port))
        yield {
            "EXITCOST_SSH": f"ssh -F {write(folder / 'config', client)}",
            "EXITCOST_REMOTE": str(programs / "exitcost"),
            "FAR_CACHE": f"{folder}/cache",
        }


@pytest.mark.needs("sshd", "ssh")
def test_run_on_a_host_is_brought_back_and_resumes_after_a_kill(ssh, workload):
    command = [
        "run",
        workload,
        "--host",
        "box",
        "--runs",
        "15",
        "--sgx",
        "estimate",
        "--mode",
        "native,sgx",
        "--out",
        "o",
    ]
    child = subprocess.Popen([*EXITCOST, *command], env=os.environ | ssh)
    eventually(lambda: sum(run["kind"] == "run" for run in stored("o")) >= 2)
    child.kill()
    child.wait()
    eventually(lambda: not processes_in(ssh["FAR_CACHE"]), 30)
    agree_with_any_time("o")
    before = stored("o")
    done = exitcost(*command, "--json", env=ssh)
    assert "Provisional, after the warm-up: sgx: " in done.stderr
    rows = json.loads(done.stdout)["results"]
    assert [row["status"] for row in rows] == ["ok", "ok"] and rows[0]["runs"] == 15
    assert (
        sum(run["kind"] == "run" for run in stored("o")) == 15
        and stored("o")[: len(before)] == before
    )
    assert list(Path("o/manifests").iterdir()) and list(
        Path(ssh["FAR_CACHE"]).glob("*inputs/*/nap.sh")
    )


@pytest.mark.needs("sshd", "ssh")
def test_trouble_on_the_host_is_explained(ssh, workload):
    assert "Install exitcost there" in refusal(
        "run", workload, "--host", "box", env=ssh | {"EXITCOST_REMOTE": "/no/exitcost"}
    )
    assert "On box: 'nothing' is not a program" in refusal(
        "run", "--host", "box", "--", "nothing", env=ssh
    )


@pytest.mark.needs("sshd", "ssh", "tcsh")
def test_a_csh_login_shell_starts_exitcost_or_says_to_install_it(ssh, workload):
    command = ["run", workload, "--host", "csh", "--mode", "native", "--runs", "1"]
    assert answer(*command, env=ssh | {"EXITCOST_REMOTE": ""})["results"][0]["status"] == "ok"
    missing = ssh | {"EXITCOST_REMOTE": "/no/exitcost"}
    assert "Command not found. Install exitcost there" in refusal(*command, env=missing)


@pytest.fixture
def chatty():
    """Its many small writes call for `stdio_buffer`, whose library the tuned manifest loads."""
    text = 'scratch = true\ncommand = "seq 3000000"\n[manifest]\nstdio_buffer = "64K"'
    return ["tune", write("chatty.toml", text), "--sgx", "estimate", "--runs", "2", "--out", "o"]


def tuned_library(result):
    """Checks what `tune` left here, and gives the library that its manifest preloads."""
    assert result["evidence"] == "estimated" and result["speedup"] > 1.1
    assert Path(result["manifest"]).parent == Path("o").resolve()
    assert "-sgx.enclave_size" in Path(result["diff"]).read_text()
    assert next(stored_tunings("o")).speedup == result["speedup"]
    configs = {run["config"] for run in stored("o")}
    assert {row["config"] for row in result["results"]} <= configs
    return Path(re.search('"file:(.*/libbigbuffers.*?)"', Path(result["manifest"]).read_text())[1])


@pytest.mark.needs("sshd", "ssh", "cc")
def test_tune_on_a_host_writes_here_and_leaves_its_helper_there(ssh, chatty):
    result = answer(*chatty, "--enclave-size", "4G", "--host", "box", env=ssh)
    library = tuned_library(result)
    assert library.is_file() and library.is_relative_to(Path(ssh["FAR_CACHE"]).with_name("data"))


@pytest.mark.gramine
@pytest.mark.needs("sshd", "ssh")
def test_profile_on_a_host_brings_its_flame_graph_and_stacks_back(ssh):
    path = write("calls.toml", 'scratch = true\ncommand = "dd if=/dev/zero of=out bs=1 count=700"')
    result = answer("profile", path, "--sgx", "emulator", "--out", "o", "--host", "box", env=ssh)
    page = Path(result["flamegraph"])
    assert page.is_relative_to(Path("o").resolve()) and "emulated" in page.read_text()
    stacks = [
        line.rpartition(" ") for line in page.with_name("exits.folded").read_text().splitlines()
    ]
    assert sum(int(count) for stack, _, count in stacks if "write" in stack) >= 700
    assert sum(int(count) for *_, count in stacks) == pytest.approx(result["eexit"], rel=0.01)
    assert list(Path(ssh["FAR_CACHE"]).glob("*enclaves/*"))


def test_sbatch_options_are_not_ignored(workload):
    assert "Add --slurm" in refusal("tune", workload, "--sbatch", "partition=sgx")


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid():
        pytest.skip("slurmd has to run as root")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o400)
        node = socket.gethostname().partition(".")[0]
        settings = f"""
            ClusterName=test SlurmctldHost={node}(127.0.0.1) SlurmUser={getpass.getuser()}
            SlurmctldPort={free_port()} SlurmdPort={free_port()} AuthType=auth/munge
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny AuthInfo=socket={folder}/munge
            StateSaveLocation={folder} SlurmdSpoolDir={folder} SlurmctldPidFile={folder}/c.pid
            SlurmdPidFile={folder}/d.pid ProctrackType=proctrack/linuxproc TaskPlugin=task/none
            MpiDefault=none ReturnToService=2
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides JobAcctGatherType=jobacct_gather/none
        """.split()
        settings += [
            f"NodeName={node} NodeAddr=127.0.0.1 CPUs={os.cpu_count()}",
            "PartitionName=all Nodes=ALL Default=YES",
            "PartitionName=secret Nodes=ALL Hidden=YES",
        ]
        env = {"SLURM_CONF": str(write(folder / "slurm.conf", "\n".join(settings) + "\n"))}
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        daemon(stack, "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        eventually((folder / "munge").exists)
        for name in ("slurmctld", "slurmd"):
            daemon(stack, name, "-D", env=os.environ | env)
        eventually(
            lambda: (
                b"idle"
                in subprocess.run(["sinfo"], env=os.environ | env, capture_output=True).stdout
            )
        )
        yield env


@pytest.mark.needs("slurmctld", "slurmd", "munged", "sbatch")
def test_sweep_on_slurm_keeps_a_baseline_in_each_job_and_resumes(slurm, workload):
    command = [
        "sweep",
        workload,
        "--slurm",
        "--sgx",
        "estimate",
        "--mode",
        "native,sgx",
        "--out",
        "o",
    ]
    rows = answer(*command, "--runs", "2", env=slurm)["results"]
    assert [row["mode"] for row in rows] == ["native", *["sgx"] * 4, "native", *["sgx"] * 2]
    assert all(row["slowdown"] for row in rows)
    assert all("--exclusive" in script.read_text() for script in Path("o/slurm").glob("*.sh"))
    agree_with_any_time("o")
    answer(*command, "--runs", "3", env=slurm)
    assert sorted(run["round"] for run in stored("o") if run["kind"] == "run") == [0, 0, 1, 1, 2, 2]
    assert "Slurm refused" in refusal(*command, "--sbatch", "partition=none", env=slurm)


@pytest.mark.needs("slurmctld", "slurmd", "munged", "sbatch", "cc")
def test_tune_on_slurm_is_one_job_whose_notes_come_back(slurm, chatty, no_gramine):
    command = [*chatty, "--enclave-size", "4G", "--sgx", "auto", "--slurm", "--json"]
    done = exitcost(*command, env=slurm | no_gramine)
    assert "SGX figures are estimated" in done.stderr
    library = tuned_library(json.loads(done.stdout))
    assert library.is_file() and library.parent == Path("o").resolve()
    assert len(list(Path("o/slurm").glob("*_submission.sh"))) == 1


@pytest.mark.needs("slurmctld", "slurmd", "munged", "sbatch", "setpriv")
def test_a_job_in_a_hidden_partition_is_waited_for(slurm, monkeypatch, tmp_path):
    for name in ("sbatch", "squeue"):  # nothing is hidden from root
        as_user = f"setpriv --reuid=65534 --regid=65534 --clear-groups {shutil.which(name)}"
        write(name, f'#!/bin/sh\ncd /; exec {as_user} "$@"', 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    submit = ["sbatch", "--parsable", "--hold", "--partition=secret", "--wrap=true"]
    job = subprocess.check_output(submit, text=True).strip()
    assert subprocess.check_output(["squeue", "--noheader", "--me"]) == b""
    monkeypatch.setenv("SQUEUE_STATES", "running")
    assert queued_jobs() == {job}


@pytest.mark.needs("slurmctld", "slurmd", "munged", "sbatch")
def test_a_cancelled_job_stops_and_leaves_nothing(slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    monkeypatch.setenv("EXITCOST_CACHE", str(cache := tmp_path / "cache"))
    path = write("w.toml", 'scratch = true\ncommand = "sleep 0.2"')
    command = ["run", path, "--slurm", "--mode", "native", "--runs", "1000", "--out", "o"]
    with ProcessTree([*EXITCOST, *map(str, command)]) as caller:
        eventually(lambda: stored("o"))
        os.kill(caller.pid, signal.SIGINT)
        assert caller.wait(60) == 130
    eventually(lambda: not queued_jobs() and not processes_in(tmp_path))
    assert not list(cache.rglob("program.out")) and not list(Path("o/slurm").glob("*.pkl"))
    # A job that went on would take the end of its program for a failure, and leave a receipt.
    assert not list(Path("o/slurm").glob("*.json"))
    assert all(run["status"] == "ok" for run in stored("o"))
