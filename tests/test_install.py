"""Installing exitcost. test_gramine_package.py covers installing Gramine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import exitcost as api
from helpers import ROOT, exitcost


def sh(command, **options):
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_wheel_holds_all_that_a_run_needs(tmp_path):
    sh(
        f"'{sys.executable}' -m build --no-isolation --wheel --outdir . '{ROOT}' && "
        f"'{sys.executable}' -m zipfile -e *.whl site"
    )
    # Without `site`, the checkout is not on the path; only the wheel and its dependencies are.
    env = os.environ | {"PYTHONPATH": f"{tmp_path}/site:{Path(click.__file__).parents[1]}"}
    command = f"'{sys.executable}' -S -m exitcost"
    rows = json.loads(sh(f"{command} run probe --set n=50 --runs 1 --json --out o", env=env))[
        "results"
    ]
    assert rows[2]["status"] == "ok"
    assert "built; it gives no security" in sh(f"{command} doctor --verbose", env=env)
    assert "sfslice" in sh(f"{command} list", env=env) and "report.html" in sh(
        f"{command} report o", env=env
    )
    assert Path("site/exitcost/data/harness/c/enclave/stdio/bigbuffers.c").exists()
    assert Path("site/exitcost/data/harness/packages.sh").exists()


def test_help_imports_nothing_heavy():
    script = (
        "import sys, exitcost.cli; print(*{'numpy', 'pydantic', 'rich', 'jinja2'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
    assert api.__version__ in exitcost("--version").stdout


def test_completion_offers_apps():
    assert "_EXITCOST_COMPLETE" in exitcost("completion", "bash").stdout
    env = {
        "_EXITCOST_COMPLETE": "bash_complete",
        "COMP_WORDS": "exitcost run sfsl",
        "COMP_CWORD": "2",
    }
    assert exitcost(env=env).stdout.split() == ["plain,sfslice"]


@pytest.mark.needs("script")
def test_colour_only_on_a_terminal_and_not_with_no_color():
    command = f"'{sys.executable}' -m exitcost run --mode native --runs 1 -- false"
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    on_terminal = f'script -qec "{command}" /dev/null < /dev/null'
    assert "\x1b[33m" in sh(on_terminal, env=env)
    assert "\x1b[33m" not in sh(on_terminal, env=env | {"NO_COLOR": "1"})
    assert "\x1b" not in sh(f"{command} 2>&1", env=env)


def test_makefile_passes_its_variables_on():
    line = sh(
        f"make -n -C '{ROOT}' run APP=redis SGX=1 RPC_THREADS=8 ENCLAVE_SIZE=1G RUNS=3"
    ).splitlines()[-2]
    assert all(
        part in line
        for part in (
            "run 'redis'",
            "native,direct,sgx",
            "--rpc-threads '8'",
            "--enclave-size '1G'",
            "--runs '3'",
        )
    )
    assert "--mode native,direct " in sh(f"make -n -C '{ROOT}' run APP=redis")
