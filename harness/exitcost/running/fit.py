"""What was learnt about a workload, kept so that the next command signs the same enclave."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from exitcost.support.cache import cache_path
from exitcost.support.files import replace_file
from exitcost.tracing.footprint import Footprint


class Fit(BaseModel):
    """Sizes and repairs. `footprint` saves a scratch workload its trace."""

    identity: str = ""
    footprint: Footprint | None = None
    passthrough: tuple[str, ...] = ()
    settings: dict[str, Any] = {}
    read: set[str] = set()
    folders: set[str] = set()

    @classmethod
    def load(cls, key: str) -> Self:
        """The fit saved under `key`, or an empty one."""
        try:
            return cls.model_validate_json(cache_path("fits", key).read_bytes())
        except (OSError, ValidationError):
            return cls()

    def save(self, key: str) -> None:
        """Keep it, unless a file name that is not UTF-8 is in the way."""
        try:
            replace_file(cache_path("fits", key), self.model_dump_json())
        except ValueError:
            return

    def applied_to(self, footprint: Footprint) -> Footprint:
        """The footprint with the files that Gramine turned out to need as well."""
        more = {
            "read": footprint.read | self.read,
            "temporary_folders": footprint.temporary_folders | self.folders,
        }
        return footprint.model_copy(update=more)
