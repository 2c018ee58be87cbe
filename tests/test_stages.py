"""The native time of each program of a script."""

import subprocess
import sys
from pathlib import Path

from exitcost.profiling.stages import read_lifetimes, watch_command

SPIN = """
import threading, time
def spin():
    while time.thread_time() < 0.2: pass
threading.Thread(target=spin).start()
"""


def test_each_program_has_its_own_wall_and_cpu_time():
    script = 'sleep 0.1; sleep 0.1; yes | head -n1; "$0" -S -c "$1"; (env; kill -TERM $$)'
    argv = [*watch_command(Path("log")), "sh", "-c", script, sys.executable, SPIN]
    done = subprocess.run(argv, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    assert (done.returncode, done.stderr) == (143, "") and "LC_CTYPE" not in done.stdout
    stages = read_lifetimes(Path("log").read_text().splitlines())
    stages = {Path(command.split()[0]).name: stage for command, stage in stages.items()}
    python = stages.pop(Path(sys.executable).name)
    counts = {name: stage.processes for name, stage in stages.items()}
    assert counts == {"sleep": 2, "yes": 1, "head": 1, "env": 1, "sh": 2}
    assert stages["sleep"].wall_s > 0.2 > stages["sleep"].cpu_s
    assert python.processes == 1 and python.wall_s > python.cpu_s > 0.2 > stages["sh"].cpu_s
