"""The emulator on an enclave of our own, so that it is covered where Gramine is absent."""

import graphlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import namedtuple

import pytest
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC

import enclave
from enclave import HEAP, MIB, PAGE
from exitcost.core.attribution import Work
from exitcost.emulation.emulator import FLAGS, emulated_environment
from exitcost.model.costs import Prices
from exitcost.model.machine_profile import MachineProfile
from exitcost.profiling.stacks.emulator_records import Recording
from exitcost.profiling.stacks.names import Symbols
from helpers import EXITCOST, ROOT, eventually, exitcost, refusal, write

Step = namedtuple("Step", "result signal exitinfo address resumed")
UD, GP, PF = (0x80000300 | vector for vector in (6, 13, 14))
ADD, CHANGE = 0x20B, 0x220


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return enclave.compile_programs(tmp_path_factory.mktemp("enclave"))


@pytest.fixture(scope="module")
def key():
    return enclave.new_key()


class Machine:
    def __init__(self, programs, key, folder):
        (self.host, self.code), self.key, self.folder = programs, key, folder

    def command(self, *steps, image=None, **layout):
        self.image = image or enclave.build_image(self.code, self.key, **layout)
        (self.folder / "image").write_bytes(self.image.content)
        return [str(self.host), "libpal", "init", "image", *steps]

    def run(self, *steps, profile="none", trap=False, code=0, env=None, **layout):
        if "=" in profile:
            profile = write(self.folder / "profile.toml", profile)
        options = ["--profile", profile, "--counts", "counts.json", *["--trap"] * trap]
        self.done = exitcost(
            "emulate", *options, "--", *self.command(*steps, **layout), code=code, env=env
        )
        self.counts = json.loads((self.folder / "counts.json").read_text())
        self.lines = self.done.stdout.splitlines()
        return self

    def step(self, number):
        return Step(*(int(word, 0) for word in self.lines[number].split()[:5]))


@pytest.fixture
def machine(programs, key, tmp_path):
    return Machine(programs, key, tmp_path)


