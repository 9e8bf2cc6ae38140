"""A Python function as a tool: its definition, and the arguments that a call will really run with."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any

from progent import _native
from progent.core import Tool

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, with the keywords that a partial passes to `**kwargs` as parameters that have defaults."""
    if not isinstance(function, functools.partial):
        return inspect.signature(function)
    # After `update_wrapper`, a partial would claim the parameters that it has already filled.
    signature = inspect.signature(functools.partial(function.func, *function.args, **function.keywords))
    hidden = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
        for name, value in function.keywords.items()
        if name not in signature.parameters
    ]
    return signature.replace(parameters=sorted([*signature.parameters.values(), *hidden], key=lambda it: it.kind))


def name_of(function: object) -> str:
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        raise TypeError(f"a {type(function).__name__} has no `__name__`, so give the tool a name")
    return name


def named_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Each value under its own name, with defaults filled in. A call that does not fit raises TypeError."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = dict(bound.arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            # Conditions would not see values that stay nested under the parameter's name.
            extra = named.pop(name)
            if shadowed := sorted(extra.keys() & named.keys()):
                raise TypeError(f"got multiple values for argument {shadowed[0]!r}")
            named |= extra
    return named


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def is_receiver(function: Callable[..., Any], argument: str) -> bool:
    """Whether the argument is the object or class that a method belongs to."""
    return argument in ("self", "cls") and argument == next(iter(signature_of(function).parameters), None)


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's type. One that names what only a type checker imports stays a string."""
    hints = {}
    for name, parameter in signature_of(function).parameters.items():
        hints[name] = Any if parameter.annotation is parameter.empty else parameter.annotation
        holder = type("Holder", (), {"__annotations__": {name: hints[name]}})
        try:
            hints |= typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))
        except (NameError, AttributeError, SyntaxError, TypeError):
            continue
    return hints


def _is_builtin(hint: object) -> bool:
    origin = typing.get_origin(hint)
    if origin is typing.Literal or hint is None or hint is Ellipsis:
        return True
    module = getattr(origin or hint, "__module__", None)
    return module in ("builtins", "typing", "types", "collections.abc") and all(map(_is_builtin, typing.get_args(hint)))


def define(function: Callable[..., Any], name: str) -> Tool:
    """The definition that a function's hints and docstring give. Parameters that a model cannot write are left out."""
    # Both are slow to import, and a program that only checks calls needs neither.
    import docstring_parser
    import pydantic

    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    described = {parameter.arg_name: parameter.description for parameter in docstring.params}
    hints = type_hints(function)
    args = {}
    for argument, parameter in signature_of(function).parameters.items():
        if parameter.kind in _VARIADIC or is_receiver(function, argument) or not _is_builtin(hints[argument]):
            continue
        try:
            schema = pydantic.TypeAdapter(hints[argument]).json_schema()
        except pydantic.PydanticUserError:
            continue
        schema["title"] = argument.replace("_", " ").title()
        if parameter.default is not parameter.empty and _native.is_json(parameter.default):
            schema["default"] = parameter.default
        if described.get(argument):
            schema["description"] = described[argument]
        args[argument] = schema
    return {"name": name, "description": docstring.short_description or name, "args": args}


def parameters(function: Callable[..., Any], name: str) -> dict[str, Any]:
    """The schema of all that `named_arguments` can give for a function, with the types that `define` finds."""
    typed = define(function, name)["args"]
    declared = signature_of(function).parameters
    named = {argument: it for argument, it in declared.items() if it.kind is not it.VAR_KEYWORD}
    # The signature supplies the defaults. One here would replace a None that the function then really gets.
    properties = {it: {key: value for key, value in typed.get(it, {}).items() if key != "default"} for it in named}
    required = [argument for argument in typed if named[argument].default is inspect.Parameter.empty]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": named != declared}


def admitting(schema: dict[str, Any], default: object) -> dict[str, Any]:
    """A parameter's schema, widened if its default is None, as in `name: str = None`."""
    return {"anyOf": [schema, {"type": "null"}]} if schema and default is None else schema
