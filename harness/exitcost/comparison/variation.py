"""Learning how the lines of a stream or file vary from one native run to the next."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from exitcost.comparison.fields import Shape, shape, tokens, without_digits
from exitcost.comparison.reader import Reader, equal_stretch

_MAX_TOKENS = 200_000
_OFTEN = 8


def _differing_lines(first: Reader, second: Reader) -> Iterator[tuple[bytes, bytes]]:
    here = there = 0
    while here < first.size or there < second.size:
        one = two = equal_stretch((first, second), (here, there))
        if not one:
            one, two = first.line(here), second.line(there)
        if one != two:
            yield one, two
        here, there = here + len(one), there + len(two)


@dataclass
class Variation:
    """What is known of each shape of line. Tokens are named by their place in the line."""

    numbers: bool
    """Whether any number may differ, as on standard error."""
    unordered: bool = False
    chaotic: bool = False
    """Whether the lines of the native runs cannot be matched with each other."""
    varying: dict[Shape, set[int]] = field(default_factory=dict)
    """Tokens that vary in some line of this shape."""
    free: dict[Shape, set[int]] = field(default_factory=dict)
    """Tokens that vary in many lines among few values, so that some are equal by chance."""
    progress: dict[Shape, dict[int, bytes]] = field(default_factory=dict)
    """Progress lines, whose count varies, with the tokens that all of them share."""

    def learn(self, first: Reader, second: Reader) -> None:
        """Learn from the differences between two native runs."""
        # For each shape, the first run less the second: its lines, and a sum for each token.
        balance: dict[Shape, list[int]] = {}
        changes: Counter[tuple[Shape, int]] = Counter()
        moved: set[int] = set()
        values: tuple[set[int], set[int]] = set(), set()
        recurring: set[tuple[Shape, int]] = set()
        held = reordered = 0
        for pair in _differing_lines(first, second):
            reordered += hash(pair[0]) - hash(pair[1])
            if held > _MAX_TOKENS or (self.numbers and len(set(map(without_digits, pair))) == 1):
                continue
            rows = [tokens(line) for line in pair]
            shapes = [shape(row) for row in rows]
            for sign, row, form in zip((1, -1), rows, shapes, strict=True):
                held -= len(sums := balance.pop(form, []))
                terms = [1, *(hash(token.lstrip()) for token in row)]
                sums = [a + sign * b for a, b in zip_longest(sums, terms, fillvalue=0)]
                if row and any(sums):
                    balance[form], held = sums, held + len(sums)
            if shapes[0] != shapes[1]:
                if len(moved) < _MAX_TOKENS:
                    moved.update(map(hash, shapes))
            elif len(changes) < _MAX_TOKENS // len(rows[0]):
                for index, (one, two) in enumerate(zip(*rows, strict=True)):
                    if one.lstrip() != two.lstrip():
                        changes[column := (shapes[0], index)] += 1
                        if column not in recurring and len(values[0]) < _MAX_TOKENS // 10:
                            values[0].add(ours := hash((column, one)))
                            values[1].add(theirs := hash((column, two)))
                            if ours in values[1] or theirs in values[0]:
                                recurring.add(column)
        if not reordered or held > _MAX_TOKENS:
            self.unordered, self.chaotic = self.unordered or not reordered, bool(reordered)
            return
        for form, (_, *sums) in balance.items():
            self.varying.setdefault(form, set()).update(i for i, sum_ in enumerate(sums) if sum_)
        uneven = {form: sums[0] for form, sums in balance.items() if sums[0]}
        if uneven:
            self._learn_progress(uneven, chain(first.lines(), second.lines()))
        if self.progress:
            self._learn_order(first, second)
        else:
            swapped = any(index not in self.varying.get(form, ()) for form, index in changes)
            self.unordered |= swapped or bool(moved - set(map(hash, uneven)))
        # Random text can be paired only by its place.
        self.chaotic |= self.unordered and not uneven.keys() <= self.progress.keys()
        self._learn_free({c: changes[c] for c in recurring if changes[c] >= _OFTEN}, first)

    def _learn_progress(self, uneven: dict[Shape, int], lines: Iterator[bytes]) -> None:
        seen: Counter[Shape] = Counter()
        shared: dict[Shape, dict[int, bytes]] = {}
        for row in map(tokens, lines):
            if (form := shape(row)) in uneven:
                seen[form] += 1
                mine = {index: token.lstrip() for index, token in enumerate(row)}
                known = shared.get(form, self.progress.get(form, mine))
                shared[form] = dict(known.items() & mine.items())
        # Lines that were seen once pair up as random text, or else come and go.
        lone = {form: uneven[form] for form in uneven if seen[form] == 1}
        if not sum(lone.values()):
            shared = {form: shared[form] for form in shared if form not in lone}
        elif len(set(lone.values())) > 1:
            self.chaotic = True
        for form, known in shared.items():
            self.progress[form] = {} if self.numbers or seen[form] < 2 else known

    def _learn_order(self, first: Reader, second: Reader) -> None:
        """Pair the lines again without the progress lines, which shift the others."""
        kept = (filter(lambda x: not self.is_progress(x), run.lines()) for run in (first, second))
        for pair in zip(*kept, strict=False):
            if pair[0] != pair[1] and len({self.key(line) for line in pair}) > 1:
                forms = (shape(tokens(line)) for line in pair)
                self.unordered |= not all(any(f[i] for i in self.varying.get(f, ())) for f in forms)

    def _learn_free(self, changes: dict[tuple[Shape, int], int], first: Reader) -> None:
        often = {form for form, _ in changes}
        if often and not self.numbers:
            totals = Counter(f for line in first.lines() if (f := shape(tokens(line))) in often)
            for (form, index), count in changes.items():
                if count >= totals[form] / 4:
                    self.free.setdefault(form, set()).add(index)

    def free_in(self, line: bytes) -> set[int]:
        """Return the tokens of this line that are excused even if the native runs agree on them."""
        return self.free.get(shape(tokens(line)), set()) if self.free else set()

    def is_progress(self, line: bytes) -> bool:
        """Tell whether any number of such lines may appear."""
        if not self.progress:
            return False
        row = tokens(line)
        shared = self.progress.get(shape(row))
        return shared is not None and all(row[i].lstrip() == token for i, token in shared.items())

    def key(self, line: bytes) -> int:
        """Hash the steady part of a line, so that it can be found wherever it stands."""
        if not self.varying and not self.numbers:
            return hash(line)
        form = shape(row := tokens(line))
        if self.numbers or not (varying := self.varying.get(form)):
            return hash(form if self.numbers else line)
        return hash((form, *(token.lstrip() for i, token in enumerate(row) if i not in varying)))
