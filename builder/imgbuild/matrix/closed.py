"""The kind of model that every part of a matrix is."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


class Closed(BaseModel):
    """A key that it doesn't name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # The key that a bare value stands for, as `2.8.3` does for `{version: 2.8.3}`.
    shorthand: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {cls.shorthand: data} if cls.shorthand and isinstance(data, str) else data
