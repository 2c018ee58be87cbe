"""Which moves a footprint calls for, and above all which it must not."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from exitcost.core.counts import Facts
from exitcost.core.settings import Settings
from exitcost.manifests.source import Protection
from exitcost.model.costs import Part
from exitcost.running.notices import drop_notices
from exitcost.tracing.footprint import Activity, FileUse, Footprint
from exitcost.tuning.file_moves import file_moves
from exitcost.tuning.move import Move, Subject, merged
from exitcost.tuning.moves import other_moves, size_moves
from exitcost.tuning.runtime_moves import runtime_moves
from helpers import write
from records import runs, summaries

MIB = 1 << 20
(ROW,) = summaries(runs("sgx", [1.0]))
BUSY = FileUse(writes=1000, written_bytes=40 * MIB)


def row(settings=(), **facts):
    given = Settings({"sgx.enclave_size": "32M", **dict(settings)})
    return ROW.model_copy(update={"settings": given, "facts": Facts(**facts)})


def subject(files=(), about=(), **footprint):
    traced = Footprint(whole=Activity(files=dict(files)), **footprint)
    return Subject(
        traced, 32 * MIB, **{"directory": Path("/w"), "can_preload": True, **dict(about)}
    )


def of_files(subject, sgx=None):
    moves = file_moves(sgx or row(), dict.fromkeys(Part, 0.5), subject)
    return {move.group: move for move in moves}


def test_folder_of_temporary_files_goes_to_tmpfs_with_room_for_them():
    moves = of_files(subject({"/w/temp/x": BUSY}, temporary_folders={"/w/temp"}))
    assert moves["tmpfs"].settings == {"tmpfs": ["temp"], "sgx.enclave_size": "256M"}


@pytest.mark.parametrize(
    "lasting",
    [
        {"about": {"left_behind": {"/w/temp/result": 1}}},
        {"read": {"/w/temp/deeper/input"}},
        {"removed": {"/w/temp/theirs"}},
        {"about": {"directory": Path("/w/temp/work")}},
    ],
)
def test_tmpfs_never_covers_a_file_that_lasts(lasting):
    assert not of_files(subject({"/w/temp/x": BUSY}, temporary_folders={"/w/temp"}, **lasting))


def test_temporary_files_are_led_out_of_a_shared_folder_but_a_journal_is_not():
    about = {"variables": {"SQLITE_TMPDIR": "."}}
    move = of_files(subject({"/w/x": BUSY}, about, temporary_folders={"/w"}))["tmpfs"]
    assert move.settings["loader.env.SQLITE_TMPDIR"] == move.settings["tmpfs"][0] != "."
    assert not of_files(subject({"/w/db-journal": BUSY}, about, written={"/w/db-journal"}))


@pytest.mark.parametrize(("times", "trusted", "kept"), [(900, 1, 1), (1, 1, 0), (900, 0, 0)])
def test_only_a_checked_input_that_is_read_again_is_kept_in_memory(times, trusted, kept):
    path = os.path.realpath(write("page", "x" * 4000))
    use = FileUse(lookups=1, reads=times, read_bytes=4000 * times, chunks=times)
    about = {"directory": Path.cwd(), "protection": Protection.of([path] * trusted, [], [])}
    moves = of_files(subject({path: use}, about, read={path}))
    assert [move.settings["in_memory"] for move in moves.values()] == [["page"]] * kept


@pytest.mark.parametrize("secret_key", [False, True])
def test_encrypting_a_trusted_input_weakens_it_unless_the_key_is_secret(secret_key):
    path = os.path.realpath(write("large", "x" * 2 * MIB))
    about = {"directory": Path.cwd(), "protection": Protection.of([path], [], [path])}
    sgx = row({"storage": "trusted"}, hashed_data_bytes=6 * MIB)
    move = of_files(subject((), about | {"secret_key": secret_key}, read={path}), sgx)["inputs"]
    assert (move.settings, not move.weakens) == ({"encrypt": ["large"]}, secret_key)


@pytest.mark.parametrize(
    ("library", "variables", "changed"),
    [
        ("libjvm.so", {}, {"JAVA_TOOL_OPTIONS"}),
        ("libjvm.so", {"JAVA_TOOL_OPTIONS": "-Dmine"}, set()),
        ("libnode.so.108", {}, {"NODE_OPTIONS", "UV_THREADPOOL_SIZE"}),
        ("libscipy_openblas64_-1.so", {"OPENBLAS_NUM_THREADS": "8"}, {"OPENBLAS_NUM_THREADS"}),
        ("libopenblas.so.0", {"OPENBLAS_NUM_THREADS": "1"}, set()),
        ("libgomp.so.1", {}, {"OMP_NUM_THREADS", "OMP_WAIT_POLICY"}),
        ("libz.so.1", {}, set()),
    ],
)
def test_runtimes_are_known_by_their_library_and_the_users_options_stay(
    library, variables, changed
):
    moves = runtime_moves(
        row(threads=4), subject((), {"variables": variables}, read={f"/{library}"})
    )
    assert {key.removeprefix("loader.env.") for move in moves for key in move.settings} == changed


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_go_is_known_by_its_program():
    for program, known in ((shutil.which("go"), True), ("/bin/true", False)):
        assert bool(runtime_moves(row(), subject(programs={program}))) == known


def test_smaller_enclave_limits_mallocs_arenas_where_the_manifest_does_not():
    def keys(variables):
        threaded = subject((), {"variables": variables}, arenas=4, threads=5)
        return set(next(size_moves(row({"sgx.enclave_size": "4G"}), threaded)).settings)

    assert keys({}) - keys({"MALLOC_ARENA_MAX": "2"}) == {"loader.env.MALLOC_ARENA_MAX"}


@pytest.mark.parametrize(
    ("reserved_mb", "variables", "server", "size"),
    [
        (512, {}, False, "256M"),
        (10_240, {}, False, None),
        (512, {"NODE_OPTIONS": "--mine"}, False, None),
        (512, {}, True, None),
    ],
)
def test_node_command_is_tried_without_its_compiler_in_a_smaller_enclave(
    reserved_mb, variables, server, size
):
    reserved = dict.fromkeys(
        ["memory", "reserved", "set_aside", "largest_reserved"], reserved_mb * MIB
    )
    traced = Footprint(programs={"/usr/bin/node"}, held=150 * MIB, **reserved)
    node = Subject(traced, 2048 * MIB, variables=variables)
    moves = list(size_moves(row({"sgx.enclave_size": "2G"}, server=server), node))
    assert [move.settings["sgx.enclave_size"] for move in moves] == ([size] if size else [])
    assert not any(runtime_moves(row(move.settings), node) for move in moves)


@pytest.mark.parametrize("arenas", [0, 8])
def test_edmm_comes_with_one_arena_where_threads_have_their_own(arenas):
    rows = summaries(runs("native", [0.1]), runs("sgx", [1.0]))
    rows[1] = rows[1].model_copy(update={"sampled": dict.fromkeys(Part, 0.1)})
    moves = other_moves(rows[1], rows, subject(arenas=arenas))
    (edmm,) = (move.settings for move in moves if move.settings.get("sgx.edmm_enable"))
    assert edmm.get("loader.env.MALLOC_ARENA_MAX") == ("1" if arenas else None)


def test_move_that_needs_memory_gets_it_in_any_order():
    small, large = (Move(size, {"sgx.enclave_size": size}, "") for size in ("64M", "1G"))
    base = Settings({"sgx.enclave_size": "4G"})
    assert merged(base, [large, small]) == merged(base, [small, large]) == large.settings


def test_only_the_jvms_notice_of_our_own_options_is_dropped():
    notice = "Picked up JAVA_TOOL_OPTIONS: "
    output = write("out", f"{notice}-Xours\nhalf a {notice}-Xours\nline\n{notice}-Xtheirs\n")
    drop_notices(output, Settings({"loader.env.JAVA_TOOL_OPTIONS": "-Xours"}))
    assert output.read_text() == f"half a line\n{notice}-Xtheirs\n"


@pytest.mark.needs("node")
@pytest.mark.parametrize("ours", ["--jitless", "--v8-pool-size=1"])
def test_nodes_warning_is_dropped_only_if_our_option_causes_it(ours):
    command = ["node", "--jitless", "-p", "1"]
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    drop_notices(output := write("out", said), Settings({"loader.env.NODE_OPTIONS": ours}))
    assert output.read_text() == ("1\n" if ours == "--jitless" else said)


@pytest.mark.parametrize(
    ("more", "forks", "offered"),
    [
        ({}, 0, True),
        ({"recvfrom": 1000}, 0, False),
        ({"poll": 0}, 0, False),
        ({"epoll_ctl": 1}, 0, False),
        ({}, 1, False),
    ],
)
def test_reading_ahead_is_for_one_process_that_polls_and_reads_in_pieces(more, forks, offered):
    calls = {"recvfrom": 3000, "poll": 900, "sendto": 1000} | more
    traced = Footprint(whole=Activity(calls=calls, events={"fork": forks}))
    native, sgx = summaries(runs("native", [1.0]), runs("sgx", [2.0]))
    moves = other_moves(sgx, [native, sgx], Subject(traced, 32 * MIB, can_preload=True))
    assert any("socket_read_ahead" in move.settings for move in moves) == offered


def test_room_for_a_helper_does_not_undo_the_size_that_one_arena_allows():
    threaded = subject(memory=300 * MIB, held=300 * MIB, arenas=1, threads=3)
    small = Settings({"sgx.enclave_size": "512M"})
    assert threaded.room_for(MIB, small) == {"sgx.enclave_size": "1G"}
    assert threaded.room_for(MIB, small | {"loader.env.MALLOC_ARENA_MAX": "1"}) == {}
