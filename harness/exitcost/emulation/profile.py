"""Hardware profiles: what each SGX operation costs on one kind of machine."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from exitcost.errors import ExitcostError, suggestion
from exitcost.support.sizes import MIB, parse_size
from exitcost.support.text import load_model

DEFAULT_PROFILE = "icelake"
_FOLDER = Path(__file__).parent / "profiles"


def _epc_size(value: object) -> int:
    try:
        size = parse_size(value)
    except ExitcostError as error:
        raise ValueError(str(error)) from None
    if 0 < size < MIB:
        raise ValueError("the EPC must hold at least 1M, or be 0 for no limit")
    return size


Microseconds = Annotated[float, Field(ge=0, le=100_000, strict=True)]


class Costs(BaseModel):
    """Microseconds for each operation; docs/emulator.md says what each one covers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    transition: Microseconds = 0
    aex: Microseconds = 0
    add_page: Microseconds = 0
    measure_page: Microseconds = 0
    remove_page: Microseconds = 0
    first_touch: Microseconds = 0
    page_swap: Microseconds = 0
    edmm_add: Microseconds = 0
    edmm_change: Microseconds = 0


class Profile(BaseModel):
    """One kind of SGX machine. `sources` says where each number comes from."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    description: str = ""
    evidence: Literal["published", "measured", "emulated", "none"] = "none"
    epc_size: Annotated[int, BeforeValidator(_epc_size)] = 0
    edmm: bool = True
    fast_clock: bool = True
    timer_hz: Annotated[int, Field(ge=0, le=10_000)] = 0
    cost_us: Costs
    sources: dict[str, str] = {}

    def numbers(self) -> dict[str, object]:
        """All that affects a run, as results record it."""
        return self.model_dump(exclude={"description", "sources"})


def profile_names() -> list[str]:
    """The profiles that ship with exitcost."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_profile(name: str | Path = DEFAULT_PROFILE) -> Profile:
    """A built-in profile by name, or a user's file by path."""
    key = str(name).strip().lower()
    path = _FOLDER / f"{key}.toml" if key in profile_names() else Path(name)
    if not path.exists() and path.suffix != ".toml":
        choices = f"Choose {', '.join(profile_names())} or a TOML file."
        raise ExitcostError(
            f"There is no profile '{name}'. {suggestion(key, profile_names(), choices)}"
        )
    return load_model(Profile, path, name=path.stem)
