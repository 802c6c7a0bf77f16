"""Pydantic's check of a mapping against a dataclass, with its verdict in a user's words."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

from pydantic_core import ErrorDetails, SchemaValidator, ValidationError

from executor.config.schema import schema_of
from executor.model.errors import InputError
from executor.model.rules import shown

T = TypeVar("T")

_UNKNOWN = "extra_forbidden"
_EXPECTED = {"list_type": "a list", "dict_type": "a table"}


def validate(shape: type[T], raw: object, place: str) -> T:
    validator = _validator(cast(Hashable, shape))
    try:
        value: T = validator.validate_python(raw)
    except ValidationError as error:
        # A mistyped name also makes a field go missing, and is the better thing to be told.
        first = min(error.errors(), key=lambda each: each["type"] != _UNKNOWN)
        steps = first["loc"]
        raise refusal(place, _field_path(steps), _cause(shape, steps, first)) from None
    return value


def refusal(place: str, field: str, cause: str) -> InputError:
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
