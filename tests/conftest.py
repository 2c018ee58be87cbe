import compileall
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import exitcost
from exitcost.host.gramine import find_gramine, unpacked_folder
from exitcost.host.machine import madagascar_bin
from exitcost.isolation.view import isolation_problem
from helpers import FORK_SERVER

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.register_profile("fuzz", deadline=None, max_examples=4000, database=None)
settings.load_profile("seeded")


def pytest_sessionstart():
    """Compile the package once. With PYTHONDONTWRITEBYTECODE, every command would do it again."""
    compileall.compile_dir(Path(exitcost.__file__).parent, quiet=2)


def pytest_sessionfinish():
    FORK_SERVER.stop()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip every test that starts a process")


def skip_if_a_process_starts(event, _arguments):
    if event in ("subprocess.Popen", "os.fork") and "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip("--quick leaves out the tests that start a process")


def pytest_configure(config):
    if config.getoption("quick"):
        sys.addaudithook(skip_if_a_process_starts)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item, call):
    """A library may fail while it cleans up after the skip of --quick. That is still a skip."""
    error = call.excinfo.value if call.excinfo and item.config.getoption("quick") else None
    while error is not None and not isinstance(error, pytest.skip.Exception):
        error = error.__context__
    if error is not None:
        call.excinfo = pytest.ExceptionInfo.from_exception(error)


def pytest_runtest_setup(item):
    if item.config.getoption("quick") and item.get_closest_marker("gramine"):
        pytest.skip("--quick leaves out the tests that need Gramine")
    if item.get_closest_marker("gramine") and not find_gramine():
        pytest.skip("Gramine is not installed")
    if item.get_closest_marker("debug_gramine") and "EXITCOST_TEST_DEBUG_GRAMINE" not in os.environ:
        pytest.skip("EXITCOST_TEST_DEBUG_GRAMINE does not name a debug build of Gramine")
    if item.get_closest_marker("madagascar") and not madagascar_bin():
        pytest.skip("Madagascar is not installed")
    if item.get_closest_marker("views") and (problem := isolation_problem()):
        pytest.skip(problem)
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
                pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for all tests, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXITCOST_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        patch.delenv("EXITCOST_DEBUG_GRAMINE", raising=False)
        # No test fetches Gramine. One that the user has unpacked is found by PATH alone.
        patch.setenv("EXITCOST_GRAMINE_REPOSITORY", f"file://{folder}/no-repository")
        patch.setenv("PATH", f"{os.environ['PATH']}:{unpacked_folder()}/bin")
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def wide_terminal():
    """Keep sentences on one line, so that tests can search the output for them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "4321")
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def path_without(tmp_path_factory):
    """Makes a PATH like ours, less the programs whose names start with the words given."""

    def make(*prefixes):
        folder = tmp_path_factory.mktemp("bin")
        programs = (
            p for d in os.environ["PATH"].split(":") if os.path.isdir(d) for p in Path(d).iterdir()
        )
        for program in programs:
            if not program.name.startswith(prefixes) and not os.path.lexists(folder / program.name):
                (folder / program.name).symlink_to(program)
        return {"PATH": str(folder), "RSFROOT": ""}

    return make


@pytest.fixture(scope="session")
def no_gramine(path_without):
    """The environment of a machine with neither Gramine nor Madagascar."""
    return path_without("gramine-", "sf")
