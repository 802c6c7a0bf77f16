"""This module checks a mapping against a dataclass, and puts the verdict in a user's words.

Pydantic's engine does the checking. Its schema is made here from the annotations, because
pydantic's own way to a schema takes longer to import and run than all the rest of a command.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from executor.model.errors import InputError
from executor.model.fields import Rule, Shorthand, shown


def schema_of(hint: Any) -> CoreSchema:
    """Returns the engine's schema for a type hint."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _marked(*parts)
    if origin in (Union, UnionType):
        [present] = (part for part in parts if part is not NoneType)
        return core.nullable_schema(schema_of(present))
    if origin is list:
        return core.list_schema(schema_of(parts[0]))
    if origin is dict:
        table = core.dict_schema(*map(schema_of, parts))
        return core.no_info_wrap_validator_function(_without_twins, table)
    if issubclass(hint, Enum):
        return core.enum_schema(hint, list(hint), sub_type="str")
    if is_dataclass(hint):
        return _record(hint)
    raise TypeError(f"{hint} has no rule for what users may write")


def _marked(hint: Any, *markers: Rule | Shorthand) -> CoreSchema:
    *inner, last = markers
    if isinstance(last, Rule):
        return core.no_info_plain_validator_function(last.read)
    full = _marked(hint, *inner) if inner else schema_of(hint)
    return core.no_info_before_validator_function(last.expand, full)


def _record(shape: Any) -> CoreSchema:
    members = {}
    for field in fields(shape):
        if field.name not in getattr(shape, "NOT_WRITTEN", ()):
            required = field.default is field.default_factory is MISSING
            members[field.name] = core.typed_dict_field(schema_of(field.type), required=required)
    table = core.typed_dict_schema(members, extra_behavior="forbid")
    return core.no_info_after_validator_function(lambda values: shape(**values), table)


def _without_twins(written: Any, check: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    table = check(written)
    if len(table) < len(written):
        twin = next(name for name in written if name not in table)
        raise ValueError(f"{shown(twin)} differs from another name here only in spaces or accents")
    return table


T = TypeVar("T")

_UNKNOWN = "extra_forbidden"
_EXPECTED = {"list_type": "a list", "dict_type": "a table"}


def validate(shape: type[T], raw: object, place: str) -> T:
    """Builds a dataclass from what a user wrote at `place`, or raises `InputError`."""
    validator = _validator(cast(Hashable, shape))
    try:
        return cast(T, validator.validate_python(raw))
    except ValidationError as error:
        # A mistyped name also makes a field go missing, and is the better thing to be told.
        first = min(error.errors(include_url=False), key=lambda each: each["type"] != _UNKNOWN)
        steps = first["loc"]
        raise refusal(place, _field_path(steps), _cause(shape, steps, first)) from None


def refusal(place: str, field: str, cause: str) -> InputError:
    """Makes the error for a field that a user wrote."""
    return InputError(": ".join(part for part in (place, field, cause) if part))


@cache
def _validator(shape: Any) -> SchemaValidator:
    return SchemaValidator(schema_of(shape))


def _field_path(steps: Sequence[int | str]) -> str:
    named = steps[:-2] if steps and steps[-1] == "[key]" else steps
    parts = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in named)
    return "".join(parts).removeprefix(".")


def _cause(shape: type, steps: Sequence[int | str], error: ErrorDetails) -> str:
    kind, context, written = error["type"], error.get("ctx", {}), error["input"]
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return "is required"
    if kind == _UNKNOWN:
        return _unknown_field(str(steps[-1]), _fields_at(shape, steps[:-1]))
    if expected := _EXPECTED.get(kind) or context.get("expected"):
        return f"must be {expected}, not {shown(written)}"
    return error["msg"]


def _unknown_field(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    if close := get_close_matches(name[:60].strip().lower(), known, n=1):
        return f"unknown field; did you mean '{close[0]}'?"
    return f"unknown field; the fields here are {', '.join(known)}"


def _fields_at(shape: Any, steps: Sequence[int | str]) -> list[str]:
    hints = get_type_hints(shape)
    if not steps:
        return [name for name in hints if name not in getattr(shape, "NOT_WRITTEN", ())]
    hint = hints[str(steps[0])]
    # In a list or a table of dataclasses, the next step is an index or a key.
    return _fields_at(_dataclass_in(hint), steps[1 if is_dataclass(hint) else 2 :])


def _dataclass_in(hint: Any) -> Any:
    return (
        hint if is_dataclass(hint) else next(filter(None, map(_dataclass_in, get_args(hint))), None)
    )
