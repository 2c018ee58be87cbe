"""Giving a workload its folder, inputs, environment and port."""

import os
import re
import shlex
import shutil
import socket
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from exitcost.core.failure_log import FailureLog, ProgramError
from exitcost.core.identity import commands_key, folder_key
from exitcost.core.settings import ENV, TUNING_VARIABLES
from exitcost.errors import ExitcostError
from exitcost.images.image import Image, Volume
from exitcost.images.unpacking import unpack
from exitcost.support.cache import cache_in_use, cache_path, cached_folder, lock_path
from exitcost.support.elf import shebang
from exitcost.support.files import discard, locked, sha256_of_input
from exitcost.support.masking import Mask
from exitcost.support.portable import portable
from exitcost.support.process import capture, last_text_line
from exitcost.support.roots import on_host
from exitcost.support.search import file_has_word
from exitcost.support.sizes import MIB
from exitcost.support.tree import copy_missing, walk
from exitcost.workloads.catalog import require_programs, search_path
from exitcost.workloads.commands import argv_of, fill, fill_script
from exitcost.workloads.model import Knob, Workload
from exitcost.workloads.piped import PIPED

LOOPBACK = "127.0.0.1"
# Settings of the user's locale and tools, which every run gets.
_USUAL = re.compile(
    r"HOME|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|PYTHONHOME"
    r"|JAVA_HOME|(OMP|OPENBLAS|MKL)_NUM_THREADS|OPENBLAS_CORETYPE|GOMAXPROCS|OPENSSL_ia32cap"
    r"|DOTNET_(GC\w+|CLI_TELEMETRY_OPTOUT)"
)
# Shells and libraries name these, and they differ between terminals, which would stop a resume.
_SESSION = re.compile(
    r"_|OLDPWD|SHLVL|SHELL|USER|LOGNAME|HOSTNAME|MAIL|DISPLAY|WINDOWID|STY|MFLAGS|LS_COLORS"
    r"|(SSH|TERM|TMUX|XDG_SESSION|DBUS|MAKE|SLURM|EXITCOST)\w*"
)
_PUBLIC = ("PWD", "TMPDATAPATH", *TUNING_VARIABLES)
_STDIN_IN_IMAGE = "/.exitcost-stdin"


