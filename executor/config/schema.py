"""The schema by which pydantic's engine checks a dataclass, made from its annotations.

Pydantic's own way to that schema takes longer to import and run than all the rest of a command.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from executor.model.rules import Rule, Shorthand, shown


def schema_of(hint: Any) -> CoreSchema:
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
    written = (f for f in fields(shape) if f.name not in getattr(shape, "NOT_WRITTEN", ()))
    members = {
        f.name: core.typed_dict_field(
            schema_of(f.type), required=f.default is f.default_factory is MISSING
        )
        for f in written
    }
    table = core.typed_dict_schema(members, extra_behavior="forbid")
    return core.no_info_after_validator_function(lambda values: shape(**values), table)


def _without_twins(written: Any, check: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    table = check(written)
    if len(table) < len(written):
        twin = next(name for name in written if name not in table)
        raise ValueError(f"{shown(twin)} differs from another name here only in spaces or accents")
    return table
