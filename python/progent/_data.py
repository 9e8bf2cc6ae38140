"""Python objects as the JSON data that the gate judges."""

import dataclasses
import enum
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from progent import _native


def as_data(value: object) -> Any:
    """Models and dataclasses become objects, and paths, dates and the like become text, as pydantic writes them.

    It raises ValueError for what JSON cannot hold exactly.
    """
    try:
        data = value if _native.is_json(value) else _converted(value)
    except (TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    # The list stands for the level that the arguments add.
    if not _native.is_json([data]):
        raise ValueError("it has NaN, an integer over 64 bits, a surrogate, a key that is no string or over 100 levels")
    return data


def _converted(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _converted(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _converted(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_converted(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _converted(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        dumped = value.model_dump()
        # The tool can read a field that a dump leaves out.
        left_out = [name for name, it in getattr(type(value), "model_fields", {}).items() if it.exclude]
        return _converted(dumped | {name: getattr(value, name) for name in left_out} if left_out else dumped)
    if hasattr(type(value), "get_secret_value"):
        raise TypeError("a secret would be judged as asterisks")
    # Pydantic would write a decimal as text, which passes every bound, and would use up an iterator.
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return int(value) if value == int(value) else float(value)
    if isinstance(value, numbers.Number | Iterator):
        raise TypeError(f"a {type(value).__name__} cannot be written exactly")
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def stand_in(value: object) -> str:
    """What a question and the log show of a value that is not JSON. An object's `repr` may hold secrets."""
    # Python refuses to write out a huge integer, or nesting that is too deep.
    with suppress(ValueError, RecursionError):
        if isinstance(value, str | numbers.Number | list | tuple | dict):
            return ascii(value)
    return f"<{type(value).__name__}>"
