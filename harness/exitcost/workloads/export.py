"""Writing a workload file for the user to edit."""

from collections.abc import Callable, Sequence

import tomli_w

from exitcost.workloads.model import Workload


def workload_text(
    workload: Workload, directory: str, outputs: Sequence[str], public_name: Callable[[str], str]
) -> str:
    """Return a workload file that has what we observed, and the other keys as comments."""

    def line(key: str, value: object, example: str = "") -> str:
        return tomli_w.dumps({key: value}).strip() if value else f"# {key} = {example}"

    if any(public_name(name) != name for name in outputs):
        outputs = []  # a name may hold a secret, and without the key all files are compared
    table = workload.server and workload.server.model_dump(exclude_defaults=True)
    server = "\n" + tomli_w.dumps({"server": table}) if table else ""
    container = tomli_w.dumps(workload.image_keys)
    variables = "".join(f'\n# {name} = "give its value here"' for name in workload.env)
    knobs = tomli_w.dumps(workload.knobs).strip() or "# n = 1000"
    return f"""\
# Run this with `exitcost run FILE`.
{line("name", workload.name)}
{container}
# A list is the arguments themselves; a string is run by the shell. {{n}} stands for the knob n.
{line("command", workload.command, "[]")}
{line("exit_code", workload.exit_code, "0")}

# Where it runs, relative to this file.
{line("directory", directory)}
{line("stdin", workload.stdin, '"input.txt"')}

# Runs before every run, untimed.
{line("prepare", workload.prepare, '"cp start.db work.db"')}

# Compared with the native run, as standard output is. Without this key, all that it writes is.
{line("outputs", list(outputs), '["result.txt"]')}

# How the enclave gets its data: "trusted", "encrypted", or "allowed", which leaves it unprotected.
{line("storage", workload.storage.value)}

# Commands that make the inputs, once, in a scratch folder where the workload then runs.
# generate = ["seq {{n}} > input.txt"]

[knobs]
{knobs}

[env]
# OMP_NUM_THREADS = "1"{variables}

[manifest]
# sgx.enclave_size = "1G"
{server}"""
