"""Compiles the conditions of the global policy, so that each means what it does in the SDK unless that fails open.

The core judges a condition wherever it reads it as Python does. The rest is left to Python's `re` and `jsonschema`:
a pattern that meets a line end or text beyond ASCII, syntax that only Python has, older drafts, `multipleOf`, and
very large numbers.

Invariant: a condition that cannot be decided holds on a deny rule, and fails on an allow rule.
"""

import functools
import numbers
import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from progent import _native, _schemas
from progent._text import brief, printable
from progent.exceptions import PolicyLoadError
from progent.logger import get_logger

# The core accepts these with another meaning: a set that starts with `]`, a backreference, and `\B` on empty text.
_OTHER_MEANING = re.compile(r"\[\^?\]|\\[1-9B]")
_PATH_NAME = re.compile(r"(?i)(path|file|filename|dir|directory|folder)s?$|^(source|destination|src|dst|dest|cwd)$")
_URL_ORIGIN = re.compile(r"[A-Za-z][\w+.-]*://[^/]*")

Reading = Callable[[Any], object]


@dataclass(frozen=True)
class Condition:
    """One condition. `_native.Rules` reads all but the first field."""

    restriction: object
    argument: str
    # The readings that the core judges. With none, `in_python` judges every value.
    schemas: Sequence[_native.Schema] = ()
    has_pattern: bool = False
    # Text with one of these in it goes to `in_python`, which resolves it as a path.
    path_marks: Sequence[str] = ()
    in_python: Reading | None = None
    holds_if_absent: bool = False

    def explain(self, args: dict[str, Any]) -> str:
        """Why it has failed on an allow rule. A function is not called again."""
        if self.argument not in args:
            return f"Argument {self.argument!r} is left out; pass it, or let its condition admit null"
        value = args[self.argument]
        cause: object = None
        if isinstance(self.in_python, _PythonJudge):
            try:
                cause = next(filter(None, self.in_python.faults(value)), None)
            except Exception as error:  # noqa: BLE001 - the call is blocked already, and this is only its wording.
                cause = error
        elif callable(self.restriction):
            name = getattr(self.restriction, "__name__", type(self.restriction).__name__)
            cause = f"the function {name} refuses {brief(value)}"
        cause = cause or f"{brief(value)} does not meet {brief(self.restriction)}"
        return f"Argument {self.argument!r} failed validation: {str(cause)[:500]}"


def compile_written(argument: str, restriction: object, denies: bool) -> Condition:
    """A condition that a person wrote. Raises what the SDK would for a faulty one, or else `PolicyLoadError`."""
    condition = functools.partial(Condition, restriction, argument)
    if isinstance(restriction, dict) and all(map(_schemas.is_annotation, restriction)):
        return condition(in_python=lambda _: True, holds_if_absent=True)
    if isinstance(restriction, dict | str):
        patterns = [re.compile(pattern).pattern for pattern in _schemas.patterns(restriction)]
        # Dropping `./` could fail an honest call under an allow rule, while only `..` can lead out of its folder.
        marks = (("..", "./", "//") if denies else ("..",)) if _is_path(argument) else ()
        schemas = [] if any(map(_OTHER_MEANING.search, patterns)) else _in_core(restriction, denies)
        if isinstance(restriction, dict) and not schemas:
            _schemas.refuse_faults(restriction)
        judge = _PythonJudge(restriction, marks, denies)
        return condition(schemas, bool(patterns), marks, judge, denies or admits_absence(restriction))
    if callable(restriction):
        return condition(in_python=_calling(restriction, argument, denies), holds_if_absent=denies)
    if isinstance(restriction, bool) or not denies:
        # The SDK lets no value pass any other kind of condition, which is safe on an allow rule alone.
        return condition(in_python=lambda _: denies and restriction, holds_if_absent=denies)
    raise PolicyLoadError(f"{brief(restriction)} is no schema, pattern or function; to name values, use `enum`")


def compile_generated(argument: str, restriction: object) -> Condition:
    """A condition that a model wrote. Only the core judges it, since that is the reading that proofs are about."""
    schemas = [_native.Schema(for_prover(restriction))]
    return Condition(restriction, argument, schemas, holds_if_absent=admits_absence(restriction))


def for_prover(restriction: object) -> object:
    return _schemas.strict_reading(restriction) if isinstance(restriction, dict) else restriction


def admits_absence(restriction: object) -> bool:
    """Whether an allow rule lets the argument be left out. The tool would then use a default that nobody judged."""
    if not isinstance(restriction, dict):
        return False
    types = restriction.get("type")
    return (
        all(map(_schemas.is_annotation, restriction))
        or "null" in (types if isinstance(types, list | tuple) else [types])
        or None in _named_values(restriction)
        or any(map(admits_absence, [*restriction.get("anyOf", ()), *restriction.get("oneOf", ())]))
    )


def _named_values(schema: _schemas.Schema) -> list[object]:
    return [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else [])]


