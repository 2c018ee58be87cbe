"""Runs buildah and podman on a store of their own, so that the user's images stay as they are."""

import resource
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.support.process import capture
from exitcost.verification.folder_copy import CheckFailed

_IMAGE = "localhost/exitcost-verify"
_MOST_PROCESSES = 32768
"""podman lowers its own limit to the kernel's pid_max, which is at least this by default."""


def require_engine() -> None:
    """Refuse to start without the two programs, which need no daemon."""
    if missing := [name for name in ("buildah", "podman") if not shutil.which(name)]:
        raise ExitcostError(
            f"This folder builds a container image. To check it, install {' and '.join(missing)}."
        )


@dataclass(frozen=True)
class Engine:
    """Holds the two commands. Their options are those that also work within a container."""

    buildah: list[str]
    podman: list[str]

    @property
    def settings(self) -> dict[str, str]:
        """These settings have a folder's Makefile use this engine."""
        build = [*self.buildah, "build", "--isolation=chroot", "--pull-never"]
        run = [*self.podman, "run", "--pull=never", "--network=host", "--log-driver=none"]
        # Unless it is told the limits, podman asks for higher ones than it may be allowed.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        if not 0 <= processes <= _MOST_PROCESSES:
            processes = _MOST_PROCESSES
        run += [f"--ulimit=nofile={files}:{files}", f"--ulimit=nproc={processes}:{processes}"]
        return {"IMAGE": _IMAGE, "BUILD": shlex.join(build), "RUN": shlex.join(run)}

    def export(self, layout: Path) -> None:
        """Write the image that was built as an OCI layout."""
        done = capture([*self.buildah, "push", "--disable-compression", _IMAGE, f"oci:{layout}"])
        if done.code != 0:
            raise CheckFailed(f"buildah cannot export the image: {done.last_words}.")


@contextmanager
def own_engine(store: Path) -> Iterator[Engine]:
    """Yield an engine that keeps its images in `store`, and remove its containers afterwards."""
    # podman takes only a short path for its state.
    with tempfile.TemporaryDirectory(prefix="exitcost-", dir="/tmp") as state:
        storage = ["--storage-driver=vfs", f"--root={store}", f"--runroot={state}/run"]
        podman = ["podman", *storage, f"--tmpdir={state}/podman"]
        podman += ["--cgroup-manager=cgroupfs", "--events-backend=none"]
        if shutil.which("runc"):
            podman.append("--runtime=runc")
        try:
            yield Engine(["buildah", *storage], podman)
        finally:
            capture([*podman, "rm", "--all", "--force", "--time=0"])
