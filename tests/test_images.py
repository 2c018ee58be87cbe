"""Container images as the program to measure. No test reaches a registry or a Docker daemon."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from elftools.elf.hash import ELFHashTable
from hypothesis import given
from hypothesis import strategies as st

from exitcost import api
from exitcost.errors import ExitcostError
from exitcost.images import unpacking
from exitcost.images.image import Volume
from exitcost.images.references import located, short_name, sources
from exitcost.images.unpacking import unpack
from exitcost.support.files import discard
from exitcost.support.tree import walk
from exitcost.workloads.catalog import image_workload, load_workload, with_image_options
from exitcost.workloads.staging import stage_workload
from helpers import ROOT, answer, exitcost, refusal, rows_by_mode, write
from image_archives import docker_archive, entry, folder, link, oci_layout, probe_layer, tar

needs_tools = pytest.mark.needs("skopeo", "umoci", "patchelf")
SECRET = "tangerine-7431-walrus"
ESTIMATE = ("--sgx", "estimate", "--mode", "native,sgx")
HOW_TO_RUN = {
    "Entrypoint": ["probe"],
    "Cmd": ["folder", "/srv"],
    "Env": ["PATH=/opt/bin", f"TOKEN={SECRET}"],
    "WorkingDir": "/srv",
    "User": "app",
}
FILES = [
    entry("etc/passwd", b"app:x:1234:99::/home/app:/bin/sh\n"),
    entry("etc/os-release", b"of the image"),
    link("srv/release", "/etc/os-release"),
    link("srv/upwards", "../../../../../../../../etc/os-release"),
    link("srv/host-only", sys.executable),
    entry("mnt", b"a folder on the host"),
    entry("srv/log", b"first\n"),
]
AS_CONFIGURED = [
    *("folder", "/srv", "user", "1234=99", "variable", "TOKEN", "variable", "HOME=/home/app"),
    *("unset", "EXITCOST_CACHE", "unset", "LANG", "absent", "host-only", "append", "log"),
    *("file", "/mnt=a folder on the host"),
    *("file", "release=of the image", "file", "upwards=of the image"),
]


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    """An image with no libc, no shell and no /tmp."""
    scratch = tmp_path_factory.mktemp("static")
    layer = probe_layer(scratch, "cc", "-static")
    return docker_archive(scratch / "static.tar", layer, FILES, **HOW_TO_RUN)


def contents(root):
    files = (Path(path) for path, _ in walk(root))
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in files
        if path.is_file() and not path.is_symlink()
    }


def assert_all_match(rows):
    assert {mode: row["cause"] for mode, row in rows.items()} == dict.fromkeys(rows)
    assert all(row["output_matches"] is not False for row in rows.values())


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("redis", "redis"),
        ("redis:7-alpine", "redis"),
        ("localhost:5000/team/api@sha256:00", "api"),
        ("docker-daemon:redis:7", "redis"),
        ("/srv/My.App.tar.gz", "My.App"),
        ("oci:/srv/layout:v2", "layout"),
    ],
)
def test_a_workload_is_named_after_its_image(reference, name):
    assert short_name(reference) == name


@pytest.mark.parametrize("typed", ["app.tar", "./app", "APP.TGZ", "build/app/", " app.tar.gz "])
def test_a_mistyped_path_is_never_sent_to_a_registry(typed):
    with pytest.raises(ExitcostError, match="There is no image at /"):
        sources(located(typed, Path()))


def test_a_name_is_looked_for_on_this_machine_first(monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    Path("app").mkdir()  # such as the folder that it was built from
    assert sources(located("app", Path())) == ["containers-storage:app", "docker://app"]
    write("docker", "", 0o755)
    assert sources("host:5000/app")[1] == "docker-daemon:host:5000/app:latest"


@pytest.mark.parametrize("text", ["data", "data:data", ":/data", "a:/b:rx", "a:/", "a:/x/.."])
def test_a_bad_volume_is_refused(text):
    with pytest.raises(ExitcostError, match="is no volume"):
        with_image_options(image_workload("app", []), None, [text], None)


def test_the_options_leave_the_storage_unchosen():
    """Or a production folder would not encrypt the inputs."""
    workload = with_image_options(image_workload("app", []), "app", ["a:/a"], "x", "/a", "1")
    assert "storage" not in workload.model_fields_set


@given(st.text("ab/:.,rowz \0", max_size=12))
def test_any_volume_is_refused_or_reads_back_the_same(text):
    try:
        volume = Volume.model_validate(text)
    except ValueError:
        return
    assert volume.target.startswith("/")
    assert Volume.model_validate(volume.model_dump(mode="json")) == volume


def test_a_workload_file_takes_its_paths_from_its_own_folder():
    Path("sub").mkdir()
    text = 'image = "app.tar"\nvolumes = ["in:/in:RO", "../out:/out"]\n'
    workload, here = load_workload(write("sub/w.toml", text)), Path.cwd()
    assert workload.image == f"{here}/sub/app.tar"
    assert list(map(str, workload.volumes)) == [f"{here}/sub/in:/in:ro", f"{here}/out:/out"]
    with pytest.raises(ExitcostError, match="is for an image"):
        load_workload(write("w.toml", 'command = "true"\nvolumes = ["a:/a"]'))


@needs_tools
def test_arguments_and_entry_points_are_as_in_docker_run():
    image = str(docker_archive("a.tar", [], Entrypoint=["start", "-x"], Cmd=["serve"]))

    def argv(arguments, entrypoint=None):
        workload = with_image_options(image_workload(image, arguments), None, [], entrypoint)
        with stage_workload(workload) as staged:
            return staged.argv

    assert argv([]) == ["start", "-x", "serve"]
    assert argv(["check"]) == ["start", "-x", "check"]
    assert argv([], "other") == ["other"]
    assert argv(["ls"], "") == ["ls"]
    with pytest.raises(ExitcostError, match="no entry point and no command"):
        argv([], "")
    workload = image_workload(image, [])
    with stage_workload(with_image_options(workload, None, [], None, "/a/../b", "5:6")) as staged:
        assert (staged.directory, staged.env["PWD"], staged.user) == (Path("/b"), "/b", (5, 6))
    with pytest.raises(ExitcostError, match="--user is not right: give numbers"):
        with_image_options(workload, None, [], user="nobody")


@needs_tools
@pytest.mark.parametrize("form", ["gzip", "layout", "oci-archive", "zstd"])
def test_each_form_of_an_image_gives_its_files(form):
    layers = [entry("a", b"1"), entry("b", b"2"), entry("d/old")], [entry(".wh.a")]
    layers += ([entry("d/.wh..wh..opq"), entry("d/new", form.encode())],)
    path = Path("image").absolute()
    if form == "gzip":
        path.write_bytes(gzip.compress(docker_archive("plain", *layers).read_bytes()))
    elif form == "layout":
        oci_layout(path, *layers)
    else:
        compression = ["--dest-compress-format", "zstd"] if form == "zstd" else []
        copy = [f"docker-archive:{docker_archive('plain', *layers)}", f"oci-archive:{path}"]
        subprocess.run(["skopeo", "copy", "--quiet", *compression, *copy], check=True)
    assert contents(unpack(str(path)).root) == {"b": b"2", "d/new": form.encode()}


def hostile_layers(outside):
    up = "../" * 30 + str(outside).lstrip("/")
    return {
        "dots": [[entry(f"{up}/kept", b"x"), entry(f"{outside}/new", b"x")]],
        "link": [[link("out", outside), entry("out/kept", b"x")], [entry("out/new", b"x")]],
        "relative link": [[link("out", up)], [entry("out/kept", b"x"), folder("out")]],
        "link to a file": [[link("file", outside / "kept")], [entry("file", b"x")]],
        "hard link": [[entry("file", kind=tarfile.LNKTYPE, target=f"{up}/kept")]],
        "whiteout": [[link("out", outside)], [entry("out/.wh.kept"), entry(f"{up}/.wh.kept")]],
        "opaque": [[link("out", outside)], [entry("out/.wh..wh..opq")]],
        "whiteout of the parent": [[entry("a")], [entry(".wh...")]],
        "root as a link": [[link(".", outside), entry("kept", b"x"), entry("new", b"x")]],
    }


@needs_tools
@pytest.mark.parametrize("kind", hostile_layers(Path("/")))
def test_no_layer_reaches_outside_its_folder(kind, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    before = write(outside / "kept", "the host's").stat()
    try:
        image = unpack(str(docker_archive("bad.tar", *hostile_layers(outside)[kind])))
    except ExitcostError as error:
        assert "Cannot unpack" in str(error)
        assert kind in ("hard link", "whiteout of the parent", "root as a link"), error
    else:
        assert not image.root.is_symlink()
        assert b"the host's" not in contents(image.root).values()
    assert contents(outside) == {"kept": b"the host's"}
    assert (outside / "kept").stat().st_ctime_ns == before.st_ctime_ns


@needs_tools
def test_an_image_that_cannot_run_gets_its_cause():
    layer = [entry("file", b"the right content" * 100)]
    whole = docker_archive("whole.tar", layer).read_bytes()
    Path("changed.tar").write_bytes(whole.replace(b"right", b"wrong"))
    Path("short.tar").write_bytes(whole[:3000])
    Path("export.tar").write_bytes(tar(layer))
    docker_archive("arm.tar", layer, architecture="arm64")
    docker_archive("user.tar", [entry("etc/passwd")], User="stranger")
    for name, cause in {
        "changed": "may be damaged",
        "short": "is damaged, or is no image",
        "export": "`export` writes no image",
        "arm": "an image for linux/arm64, and SGX runs only linux/amd64",
        "user": "stranger",
    }.items():
        with pytest.raises(ExitcostError, match=cause):
            unpack(located(f"{name}.tar", Path()))


@needs_tools
def test_an_image_is_cached_by_digest_within_the_bound(monkeypatch, tmp_path):
    monkeypatch.setenv("EXITCOST_CACHE", str(tmp_path / "cache"))
    first = docker_archive("a.tar", [entry("big", bytes(200_000))], Cmd=["x"], Env=[f"A={SECRET}"])
    image = unpack(str(first))
    made = (image.root / "big").stat().st_ctime_ns
    assert unpack(shutil.copy(first, str(tmp_path / "b.tar"))).root == image.root
    assert (image.root / "big").stat().st_ctime_ns == made
    assert not any(SECRET.encode() in text for text in contents(tmp_path / "cache").values())
    monkeypatch.setenv("EXITCOST_CACHE_SIZE", "100K")
    with stage_workload(image_workload(str(first), [])):
        assert image.root.exists()
    assert not image.root.exists()


@needs_tools
@pytest.mark.views
def test_an_estimate_runs_the_image_as_configured_and_changes_only_volumes(static, no_gramine):
    write("counter", "")
    write("input", "typed")
    before = contents(unpack(str(static)).root)
    steps = [*AS_CONFIGURED, "append", "/data/counter", "list", "/data", "input", "typed"]
    steps += ["locked", "/seen/counter", "list", "/seen", "absent", "/seen/out", "variable", "B=2"]
    options = ["--volume", ".:/data", "--volume", ".:/seen:ro", "--stdin", "input", "-e", "B=2"]
    env = no_gramine | {"LANG": "C"}
    done = exitcost(
        "run", "--runs", 2, "--out", "out", "--image", static, *options, "--", *steps, env=env
    )
    assert "exits with code" not in done.stderr and "otherwise" not in done.stderr
    assert "estimate" in done.stdout
    assert Path("counter").read_text() == "line\n"
    assert contents(unpack(str(static)).root) == before
    assert SECRET not in f"{done}{contents(Path('out'))}"
    assert unpack(str(static)).digest in Path("out/runs.jsonl").read_text()


@needs_tools
@pytest.mark.views
@pytest.mark.gramine
@pytest.mark.parametrize(
    "compiler", ["cc", pytest.param("musl-gcc", marks=pytest.mark.needs("musl-gcc"))]
)
def test_all_modes_run_the_images_own_files(compiler, tmp_path):
    image = docker_archive("app.tar", probe_layer(tmp_path, compiler), FILES, **HOW_TO_RUN)
    rows = rows_by_mode("--out", "out", "--image", image, "--", *AS_CONFIGURED, "fork", "once")
    assert_all_match(rows)
    assert '"native_exit_code":0' in Path("out/runs.jsonl").read_text()
    assert SECRET not in str(contents(Path("out")))


@needs_tools
@pytest.mark.views
@pytest.mark.gramine
def test_a_libc_newer_than_gramines_is_named(tmp_path):
    """We get one by renaming a version in this machine's libc, and in all that asks for it."""

    def elf_hash(name):
        return struct.pack("<I", ELFHashTable.elf_hash(name))

    old, new = b"GLIBC_2.34", b"GLIBC_2.99"
    layer = [
        (member, content.replace(old, new).replace(elf_hash(old), elf_hash(new)))
        for member, content in probe_layer(tmp_path, "cc")
    ]
    image = docker_archive("new.tar", layer, FILES, **HOW_TO_RUN)
    rows = rows_by_mode("--mode", "native,direct", "--image", image, code=1)
    assert "needs GLIBC_2.99, newer than Gramine's libc" in rows["direct"]["cause"]