@pytest.mark.parametrize(
    "sources",
    [
        "emulator tools/stacks",
        "emulator/verifier",
        "tools/samples tools/stacks",
        "tools/tracer tools/stacks",
        "enclave/keepfiles",
        "enclave/sockets",
        "enclave/sqlite",
        "enclave/stdio",
    ],
)
def test_libraries_build_without_warnings(sources):
    files = (path for name in sources.split() for path in (ROOT / "harness/c" / name).iterdir())
    units = [path for path in files if path.suffix in (".c", ".S")]
    options = ["-O2", "-std=gnu11", "-D_GNU_SOURCE", "-shared", "-fPIC", *FLAGS, *enclave.WARNINGS]
    done = subprocess.run(["cc", *options, *units, "-o", "out.so"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_parts_depend_on_each_other_one_way():
    """A part is a source file and its header. Both its includes and its symbols count."""
    folder = ROOT / "harness/c/emulator"
    units = [*folder.glob("*.[cS]"), *(folder.parent / "tools/stacks").glob("*.c")]
    subprocess.run(["cc", "-D_GNU_SOURCE", *FLAGS, "-c", *units], check=True)

    def symbols(unit, which):
        listing = subprocess.check_output(["nm", "-gP", which, f"{unit.stem}.o"], text=True)
        return [line.split()[0] for line in listing.splitlines()]

    home = {name: unit.stem for unit in units for name in symbols(unit, "--defined-only")}
    uses = {}
    for unit in units:
        uses[unit.stem] = {home[name] for name in symbols(unit, "-u") if name in home}
    for path in folder.glob("*.[chS]"):
        included = set(re.findall(r'#include "(\w+)\.h"', path.read_text()))
        uses.setdefault(path.stem, set()).update(included - {path.stem})
    assert "record" in uses["stubs"]  # Only its symbols show this.
    graphlib.TopologicalSorter(uses).prepare()  # Its error names the parts of a cycle.


@pytest.mark.parametrize(
    "source",
    sorted([*ROOT.glob("apps/**/*.c"), *ROOT.glob("tests/programs/*.c")]),
    ids=lambda p: p.name,
)
def test_programs_build_without_warnings(source):
    options = ["-O2", "-D_GNU_SOURCE", "-fopenmp", *enclave.WARNINGS, "-c"]
    options.append(f"-I{ROOT}/harness/c/enclave/fastload")
    done = subprocess.run(["cc", *options, source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("trap", [False, True])
def test_ocalls_are_the_only_exits_counted(machine, trap):
    machine.run("ocalls:1000", "syscall:3", trap=trap)
    assert machine.step(0).result == 1000 * 1001 // 2
    assert [machine.counts[name] for name in ("eenter", "eexit", "aex")] == [1005, 1000, 3]
    assert machine.counts["ocalls"] == {"write": 1000}
    assert machine.counts["evidence"] == "emulated"
    assert any("trapped every" in text for text in machine.counts["warnings"]) == trap
    assert "no security" in machine.done.stderr


@pytest.mark.parametrize(
    ("cost", "step", "count"),
    [
        ("transition", "ocalls:20", 20),
        ("aex", "syscall:20", 20),
        ("exception", "syscall:20", 20),
        ("socket_call", "ocalls:20:32", 20),
    ],
)
def test_profiles_price_is_charged(machine, cost, step, count):
    """A lower bound, which no busy machine can break."""
    began = time.monotonic()
    machine.run(step, step, profile=f"[cost_us]\n{cost} = 100000")
    assert time.monotonic() - began >= 2 * count * 0.1


def test_pages_beyond_the_epc_are_evicted(machine):
    machine.run("ocalls:1", profile='epc_size = "4M"\n[cost_us]')
    assert machine.counts["pages_evicted"] == machine.counts["pages_added"] - 1024 > 0


def test_threads_keep_their_own_state(machine):
    machine.run("threads:20000", "threads:10", profile="icelake")
    assert machine.lines == [f"{20000 * 20001 // 2} {20000 * 20001 // 2}", "55 55"]
    assert (machine.counts["eexit"], machine.counts["threads"]) == (40020, 2)


def test_raw_system_call_is_an_undefined_instruction(machine):
    assert machine.run("syscall:2").step(0) == Step(2 * 39, signal.SIGILL, UD, 0, 2)
    assert machine.counts["aex_by_cause"]["syscall"] == 2


def test_port_instruction_is_undefined(machine):
    assert machine.run("port").step(0)[1:3] == (signal.SIGILL, UD)


@pytest.mark.parametrize(("exinfo", "reported"), [(True, (PF, 0x1234)), (False, (0, 0))])
def test_page_fault_is_described_only_with_exinfo(machine, exinfo, reported):
    assert machine.run("read:0x1234", exinfo=exinfo).step(0)[1:4] == (signal.SIGSEGV, *reported)


def test_jump_out_of_the_enclave_reaches_the_programs_handler(machine):
    assert machine.run("jump:0x20000000000").lines == ["jumped to 0x20000000000"]


@pytest.mark.parametrize("profile", ["none", "icelake"])
def test_signals_lose_no_register_and_no_count(machine, profile):
    calls, additions = (3_000_000 if profile == "none" else 40_000), 200_000_000
    machine.run("storm", f"ocalls:{calls}", f"spin:{additions}", profile=profile)
    assert machine.step(1).result == calls * (calls + 1) // 2
    assert machine.step(2).result == additions
    # A signal that finds the thread at its AEP enters the enclave, but is no new AEX.
    handled = machine.step(1).resumed + machine.step(2).resumed
    assert 0 < machine.counts["aex_by_cause"]["signal"] <= handled
    assert (machine.counts["eexit"], machine.counts["eenter"]) == (calls, calls + 2 + handled)


def test_timer_ticks_only_if_the_profile_has_one(machine):
    assert machine.run("spin:200000000").counts["aex"] == 0
    assert machine.run("spin:200000000", profile="icelake").counts["aex_by_cause"]["timer"] > 5


@pytest.mark.skipif(
    not os.path.exists("/proc/self/timers"), reason="the kernel does not list timers"
)
def test_thread_that_has_left_gets_no_more_ticks(machine):
    """One of Gramine's threads unmaps its own stack before it exits, and a tick then kills it."""
    assert machine.run("threads:10", "timers", profile="icelake").lines[1] == "0"


def test_report_carries_the_identity_and_a_valid_mac(machine):
    data = bytes.fromhex(machine.run("keys:1").lines[0].split()[5])
    assert (data[64:96], data[128:160]) == (machine.image.mrenclave, machine.image.mrsigner)
    assert (data[256:260], data[320]) == (b"\x09\x00\x02\x00", 42)
    mac = CMAC(AES(data[432:448]))
    mac.update(data[:384])
    assert mac.finalize() == data[416:432]


def test_seal_keys_follow_the_enclave_or_its_signer(machine):
    def keys(**layout):
        machine.run("keys:1", "keys:2", **layout)
        return [line.split()[5][-32:] for line in machine.lines]

    first, again, other = keys(), keys(), keys(manifest=b"another")
    machine.key = enclave.new_key()
    resigned = keys()
    assert first == again
    assert (other[0] != first[0], other[1] == first[1]) == (True, True)
    assert (resigned[0] == first[0], resigned[1] != first[1]) == (True, True)


def test_key_of_a_newer_version_is_refused(machine):
    assert [machine.run("keys:2:2", "keys:2:3").step(n).result for n in (0, 1)] == [0, 64]


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (3 * PAGE, "changed after signing"),
        (2 * PAGE + 600, "signature is invalid"),
        (2 * PAGE + 1024, "signature is invalid"),
        (2 * PAGE + 1100, "signature is invalid"),
        (PAGE + 48, "attributes are not those"),
    ],
)
def test_tampering_stops_the_enclave(machine, offset, message):
    image = enclave.build_image(machine.code, machine.key)
    image.content = (
        image.content[:offset] + bytes([image.content[offset] ^ 2]) + image.content[offset + 1 :]
    )
    assert message in machine.run("ocalls:1", image=image, code=1).done.stderr
    assert machine.counts["eenter"] == 0


def test_only_epid_attestation_is_refused(machine):
    machine.run("ocalls:1", manifest=b'[sgx]\nremote_attestation = "epid"\n', code=1)
    assert "EPID attestation is not emulated" in machine.done.stderr
    machine.run("ocalls:1", manifest=b'[sgx]\nremote_attestation = "dcap"\n')
    assert machine.step(0).result == 1
    assert "quote" not in machine.done.stderr  # This loader never asked for the service.


@pytest.mark.views
@pytest.mark.needs("unshare", "mount")
def test_loader_that_looks_for_aesm_reaches_the_runs_own_service(machine, tmp_path):
    """The namespaces keep the test from this machine's own AESM, even if the emulator fails."""
    (deep := tmp_path / ("long" * 40)).mkdir()
    apart = ["unshare", "-rnm", "sh", "-c", 'mount -t tmpfs none /var/run && exec "$@"', "sh"]
    command = machine.command("aesm:0", "aesm:1")
    done = exitcost("emulate", "--", *apart, *command, env={"TMPDIR": str(deep)})
    assert done.stdout.split() == ["520", "520"]  # That is the size of the target info's response.
    assert "the time of a real quote is not modelled" in done.stderr
    assert not list(deep.iterdir())


def test_disabled_cpu_feature_is_warned_about(machine):
    assert "disables a CPU feature" in machine.run("ocalls:1", xfrm=3).done.stderr


def test_feature_that_the_kernel_left_off_is_refused_only_if_required(machine):
    absent = 0x60018  # AMX and MPX, of which no CPU has both
    assert machine.run("ocalls:1", optional=absent).step(0).result == 1
    assert "sgx.cpu_features" in machine.run("ocalls:1", xfrm=3 | absent, code=1).done.stderr


def test_first_touch_counts_each_page_once(machine):
    machine.run("scan:1024:3", profile="[cost_us]\nfirst_touch = 1")
    assert machine.step(0).result == 1024 * (1 + 2 + 3)
    assert machine.counts["aex_by_cause"]["first_touch"] == machine.counts["aex"] == 1024


@pytest.mark.parametrize(("pages", "paged"), [(1000, 0), (1100, 2200)])
def test_paging_starts_where_the_epc_ends(machine, pages, paged):
    machine.run(f"scan:{pages}:3", profile='epc_size = "4M"\n[cost_us]')
    assert machine.step(0).result == pages * 6
    assert machine.counts["aex_by_cause"]["paging"] == paged


@pytest.mark.parametrize("epc_mb", [93, 188])
def test_two_gigabytes_page_without_running_out_of_mappings(machine, epc_mb):
    pages, reads = 2048 * MIB // PAGE, 60_000
    machine.run(
        f"random:{pages}:{reads}", profile=f'epc_size = "{epc_mb}M"\n[cost_us]', size=4096 * MIB
    )
    assert machine.counts["aex_by_cause"]["paging"] == pytest.approx(
        reads * (1 - epc_mb / 2048), rel=0.02
    )
    assert not any("mappings" in text for text in machine.counts["warnings"])


def test_edmm_adds_restricts_and_removes_from_an_rpc_thread(machine):
    page = HEAP
    steps = [f"read:{page}", f"accept:{page}:{ADD}", f"write:{page}:7", f"accept:{page}:{ADD}"]
    steps += [f"restrict:{page}:1", f"accept:{page}:{CHANGE}", f"write:{page}:8", f"read:{page}"]
    steps += [
        f"trim:{page}",
        f"accept:{page}:{CHANGE}",
        f"remove:{page}",
        f"accept:{page}:{ADD}",
        f"read:{page}",
    ]
    machine.run(*steps, heap=False)
    assert [machine.step(n).signal for n in (0, 2, 6, 7)] == [signal.SIGSEGV, 0, signal.SIGSEGV, 0]
    assert [machine.step(n).result for n in (1, 3, 5, 7, 9, 11, 12)] == [0, 19, 0, 7, 0, 0, 0]
    assert (machine.counts["edmm_added"], machine.counts["edmm_changed"]) == (2, 2)


def test_sgx1_has_no_eaccept(machine):
    command = machine.command(f"restrict:{HEAP}:1")
    assert (
        "No such device"
        in exitcost("emulate", "--profile", "skylake", "--", *command, code=1).stderr
    )


@pytest.mark.parametrize(("profile", "modern"), [("icelake", True), ("skylake", False)])
def test_cpuid_follows_the_profile(machine, profile, modern):
    machine.run("cpuid:0x80000007:3", "cpuid:0x12:0", "cpuid:0x15:2", profile=profile)
    assert (bool(machine.step(0).result & 256), bool(machine.step(1).result & 2)) == (
        modern,
        modern,
    )
    assert 500_000 < machine.step(2).result < 7_000_000


def test_child_loader_is_emulated_and_counts_are_summed(machine):
    machine.run("ocalls:2", "child")
    assert [machine.step(n).result for n in (0, 1)] == [3, 15]
    assert (machine.counts["processes"], machine.counts["eexit"]) == (2, 7)


def test_program_sees_the_environment_without_us(machine):
    variables = machine.run("env", env={"LD_PRELOAD": "libm.so.6"}).done.stdout
    assert "LD_PRELOAD=libm.so.6;" in variables
    assert "EXITCOST_EMULATOR" not in variables
    assert "LD_PRELOAD" not in machine.run("env").done.stdout


def test_cache_may_have_a_space_in_its_path(machine, tmp_path):
    assert (
        machine.run("ocalls:3", env={"EXITCOST_CACHE": str(tmp_path / "a b")}).counts["eexit"] == 3
    )


def test_exit_code_and_signals_pass_through(machine):
    machine.run("exit:7", code=7)
    argv = [
        *EXITCOST,
        "emulate",
        "--counts",
        "counts.json",
        "--",
        *machine.command("ocalls:4", "wait"),
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as child:
        assert [child.stdout.readline() for _ in range(2)][1] == "waiting\n"
        child.terminate()
        assert child.wait(30) == -signal.SIGTERM
    assert json.loads((machine.folder / "counts.json").read_text())["eexit"] == 4


def test_enclave_dies_with_a_killed_emulate(machine):
    argv = [*EXITCOST, "emulate", "--", *machine.command("wait")]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": "."}) as child:
        assert child.stdout.readline() == b"waiting\n"
        child.kill()
        os.set_blocking(child.stdout.fileno(), False)
        eventually(lambda: child.stdout.read() == b"")


def test_other_programs_are_left_alone_and_named(tmp_path):
    script = "import sys; print(sys.stdin.read().upper())"
    with write("input", "text").open() as stdin:
        done = exitcost(
            "emulate", "--counts", "c.json", "--", sys.executable, "-c", script, stdin=stdin
        )
    assert done.stdout == "TEXT\n"
    assert "No SGX loader" in done.stderr
    assert json.loads((tmp_path / "c.json").read_text())["eexit"] is None


def test_counts_never_replace_another_file():
    notes = write("notes.txt", "mine")
    assert "exists already" in refusal("emulate", "--counts", notes, "--", "true")
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("trap", [False, True])
def test_a_record_has_every_exit_and_price_and_does_not_grow_with_them(machine, trap):
    priced = MachineProfile(
        name="test", cost_us=Prices(transition=20, first_touch=50), timer_hz=250
    )

    def record(exits):
        (folder := machine.folder / str(exits)).mkdir()
        recording = Recording(folder, [], on=True)
        env = emulated_environment(os.environ, priced, folder, always_trap=trap)
        command = machine.command(f"ocalls:{exits}", "scan:64:1", "spin:30000000")
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert int(done.stdout.split()[0], 0) > 0
        return recording.read("host", Symbols(), str).sites

    few, many = record(100), record(10_000)
    assert [sum(site.eexit for site in sites) for sites in (few, many)] == [100, 10_000]
    assert len({site.frames for site in many if site.eexit}) == 1
    spent = {work: sum(site.time_s for site in many if site.work == work) for work in Work}
    assert spent[Work.TRANSITIONS] == pytest.approx(0.2, rel=0.25)
    assert min(spent[Work.PAGING], spent[Work.PROGRAM], spent[Work.STARTUP]) > 0
