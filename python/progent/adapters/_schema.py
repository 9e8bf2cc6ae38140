"""What a tool's JSON Schema says of the arguments that a call will run with."""

from collections.abc import Mapping
from typing import Any

import jsonschema
from referencing import Registry


class ToolSchema:
    """The schema of all of a tool's arguments."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._root = dict(schema)
        kind = jsonschema.validators.validator_for(self._root, jsonschema.Draft202012Validator)
        # With the default registry, a server's schema could have us fetch any URL.
        self._validator = kind(self._root, registry=Registry())
        self.properties: Mapping[str, Any] = self._resolved(self._root).get("properties", {})

    @property
    def is_open(self) -> bool:
        """Whether the tool may take arguments that are not among `properties`."""
        more = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
        return "properties" not in self._root or any(self._root.get(it, False) is not False for it in more)

    def fault(self, name: str, value: Any) -> str | None:
        """Why the value does not fit the argument, if it does not."""
        errors = self._validator.evolve(schema=self.properties.get(name, True)).iter_errors(value)
        error = jsonschema.exceptions.best_match(errors)
        return None if error is None else str(error.message)

    def with_defaults(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments with the defaults of all that is left out, at any depth."""
        return dict(self._filled(dict(args), self._root))

    def _filled(self, value: Any, schema: object) -> Any:
        if not isinstance(value, dict | list):
            return value
        keywords = self._resolved(schema)
        choices = [*keywords.get("anyOf", ()), *keywords.get("oneOf", ())]
        fitting = [it for it in choices if self._validator.evolve(schema=it).is_valid(value)]
        for part in [*keywords.get("allOf", ()), *fitting[:1]]:
            value = self._filled(value, part)
        if isinstance(value, list):
            return [self._filled(item, keywords.get("items")) for item in value]
        properties = {name: self._resolved(it) for name, it in keywords.get("properties", {}).items()}
        defaults = {name: it["default"] for name, it in properties.items() if "default" in it and name not in value}
        others = keywords.get("additionalProperties")
        return {name: self._filled(it, properties.get(name, others)) for name, it in value.items()} | defaults

    def _resolved(self, schema: object) -> dict[str, Any]:
        """The schema's keywords, with those that its `$ref` points to in the same document."""
        if not isinstance(schema, dict):
            return {}
        if not str(schema.get("$ref")).startswith("#/"):
            return schema
        target: Any = self._root
        for step in schema["$ref"].split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return self._resolved(target) | {key: it for key, it in schema.items() if key != "$ref"}