@dataclass(frozen=True)
class StagedWorkload:
    """A workload that is ready to run, the same way in every mode."""

    workload: Workload
    directory: Path
    env: Mapping[str, str]
    inputs: Path | None = None
    """The untouched inputs of a scratch folder."""
    port: int | None = None
    passthrough: tuple[str, ...] = ()
    """Host variables that the program needs. Their values are never written down."""
    piped: Path | None = None
    """Our copy of what was piped in."""
    manifest_variables: Mapping[str, str] = field(default_factory=dict)
    """Those that the user's own manifest sets."""
    image: Image | None = None
    """With an image, `directory` and all other paths of the program are those within it."""

    def passing(self, names: Iterable[str]) -> "StagedWorkload":
        """Return a copy that also gets these variables of the host."""
        return replace(self, passthrough=tuple(sorted({*self.passthrough, *names})))

    @property
    def values(self) -> dict[str, Knob]:
        """The value of each `{name}` in the workload's commands."""
        return self.workload.knobs | ({"port": self.port} if self.port else {})

    @property
    def argv(self) -> list[str]:
        """The native command."""
        workload = self.workload
        arguments = argv_of(workload.command, self.values) if workload.command else []
        if not self.image:
            return arguments
        entrypoint = workload.entrypoint and [fill(w, self.values) for w in workload.entrypoint]
        return self.image.command(entrypoint, arguments)

    @property
    def command_line(self) -> str:
        """The command as results show it, with each knob still a `{name}`."""
        command = self.workload.command
        words = [command] if isinstance(command, str) else command
        if self.image:
            return shlex.join(self.image.command(self.workload.entrypoint, words))
        return command if isinstance(command, str) else shlex.join(command)

    @property
    def user(self) -> tuple[int, int]:
        """The program's uid and gid."""
        return (self.image.uid, self.image.gid) if self.image else (os.getuid(), os.getgid())

    @property
    def volumes(self) -> list[Volume]:
        """The workload's volumes, and one for the host's file that is an image's standard input."""
        workload = self.workload
        if not workload.stdin or workload.stdin == PIPED:
            return workload.volumes
        source = workload.directory / fill(workload.stdin, self.values)
        if not source.is_file():
            raise ExitcostError(f"The standard input {source} is not a file. Check the path.")
        return [*workload.volumes, Volume(source=source, target=_STDIN_IN_IMAGE)]

    @property
    def can_change_files(self) -> bool:
        """Whether it can write to files that last. Those of an image do not."""
        return not self.image or not all(volume.read_only for volume in self.workload.volumes)

    def seen_at(self, path: Path) -> list[Path]:
        """Return the paths by which the program can reach a real path of the host."""
        if not self.image:
            return [path]
        places = (volume.seen_at(path) for volume in self.workload.volumes)
        return [place.parent.resolve() / place.name for place in places if place]

    @property
    def environment(self) -> dict[str, str]:
        """The whole environment of a run."""
        return {**self.env, **{name: os.environ[name] for name in self.passthrough}}

    @property
    def helper_environment(self) -> dict[str, str]:
        """The environment of generators and first runs. An image gets nothing of the host's."""
        return dict(self.env) if self.image else {**os.environ, **self.env}

    @property
    def client_environment(self) -> dict[str, str]:
        """The environment of a server's client and check, which are programs of the host."""
        if not self.image:
            return self.helper_environment
        given = {name: self.env[name] for name in self.workload.env if not _USUAL.fullmatch(name)}
        return {**given, **os.environ}

    @property
    def client_directory(self) -> Path:
        """The folder of the host in which a server's client runs."""
        return self.workload.directory if self.image else self.directory

    @property
    def tmpfs(self) -> Path | None:
        """A folder that Gramine keeps in enclave memory."""
        return self.directory / "tmp" if self.workload.suite == "madagascar" else None

    @property
    def definition(self) -> dict[str, object]:
        """All that decides what the program does, apart from the files that it reads."""
        unimportant = {"description", "packages", "timeout", "directory", "manifest", "storage"}
        definition = self.workload.identity(exclude=unimportant) | {"environment": self.env}
        if self.image:
            definition["image"] = self.image.digest
        return definition

    @on_host()
    def client_key(self) -> str | None:
        """Return a hash that changes with the scripts and variables of the client and the check."""
        if not (server := self.workload.server):
            return None
        lines = [" ".join(argv_of(c, self.values)) for c in (server.client, server.check) if c]
        path = self.client_environment.get("PATH", os.defpath)
        files = _named_files(lines, path, None if self.inputs else self.client_directory)
        written = self.path(self.workload.metrics or "")
        return commands_key(lines, [file for file in files if str(file) != written], {})

    @property
    def stdin(self) -> str | None:
        """The file that is fed to the program."""
        if self.piped:
            return str(self.piped)
        if self.image and self.workload.stdin:
            return _STDIN_IN_IMAGE
        return self.workload.stdin and self.path(self.workload.stdin)

    def binary_sha256(self) -> str:
        """Hash the program itself, rather than a shell that only redirects it."""
        words = re.findall(r"[^\s'\"]+", " ".join(self.argv))
        named = self.which(words[3]) if words[1:3] == ["-c", "exec"] else None
        return sha256_of_input(named or self.entry()[0])

    @property
    def variables(self) -> dict[str, str]:
        """Every variable that the program gets from the user, in any mode."""
        manifest = {
            key.removeprefix(ENV): str(value)
            for key, value in self.workload.manifest.items()
            if key.startswith(ENV)
        }
        given = {**self.environment, **self.manifest_variables, **manifest}
        return {name: value for name, value in given.items() if name not in _PUBLIC}

    @cached_property
    def mask(self) -> Mask:
        """A mask that hides the values of the program's variables."""
        return Mask(self.variables)

    @property
    def helper_mask(self) -> Mask:
        """A mask that also hides the rest of the environment, which helpers and first runs get."""
        return Mask({name: os.environ[name] for name in other_variables()} | self.variables)

    def path(self, name: str) -> str:
        """Make a file name of the workload's an absolute path."""
        return os.path.normpath(self.directory / fill(name, self.values))

    def which(self, name: str) -> str | None:
        """Return the file that a command name stands for."""
        if "/" in name:
            return shutil.which(os.path.normpath(self.directory / name))
        folders = [str(self.directory / folder) for folder in self.env["PATH"].split(":")]
        return shutil.which(name, path=":".join(folders))

    def entry(self) -> tuple[str, list[str]]:
        """Return the ELF file that the kernel would start and its arguments, following `#!`."""
        argv = self.argv
        for _ in range(5):
            program = self.which(argv[0])
            if not program and self.image:
                raise ExitcostError(
                    f"The image has no program '{self.mask(argv[0])}' that can be run. What "
                    "follows `--` replaces the image's arguments, and --entrypoint its entry point."
                )
            if not program:
                raise ExitcostError(
                    f"'{argv[0]}' is not a program that can be run. Check its name and permissions."
                )
            if not (interpreter := shebang(program)):
                return os.path.realpath(program), argv
            argv = [*interpreter, argv[0] if "/" in argv[0] else program, *argv[1:]]
        raise ExitcostError(f"The #! lines of {self.argv[0]} go in a circle. Correct them.")

    def shell(self, command: str, role: str, namespaces: Sequence[int] = ()) -> None:
        """Run one of the workload's helper commands."""
        line = fill_script(command, self.values)
        done = capture(
            [portable("/bin/sh"), "-c", line],
            cwd=self.directory,
            env=self.helper_environment,
            timeout=max(self.workload.timeout, 300),
            namespaces=namespaces,
        )
        if done.code != 0:
            ending = (
                "did not end in time" if done.code is None else f"failed (exit code {done.code})"
            )
            quote = ("it printed", last_text_line(done.stderr) or last_text_line(done.stdout))
            streams = [
                ("standard output", done.stdout[-MIB:]),
                ("standard error", done.stderr[-MIB:]),
            ]
            raise ProgramError(
                f"The {role} command `{line}` {ending}",
                "Correct it and run again.",
                FailureLog.of([quote], streams, self.helper_mask),
            )


