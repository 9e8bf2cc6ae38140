"""Guards the tools of agent frameworks. Each module needs its framework only when it is used."""

import importlib
from types import ModuleType


def get_langchain_adapter() -> ModuleType:
    return importlib.import_module("progent.adapters.langchain")


def get_mcp_adapter() -> ModuleType:
    return importlib.import_module("progent.adapters.mcp")
