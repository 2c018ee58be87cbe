"""Comparing the kind, mode and links of one name with those that the native runs left."""

from exitcost.support.tree import NOTHING, Entry


class NativeEntry:
    """The native versions of one entry. No difference quotes a name or the target of a link."""

    def __init__(self, first: Entry) -> None:
        self._first, self._versions = first, {first}

    @property
    def varies(self) -> bool:
        """Whether any two native versions differ."""
        return len(self._versions) > 1

    def learn(self, entry: Entry) -> None:
        """Add one more native version."""
        self._versions.add(entry)

    def check(self, entry: Entry, forced_mode: int) -> str | None:
        """Return the words that follow the name, if the entry differs from the native ones."""
        natives = [native for native in self._versions if native.kind == entry.kind]
        if not natives:
            if entry.kind == NOTHING:
                return f"was removed, where native runs leave {self._first.kind}"
            return f"is {entry.kind}, where native runs leave {self._first.kind}"
        modes = {native.mode | forced_mode for native in natives}
        if len(modes) == 1 and entry.mode | forced_mode not in modes:
            return f"has mode {entry.mode:04o}, where native runs leave {natives[0].mode:04o}"
        counts = {native.hard_links for native in natives}
        if len(counts) == 1 and entry.hard_links not in {*counts, None}:
            return "has another number of hard links than in native runs"
        targets = {native.target for native in natives}
        if len(targets) == 1 and entry.target not in targets:
            return "is a symbolic link with another target than in native runs"
        return None

    def check_untouched(self, forced_mode: int) -> str | None:
        """Return the words that follow the name, for a run that did nothing to it."""
        native = self._first
        if native.kind == NOTHING:
            return "was not removed"
        if native.earlier_mode is None:
            return f"was not made, where native runs leave {native.kind}"
        if native.earlier_mode | forced_mode == native.mode | forced_mode:
            return None
        return f"has mode {native.earlier_mode:04o}, where native runs leave {native.mode:04o}"


def unexpected(entry: Entry) -> str:
    """Return the words that follow a name which the native runs left alone."""
    if entry.kind == NOTHING:
        return "was removed, which no native run did"
    if entry.earlier_mode is None:
        return f"was made as {entry.kind}, which no native run did"
    return f"has mode {entry.mode:04o}, where native runs leave {entry.earlier_mode:04o}"
