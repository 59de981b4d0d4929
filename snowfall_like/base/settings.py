"""The types of settings. pydantic checks them, and is imported only when there is one to check."""

import dataclasses
import math
import re
import reprlib
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

from annotated_types import Ge, Gt, Le, Lt

from snowfall_like.base.errors import InputError, suggest

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

Finite = Annotated[float, Gt(-math.inf), Lt(math.inf)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]
NonNegative = Annotated[float, Ge(0), Lt(math.inf)]
Share = Annotated[float, Ge(0), Le(1)]
PositiveInt = Annotated[int, Ge(1)]
NonNegativeInt = Annotated[int, Ge(0)]

# What a value must be, by the start of the name of pydantic's error.
_DEMANDS = {
    "greater_than_equal": "at least {ge}",
    "greater_than": "above {gt}",
    "less_than_equal": "at most {le}",
    "less_than": "below {lt}",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "missing": "a longer list",
    "finite": "finite",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string_type": "text",
    "tuple": "a list",
    "list": "a list",
    "dict": "a section",
}


class Settings:
    """Base of a frozen dataclass whose fields are checked against their annotations.

    A rule that ties fields together goes in its own `__post_init__`, after a call of this one.
    """

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            if (value := getattr(self, name)) is not field.default:
                object.__setattr__(self, name, checked(type(self), name, value))


def fields_of(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if field.init}


def checked(kind: type, key: str, value: Any, prefix: str = "", build: Any = None) -> Any:
    """`value` as the type of the field `key` of `kind`. Messages call it `prefix + key`.

    `build(kind, settings)` makes a nested section. It is given for what a user wrote in a config,
    where `true` is no number and 1 no truth value; a Python caller may mix the two.
    """
    from pydantic import ValidationError

    try:
        return _adapter(_hints(kind)[key]).validate_python(value, context=build)
    except ValidationError as error:
        # Each member of a union has its complaint, and a bound says more than a wrong type.
        errors = sorted(error.errors(), key=lambda one: "_than" in one["type"])
        raise _explained(errors[-1], prefix + key, value) from None


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def _adapter(hint: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(_as_written(hint), config={"arbitrary_types_allowed": True})


def _as_written(hint: Any) -> Any:
    """`hint`, with our rules for a config's numbers, truth values and sections at every depth."""
    from pydantic import BeforeValidator, PlainValidator
    from pydantic_core import PydanticKnownError

    def scalar(value: Any, info: Any) -> Any:
        if hint is not bool and isinstance(value, str):
            try:
                value = float(value)  # YAML reads 1e-3 as text
            except ValueError:
                return value
        is_truth = isinstance(value, bool | str) and str(value).lower() in ("true", "false")
        if (info.context and is_truth != (hint is bool)) or (hint is float and value != value):
            raise PydanticKnownError(f"{hint.__name__}_type")  # type: ignore[arg-type]
        return value

    def section(value: Any, info: Any) -> Any:
        return info.context(hint, value) if info.context and not isinstance(value, hint) else value

    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (bool, int, float):
        return Annotated[hint, BeforeValidator(scalar)]
    if dataclasses.is_dataclass(hint):
        return Annotated[Any, PlainValidator(section)]
    if origin is Annotated:
        return Annotated[(_as_written(arguments[0]), *arguments[1:])]
    if origin in (Union, UnionType, tuple, list, dict, Mapping):
        return (Union if origin is UnionType else origin)[tuple(map(_as_written, arguments))]
    return hint


def _explained(error: "ErrorDetails", name: str, value: Any) -> InputError:
    bounds, shown = error.get("ctx", {}), reprlib.repr(error["input"])
    if isinstance(bounds.get("error"), InputError):
        return bounds["error"]
    for part in error["loc"]:
        if isinstance(value, Mapping) and part in value:
            name, value = f"{name}.{part}", value[part]
    if error["type"] == "literal_error":
        choices = [choice.strip("'") for choice in re.split(", | or ", bounds["expected"])]
        nearest = suggest(shown.strip("'"), choices)
        is_key = error["loc"][-1:] == ("[key]",)
        problem = f"unknown setting '{name}'" if is_key else f"{name} cannot be {shown}"
        return InputError(f"{problem}; {nearest}")
    kind = (
        "finite" if {math.inf, -math.inf} & {bounds.get("lt"), bounds.get("gt")} else error["type"]
    )
    for start, demand in _DEMANDS.items():
        if kind.startswith(start):
            return InputError(f"{name} must be {demand.format(**bounds)}, not {shown}")
    return InputError(f"{name} cannot be {shown}: {error['msg']}")