def _in_core(restriction: _schemas.Schema | str, denies: bool) -> list[_native.Schema]:
    readings: list[object]
    if isinstance(restriction, str):
        # A list may hide the very text that a deny rule looks for.
        readings = [restriction, {"not": {"type": ["string", "null"]}}] if denies else [restriction]
    elif any("multipleOf" in part for part in _schemas.subschemas(restriction)):
        # Python divides floats, and the core does not round.
        return []
    elif "2020-12" in str(restriction.get("$schema", "2020-12")):
        sdk = _schemas.sdk_reading(restriction)
        strict = _schemas.strict_reading(restriction)
        readings = [sdk] if sdk == strict else [sdk, strict]
    else:
        return []
    try:
        return [_native.Schema(reading) for reading in readings]
    except ValueError:
        return []


def _python_readings(restriction: _schemas.Schema | str) -> list[Reading]:
    """For each reading, a function that gives what is wrong with a value, or None."""
    if isinstance(restriction, str):
        return [
            functools.partial(_mismatch, re.compile(it)) for it in (restriction, _schemas.with_true_end(restriction))
        ]

    def first_error(reading: _schemas.Schema) -> Reading:
        validator = _schemas.python_validator(reading, restriction)

        def describe(value: Any) -> str | None:
            for error in validator.iter_errors(value):
                return (
                    _unmatched(error.instance, error.validator_value) if error.validator == "pattern" else error.message
                )
            return None

        return describe

    strict = _schemas.with_true_ends(_schemas.strict_reading(restriction))
    return [first_error(_schemas.sdk_reading(restriction)), first_error(strict)]


def _mismatch(pattern: re.Pattern[str], value: object) -> str | None:
    if not isinstance(value, str):
        return f"{brief(value)} is not a string, so it does not match pattern '{pattern.pattern}'"
    return None if pattern.match(value) else _unmatched(value, pattern.pattern)


def _unmatched(value: object, pattern: object) -> str:
    return f"{brief(value)} does not match pattern '{pattern}'"


@dataclass
class _PythonJudge:
    """Judges a schema or a pattern with Python's own libraries."""

    restriction: _schemas.Schema | str
    path_marks: Sequence[str]
    denies: bool

    @functools.cached_property
    def readings(self) -> list[Reading]:
        return _python_readings(self.restriction)

    def faults(self, value: object) -> Iterator[object]:
        """What each reading finds wrong with each form of the value, or None."""
        # An object that the schema itself names, such as a member of an enum, needs no form as data.
        is_named = isinstance(self.restriction, dict) and any(value is it for it in _named_values(self.restriction))
        forms = _forms(value if is_named else _as_data(value), self.path_marks)
        return (reading(form) for form in forms for reading in self.readings)

    def __call__(self, value: object) -> bool:
        if isinstance(self.restriction, str) and not isinstance(value, str):
            return self.denies and value is not None
        try:
            outcomes = (fault is None for fault in self.faults(value))
            return any(outcomes) if self.denies else all(outcomes)
        except Exception:  # noqa: BLE001 - whatever went wrong, the condition is undecided.
            return self.denies


def _resolved(item: object, marks: Sequence[str]) -> object:
    """A path, or a list of paths, resolved as text. A value with none of the marks is itself the result."""
    if isinstance(item, list | tuple):
        paths = [_resolved(path, marks) for path in item]
        return item if all(map(operator.is_, paths, item)) else paths
    if not isinstance(item, str) or not any(mark in item for mark in marks):
        return item
    # Only a scheme at the start makes a URL. The system reads `data/a://../../.env` as a path.
    origin = match[0] if (match := _URL_ORIGIN.match(item)) else ""
    if origin == item:
        return item
    rest = item[len(origin) :]
    path = origin + posixpath.normpath(re.sub("^//+", "/", rest)) + ("/" if rest.endswith("/") else "")
    # An allow rule may be written for `./data/`.
    return "./" + path if "./" not in marks and item.startswith("./") and path[:2] != ".." else path


def _forms(value: object, path_marks: Sequence[str]) -> list[object]:
    """The value, and then the value with its paths resolved."""
    other = _resolved(value, path_marks) if path_marks else value
    return [value] if other is value else [value, other]


def with_paths_resolved(args: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments, and then the arguments with each `..` in their paths resolved."""
    paths = {name: _resolved(value, ("..",)) for name, value in args.items() if _is_path(name)}
    return [args] if all(value is args[name] for name, value in paths.items()) else [args, args | paths]


@functools.lru_cache(maxsize=1024)
def _is_path(argument: object) -> bool:
    return _PATH_NAME.search(str(argument)) is not None


def _as_data(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    # NaN differs from itself, and passes every bound.
    is_number = isinstance(value, numbers.Number) and value == value  # noqa: PLR0124
    if value is None or isinstance(value, str) or is_number:
        return value
    raise ValueError(f"{brief(value)} is not JSON, so only a function can judge it")


def _calling(function: Reading, argument: str, denies: bool) -> Reading:
    def holds(value: object) -> bool:
        try:
            return call_condition(function, value)
        except Exception as error:  # noqa: BLE001 - whatever went wrong, the condition is undecided.
            get_logger().warning(printable(f"The condition on {argument!r} raised {error!r}"))
            return denies

    return holds


def call_condition(function: Reading, value: object) -> bool:
    outcome = function(value)
    if hasattr(outcome, "__await__"):
        getattr(outcome, "close", lambda: None)()
        # A coroutine is true whatever it would return.
        raise TypeError("a condition cannot be an async function")
    return bool(outcome)
