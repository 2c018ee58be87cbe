"""Predicts every size of the catalogue from the runs on a few emulated or estimated machines."""

import math
from collections.abc import Iterable, Sequence

from exitcost.analysis.agreement import predicted_for
from exitcost.analysis.summary import Summary
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.prediction import Prediction
from exitcost.model.setup import Setup
from exitcost.results.runs import RunRecord
from exitcost.sizes.catalogue import MachineSize

STAND_IN = 1.3
"""The further factor by which a stand-in may be off: the step from Ice Lake to Sapphire Rapids."""


def _behaviour(profile: MachineProfile) -> tuple[bool, bool, int]:
    """Return what changes the counts of a run. The rest of a profile only puts a price on them."""
    return profile.fast_clock, profile.edmm, profile.timer_hz


def _profiles_of(size: MachineSize) -> list[MachineProfile]:
    """Return a size's profile, and then the slower one that its range must allow for, if any.

    On some clouds every reading of the clock leaves the enclave. A stand-in cannot tell whether
    this machine is one of them.
    """
    if not size.clock_is_unknown:
        return [size.profile]
    slower = {"name": f"{size.profile.name}, slow clock", "fast_clock": False}
    return [size.profile, size.profile.model_copy(update=slower)]


def profiles_to_run(sizes: Iterable[MachineSize]) -> list[MachineProfile]:
    """Return one profile for each behaviour, with the largest EPC of the sizes that behave so."""
    profiles: dict[object, MachineProfile] = {}
    for size in sizes:
        for profile in _profiles_of(size):
            known = profiles.get(_behaviour(profile))
            epc = max(size.capacity.epc, known.epc_size if known else 0)
            profiles[_behaviour(profile)] = (known or profile).model_copy(update={"epc_size": epc})
    return list(profiles.values())


def _widened(figures: Iterable[tuple[float, tuple[float, float]]]) -> tuple[float, float]:
    """Add a stand-in's error to each range, as one more independent error, and cover them all."""
    ends = []
    for middle, range_ in figures:
        down, up = (math.hypot(math.log(end / middle), math.log(STAND_IN)) for end in range_)
        ends += [middle * math.exp(-down), middle * math.exp(up)]
    return min(ends), max(ends)


def _as_stand_in(predictions: Sequence[Prediction]) -> Prediction:
    """Return the first prediction, with ranges that cover the others and a stand-in's error."""
    low, high = _widened((each.slowdown, each.range) for each in predictions)
    times = _widened((each.time_s, each.time_range_s) for each in predictions)
    return predictions[0].model_copy(update={"range": (max(1.0, low), high), "time_range_s": times})


class SizePredictor:
    """Holds the SGX `rows` that `profiles_to_run` called for, and their stored `runs`."""

    def __init__(self, rows: Sequence[Summary], runs: Sequence[RunRecord]) -> None:
        self._rows = {_behaviour(row.profile): row for row in rows if row.profile}
        self._runs = runs
        self._known: dict[tuple[str, int], Summary] = {}

    def _repriced(self, profile: MachineProfile, cores: int) -> Summary:
        """Predict for a profile on so many cores, with the client elsewhere and no more paging."""
        row = self._rows[_behaviour(profile)]
        if not (row.predicted and row.profile):
            return row
        machine = {"epc_size": row.profile.epc_size, "setup": Setup(cores=cores, client="remote")}
        predicted = predicted_for(profile.model_copy(update=machine), row, self._runs)
        return row.model_copy(update={"predicted": predicted})

    def _predict(self, size: MachineSize, cores: int) -> Summary:
        rows = [self._repriced(profile, cores) for profile in _profiles_of(size)]
        predictions = [row.predicted for row in rows if row.predicted]
        if len(predictions) < len(rows):
            return next(row for row in rows if not row.predicted)
        if not size.family.stand_in:
            return rows[0]
        return rows[0].model_copy(update={"predicted": _as_stand_in(predictions)})

    def row_for(self, size: MachineSize) -> Summary:
        """Return the row that a size rests on, with the prediction for that size if it has one."""
        row = self._rows[_behaviour(size.profile)]
        free = max(1, size.cores - row.settings.rpc_threads)  # an Exitless thread spins on a core
        key = size.family_name, min(free, row.host.cores)
        if key not in self._known:
            self._known[key] = self._predict(size, key[1])
        return self._known[key]
