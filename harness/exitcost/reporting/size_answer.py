"""The choice of a size in words and as JSON, for the terminal and the report alike."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from exitcost.core import settings as keys
from exitcost.core.settings import shown
from exitcost.reporting.headline import trouble
from exitcost.reporting.tables import ratio, seconds, significant
from exitcost.sizes.candidates import Candidate, SizeFigure
from exitcost.sizes.catalogue import Availability, Family
from exitcost.sizes.choice import SizeChoice
from exitcost.support.sizes import format_size
from exitcost.verdicts.targets import Verdict

_MAIN_SETTINGS = (keys.ENCLAVE_SIZE, keys.MAX_THREADS)


def _listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _described(candidate: Candidate) -> str:
    size = candidate.size
    return (
        f"{size.name} ({_counted(size.cores, 'core')}, {format_size(size.capacity.memory)} of "
        f"memory, {format_size(size.capacity.epc)} of EPC)"
    )


def _amount(name: str, value: float) -> str:
    if name in ("p50", "p99", "time"):
        return seconds(value)
    return ratio(value) if name == "slowdown" else significant(value)


def _figure_phrase(figure: SizeFigure) -> str:
    name, value, ends = figure.judged.figure, figure.judged.value, figure.judged.interval
    if value is None:
        return f"{name} is not known"
    phrase = f"{name} is {_amount(name, value)}"
    if name == "throughput":
        phrase += " requests a second"
    if figure.may_be_worse and not figure.may_be_better:
        phrase += " at best"
    elif figure.may_be_better and not figure.may_be_worse:
        phrase += " or better"
    if ends and ends[0] != ends[1]:
        phrase += f" (range {_amount(name, ends[0])} to {_amount(name, ends[1])})"
    return phrase


def evidence_of(choice: SizeChoice) -> str:
    """Say in a few words what all the figures rest on."""
    return f"predicted from {choice.rows[0].evidence} runs"


def _figures_sentence(choice: SizeChoice, candidate: Candidate) -> str:
    figures = _listed(map(_figure_phrase, candidate.figures))
    return f"There, {figures}. This is {evidence_of(choice)}; no SGX hardware was used."


def _nearest(choice: SizeChoice, candidates: Sequence[Candidate]) -> Candidate:
    """Return the smallest of the sizes whose worst figure is nearest to its limit."""

    def shortfall(candidate: Candidate) -> tuple[bool, float]:
        factors = [1.0]
        for target, figure in zip(choice.targets, candidate.figures, strict=True):
            value = figure.judged.value
            if value and target.limit and not target.holds(value):
                factors.append(max(value / target.limit, target.limit / value))
        return candidate.has_low_epc, max(factors)

    return min(candidates, key=shortfall)


def leading_candidate(choice: SizeChoice) -> Candidate:
    """Return the size that the answer is about: the recommended one, or else the most hopeful."""
    if choice.recommended:
        return choice.recommended
    for verdict in (Verdict.TOO_CLOSE, Verdict.UNKNOWN, Verdict.MISSED):
        if candidates := choice.with_verdict(verdict):
            return _nearest(choice, candidates)
    return choice.candidates[0]


def _verdict_sentences(choice: SizeChoice, lead: Candidate) -> list[str]:
    targets = _listed(target.text for target in choice.targets)
    if not lead.row.ok:
        return [f"No size can be recommended for {targets}.", trouble(lead.row)]
    if lead.availability == Availability.RETIRED:
        return [f"No size can be recommended for {targets}, as all of these are retired."]
    if all(figure.judged.value is None for figure in lead.figures):
        return [f"No size can be judged for {targets}.", *lead.reasons]
    figures = _figures_sentence(choice, lead)
    if choice.recommended:
        first = f"The smallest size that meets {targets} is {_described(lead)}."
        return [first, f"{figures} The whole range is on the right side of the target."]
    if not choice.in_doubt:
        return [f"No size meets {targets}.", f"The nearest is {_described(lead)}. {figures}"]
    return [
        f"No size is shown to meet {targets}, though some may.",
        f"The most likely is {_described(lead)}, whose verdict is {lead.verdict}. {figures}",
    ]


def _availability_phrase(family: Family, availability: Availability) -> str:
    """Say whether a family can be had, with its dates. The phrase follows its name."""
    if availability == Availability.RETIRED:
        return f"was retired on {family.retires}"
    parts = []
    if availability == Availability.CLOSED:
        parts.append(f"has been closed to new subscriptions since {family.closed}")
    elif family.closed:
        parts.append(f"closes to new subscriptions on {family.closed}")
    if not family.confirmed:
        parts.append("may no longer be on sale")
    if family.retires:
        parts.append(f"retires on {family.retires}")
    return ", and ".join(parts)


def _about_getting(candidate: Candidate) -> str:
    phrase = _availability_phrase(candidate.size.family, candidate.availability)
    return f"{candidate.size.name} {phrase}." if phrase else ""


def _alternatives(choice: SizeChoice, lead: Candidate) -> list[str]:
    """Say whether the recommended size can be had, and name any other that the user may prefer."""
    other, cheapest = choice.smallest_open, choice.cheapest
    getting = [_about_getting(lead)]
    if not other:
        getting.append("No size that is open to new subscriptions is shown to meet the target.")
    elif other is not lead:
        getting.append(f"The smallest that is not closed is {_described(other)}.")
        getting.append(_about_getting(other))
    sold = [
        each for each in choice.with_verdict(Verdict.MET) if each.availability == Availability.OPEN
    ]
    if sold and sold[0] is not other:
        getting.append(f"The smallest that is known to be open is {sold[0].size.name}.")
    paragraphs = [" ".join(filter(None, getting))]
    smaller = choice.candidates[: choice.candidates.index(lead)]
    if close := [each for each in choice.with_verdict(Verdict.TOO_CLOSE) if each in smaller]:
        paragraphs.append(f"The smaller {close[0].size.name} is too close to call.")
    if cheapest and (prices := cheapest.size.price_list):
        paragraphs.append(
            f"Of the sizes that you priced, the cheapest that meets it is {cheapest.size.name}, "
            f"at {cheapest.size.price:,.10g} {prices.unit} as of {prices.date}."
        )
    return paragraphs


def _needs_sentence(lead: Candidate) -> str:
    needs, settings = lead.needs, lead.row.settings
    enclaves = "one enclave" if needs.enclaves == 1 else f"{needs.enclaves} enclaves at once"
    how = "with EDMM" if settings.edmm else f"each of {format_size(settings.enclave_size)}"
    if needs.enclaves > 1 or settings.edmm:
        enclaves += f", {how}"
    named = {key: settings[key] for key in _MAIN_SETTINGS if key in settings}
    spelt = [f"{key}={shown(value)}" for key, value in (named | dict(lead.row.changed)).items()]
    sentence = f"The program needs {format_size(needs.epc_bytes)} of EPC, for {enclaves}."
    return f"{sentence} The settings are {_listed(spelt)}." if spelt else sentence


def answer_paragraphs(choice: SizeChoice) -> list[str]:
    """Return the answer. Its first paragraph is one sentence that names the size."""
    lead = leading_candidate(choice)
    paragraphs = _verdict_sentences(choice, lead)
    if lead.row.ok:
        paragraphs.append(_needs_sentence(lead))
    if choice.recommended:
        paragraphs += _alternatives(choice, lead)
    return list(filter(None, paragraphs))


def _cores_note(choice: SizeChoice) -> str:
    lead = leading_candidate(choice)
    needs = lead.needs
    note = f"The program was measured on {_counted(needs.cores_given, 'core')}"
    if needs.cores_given > 1:
        note += f", and kept {needs.cores_used:.1f} busy"
    note += (
        ". Whether more would help is not known, so no size gains from having more. Two "
        "hyperthreads count as one core."
    )
    if lead.row.facts.server:
        note += " The client is taken to run elsewhere, and the network's delay is left out."
    return note


def _stand_in_note(choice: SizeChoice) -> str:
    families: dict[str, list[str]] = {}
    for each in choice.candidates:
        if each.size.family.stand_in:
            families.setdefault(each.size.family.stand_in, []).append(each.size.family_name)
    if not families:
        return ""
    standing = (f"{name} stands in for {_listed(names)}" for name, names in families.items())
    note = f"Some CPUs lack published runs, so their range is wider: {'; '.join(standing)}."
    if hoped := [each.size.family_name for each in choice.candidates if each.size.clock_is_unknown]:
        note += (
            f" For {_listed(hoped)}, the figure assumes that reading the clock does not leave the "
            "enclave, and the range allows that it does."
        )
    return note


def _availability_note(choice: SizeChoice) -> str:
    phrases: dict[str, list[str]] = {}
    families = {each.size.family_name: each.size.family for each in choice.candidates}
    for name, family in families.items():
        if phrase := _availability_phrase(family, family.availability(choice.today)):
            phrases.setdefault(phrase, []).append(name)
    sentences = [
        f"{names[0]} {phrase}." if len(names) == 1 else f"Each of {_listed(names)} {phrase}."
        for phrase, names in phrases.items()
    ]
    for name, family in choice.left_out.items():
        sentences.append(f"{name} was retired on {family.retires}, and is left out.")
    return f"Availability: {' '.join(sentences)}" if sentences else ""


def choice_notes(choice: SizeChoice) -> list[str]:
    """Say what the figures do not show, and which sizes cannot be had."""
    notes = [reason for each in choice.candidates for reason in each.reasons]
    lead = leading_candidate(choice)
    for judged in (figure.judged for figure in lead.figures):
        if judged.verdict == Verdict.TOO_CLOSE:
            notes.append(f"On {lead.size.name}, {judged.target} is too close. {judged.reason}")
    if lead.row.ok:  # or else the answer has said what went wrong
        notes += [trouble(row) for row in choice.rows if not row.ok]
    if any(row.predicted for row in choice.rows):
        notes += [_cores_note(choice), _stand_in_note(choice)]
    notes.append(_availability_note(choice))
    notes += [each.size.family.note for each in (choice.recommended, choice.smallest_open) if each]
    return list(dict.fromkeys(filter(None, notes)))


def source_notes(choice: SizeChoice) -> list[str]:
    """Say where each family's facts and each price come from."""
    notes = []
    for size in (each.size for each in choice.candidates):
        family, prices = size.family, size.price_list
        name = f"{size.family_name} ({family.cpu})" if family.cpu else size.family_name
        notes.append(f"{name}, as of {family.date}: {family.source}. {family.note}".rstrip())
        if prices:
            notes.append(f"Your prices, as of {prices.date}: {prices.source}.")
    return list(dict.fromkeys(notes))


