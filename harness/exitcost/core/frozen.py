"""The base of everything that is stored or sent."""

from pydantic import BaseModel, ConfigDict, JsonValue

Json = dict[str, JsonValue]


class FrozenModel(BaseModel):
    """Frozen, and checked when it is read."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> Json:
        """The fields that were given, so that a record goes out as it came in."""
        return self.model_dump(mode="json", exclude_unset=True)
