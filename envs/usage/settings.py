"""Typed, frozen settings, and the errors that a wrong one gets."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from .errors import UsageError, unknown


def _pair(value: Any) -> Any:
    """`64` and `64x48` as people type them."""
    parts = re.split(r"[xX×,]", value) if isinstance(value, str) else value
    parts = list(parts) if isinstance(parts, list | tuple) else [parts]
    return parts * 2 if len(parts) == 1 else parts


def _several(value: Any) -> Any:
    """`16-32-64`, one number, or nothing."""
    return (
        [part for part in re.split(r"[-,]", str(value)) if part]
        if isinstance(value, str | int)
        else value or ()
    )


def _odd(kernels: tuple[int, ...]) -> tuple[int, ...]:
    if not all(kernel % 2 for kernel in kernels):
        raise ValueError("kernels must be odd")
    return kernels


Pixels = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_pair)]
Extent = Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(_pair)]
Widths = Annotated[tuple[PositiveInt, ...], BeforeValidator(_several)]
Layers = Annotated[Widths, Field(min_length=1)]
Kernels = Annotated[Widths, AfterValidator(_odd)]


def choices(annotation: Any) -> list[str]:
    """The words among which a setting of this type chooses, if it is such a setting."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return list(map(str, parts))
    return [choice for part in parts for choice in choices(part)]


def typed(value: Any, joiner: str = ",") -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return joiner.join(map(typed, value)) or "none"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Settings(BaseModel):
    """Subclass it with typed fields; each becomes a name that `--set` accepts."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def names(cls) -> list[str]:
        """Those that `--set` accepts."""
        return list(cls.model_fields)

    def idle(self) -> dict[str, str]:
        """The settings that do nothing beside the others, each with the reason."""
        return {}

    @classmethod
    def parse(cls, group: str, values: Mapping[str, Any]) -> Self:
        """Settings from values or their text. `group` is the prefix that the user typed."""
        for name in values.keys() - cls.names():
            raise unknown("setting", f"{group}.{name}", (f"{group}.{n}" for n in cls.names()))
        try:
            return cls(**{name: None if cls._is_nothing(name, v) else v for name, v in values.items()})
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            if not first["loc"]:
                raise UsageError(reason) from None
            name = str(first["loc"][0])
            raise UsageError(f"{group}.{name}={values.get(name)} is not possible: {reason}") from None

    @classmethod
    def _is_nothing(cls, name: str, value: Any) -> bool:
        """Whether `value` is the word `none`, for a setting that does not take it as a word."""
        kind = cls.model_fields[name].annotation if name in cls.model_fields else str  # a part reads it later
        return (
            isinstance(value, str)
            and value.lower() == "none"
            and kind is not str
            and "none" not in choices(kind)
        )