def _figure_json(figure: SizeFigure) -> dict[str, object]:
    judged = asdict(figure.judged)
    names = ("target", "figure", "verdict", "value", "interval", "evidence", "reason")
    bounds = {"may_be_worse": figure.may_be_worse, "may_be_better": figure.may_be_better}
    return {name: judged[name] for name in names} | bounds


def _candidate_json(candidate: Candidate) -> dict[str, object]:
    size, predicted = candidate.size, candidate.row.predicted
    family = size.family.model_dump(mode="json", include={"closed", "retires", "source", "date"})
    prices = size.price_list
    return {
        "machine": size.name,
        "family": size.family_name,
        "verdict": candidate.verdict,
        "targets": list(map(_figure_json, candidate.figures)),
        "predicted": predicted and predicted.model_dump(mode="json", exclude={"smallest_size"}),
        "vcpus": size.capacity.vcpus,
        "cores": size.cores,
        "memory_bytes": size.capacity.memory,
        "epc_bytes": size.capacity.epc,
        "epc_needed_bytes": candidate.needs.epc_bytes if candidate.row.ok else None,
        "profile": size.profile.name,
        "stand_in": size.family.stand_in,
        "availability": candidate.availability,
        **family,
        "price": prices
        and {"amount": size.price} | prices.model_dump(mode="json", exclude={"sizes"}),
    }


def choice_json(choice: SizeChoice) -> dict[str, object]:
    """Return the choice as `--json` prints it."""
    best, lead = choice.recommended, leading_candidate(choice)
    named = {"machine": best, "smallest_open": choice.smallest_open, "cheapest": choice.cheapest}
    return {key: each.size.name if each else None for key, each in named.items()} | {
        "settings": dict(best.row.settings) if best else None,
        "needs": asdict(lead.needs) if lead.row.ok else None,
        "answer": answer_paragraphs(choice),
        "notes": choice_notes(choice),
        "candidates": list(map(_candidate_json, choice.candidates)),
    }
