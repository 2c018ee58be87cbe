"""The commands that time a workload: run, estimate, sweep and tune."""

import sys
import time
from dataclasses import replace

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments
from exitcost.core.terms import ExitCode

_MOST_RUNS, _MOST_TO_ESTIMATE, _MOST_TO_SWEEP = 10, 5, 7


def offer_gramine(arguments: Arguments) -> None:
    """Offer to install Gramine if it is missing and someone is at a terminal to answer."""
    from exitcost.cli.machine import install_gramine
    from exitcost.errors import ExitcostError
    from exitcost.host.gramine import find_gramine
    from exitcost.host.install import failed_before

    here = not (arguments.host or arguments.slurm or arguments.as_json)
    wanted = arguments.sgx != "estimate" and arguments.mode != "native"
    if not (here and wanted and sys.stdin.isatty() and sys.stderr.isatty()) or find_gramine():
        return
    if not failed_before() and click.confirm("Gramine is missing. Fetch its package?", err=True):
        try:
            with install_gramine.make_context("install-gramine", []) as context:
                install_gramine.invoke(context)
        except ExitcostError as error:
            click.echo(f"{error}\nGoing on without it.", err=True)


def _run(arguments: Arguments, most_runs: int) -> int:
    from exitcost.cli.arguments import options_from, parse_modes, request_from, run_jobs
    from exitcost.cli.console import Terminal
    from exitcost.cli.provisional import with_provisional_lines
    from exitcost.cli.results import judge_and_keep, parse_targets, show_run
    from exitcost.experiments.job import Job
    from exitcost.model.machine_profile import DEFAULT_PROFILE, load_machine_profiles
    from exitcost.running.launcher import variants_of
    from exitcost.verdicts.targets import exit_code

    targets = parse_targets(arguments.targets)
    with Terminal() as terminal:
        request = request_from(arguments, terminal)
        workload, settings = request.single()
        profiles = load_machine_profiles(arguments.profile or DEFAULT_PROFILE)
        variants = variants_of(parse_modes(arguments.mode), settings, profiles)
        options = options_from(replace(arguments, profile=None), workload.name, terminal)
        options = with_provisional_lines(replace(options, profile=profiles[0]), terminal)
        job = Job(
            workload=workload,
            variants=variants,
            runs=arguments.runs or most_runs,
            fewer_if_long=not arguments.runs,
            targets=[] if arguments.runs else targets,
            manifest=request.manifest,
        )
        rows = run_jobs([job], options, arguments)
    verdicts = judge_and_keep(terminal, targets, rows, options.out)
    show_run(terminal, rows, verdicts, arguments, options.out)
    return ExitCode.FAILS if any(row.is_failure for row in rows) else exit_code(verdicts)


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.require
@parameters.mode
@parameters.runs_up_to(_MOST_RUNS)
@parameters.machine
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def run(arguments: Arguments) -> int:
    """Time a program natively, under gramine-direct and in an enclave."""
    offer_gramine(arguments)
    return _run(arguments, _MOST_RUNS)


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.require
@parameters.runs_up_to(_MOST_TO_ESTIMATE)
@parameters.profile
@click.option("--out", type=parameters.PATH, metavar="DIR", help="The results folder.")
@parameters.verbose
@parameters.as_json
@parameters.gathered
def estimate(arguments: Arguments) -> int:
    """Predict the cost from a native trace, without Gramine."""
    from exitcost.errors import ExitcostError
    from exitcost.tracing.strace import strace_problem

    if problem := strace_problem():
        raise ExitcostError(f"An estimate needs a trace, but {problem}.")
    return _run(replace(arguments, mode="native,sgx", sgx="estimate"), _MOST_TO_ESTIMATE)


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.require
@parameters.mode
@parameters.runs_up_to(_MOST_TO_SWEEP)
@click.option("--dry-run", is_flag=True, help="Print the plan and its length, and run nothing.")
@parameters.machine
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def sweep(arguments: Arguments, dry_run: bool) -> int:
    """Time every combination of the values given.

    Each setting takes a list: --rpc-threads 0,4,8 --enclave-size 256M,1G, which is the default.
    """
    from exitcost.cli.arguments import options_from, parse_modes, request_from, run_jobs
    from exitcost.cli.console import Terminal
    from exitcost.cli.provisional import with_provisional_lines
    from exitcost.cli.results import judge_and_keep, parse_targets, show_plan, show_sweep
    from exitcost.experiments.sweep import axes_to_sweep, plan_grid
    from exitcost.verdicts.targets import exit_code

    targets = parse_targets(arguments.targets)
    with Terminal() as terminal:
        request = request_from(arguments, terminal, many=True)
        options = options_from(arguments, request.workload.name, terminal)
        axes = axes_to_sweep(request.workload, request.axes)
        jobs = plan_grid(
            request.workload,
            axes,
            parse_modes(arguments.mode),
            arguments.runs or _MOST_TO_SWEEP,
            request.manifest,
            fewer_if_long=not arguments.runs,
            targets=[] if arguments.runs else targets,
        )
        rows = (
            [] if dry_run else run_jobs(jobs, with_provisional_lines(options, terminal), arguments)
        )
    if dry_run:
        show_plan(terminal, jobs, options.profile, arguments.as_json)
        if targets:
            terminal.note("A dry run judges no target, so --require cannot pass.")
            return ExitCode.CANNOT_TELL
        return ExitCode.HOLDS
    verdicts = judge_and_keep(terminal, targets, rows, options.out)
    show_sweep(terminal, rows, verdicts, arguments, options.out)
    points = [row for row in rows if row.mode == rows[-1].mode]
    if all(row.is_failure for row in points) or any(row.output_matches is False for row in rows):
        return ExitCode.FAILS
    return exit_code(verdicts, any_row=True)


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.require
@click.option(
    "--budget",
    metavar="TIME",
    help="End within this time, such as 90s, 10m or 1h30m, with the best manifest proven by then.  "
    "[default: 5m, or 25 runs if they take longer]",
)
@parameters.runs(
    help_text="Rounds that confirm each change. Without --budget, this lifts the limit on the "
    "time.  [default: 3 to 7, as the budget allows]"
)
@click.option("--allow-insecure", is_flag=True, help="Also apply changes that weaken protection.")
@parameters.production
@parameters.machine
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def tune(arguments: Arguments) -> int:
    """Find faster settings, prove them in fresh runs, and write the manifest.

    Settings that you give are the baseline to start from.
    """
    began = time.monotonic()  # before the imports, which count against the budget

    from exitcost.cli.arguments import options_from, perform, request_from
    from exitcost.cli.console import Terminal
    from exitcost.cli.provisional import with_progress_lines
    from exitcost.cli.results import judge_and_keep, parse_targets
    from exitcost.cli.shipping import tuning_request
    from exitcost.cli.tuned import offering_to_resume, show_tuning
    from exitcost.support.time_spans import parse_time_span
    from exitcost.tuning.job import TuneJob, write_tuning
    from exitcost.verdicts.targets import exit_code

    targets = parse_targets(arguments.targets)
    budget_s = None if arguments.budget is None else parse_time_span(arguments.budget, "--budget")
    allow_insecure = arguments.allow_insecure
    terminal = Terminal()
    request = request_from(arguments, terminal)
    workload, settings, folder = tuning_request(request, arguments, allow_insecure, terminal)
    options = with_progress_lines(options_from(arguments, workload.name, terminal), terminal)
    job = TuneJob(
        workload=workload,
        settings=settings,
        runs=arguments.runs,
        budget_s=budget_s,
        spent_s=time.monotonic() - began,
        targets=[] if arguments.runs else targets,
        allow_insecure=allow_insecure,
        manifest=request.manifest,
        production=folder,
    )
    with offering_to_resume(terminal, arguments, options.out, folder), terminal:
        tuned = perform(job, options, arguments)
    written = write_tuning(tuned, options.out)
    verdicts = judge_and_keep(terminal, targets, [tuned.tuning.tuned], options.out)
    show_tuning(terminal, tuned, written, verdicts, arguments, options.out)
    return exit_code(verdicts)


COMMANDS = (run, estimate, sweep, tune)
