"""Finding what a run did to the names and modes in an encrypted folder."""

import os
import stat
from dataclasses import replace

from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.support.tree import Entry, describe, status_of, walk

FORCED_MODE = stat.S_IRUSR | stat.S_IWUSR
"""Gramine gives these permissions to all that is in an encrypted mount."""


class Twins:
    """The encrypted copies of the files. During one run, they have the modes of the plain files."""

    def __init__(self, encrypted: EncryptedFiles) -> None:
        encrypted.refresh()
        self._encrypted = encrypted
        self._before = dict(walk(encrypted.folder))
        self._lent_modes: dict[str, int] = {}
        for twin in self._before:
            if (plain := self._encrypted.plain(twin)) and os.path.exists(plain):
                self._lent_modes[twin] = stat.S_IMODE(os.stat(plain).st_mode) | FORCED_MODE
                os.chmod(twin, self._lent_modes[twin])

    def _entry(self, twin: str, now: os.stat_result, plain: str) -> Entry | None:
        before = self._before.get(twin)
        if stat.S_ISDIR(now.st_mode):
            if not os.path.isdir(plain):
                return describe(twin, now)
        elif before is None or before.st_ino != now.st_ino:
            return describe(twin, now)
        elif (before.st_size, before.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            return replace(describe(twin, now), hard_links=None)  # a copy has none of the links
        if twin in self._lent_modes and stat.S_IMODE(now.st_mode) != self._lent_modes[twin]:
            return replace(describe(twin, now, self._lent_modes[twin]), hard_links=None)
        return None

    def finish(self) -> dict[str, Entry]:
        """Return the changes by their plain names, and give the copies their own modes back."""
        after = dict(walk(self._encrypted.folder, unlock=True))
        entries = {}
        for twin in self._before.keys() | after.keys():
            if not (plain := self._encrypted.plain(twin)):
                continue
            if twin not in after:
                if status_of(plain):
                    entries[plain] = Entry()
                continue
            if entry := self._entry(twin, after[twin], plain):
                entries[plain] = entry
            if twin in self._before:
                os.chmod(twin, stat.S_IMODE(self._before[twin].st_mode))
        return entries
