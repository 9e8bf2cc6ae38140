"""Guards the tools of agent frameworks. `langchain` and `mcp` can be imported without theirs, as in the SDK."""

import importlib
from types import ModuleType


def get_langchain_adapter() -> ModuleType:
    return importlib.import_module("progent.adapters.langchain")


def get_mcp_adapter() -> ModuleType:
    return importlib.import_module("progent.adapters.mcp")
