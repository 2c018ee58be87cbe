"""What is tuned: Gramine's own examples, from the user's copy of them, and six longer workloads."""

import re
import shutil
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.settings import ENV, NO_SETTINGS, STORAGE, Settings
from exitcost.errors import ExitcostError
from exitcost.experiments.job import ManifestFile
from exitcost.support.elf import linked_libraries
from exitcost.support.process import check_output
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.model import Server, Workload

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"  # the examples mount the system's folders


@dataclass(frozen=True)
class TuningCase:
    """`settings` are the baseline."""

    workload: Workload
    manifest: ManifestFile | None = None
    settings: Settings = NO_SETTINGS


def _installed(name: str) -> Path:
    if not (path := shutil.which(name, path=_PATH)):
        raise ExitcostError(f"{name} is not installed. Install the system's package.")
    return Path(path)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _edit(path: Path, changes: Mapping[str, str]) -> str:
    text = path.read_text()
    for pattern, replacement in changes.items():
        text, count = re.subn(pattern, replacement, text)
        if not count:
            raise ExitcostError(f"{path} has no `{pattern}`. Use the examples of Gramine 1.9.")
    return text


def _own(
    folder: Path, command: list[str], defines: dict[str, str], **changes: object
) -> TuningCase:
    (path,) = folder.glob("*manifest.template")
    manifest = ManifestFile(path=path, defines=defines, command=command)
    workload = manifest.load().workload().model_copy(update={"name": folder.name, **changes})
    return TuningCase(workload, manifest)


def _python(folder: Path) -> TuningCase:
    python = str(_installed("python3").resolve())
    defines = {"entrypoint": python, "ra_type": "none"}
    return _own(folder, [python, "scripts/helloworld.py"], defines)


def _bash(folder: Path) -> TuningCase:
    bash = _installed("bash")
    return _own(folder, [str(bash), "-c", "ls scripts"], {"execdir": str(bash.parent)})


def _sqlite(folder: Path) -> TuningCase:
    sqlite = _installed("sqlite3")
    defines = {"execdir": str(sqlite.parent)}
    return _own(folder, [str(sqlite), "db/test.db"], defines, stdin="scripts/create.sql")


def _redis(folder: Path) -> TuningCase:
    """The system's Redis needs more libraries than the example's. They are listed one by one."""
    (template,), port = folder.glob("*manifest.template"), _free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    argv = str(["redis-server", *options]).replace("'", '"')
    template.write_text(_edit(template, {r"(?m)^loader.argv = .*": f"loader.argv = {argv}"}))
    redis = shutil.copy(_installed("redis-server"), folder)
    app = load_workload("redis").with_knobs({"requests": 2000})
    assert app.server
    server = app.server.model_copy(update={"port": port})
    case = _own(folder, [str(redis), *options], {}, server=server, knobs=app.knobs)
    libraries = [p for p in linked_libraries(str(redis)) if not re.search(r"/lib[cm]\.so", p)]
    more = Settings(
        {
            f"{ENV}LD_LIBRARY_PATH": "/lib:/more",
            "fs.mounts": [{"path": f"/more/{Path(p).name}", "uri": f"file:{p}"} for p in libraries],
            "sgx.trusted_files": [f"file:{path}" for path in libraries],
        }
    )
    return TuningCase(case.workload, case.manifest, more)


