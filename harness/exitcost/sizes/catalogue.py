"""Reads the catalogue of machine sizes, and a user's additions to it. docs/size.md has the keys."""

import datetime
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from exitcost.core.frozen import FrozenModel
from exitcost.errors import ExitcostError, suggestion
from exitcost.model.machine_profile import MachineProfile, load_machine_profile, profile_names
from exitcost.support.sizes import MIB, parse_size
from exitcost.support.text import flatten, load_model

BUILT_IN = Path(__file__).with_name("catalogue.toml")
MOST_SIZES = 500


def _bytes(value: object) -> int:
    try:
        size = parse_size(value)
    except ExitcostError as error:
        raise ValueError(str(error)) from None
    if size < MIB:
        raise ValueError(f'{value} is less than 1M. Give it a unit, as in "8G"')
    return size


def _day(value: object) -> datetime.date:
    try:
        return datetime.date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"'{value}' is not a date. Write it like 2026-12-31") from None


Bytes = Annotated[int, BeforeValidator(_bytes)]
Day = Annotated[datetime.date, BeforeValidator(_day)]
Words = Annotated[str, Field(min_length=1, max_length=1000)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Availability(StrEnum):
    """Whether a size can be had."""

    OPEN = auto()
    UNCONFIRMED = auto()
    CLOSED = auto()
    """Only those who have a subscription already can get it."""
    RETIRED = auto()


class _Entry(FrozenModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class Capacity(_Entry):
    """What one size has."""

    vcpus: Annotated[int, Field(ge=1, le=10_000, strict=True)]
    memory: Bytes
    epc: Bytes


class Family(_Entry):
    """Sizes that share a CPU, and that are sold on the same terms."""

    cpu: str = ""
    profile: Words | None = None
    stand_in: Words | None = None
    """The profile of another CPU, whose runs stand in for the ones that this CPU lacks."""
    threads_per_core: Annotated[int, Field(ge=1, le=2, strict=True)]
    closed: Day | None = None
    retires: Day | None = None
    confirmed: bool = True
    note: str = ""
    source: Words
    date: Day
    sizes: Annotated[dict[Words, Capacity], Field(min_length=1)]

    @field_validator("sizes", mode="before")
    @classmethod
    def _join_dotted_names(cls, table: object) -> object:
        """TOML reads a name such as ecs.g7t.large as nested tables, unless it is in quotes."""
        if not (isinstance(table, dict) and all(isinstance(each, dict) for each in table.values())):
            return table
        sizes: dict[str, dict[str, object]] = {name: {} for name in table if not table[name]}
        for path, value in flatten(table).items():
            name, _, key = path.rpartition(".")
            sizes.setdefault(name, {})[key] = value
        return sizes

    @model_validator(mode="after")
    def _has_a_profile(self) -> Self:
        if not (self.profile or self.stand_in):
            raise ValueError(
                "name the `profile` of this CPU, or a `stand_in` such as "
                '`stand_in = "icelake"` if it has none'
            )
        return self

    def availability(self, today: datetime.date) -> Availability:
        if self.retires and self.retires <= today:
            return Availability.RETIRED
        if self.closed and self.closed <= today:
            return Availability.CLOSED
        return Availability.OPEN if self.confirmed else Availability.UNCONFIRMED


class PriceList(_Entry):
    """A user's prices from one source. `unit` is such as "USD an hour"."""

    unit: Words
    source: Words
    date: Day
    sizes: dict[Words, Money]

    @field_validator("sizes", mode="before")
    @classmethod
    def _join_dotted_names(cls, table: object) -> object:
        return flatten(table) if isinstance(table, dict) else table


class _CatalogueFile(_Entry):
    families: dict[Words, Family] = {}
    prices: dict[Words, PriceList] = {}


@dataclass(frozen=True)
class MachineSize:
    """One size, with all that the catalogue says of it."""

    name: str
    capacity: Capacity
    family_name: str
    family: Family
    profile: MachineProfile
    price_list: PriceList | None

    @property
    def cores(self) -> int:
        """The physical cores. Two hyperthreads are one core."""
        return max(1, self.capacity.vcpus // self.family.threads_per_core)

    @property
    def clock_is_unknown(self) -> bool:
        """Whether only a stand-in says that the enclave can read the clock without an exit."""
        return self.profile.fast_clock and not self.family.profile

    @property
    def price(self) -> float | None:
        return self.price_list.sizes[self.name] if self.price_list else None


class Catalogue(FrozenModel):
    """The families and prices of all the files. `profiles` has the profile of each family."""

    families: dict[str, Family]
    profiles: dict[str, MachineProfile]
    prices: list[PriceList]

    def sizes(self) -> list[MachineSize]:
        """Return the sizes, smallest first: by their vCPUs, then their memory, then their EPC."""
        priced = {name: each for each in self.prices for name in each.sizes}
        sizes = [
            MachineSize(name, capacity, key, family, self.profiles[key], priced.get(name))
            for key, family in self.families.items()
            for name, capacity in family.sizes.items()
        ]
        return sorted(sizes, key=lambda s: (s.capacity.vcpus, s.capacity.memory, s.capacity.epc))

    def only(self, names: list[str]) -> "Catalogue":
        """Return the catalogue of these families."""
        return Catalogue(
            families={name: self.families[name] for name in names},
            profiles={name: self.profiles[name] for name in names},
            prices=self.prices,
        )

    def families_of(self, word: str) -> list[str]:
        """Name the family that is called `word`, or else those that have this profile."""
        wanted = word.strip().lower()
        found = [name for name in self.families if name.lower() == wanted] or [
            name
            for name, family in self.families.items()
            if wanted in (each.lower() for each in (family.profile, family.stand_in) if each)
        ]
        if not found:
            choices = f"Choose from {', '.join(self.families)}, or add yours with --catalogue."
            raise ExitcostError(
                f"The catalogue has no sizes for the profile '{word}'. "
                f"{suggestion(wanted, self.families)} {choices}".replace("  ", " ")
            )
        return found


def _profile_of(name: str, family: Family, path: Path) -> MachineProfile:
    """Load a family's profile. The path of a profile's file starts at the catalogue's folder."""
    given = family.profile or family.stand_in or ""
    is_file = given.lower() not in profile_names() and (path.parent / given).is_file()
    try:
        return load_machine_profile(path.parent / given if is_file else given)
    except ExitcostError as error:
        raise ExitcostError(f"{path}, family {name}: {error}") from None


def _check_names(families: dict[str, Family], prices: list[PriceList], path: Path) -> None:
    owners: dict[str, str] = {}
    for key, family in families.items():
        for name in family.sizes:
            if owners.setdefault(name, key) != key:
                raise ExitcostError(
                    f"{path}: both {owners[name]} and {key} have a size '{name}'. Rename it, or "
                    f"call your family {owners[name]} to replace that one."
                )
    if len(owners) > MOST_SIZES:
        raise ExitcostError(f"{path} makes more than {MOST_SIZES} sizes. Leave some out.")
    priced: set[str] = set()
    for name in (name for each in prices for name in each.sizes):
        if name not in owners:
            spellings = {known.lower(): known for known in owners}
            hint = suggestion(name, owners, "Add it to a family, or remove its price.")
            if name.lower() in spellings:
                hint = f"Did you mean '{spellings[name.lower()]}'?"
            raise ExitcostError(f"{path} has a price for '{name}', which is no size. {hint}")
        if name in priced:
            raise ExitcostError(f"{path} has two prices for '{name}'. Remove one.")
        priced.add(name)
    if len(units := {each.unit.lower(): each.unit for each in prices}) > 1:
        raise ExitcostError(
            f"{path} has prices in {' and in '.join(units.values())}, which cannot be compared. "
            "Convert them to one unit."
        )


def load_catalogue(own: Path | None = None) -> Catalogue:
    """Read the built-in catalogue, and then the user's `own`, whose families replace namesakes."""
    families: dict[str, Family] = {}
    profiles: dict[str, MachineProfile] = {}
    prices: list[PriceList] = []
    for path in [BUILT_IN, own] if own else [BUILT_IN]:
        content = load_model(_CatalogueFile, path)
        if not (content.families or content.prices):
            raise ExitcostError(f"{path} has no families and no prices. Check the path.")
        families |= content.families
        prices += content.prices.values()
        _check_names(families, prices, path)
        for name, family in content.families.items():
            profiles[name] = _profile_of(name, family, path)
    return Catalogue(families=families, profiles=profiles, prices=prices)
