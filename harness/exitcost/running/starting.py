"""Giving every run the same starting state, and keeping it from the user's files."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from exitcost.errors import ExitcostError
from exitcost.isolation import Changes, PrivateView, isolation_problem
from exitcost.running import scratch
from exitcost.running.redactor import Redactor
from exitcost.running.results_folder import paths_to_hide, recover, set_aside
from exitcost.support.cache import cache_path
from exitcost.support.files import digest, discard, is_within, stamp
from exitcost.support.roots import image_namespaces, image_root, on_host
from exitcost.support.time_limit import no_time_limit
from exitcost.support.tree import Entry, RealPaths, describe, status_of
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.model import Workload
from exitcost.workloads.staging import StagedWorkload

_GRAMINE_UMASK = 0o022
"""Gramine starts every program with this one, whatever the user's is."""


@contextmanager
def work_folder() -> Iterator[tuple[Path, str | None]]:
    """Yield a folder for the runs of one job, and any reason why it can hold no private view."""
    places = [cache_path("runs", ""), *map(Path, (tempfile.gettempdir(), "/var/tmp", "/dev/shm"))]
    # The emulator may be preloaded from here, and LD_PRELOAD has no quoting.
    places = [path for path in places if not re.search(r"[\s:]", str(path))]
    place = next((path for path in places if not isolation_problem(path)), places[0])
    folder = Path(tempfile.mkdtemp(prefix="exitcost-", dir=place))
    try:
        yield folder, isolation_problem(place)
    finally:
        discard(folder)


@contextmanager
def _gramine_umask(*, private: bool) -> Iterator[None]:
    """Give native runs Gramine's umask, or the modes of their files would differ for that alone.

    Runs that are not `private` can reach real files, so they also keep what the user's forbids.
    """
    users = os.umask(0o077)
    os.umask(_GRAMINE_UMASK if private else _GRAMINE_UMASK | users)
    try:
        yield
    finally:
        os.umask(users)


@dataclass
class RunLocation:
    """Where one run takes place: in a private view, or among the real files if there is none."""

    staged: StagedWorkload
    view: PrivateView | None
    client_namespaces: tuple[int, ...] | None = None
    """The client of an image's server is a program of the host, so it cannot share the view."""
    _prepared: dict[str, tuple[Entry, object]] = field(default_factory=dict)
    """The entry of each name that `prepare` changed, with its size and time if it was written."""

    @property
    def namespaces(self) -> tuple[int, ...]:
        return self.view.namespaces if self.view else image_namespaces()

    def locate(self, path: str) -> str:
        """Return where we can read the file that the run knows as `path`."""
        return self.view.locate(path) if self.view else path

    def prepare(self) -> None:
        """Run the workload's `prepare`, whose files are no output."""
        if command := self.staged.workload.prepare:
            self.staged.shell(command, "prepare", self.namespaces)
            made = self.changes()
            self._prepared = {
                path: (entry, _version(made, path)) for path, entry in made.entries.items()
            }

    def changes(self) -> Changes:
        """Find what the run has changed since `prepare`."""
        found = self.view.changes() if self.view else Changes({}, {}, needs_real_run=False)
        written, entries = dict(found.written), dict(found.entries)
        if self.staged.inputs:
            in_scratch = scratch.changes(self.staged.directory, self.staged.inputs)
            written |= in_scratch.written
            entries |= in_scratch.entries
        now = Changes(written, entries, found.needs_real_run)
        for path, (entry, version) in self._prepared.items():
            if path not in entries:  # the run undid what `prepare` did
                entries[path] = describe(path, status_of(path))
            elif _version(now, path) == version and entries[path].kind == entry.kind:
                written.pop(path, None)
                if entries[path].mode != entry.mode:
                    entries[path] = replace(entries[path], earlier_mode=entry.mode)
                elif entries[path].target == entry.target:
                    del entries[path]
        return now


def _version(changes: Changes, path: str) -> object:
    """Return the size and time of a file that was written, or None for any other."""
    found = stamp(changes.written[path]) if path in changes.written else None
    return found and found[:2]


def _beside_volumes(workload: Workload) -> Path | None:
    """Return the parent of the workload's folder, unless the program sees it through a volume."""
    parent = workload.directory.parent
    return None if any(volume.seen_at(parent) for volume in workload.volumes) else parent


