"""From command-line text to workloads, settings and options."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from exitcost.analysis.summaries import pick_rows
from exitcost.analysis.summary import Summary
from exitcost.api import new_results_folder
from exitcost.cli.console import Terminal
from exitcost.cli.parameters import Arguments
from exitcost.core import settings as keys
from exitcost.core.setting_values import RENAMED, checked_value, full_key
from exitcost.core.settings import Settings, Value
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError, suggestion
from exitcost.experiments.job import Job, ManifestFile, run_job
from exitcost.experiments.sweep import Axes, points, split_point
from exitcost.manifests.checks import check_size
from exitcost.model.machine_profile import DEFAULT_PROFILE, load_machine_profile
from exitcost.options import Options
from exitcost.remote.tasks import Answer, Measure, Task
from exitcost.results.store import Store
from exitcost.workloads.catalog import (
    command_workload,
    image_workload,
    load_workload,
    with_image_options,
)
from exitcost.workloads.model import Knob, Server, Workload
from exitcost.workloads.piped import PIPED, given_input, has_arrived

_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?([eE]-?\d{1,2})?", re.ASCII)


def split_list(text: str) -> list[str]:
    """Split a list of values as people type it: `a,b`, `a, b` or `a;b`."""
    return [part.strip() for part in re.split("[,;]", text) if part.strip()]


def pairs(texts: Sequence[str], option: str) -> dict[str, str]:
    """Parse the values of an option that takes NAME=VALUE."""
    for text in texts:
        if "=" not in text:
            raise ExitcostError(f"{option} {text} has no '='. Write it as {option} NAME=VALUE.")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def parse_modes(text: str) -> list[Mode]:
    """Parse --mode, and return the modes in their usual order."""
    words = [word.removeprefix("gramine-") for word in text.lower().replace(",", " ").split()]
    for word in words or [""]:
        if word not in set(Mode):
            hint = suggestion(word, Mode, f"Choose from {', '.join(Mode)}.")
            raise ExitcostError(f"There is no mode '{word}'. {hint}")
    return [mode for mode in Mode if mode in words]


def _cpus(text: str | None) -> frozenset[int] | None:
    if text is None:
        return None
    spans = [
        re.fullmatch(r"(\d{1,4})(?: *- *(\d{1,4}))?", part, re.ASCII) for part in split_list(text)
    ]
    cpus = frozenset(cpu for m in spans if m for cpu in range(int(m[1]), int(m[2] or m[1]) + 1))
    if not cpus or not all(spans):
        raise ExitcostError(f"--pin {text} is not a list of CPUs. Write it like 0-3,8.")
    return cpus


def options_from(arguments: Arguments, name: str, terminal: Terminal) -> Options:
    """Return how to measure. `name` names the results folder unless --out is given."""
    return Options(
        out=arguments.out or new_results_folder(name),
        profile=load_machine_profile(arguments.profile or DEFAULT_PROFILE),
        sgx=arguments.sgx,
        debug_gramine=arguments.debug_gramine,
        cpus=_cpus(arguments.pin),
        progress=terminal.progress,
        note=terminal.note,
        excerpt=terminal.excerpt,
    )


def _knob(text: str, workload: Workload, name: str) -> Knob:
    if isinstance(workload.knobs[name], str):
        return text
    if not _NUMBER.fullmatch(text := text.strip()):
        raise ExitcostError(f"'{text}' is no value for the knob {name}. Give a number.")
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _values(text: str, key: str, workload: Workload, many: bool) -> list[Value | Knob]:
    words = split_list(text) if many else [text]
    if many and key in (keys.RPC_THREADS, keys.ENCLAVE_SIZE):
        words = [word for part in words for word in re.split(r"\s+(?=\d)", part)]
    if not words:
        raise ExitcostError(f"{key} has no value. Give one or more, with commas between them.")
    if key in workload.knobs:
        return list(dict.fromkeys(_knob(word, workload, key) for word in words))
    values = (checked_value(key, word) for word in words)
    return list({repr(value): value for value in values}.values())


@dataclass(frozen=True)
class WorkloadRequest:
    """What to run, and the values given for each setting or knob."""

    workload: Workload
    manifest: ManifestFile | None
    axes: Axes

    def single(self) -> tuple[Workload, Settings]:
        """Return the workload with its knobs set, and the settings, when each has one value."""
        workload, settings = split_point(self.workload, next(points(self.axes)))
        check_size(settings.enclave_size)
        return workload, settings


def _workload(arguments: Arguments) -> tuple[Workload, ManifestFile | None]:
    app, command, path = arguments.app, arguments.command, arguments.manifest
    if path and (arguments.image or (app and load_workload(app).image)):
        raise ExitcostError(
            "--manifest names the host's files, so it cannot run an image. Leave it out, and give "
            "its settings with --set."
        )
    if app and command:
        raise ExitcostError(f"'{app}' is one thing too many. Give an app, or `-- COMMAND`.")
    if arguments.image is not None and not (app or path):
        return image_workload(arguments.image, command), None
    if not (app or command or path):
        raise ExitcostError(
            "There is nothing to run. Name an app from `exitcost list`, or give `-- COMMAND`."
        )
    defines = pairs(arguments.defines, "-D")
    file = (
        ManifestFile(path=path.resolve(), defines=defines, command=list(command)) if path else None
    )
    if app:
        return load_workload(app), file
    return file.load().workload() if file else command_workload(command), file


def _with_variables(workload: Workload, texts: Sequence[str]) -> Workload:
    """Apply --env. An error never shows the text, which may be a secret."""
    if not texts:
        return workload
    env = dict(workload.env)
    for text in texts:
        name, has_value, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name := name.strip(), re.ASCII):
            raise ExitcostError("An --env does not start with a name. Write it as NAME=VALUE.")
        if not has_value and name not in os.environ:
            raise ExitcostError("An --env names a variable that is not set. Add =VALUE to it.")
        env[name] = value if has_value else os.environ[name]
    try:
        Workload.model_validate(dict(workload) | {"env": env})
    except ValidationError:
        raise ExitcostError("The value of an --env is not UTF-8, as a manifest needs.") from None
    # A copy still knows which keys the user gave. --production asks that of `storage`.
    return workload.model_copy(update={"env": env})


def _with_client(workload: Workload, arguments: Arguments) -> Workload:
    given = {
        name: getattr(arguments, name)
        for name in ("client", "check", "port", "allow_errors", "warm_up")
    }
    given = {name: value for name, value in given.items() if value not in (None, False)}
    if not given:
        return workload
    known = workload.server.model_dump() if workload.server else {}
    if arguments.client:  # which need not report as the workload's own client does
        known.pop("report", None)
    try:
        return workload.model_copy(update={"server": Server.model_validate(known | given)})
    except ValidationError:
        raise ExitcostError("A server needs a load. Give its command with --client.") from None


def _with_named_knobs(workload: Workload, texts: Mapping[str, str]) -> Workload:
    """Make a knob of each `{name}` in the command that --set gives a value."""
    commands = str([workload.command, workload.server, workload.prepare])
    new = {
        name: 0 if all(map(_NUMBER.fullmatch, split_list(text))) else ""
        for name, text in texts.items()
        if f"{{{name}}}" in commands and name not in (*workload.knobs, "port")
    }
    return workload.model_copy(update={"knobs": workload.knobs | new})


def request_from(
    arguments: Arguments, terminal: Terminal, *, many: bool = False
) -> WorkloadRequest:
    """Return what the options ask to run. With `many`, each option takes a list of values."""
    workload, manifest = _workload(arguments)
    workload = with_image_options(
        workload,
        arguments.image,
        arguments.volumes,
        entrypoint=arguments.entrypoint,
        workdir=arguments.workdir,
        user=arguments.user,
    )
    workload = _with_variables(workload, arguments.variables)
    assignments = pairs(arguments.assignments, "--set")
    workload = _with_named_knobs(_with_client(workload, arguments), assignments)
    stdin = str(arguments.stdin.absolute()) if arguments.stdin else None
    takes_input = not (workload.stdin or workload.server or workload.is_built_in)
    if stdin == PIPED or (takes_input and not stdin):
        stdin = given_input()
    if stdin == PIPED and (arguments.host or arguments.slurm):
        if has_arrived(0) and os.read(0, 1):
            raise ExitcostError(
                "Piped input cannot go to another machine. Give a file there with --stdin."
            )
        stdin = None
    given = {"stdin": stdin, "prepare": arguments.prepare, "timeout": arguments.timeout}
    workload = workload.model_copy(update={key: value for key, value in given.items() if value})
    named = {
        keys.RPC_THREADS: arguments.rpc_threads,
        keys.ENCLAVE_SIZE: arguments.enclave_size,
        keys.STORAGE: arguments.storage,
    }
    texts = {key: text for key, text in named.items() if text is not None}
    for name, text in assignments.items():
        if name in RENAMED:
            terminal.note(f"{name} is now {RENAMED[name][0]}.")
        texts[name if name in workload.knobs else full_key(name, tuple(workload.knobs))] = text
    axes = {key: _values(text, key, workload, many) for key, text in texts.items()}
    encrypts = keys.Storage.ENCRYPTED in axes.get(keys.STORAGE, [workload.storage])
    if encrypts and workload.volumes and not (workload.workdir or arguments.production):
        terminal.note(
            "Encrypted storage covers only the image's working folder. If the data is in a volume "
            "elsewhere, name that with --workdir."
        )
    # A variable that is set and not swept belongs to the workload, and results hide its value.
    variables = {
        key: str(values[0])
        for key, values in axes.items()
        if key.startswith(keys.ENV) and len(values) == 1
    }
    workload = workload.model_copy(update={"manifest": workload.manifest | variables})
    return WorkloadRequest(workload, manifest, axes)


def _perform_all(
    tasks: Sequence[Task[Answer]], options: Options, arguments: Arguments
) -> list[Answer]:
    if arguments.host and arguments.slurm:
        raise ExitcostError(
            "--host and --slurm exclude each other. Log in to the cluster for --slurm."
        )
    if arguments.sbatch and not arguments.slurm:
        raise ExitcostError("--sbatch is for Slurm. Add --slurm, or leave it out.")
    if arguments.slurm:
        from exitcost.remote.slurm import perform_on_slurm

        return perform_on_slurm(tasks, options, pairs(arguments.sbatch, "--sbatch"))
    if host := arguments.host:
        from exitcost.remote.ssh import perform_over_ssh

        return [perform_over_ssh(task, options, host) for task in tasks]
    return [task.perform(options, options.out) for task in tasks]


def perform(task: Task[Answer], options: Options, arguments: Arguments) -> Answer:
    """Perform a task here, or wherever --host or --slurm says."""
    return _perform_all([task], options, arguments)[0]


def run_jobs(jobs: Sequence[Job], options: Options, arguments: Arguments) -> list[Summary]:
    """Run the jobs here, or wherever --host or --slurm says, and return their rows."""
    if not (arguments.host or arguments.slurm or arguments.sbatch):
        return [row for job in jobs for row in run_job(job, options)]
    if arguments.slurm:
        from exitcost.remote.slurm import split

        jobs = [part for job in jobs for part in split(job)]
    answers = _perform_all([Measure(**dict(job)) for job in jobs], options, arguments)
    return pick_rows(Store(options.out).records(), [key for keys in answers for key in keys])
