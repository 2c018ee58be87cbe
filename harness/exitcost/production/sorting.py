"""This module tells a program's code from its inputs, its results and its temporary files."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from exitcost.core.settings import Settings, Storage
from exitcost.manifests.checks import file_path
from exitcost.manifests.files import FilePlan
from exitcost.production.layout import Needs
from exitcost.production.packages import package_home
from exitcost.production.privacy import Privacy
from exitcost.production.runtimes import runtimes_of, was_run
from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload

_SYSTEM = ("/usr", "/etc", "/lib", "/lib64", "/bin", "/sbin")


@dataclass(frozen=True)
class SortedFiles:
    """Holds the files by their protection.

    Among the `trusted` files, `readable` is data and `own` is code that no installer put there.
    `private` files are encrypted one by one, mostly because of their permissions.
    """

    needs: Needs
    trusted: frozenset[str]
    own: frozenset[str]
    readable: frozenset[str]
    private: frozenset[str]


def _is_cache(path: str) -> bool:
    return "/__pycache__/" in path


def sort_files(
    staged: StagedWorkload,
    footprint: Footprint,
    plan: FilePlan,
    settings: Settings,
    listed: set[str],
    tmpfs: set[str],
    privacy: Privacy,
    results: Collection[str],
) -> SortedFiles:
    """Sort the files by the derived manifest's `plan`, `listed` trusted files and `tmpfs`."""
    work = privacy.work

    def outside(path: str) -> bool:
        return not is_within(path, work)

    def installed(path: str) -> bool:
        below = any(is_within(path, folder) for folder in (*privacy.prefixes, *_SYSTEM))
        return (below and outside(path)) or package_home(path, work) is not None

    written = {path for path in footprint.written if not any(is_within(path, f) for f in tmpfs)}
    gone = {
        p for p in written - footprint.changed if outside(p) and os.path.realpath(p) not in results
    }
    # Python does without its .pyc files, which come and go, and would change the measurement.
    listed = {path for path in listed | footprint.read & set(plan.encrypted) if not _is_cache(path)}
    chosen = set(map(file_path, settings.entries("sgx.trusted_files")))
    own = {
        path for path in listed | set(plan.encrypted) if not (installed(path) or _is_cache(path))
    }
    runtimes = runtimes_of(footprint)
    known_data = {*plan.trusted_data, *plan.encrypted}
    data = {
        path
        for path in own - written - chosen
        if path in footprint.opened_by or path in known_data
        if not (path in footprint.read and was_run(path, footprint, runtimes))
    }
    # The root folder cannot be an encrypted mount, so a file in it is a mount of its own. An empty
    # one, such as /.dockerenv, has nothing to hide.
    in_root = {path for path in data if os.path.dirname(path) == "/" and outside(path)}
    data -= in_root
    secret = data if settings.storage == Storage.ENCRYPTED else data & set(plan.encrypted)
    checked = {path for path in data - secret if not outside(path)}
    trusted = listed - written - secret - checked
    private = set(filter(privacy.is_private, trusted | checked))
    if settings.storage == Storage.ENCRYPTED:
        private |= set(filter(os.path.getsize, in_root))
        # What a volume brings is the user's data, even if it lies among the system's files.
        volumes = [volume.target for volume in staged.workload.volumes]
        private |= {
            path
            for path in (trusted & footprint.read) - chosen - footprint.programs
            if any(is_within(os.path.realpath(path), volume) for volume in volumes)
            if not (package_home(path, work) or was_run(path, footprint, runtimes))
        }
    trusted, checked = trusted - private, checked - private
    seen = {path for path in footprint.inspected if outside(path) or installed(path)}
    seen = {path for path in seen if not _is_cache(path)}
    needs = Needs(
        work=work,
        code=frozenset(path.rstrip("/") for path in trusted | (seen - written - secret - private)),
        checked=frozenset(checked),
        secret=frozenset(secret | (written - gone)),
        passing=frozenset({*footprint.temporary_folders, *map(os.path.dirname, gone)}),
        spare=frozenset({"/tmp", staged.path(staged.env.get("TMPDIR") or "/tmp")}),
        tmpfs=frozenset(tmpfs),
        listed=frozenset(filter(os.path.isdir, footprint.listed - footprint.folders_made)),
        made=frozenset(footprint.folders_made),
        forks=bool(footprint.forks),
    )
    named = data | in_root | (set(plan.trusted_data) & set(staged.argv))
    return SortedFiles(
        needs,
        trusted=frozenset(trusted),
        own=frozenset((trusted & own) - data),
        readable=frozenset(named & trusted),
        private=frozenset(private),
    )