class StartingState:
    """Runs get private views of the user's files, which only `real_location` can change.

    They see neither the results in `out` nor earlier ones, unless the workload or the text of the
    user's manifest names those. `problem` says why there can be no views.
    """

    def __init__(
        self,
        staged: StagedWorkload,
        folder: Path,
        out: Path,
        problem: str | None,
        manifest_text: str = "",
    ) -> None:
        self._staged, self.folder, self.problem = staged, folder, problem
        # A scratch folder is in a part of the cache that gets trimmed, so nothing waits beside it.
        self._beside = None if staged.inputs else staged.directory.parent
        if staged.image:
            self._beside = _beside_volumes(staged.workload)
        recover(out, self._beside)
        described = f"{staged.definition} {staged.workload.manifest} {staged.argv} {manifest_text}"
        results = paths_to_hide(out, staged.client_directory, described)
        self._results = [(path, seen) for path in results for seen in staged.seen_at(path)]
        """Each path of our results on the host, with the path by which the program sees it."""
        self.hidden = [seen for _, seen in self._results]
        self._footprint, self._repeats_prepare = Footprint(), True
        self._sign = f"working-in-{digest(staged.directory)}"
        (folder / f"{self._sign}.{os.getpid()}").touch()
        if staged.workload.prepare and not (problem or staged.inputs):
            # For real, as the manifest must hash what it makes. Later runs start from there.
            with no_time_limit():
                RunLocation(staged, None).prepare()
            self._repeats_prepare = False
            with suppress(ExitcostError), self.location(Path(tempfile.mkdtemp(dir=folder))) as run:
                run.prepare()  # it fails if all that it does is to undo a run
                self._repeats_prepare = True

    def expect(self, footprint: Footprint, redactor: Redactor) -> None:
        """Get later views ready for these files. Without views, refuse to write the user's."""
        self._footprint, staged = footprint, self._staged
        touched = {
            *footprint.removed,
            *filter(os.path.lexists, footprint.written | footprint.folders_made),
        }
        theirs = sorted(
            path
            for path in touched
            if "/__pycache__" not in path
            and not (staged.inputs and is_within(path, staged.directory))
        )
        if self.problem and (theirs or not (footprint.traced or staged.inputs)):
            what = "may change your files"
            if theirs:
                what = f"changes {redactor.path(theirs[0])}"
            raise ExitcostError(
                f"{staged.workload.name} ran once, and as it {what} it is not run again. "
                f"{self.problem}\nOr list its inputs under `files` in a workload file "
                "(`exitcost init`), so that it runs on copies."
            )

    def temporary_homes(self) -> set[str]:
        """Folders that the program makes elsewhere for its temporary files, as Java does in /tmp.

        They are no result, and a manifest may rightly keep them in tmpfs.
        """
        footprint = self._footprint
        made = footprint.folders_made & footprint.temporary_folders
        if self._staged.directory == Path("/"):  # as in many images; /tmp is still elsewhere
            return {os.path.realpath(f) for f in made if is_within(f, "/tmp")}
        return {os.path.realpath(f) for f in made if not is_within(f, self._staged.directory)}

    def _reset(self) -> None:
        if self._staged.inputs:
            scratch.reset(self._staged.directory, self._staged.inputs)

    def _has_company(self) -> bool:
        """Whether another exitcost works in the same folder, and so may need the results."""
        signs = self.folder.parent.glob(f"exitcost-*/{self._sign}.*")
        return any(
            sign.parent != self.folder and psutil.pid_exists(int(sign.suffix[1:])) for sign in signs
        )

    @contextmanager
    def without_results(self) -> Iterator[list[Path]]:
        """Set our results aside if the real run may come across them. Yield any that stay."""
        footprint = self._footprint
        lists = footprint.whole.calls["getdents64"] or not footprint.traced
        places = set(map(RealPaths(), footprint.listed | footprint.folders_made))
        in_sight = {
            path: seen
            for path, seen in self._results
            if (lists and is_within(str(seen), self._staged.directory))
            or places & {str(seen), str(seen.parent)}
        }
        beside = None if str(self._beside) in places else self._beside
        with on_host(), set_aside([] if self._has_company() else list(in_sight), beside) as stay:
            yield stay

    def real_location(self) -> RunLocation:
        """Return the real files, for the one real run and for all runs where views are lacking."""
        self._reset()
        location = RunLocation(self._staged, None, client_namespaces=())
        if self.problem or self._staged.inputs:
            location.prepare()
        return location

    def _without_view(self) -> AbstractContextManager[None]:
        if self._staged.inputs:
            return _gramine_umask(private=False)
        # Until a trace shows otherwise, the run may be writing the user's files.
        return nullcontext() if self._footprint.traced else no_time_limit()

    @contextmanager
    def _client_view(self, folder: Path) -> Iterator[tuple[int, ...] | None]:
        """Yield the namespaces of a view of the host, if the server's view is one of an image."""
        staged = self._staged
        if not (staged.image and staged.workload.server):
            yield None
            return
        (store := folder / "client-view").mkdir()
        with ExitStack() as opened:
            with on_host():
                folders = [str(staged.client_directory)]
                view = opened.enter_context(
                    PrivateView(store, shared=[self.folder], folders=folders)
                )
            yield view.namespaces

    @contextmanager
    def location(self, folder: Path, shared: Sequence[Path] = ()) -> Iterator[RunLocation]:
        """Yield a run's private view. Its writes go to `folder`, except in the `shared` folders."""
        if self.problem:
            with self._without_view():
                yield self.real_location()
            return
        self._reset()
        staged, footprint = self._staged, self._footprint
        (store := folder / "view").mkdir()
        shared = [self.folder, *shared]
        if staged.inputs:
            shared.append(staged.directory)
        view = PrivateView(
            store,
            shared=shared,
            warm=footprint.written,
            folders=[str(staged.directory), *map(os.path.dirname, footprint.written)],
            hidden=self.hidden,
            read=footprint.read | footprint.programs | footprint.inspected,
            root=image_root(),
        )
        with view, self._client_view(folder) as for_client, _gramine_umask(private=True):
            location = RunLocation(staged, view, for_client)
            if self._repeats_prepare:
                location.prepare()
            yield location
