"""Derives a JSON Schema, and a way to load values, from a type hint."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import re
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from anchorite import Field
from anchorite._json import encode

from . import bounds, docstrings, values
from .values import Loader

Schema = dict[str, Any]
NO_DEFAULT = dataclasses.MISSING


class Unsupported(Exception):
    """A hint that has no schema."""


class Shape(NamedTuple):
    schema: Schema
    load: Loader


class Member(NamedTuple):
    """A function's parameter, or a class's field."""

    name: str
    hint: Any
    required: bool
    default: object = NO_DEFAULT


class Shapes:
    """Makes one schema: that of a tool's arguments, or of its result."""

    def __init__(self, *, result: bool, checks_bounds: bool = False) -> None:
        self.result = result
        self._checks_bounds = checks_bounds
        self.has_decimals = False
        self._definitions: Schema = {}
        self._open: list[object] = []
        self._recursive: dict[object, str] = {}
        self._loaders: dict[object, Loader] = {}

    def document(self, shape: Shape) -> Schema:
        return shape.schema | (
            {"$defs": self._definitions} if self._definitions else {}
        )

    def of(self, hint: Any) -> Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Annotated:
            return self._annotated(self.of(arguments[0]), arguments[1:])
        if origin in _QUALIFIERS:
            return self.of(arguments[0])
        if origin in (typing.Union, types.UnionType):
            return self._union(arguments)
        if origin is typing.Literal:
            return _choice(arguments)
        if isinstance(hint, typing.NewType):
            return self.of(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self._named(hint, lambda: self.of(hint.__value__))
        if hint is decimal.Decimal:
            # A result keeps its digits as a string. An argument is a number, so that bounds hold.
            self.has_decimals = True
            return Shape({"type": "string" if self.result else "number"}, values.exact)
        if isinstance(origin, collections.abc.Hashable) and origin in _SCALARS:
            return _SCALARS[origin]
        if origin is tuple and arguments and arguments[-1] is not ...:
            return self._tuple(tuple, arguments)
        if isinstance(origin, type):
            return self._class(origin, arguments)
        raise _unsupported(hint)

    def record(
        self, make: Callable[..., object], members: list[Member], notes: dict[str, str]
    ) -> Shape:
        properties, loaders = {}, {}
        for name, hint, _, default in members:
            try:
                if isinstance(default, Field):
                    raise Unsupported("write it as Annotated[TYPE, Field(...)]")
                schema, loaders[name] = self.of(hint)
            except Unsupported as error:
                raise Unsupported(f"{name}: {error}") from None
            if notes.get(name) and typing.get_origin(hint) is not typing.Annotated:
                schema = schema | {"description": notes[name]}
            elif notes.get(name):
                schema = {"description": notes[name]} | schema
            properties[name] = schema | ({} if self.result else _default(default))
        required = [member.name for member in members if member.required]
        schema = {"type": "object", "properties": properties, "required": required}
        if not self.result:
            schema["additionalProperties"] = False
        return Shape(schema, values.record(make, loaders, set(required)))

    def _union(self, hints: tuple[Any, ...]) -> Shape:
        branches = [self.of(hint) for hint in hints]
        schemas = [branch.schema for branch in branches]
        # The guest has found that some branch fits. Unless the type says which, bounds must.
        if not (self.result or self._checks_bounds) and _may_overlap(schemas):
            checking = Shapes(result=False, checks_bounds=True)
            branches = [checking.of(hint) for hint in hints]
        load = values.union([branch.load for branch in branches])
        return Shape({"anyOf": schemas}, load)

    def _annotated(self, shape: Shape, notes: tuple[Any, ...]) -> Shape:
        schema = _annotate(shape.schema, notes, self.result)
        if not self._checks_bounds:
            return Shape(schema, shape.load)
        added = {
            keyword: bound
            for keyword, bound in schema.items()
            if keyword != "description" and shape.schema.get(keyword) != bound
        }
        try:
            return Shape(schema, bounds.checked(shape.load, added))
        except re.error as error:
            raise Unsupported(
                f"the pattern {added['pattern']} cannot choose a union's branch "
                f"({error.msg}); list the characters in a class, as in [A-Za-z]"
            ) from None

    def _class(self, kind: type, arguments: tuple[Any, ...]) -> Shape:
        if kind in _ARRAYS:
            item = self.of(arguments[0] if arguments else Any)
            schema = {"type": "array", "items": item.schema}
            return Shape(schema, values.array(_ARRAYS[kind], item.load))
        if kind in _MAPPINGS:
            return self._mapping(*(arguments or (str, Any)))
        if issubclass(kind, enum.Enum):
            return _choice(tuple(kind))
        if issubclass(kind, tuple) and hasattr(kind, "_make"):
            hints = dict.fromkeys(getattr(kind, "_fields", ()), Any) | _hints(kind)
            return self._tuple(kind._make, tuple(hints.values()))
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
            return self._named(kind, lambda: self._fields(kind))
        raise _unsupported(kind)

    def _tuple(self, make: Callable[[Any], object], hints: tuple[Any, ...]) -> Shape:
        items = [self.of(hint) for hint in hints]
        schema = {
            "type": "array",
            "prefixItems": [item.schema for item in items],
            "minItems": len(items),
            "maxItems": len(items),
        }
        return Shape(schema, values.fixed_array(make, [item.load for item in items]))

    def _mapping(self, key_hint: Any, item_hint: Any) -> Shape:
        key, item = self.of(key_hint), self.of(item_hint)
        schema = {"type": "object", "additionalProperties": item.schema}
        if key_hint in (str, Any):
            key = Shape({}, values.anything)
        elif key_hint is int:
            key = Shape({"pattern": "^(0|-?[1-9][0-9]*)$"}, values.integer_key)
        elif key.schema.get("type") != "string":
            raise Unsupported("the keys of a dict must be strings or integers")
        if key.schema:
            schema["propertyNames"] = key.schema
        return Shape(schema, values.mapping(key.load, item.load))

    def _fields(self, kind: Any) -> Shape:
        hints = _hints(kind)
        if dataclasses.is_dataclass(kind):
            members = _attributes(kind, hints) if self.result else _inputs(kind, hints)
        else:
            members = [
                Member(*item, _is_required(kind, *item)) for item in hints.items()
            ]
        # A dataclass with no docstring is given its signature as one.
        written = not (kind.__doc__ or "").startswith(f"{kind.__name__}(")
        description, notes = docstrings.split(kind.__doc__ if written else None)
        schema, load = self.record(typing.cast(Any, kind), members, notes)
        return Shape(
            schema | ({"description": description} if description else {}), load
        )

    def _named(self, hint: Any, derive: Callable[[], Shape]) -> Shape:
        """A type is written in place. Only within itself is it a reference, to `$defs`."""
        if hint in self._open:
            name = f"{hint.__name__}{len(self._recursive) or ''}"
            reference = {"$ref": "#/$defs/" + self._recursive.setdefault(hint, name)}
            return Shape(reference, lambda value: self._loaders[hint](value))
        self._open.append(hint)
        shape = derive()
        self._open.pop()
        if hint in self._recursive:
            self._definitions[self._recursive[hint]], self._loaders[hint] = shape
        return shape


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise Unsupported(f"in {kind.__name__}, {error}") from None


def _attributes(kind: Any, hints: dict[str, Any]) -> list[Member]:
    """What a dataclass is written with."""
    names = [field.name for field in dataclasses.fields(kind)]
    return [Member(name, hints[name], True) for name in names]


def _inputs(kind: Any, hints: dict[str, Any]) -> list[Member]:
    """What a dataclass is made from, which includes each `InitVar`."""
    members = []
    stored = {field.name for field in dataclasses.fields(kind)}
    for name, field in kind.__dataclass_fields__.items():
        hint = hints[name]
        if isinstance(hint, dataclasses.InitVar):
            hint = hint.type
        elif hint is dataclasses.InitVar:
            hint = Any
        elif name not in stored or not field.init:
            continue
        required = field.default is field.default_factory is NO_DEFAULT
        members.append(Member(name, hint, required, field.default))
    # It may have an `__init__` of its own.
    signature = inspect.signature(kind)
    try:
        signature.bind(**{member.name: None for member in members})
        signature.bind(**{member.name: None for member in members if member.required})
    except TypeError as error:
        message = f"{kind.__name__} cannot be made from its fields: {error}"
        raise Unsupported(message) from None
    return members


def _is_required(kind: Any, name: str, hint: Any) -> bool:
    # A TypedDict does not see these marks itself in hints that are written as strings.
    mark: object = typing.get_origin(hint)
    if mark in (typing.Required, typing.NotRequired):
        return mark is typing.Required
    return name in kind.__required_keys__


def _default(value: object) -> Schema:
    if isinstance(value, decimal.Decimal):
        value = float(value)
    try:
        return {} if value is NO_DEFAULT else {"default": json.loads(encode(value))}
    except (TypeError, ValueError):
        return {}


def _choice(choices: tuple[Any, ...]) -> Shape:
    written = json.loads(encode(choices))
    schema: Schema = {"enum": written}
    kinds = {type(value) for value in written}
    if len(kinds) == 1 and kinds <= _SCALARS.keys():
        schema = _SCALARS[kinds.pop()].schema | schema
    return Shape(schema, values.choice(list(zip(written, choices, strict=True))))


def _annotate(plain: Schema, notes: tuple[Any, ...], result: bool) -> Schema:
    """Notes are read by their attributes, so those of `annotated_types` work as `Field` does."""
    schema = dict(plain)
    for note in notes:
        text = note if isinstance(note, str) else getattr(note, "description", None)
        if text:
            schema["description"] = inspect.cleandoc(text)
        for attribute, keywords in _BOUNDS.items():
            bound = getattr(note, attribute, None)
            if bound is None:
                continue
            fitting = [keywords[kind] for kind in _kinds(schema) if kind in keywords]
            # A Decimal is a string in a result, where its bounds have no keyword.
            if not (fitting or result) or not isinstance(
                bound, int | float | decimal.Decimal | str
            ):
                raise Unsupported(f"{attribute}={bound!r} cannot bound this type")
            is_decimal = isinstance(bound, decimal.Decimal)
            schema |= dict.fromkeys(fitting, float(bound) if is_decimal else bound)
    return schema


def _may_overlap(schemas: list[Schema]) -> bool:
    """Whether a value other than null could be of the JSON type of two of these."""
    kinds = [schema.get("type") for schema in schemas if schema.get("type") != "null"]
    distinct = {"number" if kind == "integer" else kind for kind in kinds}
    return len(kinds) > 1 and (None in distinct or len(distinct) < len(kinds))


def _kinds(schema: Schema) -> list[str]:
    # A bound on bytes would count the characters of their base64.
    if "contentEncoding" in schema:
        return []
    branches = [kind for branch in schema.get("anyOf", []) for kind in _kinds(branch)]
    return [schema["type"]] if "type" in schema else branches


def _unsupported(hint: object) -> Unsupported:
    return Unsupported(
        f"{inspect.formatannotation(hint)} has no JSON Schema; "
        "use a built-in type, a dataclass or a TypedDict"
    )


def _text(load: Loader, **keywords: str) -> Shape:
    return Shape({"type": "string", **keywords}, load)


_NULL = Shape({"type": "null"}, values.exactly(type(None), "null"))
_SCALARS: dict[object, Shape] = {
    Any: Shape({}, values.anything),
    object: Shape({}, values.anything),
    None: _NULL,
    type(None): _NULL,
    bool: Shape({"type": "boolean"}, values.boolean),
    int: Shape({"type": "integer"}, values.integer),
    float: Shape({"type": "number"}, values.real),
    str: _text(values.string),
    bytes: _text(values.base64, contentEncoding="base64"),
    datetime.date: _text(values.date, format="date"),
    datetime.time: _text(values.time, format="time"),
    datetime.datetime: _text(values.moment, format="date-time"),
    uuid.UUID: _text(values.identifier, format="uuid"),
}
_QUALIFIERS = [
    vars(typing).get(name, NO_DEFAULT)
    for name in ("Required", "NotRequired", "ReadOnly", "Final")
]
_ARRAYS: dict[type, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    collections.abc.Sequence: list,
    collections.abc.Iterable: list,
    collections.abc.Set: frozenset,
}
_MAPPINGS = dict, collections.abc.Mapping, collections.abc.MutableMapping
# For each bound, its keyword in the schema of each type that it can bound.
_BOUNDS = {
    "ge": {"integer": "minimum", "number": "minimum"},
    "gt": {"integer": "exclusiveMinimum", "number": "exclusiveMinimum"},
    "le": {"integer": "maximum", "number": "maximum"},
    "lt": {"integer": "exclusiveMaximum", "number": "exclusiveMaximum"},
    "multiple_of": {"integer": "multipleOf", "number": "multipleOf"},
    "min_length": {
        "string": "minLength",
        "array": "minItems",
        "object": "minProperties",
    },
    "max_length": {
        "string": "maxLength",
        "array": "maxItems",
        "object": "maxProperties",
    },
    "pattern": {"string": "pattern"},
}