def other_variables() -> list[str]:
    """Return the names in the user's environment, except those that describe the terminal."""
    names = (name for name in os.environ if re.fullmatch(r"\w+", name, re.ASCII))
    return sorted(n for n in names if not (_SESSION.fullmatch(n) or n in _PUBLIC))


def _environment(workload: Workload, directory: Path, port: int | None) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if _USUAL.fullmatch(name)}
    env |= {"PATH": search_path(workload), "PWD": str(directory)}
    if workload.suite == "madagascar":
        # Headers then name their payloads relative to the folder, which every mode can follow.
        env |= {"DATAPATH": "./", "TMPDATAPATH": f"{directory}/tmp/"}
    values = workload.knobs | ({"port": port} if port else {})
    return dict(sorted((env | {name: fill(v, values) for name, v in workload.env.items()}).items()))


def _named_files(commands: Sequence[str], path: str, directory: Path | None) -> list[Path]:
    """Guess which programs and files some shell commands use, since these are not traced."""
    words = set(re.findall(r"(?<![^\s|;&(<=@'\"])(?<!> )[\w/.+-]+", " ".join(commands)))
    programs = (shutil.which(word, path=path) for word in words if "/" not in word)
    files = (directory / word if directory else word for word in words)
    found = (Path(name) for name in (*programs, *files) if name and os.path.isabs(name))
    return sorted(name for name in found if os.path.isfile(name))