@needs_tools
@pytest.mark.skipif(os.geteuid() != 0, reason="an ordinary user's storage needs subordinate ids")
def test_a_name_is_found_in_podmans_storage(monkeypatch, tmp_path):
    storage = f'driver = "vfs"\ngraphroot = "{tmp_path}/graph"\nrunroot = "{tmp_path}/run"'
    settings = write(tmp_path / "storage.conf", f"[storage]\n{storage}\n")
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
    archive, name = docker_archive("a.tar", [entry("file", b"stored")]), "localhost/app:1"
    copy = ["skopeo", "copy", "-q", f"docker-archive:{archive}", f"containers-storage:{name}"]
    subprocess.run(copy, check=True)
    # Only the first place is tried, so that a failure cannot go on to a daemon or a registry.
    monkeypatch.setattr(unpacking, "sources", lambda reference: sources(reference)[:1])
    assert contents(unpack(name).root) == {"file": b"stored"}


@needs_tools
@pytest.mark.views
def test_a_server_has_a_network_of_its_own_and_a_client_of_the_host(static):
    script = f"""import os, socket
assert os.readlink("/proc/self/ns/net") != {os.readlink("/proc/self/ns/net")!r}
open("calls", "a").write("x")
assert socket.create_connection(("127.0.0.1", 8080)).recv(9) == b"hello\\n"
"""
    write("client.py", script)
    client = ["--client", f"{sys.executable} -S client.py"]
    assert_all_match(rows_by_mode(*ESTIMATE, "--image", static, *client, "--", "serve", 8080))
    assert not Path("calls").exists() or Path("calls").read_text() == "x"


