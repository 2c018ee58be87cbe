"""The base of everything that is stored or sent."""

from pydantic import BaseModel, ConfigDict, JsonValue

Json = dict[str, JsonValue]


class FrozenModel(BaseModel):
    """A model that cannot be changed, and is validated when it is read."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> Json:
        """Return only the fields that were set, so that a record is written as it was read."""
        return self.model_dump(mode="json", exclude_unset=True)
