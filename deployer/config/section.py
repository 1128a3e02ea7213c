"""What every table of deploy.toml has in common."""

from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Seconds = Annotated[float, Field(gt=0, le=86400)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_spelling(cls, value: object, info: ValidationInfo) -> object:
        """One of a fixed set of words may be written in any case, and with - or _."""
        words = {_plain(word): word for word in _choices(cls.model_fields[info.field_name or ""].annotation)}

        def spelled(item: object) -> object:
            return words.get(_plain(item), item) if isinstance(item, str) else item

        return list(map(spelled, value)) if isinstance(value, list) else spelled(value)


def _plain(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for inner in get_args(annotation) for word in _choices(inner)]
