"""Hardware profiles: what each SGX operation costs on one kind of machine."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from exitcost.core.frozen import FrozenModel, Json
from exitcost.core.usage import Speeds
from exitcost.errors import ExitcostError, suggestion
from exitcost.model.costs import Part, Prices
from exitcost.model.setup import Setup
from exitcost.support.roots import on_host
from exitcost.support.sizes import MIB, parse_size
from exitcost.support.text import load_model

DEFAULT_PROFILE = "auto"
"""This means the profile that fits the machine on SGX hardware, and `_USUAL` elsewhere."""
_USUAL = "icelake"
_FOLDER = Path(__file__).parent / "profiles"


def _epc_size(value: object) -> int:
    try:
        size = parse_size(value)
    except ExitcostError as error:
        raise ValueError(str(error)) from None
    if 0 < size < MIB:
        raise ValueError("the EPC must hold at least 1M, or be 0 for no limit")
    return size


Size = Annotated[int, BeforeValidator(_epc_size)]
Factor = Annotated[float, Field(ge=1, le=100, strict=True)]


class MachineProfile(FrozenModel):
    """One kind of SGX machine. `sources` says where each number comes from.

    docs/prediction.md explains the fields from `native_ns` on, which only predictions read.
    """

    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = ""
    evidence: Literal["published", "measured", "emulated", "none"] = "none"
    epc_size: Size = 0
    edmm: bool = True
    fast_clock: bool = True
    timer_hz: Annotated[int, Field(ge=0, le=10_000)] = 0
    cost_us: Prices
    native_ns: Speeds | None = None
    store_bypass: Factor | None = None
    random_reads: dict[Size, Factor] | None = None
    doubt: dict[Part, Factor] = {}
    setup: Setup = Setup()
    sizes: dict[str, Size] = {}
    sources: dict[str, str] = {}
    calibrated_on: str | None = None
    """A kind of machine, as host/cpu.py names it. There, this profile is the default."""
    automatic: bool = False
    """Whether it only stands in for a choice that the user did not make."""

    def numbers(self, *, exclude_defaults: bool = False) -> Json:
        """Return all that affects a run, as results store it. Cache keys leave out the defaults."""
        notes = {"description", "sources", "calibrated_on", "automatic"}
        return self.model_dump(mode="json", exclude=notes, exclude_defaults=exclude_defaults)


class _ProfileFile(MachineProfile):
    """A profile as a file has it. `like` names a built-in one that gives whatever is left out."""

    like: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_borrow_all_prices(cls, values: Json) -> Json:
        return {"cost_us": {}} | values if "like" in values else values

    @field_validator("like")
    @classmethod
    def _is_built_in(cls, name: str) -> str:
        if (key := name.strip().lower()) not in profile_names():
            raise ValueError(f"choose from {', '.join(profile_names())}")
        return key


def _over(name: str, own: _ProfileFile) -> dict[str, object]:
    """Lay a file's values over a built-in profile, price by price, and mark what is borrowed."""
    base = load_machine_profile(name)
    borrowed = {
        key: f"Assumed equal to {name}" if "Assumed" not in text else text
        for key, text in base.sources.items()
        if key not in {"sizes", *own.model_fields_set, *own.cost_us.model_fields_set}
    }
    return (
        base.model_dump(exclude={"sizes", "description", "calibrated_on"})
        | own.model_dump(exclude_unset=True, exclude={"like"})
        | {"cost_us": base.cost_us.to_json() | own.cost_us.to_json()}
        | {"sources": borrowed | own.sources}
    )


@on_host()
def profile_names() -> list[str]:
    """Return the names of the profiles that ship with exitcost."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


@on_host()
def load_machine_profile(name: str | Path = DEFAULT_PROFILE) -> MachineProfile:
    """Load a built-in profile by its name, or a user's file by its path."""
    key = str(name).strip().lower()
    if key == DEFAULT_PROFILE:
        return load_machine_profile(_USUAL).model_copy(update={"automatic": True})
    path = _FOLDER / f"{key}.toml" if key in profile_names() else Path(name)
    if not path.exists() and "," in key:
        raise ExitcostError("Only `run` and `estimate` compare several profiles. Give one.")
    if not path.exists() and path.suffix != ".toml":
        choices = f"Choose {', '.join(profile_names())} or a TOML file."
        raise ExitcostError(
            f"There is no profile '{name}'. {suggestion(key, profile_names(), choices)}"
        )
    own = load_model(_ProfileFile, path, name=path.stem)
    values = _over(own.like, own) if own.like else own.model_dump(exclude={"like"})
    return MachineProfile.model_validate(values)


def load_machine_profiles(names: str | Path) -> list[MachineProfile]:
    """Load one profile, or several with commas between them."""
    words = [str(names)] if Path(names).exists() else str(names).split(",")
    words = [word.strip() for word in words if word.strip()]
    profiles = [load_machine_profile(word) for word in words or [DEFAULT_PROFILE]]
    return [each for n, each in enumerate(profiles) if each not in profiles[:n]]
