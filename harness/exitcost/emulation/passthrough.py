"""Runs any command on the emulator, and passes its streams and signals straight through."""

import ctypes
import os
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from exitcost.emulation.counts import read_counters
from exitcost.emulation.emulator import emulated_environment
from exitcost.errors import ExitcostError
from exitcost.model.machine_profile import MachineProfile

_FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_PR_SET_PDEATHSIG = 1


def _in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def emulate(
    argv: Sequence[str], profile: MachineProfile, *, always_trap: bool = False
) -> tuple[int, Counter[str]]:
    """Run `argv` on our own streams. Return its status as `Popen` does, and the raw counters."""
    prctl = ctypes.CDLL(None).prctl
    with tempfile.TemporaryDirectory(prefix="exitcost-") as folder:
        env = emulated_environment(
            os.environ, profile, Path(folder), always_trap=always_trap, test_verifier=True
        )
        try:
            child = subprocess.Popen(
                argv,
                env=env,
                close_fds=False,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        except OSError as error:
            raise ExitcostError(
                f"Cannot run {argv[0]}: {error.strerror}. `exitcost doctor` shows what is missing."
            ) from None

        def forward(number: int, _frame: FrameType | None) -> None:
            # A terminal sends these two to the child as well.
            if number not in (signal.SIGINT, signal.SIGQUIT) or not _in_foreground():
                child.send_signal(number)

        previous = {number: signal.signal(number, forward) for number in _FORWARDED}
        try:
            return child.wait(), read_counters(Path(folder))
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
