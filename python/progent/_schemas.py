"""The two readings of a JSON Schema that is used as a condition.

The SDK's reading ignores `format`, lets `$` accept a final newline, and lets a keyword pass a value of another type.
The strict reading closes those gaps. Under `not`, or on a deny rule, a stricter schema blocks less, so neither reading
can replace the other: an allow rule needs both to hold, and a deny rule either.
"""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from progent import _native
from progent.exceptions import PolicyLoadError

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = dict[str, Any]

KEYWORDS_BY_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "contains", "minContains", "maxContains", "minItems", "maxItems", "uniqueItems"},
    "object": {"properties", "patternProperties", "additionalProperties", "propertyNames", "required"}
    | {"minProperties", "maxProperties", "dependentRequired", "dependentSchemas"},
}
# Keywords whose subschemas are about the same value, about a part of it, and about a part of it by name.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_OF_PARTS = {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"} | {
    "unevaluatedItems",
    "unevaluatedProperties",
}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
# These constrain nothing. The last three come from OpenAPI.
_ANNOTATIONS = {"$schema", "$comment", "title", "description", "default", "examples", "deprecated", "readOnly"} | {
    *("writeOnly", "contentEncoding", "contentMediaType", "contentSchema", "example", "nullable", "discriminator")
}
# A validator reads these, though it does not list them.
_UNLISTED = {"then", "else", "minContains", "maxContains", "exclusiveMinimum", "exclusiveMaximum", "$defs"} | {
    *("definitions", "id", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
}
# An escape, a set, or a `$` that is in neither.
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$", re.DOTALL)


def is_annotation(keyword: object) -> bool:
    return keyword in _ANNOTATIONS or str(keyword).startswith("x-")


def _map_children(schema: Schema, change: Callable[[Schema, str], Schema]) -> Schema:
    """A copy in which `change` has replaced each direct subschema. It is also given the keyword that holds it."""

    def changed(value: Any, keyword: str) -> Any:
        if isinstance(value, list | tuple):
            return [changed(item, keyword) for item in value]
        return change(value, keyword) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: changed(child, keyword) for name, child in value.items()}
        elif keyword in _IN_PLACE or keyword in _OF_PARTS:
            copy[keyword] = changed(value, keyword)
    return copy


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schema, and each schema inside it."""
    children: list[Schema] = []

    def collect(child: Schema, _: str) -> Schema:
        children.append(child)
        return child

    _map_children(schema, collect)
    yield schema
    for child in children:
        yield from subschemas(child)


def patterns(condition: Schema | str) -> list[str]:
    """The regular expressions in a condition."""
    if isinstance(condition, str):
        return [condition]
    found = [it for part in subschemas(condition) for it in (part.get("pattern"), *part.get("patternProperties", ()))]
    return [pattern for pattern in found if isinstance(pattern, str)]


def sdk_reading(schema: Schema) -> Schema:
    copy = _map_children(schema, lambda child, _: sdk_reading(child))
    return {keyword: value for keyword, value in copy.items() if keyword != "format" and not is_annotation(keyword)}


def strict_reading(schema: Schema, is_typed: bool = False) -> Schema:
    """With `format`, and with the types that its keywords imply. `is_typed` says that an enclosing schema has one."""
    is_typed = is_typed or any(keyword in schema for keyword in ("type", "enum", "const", "$ref"))
    copy = _map_children(schema, lambda child, keyword: strict_reading(child, is_typed and keyword in _IN_PLACE))
    copy = {keyword: value for keyword, value in copy.items() if not is_annotation(keyword)}
    implied = [name for name, keywords in KEYWORDS_BY_TYPE.items() if keywords & copy.keys()]
    if is_typed or not implied:
        return copy
    if "array" in implied or "object" in implied:
        return {**copy, "type": [*implied, "null"]}
    # Honest calls pass a list of recipients to a pattern for one, so each item is held to it.
    for_item = {keyword: copy[keyword] for name in implied for keyword in KEYWORDS_BY_TYPE[name] & copy.keys()}
    return {**copy, "type": [*implied, "null", "array"], "items": {**for_item, "type": implied}}


def with_true_end(pattern: str) -> str:
    """The pattern with each `$` at the very end of the text, unless it asks for line ends."""
    if re.compile(pattern).flags & re.MULTILINE:
        return pattern
    return _PATTERN_TOKEN.sub(lambda token: r"\Z" if token[0] == "$" else token[0], pattern)


def with_true_ends(schema: Schema) -> Schema:
    copy = _map_children(schema, lambda child, _: with_true_ends(child))
    return {**copy, "pattern": with_true_end(copy["pattern"])} if "pattern" in copy else copy


def draft_of(schema: Schema) -> "type[Validator]":
    # Importing jsonschema takes longer than all the rest, and most calls never need it.
    from jsonschema import validators

    draft: type[Validator] = validators.validator_for(schema, default=validators.Draft202012Validator)
    return draft


def python_validator(reading: Schema, written: Schema) -> "Validator":
    """Python's own validator for a reading, in the draft that the written schema names."""
    from jsonschema import ValidationError, validators
    from referencing import Registry

    # Python checks a format only if some other package is installed, so the core checks them all.
    formats = {it["format"]: _native.Schema({"format": it["format"]}) for it in subschemas(reading) if "format" in it}

    def check_format(_validator: object, name: str, value: object, _schema: object) -> Iterator[ValidationError]:
        if isinstance(value, str) and not formats[name].holds(value):
            yield ValidationError(f"{value!r} is not a {name!r}")

    extended = validators.extend(draft_of(written), {"format": check_format})  # type: ignore[no-untyped-call]
    # With an empty registry, a `$ref` cannot fetch anything.
    validator: Validator = extended(reading, registry=Registry())
    return validator


def refuse_faults(schema: Schema) -> None:
    """Raises `jsonschema.SchemaError` where the SDK does, and `PolicyLoadError` for what the SDK would ignore."""
    draft = draft_of(schema)
    draft.check_schema(schema)
    known = {*draft.VALIDATORS, *_UNLISTED}
    for part in subschemas(schema):
        unknown = {keyword: value for keyword, value in part.items() if keyword not in known}
        if unknown := {keyword: value for keyword, value in unknown.items() if not is_annotation(keyword)}:
            raise PolicyLoadError(_core_error(unknown) or f"its draft has no keyword {next(iter(unknown))!r}")
        if "format" in part and (error := _core_error({"format": part["format"]})):
            raise PolicyLoadError(error)


def _core_error(schema: Schema) -> str | None:
    """Why the core refuses a schema, with the likely fix."""
    try:
        _native.Schema(schema)
    except ValueError as error:
        return str(error)
    return None
