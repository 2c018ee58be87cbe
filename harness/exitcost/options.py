"""The options that say how to measure, as opposed to what to measure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.analysis.summary import Summary
from exitcost.core.failure_log import FailureLog
from exitcost.core.frozen import FrozenModel
from exitcost.model.machine_profile import MachineProfile, load_machine_profile
from exitcost.results.runs import RunRecord
from exitcost.results.store import Store
from exitcost.running.device import SgxChoice
from exitcost.running.results_folder import make_parents


def _ignore(*_news: object) -> None:
    pass


class ProvisionalRows(FrozenModel):
    """The rows so far, after `done` of the `rounds`, or after the warm-up if `done` is 0."""

    rows: list[Summary]
    done: int
    rounds: int
    left_s: float


@dataclass(frozen=True)
class Options:
    """The options that every command which runs a workload shares."""

    out: Path
    profile: MachineProfile = field(default_factory=load_machine_profile)
    sgx: SgxChoice = "auto"
    debug_gramine: Path | None = None
    """The prefix of a second Gramine that can print statistics."""
    cpus: frozenset[int] | None = None
    progress: Callable[[str], None] = _ignore
    """Is told what is happening now."""
    note: Callable[[str], None] = _ignore
    """Is told what the user should know, perhaps more than once."""
    excerpt: Callable[[str, str], None] = _ignore
    """Is given the name of a failed run and its telling lines, which only a terminal may show."""
    stored: Callable[[RunRecord], None] = _ignore
    """Is given each run once it is in the store."""
    send_log: Callable[[str, FailureLog], Path] | None = None
    """Keeps a failed run's output somewhere other than in `out`, and returns where."""
    counts: bool = True
    """Whether to make extra runs for the counts when the timed runs give none."""
    provisional: Callable[[ProvisionalRows], None] | None = None
    """Is given the provisional rows now and then."""

    def with_log(self, message: str, name: str, log: FailureLog | None) -> str:
        """Keep a failed run's output in a private file, and add that file's name to the message."""
        if not (log and log.text):
            return message
        if not self.send_log:
            make_parents(self.out)
        keep = self.send_log or Store(self.out).keep_log
        self.excerpt(name, log.excerpt)
        return f"{message}; its output is in {keep(name, log)}"