def _generate(workload: Workload) -> Path:
    sources = [workload.directory / name for name in workload.files]
    for source in sources:
        if not source.is_file():
            raise ExitcostError(
                f"{workload.name} lists {source}, which is no file. Correct 'files'."
            )

    def make(folder: Path) -> None:
        staged = StagedWorkload(workload, folder, _environment(workload, folder, None))
        if staged.tmpfs:
            staged.tmpfs.mkdir()
        for source in sources:
            shutil.copy(source, folder)
        for command in workload.generate:
            staged.shell(command, "generate")

    commands = [fill(command, workload.knobs) for command in workload.generate]
    env = _environment(workload, Path(), None)
    files = _named_files(commands, env["PATH"], None)
    return cached_folder("inputs", commands_key(commands, [*sources, *files], env), make)


def _holds_a_variable(inputs: Path, workload: Workload) -> bool:
    """Tell whether the commands that made these inputs copied a variable's value into them."""
    if workload.is_built_in or not workload.generate:
        return False
    commands = " ".join(workload.generate)
    code = _named_files(workload.generate, search_path(workload), None)
    code += [workload.directory / name for name in workload.files]
    variables = {name: os.environ[name] for name in other_variables()} | workload.env
    values = [
        value
        for name, value in variables.items()
        if value and name not in ("PATH", *_PUBLIC) and not _USUAL.fullmatch(name)
        if name in commands or any(file_has_word(path, name) for path in code)
    ]
    return any(
        value in os.path.relpath(path, inputs)
        or (stat.S_ISREG(status.st_mode) and file_has_word(path, value, rb"(?!)"))
        for value in values
        for path, status in walk(inputs)
    )


def _free_port(key: str) -> int:
    """Choose the same port each time while it is free, as the port is signed into the enclave."""
    first = 20000 + int(key, 16) % 10000
    for port in range(first, first + 1000):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
            return port
    raise ExitcostError(f"No loopback port from {first} on is free. Stop some servers.")


def _in_image(workload: Workload, image: Image, port: int | None) -> StagedWorkload:
    if workload.workdir:
        image = replace(image, working_folder=Path(os.path.normpath(workload.workdir)))
    if workload.user:
        uid, _, gid = workload.user.partition(":")
        image = replace(image, uid=int(uid), gid=int(gid or 0))
    values = workload.knobs | ({"port": port} if port else {})
    env = {**image.env, "PWD": str(image.working_folder)}
    env |= {name: fill(value, values) for name, value in workload.env.items()}
    staged = StagedWorkload(
        workload, image.working_folder, dict(sorted(env.items())), port=port, image=image
    )
    if not staged.argv:
        raise ExitcostError(
            f"{image.reference} has no entry point and no command. Give one after `--`."
        )
    return staged


@contextmanager
def stage_workload(
    workload: Workload, waiting: Callable[[], None] = lambda: None
) -> Iterator[StagedWorkload]:
    """Yield the workload in its folder, which no other exitcost uses meanwhile."""
    require_programs(workload)
    if re.search("[\ud800-\udfff]", str(workload.directory)):
        raise ExitcostError("The name of this folder is not UTF-8, as a manifest needs. Rename it.")
    with cache_in_use():
        inputs = _generate(workload) if workload.runs_in_scratch else None
        key = folder_key(workload.name, inputs, workload.directory)
        directory = cache_path("inputs", f"run-{key}") if inputs else workload.directory
        with locked(lock_path(f"folder-{key}"), waiting=waiting), ExitStack() as afterwards:
            if inputs:
                # What a run leaves may hold the value of a variable, which the cache must not keep.
                afterwards.callback(discard, directory)
                if _holds_a_variable(inputs, workload):
                    afterwards.callback(discard, inputs)
                discard(directory)
                copy_missing(inputs, directory)
            port = (workload.server.port or _free_port(key)) if workload.server else None
            if workload.image:
                yield _in_image(workload, unpack(workload.image), port)
            else:
                env = _environment(workload, directory, port)
                yield StagedWorkload(workload, directory, env, inputs, port)
