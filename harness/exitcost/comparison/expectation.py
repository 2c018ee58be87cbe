"""All that the native runs produced, as the standard for any other run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from pathlib import Path

from exitcost.comparison.content import Content, Difference
from exitcost.comparison.entries import NativeEntry, unexpected
from exitcost.comparison.fields import Shape, fits, shape, tokens
from exitcost.comparison.names import pair_names
from exitcost.comparison.rsf import summarise_rsf
from exitcost.core.failure_log import Quote
from exitcost.support.files import sha256_of
from exitcost.support.text import printable
from exitcost.support.tree import FILE, Entry

STDOUT, STDERR = "standard output", "standard error"
FORMATS = {".rsf": summarise_rsf}
"""The file formats that have a comparison of their own, by suffix. Each function returns the
aspects to compare and the other files that they cover, or raises ValueError for a broken file.
"""


@dataclass(frozen=True)
class Output:
    """What one run wrote: its streams, and where to read each file, by the name to show."""

    stdout: Path
    stderr: Path
    files: Mapping[str, Path]
    locate: Callable[[str], str] = str
    """Finds a file that another file names, as an RSF header names its payload."""
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """What is left under each name that the run made, wrote, removed or gave another mode."""
    forced_mode: int = 0
    """The bits of a mode that its storage sets whatever the program asks for."""


@dataclass(frozen=True)
class OutputCheck:
    """The first difference, if any. `compared` is false if nothing was steady to compare.

    `difference` is fit to share. `quotes` are the file's true name and the lines, and are not.
    """

    difference: str | None
    part: str | None
    only_order: bool
    compared: bool
    quotes: Sequence[Quote] = ()


class _Files:
    """The files of one run. A file in a known format is summarised together with its payload."""

    def __init__(self, output: Output) -> None:
        self.summaries: dict[str, Mapping[str, str]] = {}
        self.broken: dict[str, str] = {}
        covered: set[str] = set()
        for name, path in sorted(output.files.items()):
            if summarise := FORMATS.get(Path(name).suffix):
                try:
                    self.summaries[name], others = summarise(path, output.locate)
                    covered.update(map(os.path.realpath, others))
                except ValueError as error:
                    self.broken[name] = f"is broken: {error}"
        self.paths = {
            name: path
            for name, path in sorted(output.files.items())
            if os.path.realpath(path) not in covered
        }
        payloads = output.files.keys() - self.paths.keys()
        entries = dict.fromkeys(self.paths, Entry(FILE)) | dict(output.entries)
        self.entries = {name: entries[name] for name in sorted(entries.keys() - payloads)}
        self.fingerprints = {name: partial(self._fingerprint, name) for name in self.entries}
        self.forced_mode = output.forced_mode

    def _fingerprint(self, name: str) -> str:
        return sha256_of(self.paths[name]) if name in self.paths else self.entries[name].kind


class _File:
    """One name that the first native run changed, and what the other native runs did with it."""

    def __init__(self, name: str, files: _Files) -> None:
        self.names, self.optional = {os.fsencode(name)}, False
        self.entry, self.written = NativeEntry(files.entries[name]), name in files.paths
        path = files.paths.get(name, Path(os.devnull))
        self._content, self._empty = Content(path), not path.stat().st_size
        self._summary = files.summaries.get(name)
        self._excused: set[str] = set()

    def _changed(self, name: str, files: _Files) -> list[tuple[str, str | None, str | None]]:
        ours, theirs = self._summary or {}, files.summaries.get(name, {})
        keys = sorted((ours.keys() | theirs.keys()) - self._excused)
        return [(k, ours.get(k), theirs.get(k)) for k in keys if ours.get(k) != theirs.get(k)]

    def learn(self, name: str, files: _Files) -> None:
        self.names.add(os.fsencode(name))
        self.entry.learn(files.entries[name])
        if not (self.written and name in files.paths):
            self.optional |= self.written or name in files.paths
        elif self._summary is None:
            self._content.learn(files.paths[name])
        else:
            self._excused.update(key for key, *_ in self._changed(name, files))

    def check(self, name: str, files: _Files) -> Difference | None:
        if self._summary is None:
            return self._content.check(files.paths[name])
        for key, *values in self._changed(name, files):
            wanted, got = (os.fsencode(value or "none") for value in values)
            return Difference(f"{key} differs", quotes=[("expected", wanted), ("     got", got)])
        return None

    def check_untouched(self, files: _Files) -> str | None:
        if self.optional:
            return None
        return "was not written" if self.written else self.entry.check_untouched(files.forced_mode)

    def varies(self) -> bool:
        in_content = self._content.varies or bool(self._excused)
        return self.optional or len(self.names) > 1 or self.entry.varies or in_content

    def steady(self) -> bool:
        if self._summary is not None:
            return not self._excused
        return self._content.steady or (self._empty and not self._content.varies)


def _name_shape(name: str) -> Shape:
    return shape(tokens(os.fsencode(name)))


class Expectation:
    """Excuses only what varied between native runs. `public_name` hides secrets in file names."""

    def __init__(self, first_native: Output, public_name: Callable[[str], str] = str) -> None:
        self._stdout = Content(first_native.stdout)
        self._stderr = Content(first_native.stderr, numbers=True)
        self._first = _Files(first_native)
        self._files = {name: _File(name, self._first) for name in self._first.entries}
        self._occasional: dict[Shape, str] = {}
        self._broken = self._first.broken
        self._public_name = public_name

    @property
    def broken(self) -> str | None:
        """Says how a native output is invalid in itself, and is None if all are valid."""
        problems = (f"{self._public_name(name)} {how}" for name, how in self._broken.items())
        return next(map(printable, problems), None)

    @property
    def varying(self) -> list[str]:
        """The public names of the parts that vary: standard output, and files."""
        files = {name for name, file in self._files.items() if file.varies()}
        names = sorted({self._public_name(name) for name in {*files, *self._occasional.values()}})
        return [STDOUT, *names] if self._stdout.varies else names

    def learn(self, native: Output) -> None:
        """Learn what varies from a further native run. A broken run excuses nothing."""
        files = _Files(native)
        if files.broken:
            self._broken = self._broken or files.broken
            return
        self._stdout.learn(native.stdout)
        self._stderr.learn(native.stderr)
        pairs = pair_names(self._first.fingerprints, files.fingerprints)
        for name, file in self._files.items():
            if name in pairs:
                file.learn(pairs[name], files)
            else:
                file.optional = True
                self._occasional.setdefault(_name_shape(name), name)
        for name in sorted(files.entries.keys() - pairs.values()):
            self._occasional.setdefault(_name_shape(name), name)

    def _file_differences(self, files: _Files) -> Iterator[tuple[str, Difference | str]]:
        pairs = pair_names(self._first.fingerprints, files.fingerprints)
        for name, file in self._files.items():
            theirs = pairs.get(name)
            if theirs is None or not fits(sorted(file.names), os.fsencode(theirs)):
                pairs.pop(name, None)
                if problem := file.check_untouched(files):
                    yield name, problem
                continue
            if file.written and theirs in files.paths and (found := file.check(theirs, files)):
                yield theirs, found
            if problem := file.entry.check(files.entries[theirs], files.forced_mode):
                yield theirs, problem
            elif file.written and theirs not in files.paths and not file.optional:
                yield theirs, "was not written"
            elif not file.written and theirs in files.paths and not file.optional:
                yield theirs, "was written, which no native run did"
        for name in sorted(files.entries.keys() - pairs.values()):
            if _name_shape(name) in self._occasional:
                continue
            if name in files.paths:
                yield name, "was written, which no native run did"
            else:
                yield name, unexpected(files.entries[name])

    def _file_verdict(self, name: str, found: Difference | str) -> OutputCheck:
        public, named = self._public_name(name), ("    file", os.fsencode(name))
        if isinstance(found, str):
            return OutputCheck(printable(f"{public} {found}"), name, False, True, [named])
        text = printable(f"{public}, {found.text}")
        return OutputCheck(text, name, found.only_order, True, [named, *found.quotes])

    def _verdicts(self, other: Output, merged: bool) -> Iterator[OutputCheck]:
        """Yield a verdict for each part that differs."""
        files = _Files(other)
        yield from starmap(self._file_verdict, files.broken.items())
        streams = {STDOUT: self._stdout.check(other.stdout, self._stderr if merged else None)}
        if not merged:
            streams[STDERR] = self._stderr.check(other.stderr)
        for name, found in streams.items():
            if found:
                yield OutputCheck(
                    f"{name}, {found.text}", name, found.only_order, True, found.quotes
                )
        yield from starmap(self._file_verdict, self._file_differences(files))

    def _has_steady_files(self) -> bool:
        """Tell whether a file is compared. A folder or mode counts only if nothing else does."""
        lasting = [file for file in self._files.values() if not file.optional]
        if self._first.paths or self._stdout.varies:
            return any(file.written and file.steady() for file in lasting)
        return bool(lasting)

    def check(self, other: Output, *, merged: bool) -> OutputCheck:
        """Judge a run. Under Gramine, standard error is `merged` into standard output."""
        first = None
        for verdict in self._verdicts(other, merged):
            if not verdict.only_order:  # which would hide a worse difference
                return verdict
            first = first or verdict
        # Standard error cannot be found in random standard output.
        stderr = self._stderr.steady and not (merged and self._stdout.random)
        compared = self._stdout.steady or stderr or self._has_steady_files()
        return first or OutputCheck(None, None, False, compared)