def _nginx(folder: Path) -> TuningCase:
    """The system's nginx in the example's layout, on loopback and without its TLS port."""
    install, port = folder / "install", _free_port()
    for name in ("sbin", "conf", "html", "logs"):
        (install / name).mkdir(parents=True)
    nginx = shutil.copy(_installed("nginx"), install / "sbin")
    (install / "html/index.html").write_text("a page\n" * 1500)
    kinds = ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
    changes = {
        r"\$\(LISTEN_PORT\)": f"127.0.0.1:{port}",
        r"\$\(LISTEN_HOST\)": "localhost",
        r"(?m)^.*(ssl|mime\.types).*\n": "",
        r"http \{": "pid logs/pid;\nhttp {" + "".join(f"{k}_temp_path logs;" for k in kinds),
    }
    configuration = _edit(folder / "nginx-gramine.conf.template", changes)
    (install / "conf/nginx-gramine.conf").write_text(configuration)
    options = ["-p", str(install), "-c", "conf/nginx-gramine.conf", "-e", "stderr"]
    (folder / "nginx_args").write_text("".join(f"{word}\0" for word in ["nginx", *options]))
    page = "http://127.0.0.1:{port}/"
    server = Server(
        port=port,
        ready=f"curl -fs --noproxy '*' {page}",
        client=f"wrk -t1 -c4 -d1s --timeout 30s {page}",
        check=f"curl -fsS --noproxy '*' {page} | cksum",
    )
    defines = {"install_dir": "install", "install_dir_abspath": str(install)}
    return _own(folder, [str(nginx), *options], defines, server=server)


def _nodejs(folder: Path) -> TuningCase:
    node, shared = _installed("nodejs"), Path("/usr/share/nodejs")
    defines = {
        "nodejs_dir": str(node.parent),
        "nodejs_usr_share_dir": str(shared) if shared.is_dir() else "",
    }
    return _own(folder, [str(node), "helloworld.js"], defines)


def _openjdk(folder: Path) -> TuningCase:
    """With the installed JDK in place of version 11, and a heap that it can always reserve."""
    java, (template,) = _installed("java").resolve(), folder.glob("*manifest.template")
    template.write_text(_edit(template, {r"/usr/lib/jvm/[\w-]+": str(java.parents[1])}))
    javac = [str(java.with_name("javac")), "MultiThreadMain.java"]
    check_output(javac, "javac failed: {}. Install a JDK.", cwd=folder)
    return _own(folder, [str(java), "-Xmx2G", "MultiThreadMain"], {"entrypoint": str(java)})


EXAMPLES: dict[str, Callable[[Path], TuningCase]] = {
    "python": _python,
    "bash": _bash,
    "sqlite": _sqlite,
    "redis": _redis,
    "nginx": _nginx,
    "nodejs": _nodejs,
    "openjdk": _openjdk,
}
"""By the name of their folder. Each is given a fresh copy of it."""

LONG = {
    "sfflow": ("sfflow", {"n": 120}),
    "sfslice": ("sfslice", {"n": 100_000}),
    "sqlite-app": ("sqlite", {"n": 300_000}),
    "nginx-app": ("nginx", {"seconds": 5}),
    "mariadb": ("mariadb", {"transactions": 3500}),
    "inference": (str(Path(__file__).with_name("inference.toml")), {}),
}
"""The workload and knobs with which it takes 5 s or more. sfslice then has 7 GB of input."""
SCAN = "wc"
"""This case counts the lines of a 384 MB file, and so does little but load data."""
SHORTER = {"nginx-app": {"seconds": 1}, "mariadb": {"transactions": 500}}
"""The loads under which servers are tuned. They are timed under the longer ones."""


def example(name: str, sources: list[Path], folder: Path) -> TuningCase:
    """Copied to `folder`, which must not exist yet."""
    found = [source / name for source in sources if (source / name).is_dir()]
    if not found:
        raise ExitcostError(f"No --examples folder holds {name}.")
    shutil.copytree(found[0], folder)
    return EXAMPLES[name](folder)


def scan() -> TuningCase:
    """Return the case that counts lines."""
    return TuningCase(load_workload(str(Path(__file__).with_name("wc.toml"))))


def long_workload(name: str, python: Path | None, model: Path | None) -> TuningCase:
    """`python` has onnxruntime."""
    app, knobs = LONG[name]
    workload = load_workload(app).with_knobs(knobs)
    if name == "inference":
        if not (python and model):
            raise ExitcostError("It needs --python and --model.")
        command = [str(python.absolute()), *workload.command[1:]]
        changes = {"command": command, "files": [str(model.resolve())]}
        workload = workload.with_knobs({"model": model.name}).model_copy(update=changes)
    return TuningCase(workload, None, Settings({STORAGE: "encrypted"} if name == "sfflow" else {}))
