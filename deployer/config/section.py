"""What every table of deploy.toml has in common."""

from collections.abc import Iterator
from typing import Annotated, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Seconds = Annotated[float, Field(gt=0, le=86400)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_spelling(cls, value: object, info: ValidationInfo) -> object:
        """One of a fixed set of words may be written in any case, and with - or _."""
        parts = _parts(cls.model_fields[info.field_name or ""].annotation)
        words = {_plain(word): word for word in parts if isinstance(word, str)}

        def spelled(item: object) -> object:
            return words.get(_plain(item), item) if isinstance(item, str) else item

        return list(map(spelled, value)) if isinstance(value, list) else spelled(value)


def tables(model: type[Section], name: str = "", is_list: bool = False) -> Iterator[tuple[str, bool, type[Section]]]:
    """Each table's dotted name, whether it is repeated, and its model."""
    yield name, is_list, model
    for key, field in model.model_fields.items():
        for inner in _parts(field.annotation):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from tables(inner, f"{name}.{key}".lstrip("."), get_origin(field.annotation) is list)


def _plain(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _parts(annotation: object) -> list[object]:
    """The types, and the words of a Literal, that it is made of."""
    return [annotation, *(part for inner in get_args(annotation) for part in _parts(inner))]
