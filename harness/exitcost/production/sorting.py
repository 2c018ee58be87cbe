"""This module tells a program's code from its inputs, its results and its temporary files."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from exitcost.core.settings import Settings, Storage
from exitcost.manifests.files import FilePlan
from exitcost.production.layout import Needs
from exitcost.production.packages import package_home
from exitcost.production.privacy import Privacy
from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload

_SYSTEM = ("/usr", "/etc", "/lib", "/lib64")


@dataclass(frozen=True)
class SortedFiles:
    """`readable` is the data among the `trusted` files, which are otherwise code.

    `private` are the files that would be trusted, were it not for their permissions.
    """

    needs: Needs
    trusted: frozenset[str]
    readable: frozenset[str]
    private: frozenset[str]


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
    work = str(staged.directory)

    def outside(path: str) -> bool:
        return not is_within(path, work)

    def installed(path: str) -> bool:
        below = any(is_within(path, folder) for folder in (*privacy.prefixes, *_SYSTEM))
        return (below and outside(path)) or package_home(path, work) is not None

    written = {path for path in footprint.written if not any(is_within(path, f) for f in tmpfs)}
    gone = {
        p for p in written - footprint.changed if outside(p) and os.path.realpath(p) not in results
    }
    data = {path for path in (*plan.trusted_data, *plan.encrypted) if not installed(path)} - written
    secret = data if settings.storage == Storage.ENCRYPTED else data & set(plan.encrypted)
    checked = {path for path in data - secret if not outside(path)}
    trusted = (listed | footprint.read & set(plan.encrypted)) - written - secret - checked
    private = set(filter(privacy.is_private, trusted | checked))
    trusted, checked = trusted - private, checked - private
    seen = {path for path in footprint.inspected if outside(path) or installed(path)}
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
    named = {path for path in plan.trusted_data if not installed(path) or path in staged.argv}
    private = {path for path in private if "/__pycache__/" not in path}  # Python needs none
    return SortedFiles(needs, frozenset(trusted), frozenset(named & trusted), frozenset(private))