@needs_tools
@pytest.mark.views
def test_mistakes_name_their_cause_and_make_nothing_in_a_volume(static):
    Path("a").mkdir()
    run = ("run", "--mode", "native", "--image", static)
    assert "is no folder or file" in refusal(*run, "--volume", "missing:/data")
    assert "a volume covers" in refusal(*run, "--volume", "a:/data", "--volume", "a:/data/inner")
    assert "has no program 'sh'" in refusal(*run, "--entrypoint", "sh")
    assert "names the host's files" in refusal(*run, "--manifest", "app.manifest")
    assert os.listdir("a") == []


@needs_tools
@pytest.mark.views
def test_python_runs_an_image_and_stays_on_the_host(static):
    write("counter", "")
    steps = ["append", "/data/counter"]
    (row,) = api.run(steps, image=static, volumes=[".:/data"], modes=["native"], runs=1)
    assert (row.app, row.cause) == ("static", None)
    assert Path("counter").read_text() == "line\n"


@needs_tools
@pytest.mark.views
@pytest.mark.needs("setpriv")
@pytest.mark.skipif(os.geteuid() != 0, reason="all the other tests run as an ordinary user")
def test_an_ordinary_user_needs_no_root(static):
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    home = Path(tempfile.mkdtemp(dir="/var/tmp"))  # nobody else may enter root's pytest folder
    try:
        shutil.copy(static, home)
        shutil.chown(home, 65534, 65534)
        # Our own Python may lie in root's home.
        python = ["env", "/usr/bin/python{}.{}".format(*sys.version_info), "-m", "exitcost"]
        packages = [str(ROOT / "harness"), *(p for p in sys.path if p.endswith("-packages"))]
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": ":".join(packages)}
        for trial in ([*python, "--version"], ["env", "unshare", "--user", "true"]):
            if subprocess.run([*as_user, *trial], cwd=home, env=env, check=False).returncode:
                pytest.skip(f"an ordinary user cannot run {trial[1]} here")
        options = ["--runs", "1", *ESTIMATE, "--image", "static.tar", "--volume", ".:/data"]
        steps = [*AS_CONFIGURED, "append", "/data/made"]
        argv = [*as_user, *python, "run", *options, "--", *steps]
        done = subprocess.run(
            argv, cwd=home, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        assert done.returncode == 0 and b"exits with code" not in done.stderr, done
        assert (home / "made").read_text() == "line\n"
        assert (home / "made").stat().st_uid == 65534
    finally:
        discard(home)


@needs_tools
@pytest.mark.views
def test_init_writes_a_file_that_profile_takes(static):
    exitcost("init", "--image", static, "-e", "B=plum-pudding", "--", "variable", "TOKEN")
    assert "plum-pudding" not in Path("static.toml").read_text()
    found = answer("profile", "static.toml", "--sgx", "estimate")
    assert [process["name"] for process in found["by_process"]] == ["probe variable TOKEN"]
