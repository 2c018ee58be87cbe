"""Finding what is unsafe in any manifest, template or fragment by reading it. Nothing is run."""

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.setting_values import RENAMED
from exitcost.core.settings import Settings, Value
from exitcost.errors import ExitcostError
from exitcost.manifests.risks import Risk, audited_risks, passed_through
from exitcost.manifests.tables import TomlTable
from exitcost.support.text import flatten, read_text
from exitcost.user_manifests.graphene import fill_makefile_variables, is_graphenes, parse_manifest
from exitcost.user_manifests.open_templates import OpenTemplate, without_open_lines
from exitcost.user_manifests.source import MAX_MANIFEST_SIZE
from exitcost.user_manifests.templates import has_jinja
from exitcost.user_manifests.translate import translate

MAX_EXPANSIONS = 256
_ATTESTATION = "sgx.remote_attestation"
_NEW_NAMES = {old: new for old, (new, _) in RENAMED.items()}
_NEW_NAMES["loader.debug_type"] = "loader.log_level"
_ANY_TEXT_WILL_DO = re.compile(r"fs\.|sgx\.\w+_files|libos\.entrypoint|loader\.(exec|preload)$")
"""Matches the keys of paths and of encryption keys, whose exact text the audit does not need."""


@dataclass(frozen=True)
class UnsafeSetting:
    """A risk that a manifest has, or has for some values of the open variables `depends_on`."""

    risk: Risk
    depends_on: list[str]


@dataclass(frozen=True)
class Audit:
    """What reading a manifest showed. It holds no value of a variable, and no key."""

    unsafe: list[UnsafeSetting]
    """The settings that are unsafe for certain come first."""
    open_variables: list[str]
    missing_files: list[str]
    every_branch: bool
    """Whether each way through the template's open conditions was followed."""
    fragment: bool
    passed_through: list[str]
    attests: bool | None
    """Whether it has remote attestation, or None if an open variable decides that."""
    log_level: Value | None


@dataclass(frozen=True)
class _Expansion:
    """One way through a template. `chosen_by` names the variables of its reversed conditions."""

    known: Settings
    open_values: dict[str, Value]
    chosen_by: list[str]


def _take_open_values(table: TomlTable, template: OpenTemplate, prefix: str = "") -> TomlTable:
    """Remove the settings whose value is open, and return them by their dotted keys."""
    taken: TomlTable = {}
    for name, value in list(table.items()):
        key = prefix + name
        if isinstance(value, dict):
            taken |= _take_open_values(value, template, f"{key}.")
        elif isinstance(value, list) or (isinstance(value, str) and _ANY_TEXT_WILL_DO.match(key)):
            continue
        elif template.variables_in(value):
            taken[_NEW_NAMES.get(key, key)] = table.pop(name)
    return taken


def _parse(
    text: str, path: Path, defines: Mapping[str, str], template: OpenTemplate
) -> tuple[Settings, dict[str, Value]]:
    """Return the settings that are known, under today's keys too, and those that are open."""
    if is_graphenes(text):
        text = fill_makefile_variables(text, defines, template.stand_in)
    table = parse_manifest(without_open_lines(text), path, defines)
    open_values = _take_open_values(table, template)
    as_written = flatten(table)
    try:
        return Settings(as_written | flatten(translate(table, path, None)[0])), open_values
    except (AttributeError, KeyError, TypeError):
        raise ExitcostError(
            f"{path} has a value where Gramine wants a table or list. Check it with "
            "gramine-manifest."
        ) from None


def _expansions(
    text: str, path: Path, defines: Mapping[str, str], template: OpenTemplate
) -> tuple[list[_Expansion], bool]:
    """Follow the ways through a template, and tell whether that was all of them.

    A way that gives no valid manifest is passed over, since nobody could sign it.
    """
    if not has_jinja(text):
        return [_Expansion(*_parse(text, path, defines, template), [])], True
    found, errors = [], []
    chosen_by: dict[frozenset[str], list[str]] = {frozenset(): []}
    waiting = deque(chosen_by)
    for _ in range(MAX_EXPANSIONS):
        if not waiting:
            break
        way = waiting.popleft()
        try:
            parsed = _parse(template.expand(way), path, defines, template)
            found.append(_Expansion(*parsed, chosen_by[way]))
        except ExitcostError as error:
            errors.append(error)
        for condition, names in template.conditions.items():
            if (further := way | {condition}) not in chosen_by:
                chosen_by[further] = chosen_by[way] + names
                waiting.append(further)
    if not found:
        raise errors[0]
    return found, not waiting


def _unsafe_settings(
    expansions: list[_Expansion], given: Settings, template: OpenTemplate
) -> list[UnsafeSetting]:
    risks: dict[str, Risk] = {}
    verdicts: list[dict[str, list[str]]] = []  # each risk's key, and the variables in its value
    for expansion in expansions:
        certain = {risk.key for risk in audited_risks(expansion.known | given)}
        open_values = expansion.open_values
        verdicts.append({})
        for risk in audited_risks(expansion.known | expansion.open_values | given):
            risks[risk.key] = risk
            values = [value for key, value in open_values.items() if key.startswith(risk.key)]
            values = values or list(open_values.values())  # as a risk can rest on other keys
            verdicts[-1][risk.key] = [] if risk.key in certain else template.variables_in(values)
    unsafe = []
    for key, risk in risks.items():
        names = [name for verdict in verdicts for name in verdict.get(key, [])]
        # Ways with fewer reversed conditions come first, so the first that differs names the cause.
        for expansion, verdict in zip(expansions, verdicts, strict=True):
            if (key in verdict) != (key in verdicts[0]):
                names += expansion.chosen_by
                break
        unsafe.append(UnsafeSetting(risk, sorted(set(names))))
    return sorted(unsafe, key=lambda setting: bool(setting.depends_on))


def audit(path: Path, defines: Mapping[str, str], given: Settings) -> Audit:
    """Audit the file as it would be with the settings `given` on top."""
    text = read_text(path, MAX_MANIFEST_SIZE)
    template = OpenTemplate(text, path, defines)
    expansions, every_branch = _expansions(text, path, defines, template)
    wholes = [each.known | each.open_values | given for each in expansions]
    kinds = [whole.get(_ATTESTATION, "none") for whole in wholes]
    attests: bool | None = kinds[0] != "none"
    if template.variables_in(kinds) or len({kind == "none" for kind in kinds}) > 1:
        attests = None
    programs = ("libos.entrypoint", "loader.preload")
    return Audit(
        unsafe=_unsafe_settings(expansions, given, template),
        open_variables=template.variables,
        missing_files=sorted(template.missing_files),
        every_branch=every_branch,
        fragment=not any(key in whole for whole in wholes for key in programs),
        passed_through=sorted({name for whole in wholes for name in passed_through(whole)}),
        attests=attests,
        log_level=(expansions[0].known | given).get("loader.log_level"),
    )
