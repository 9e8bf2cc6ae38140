"""Reads recorded runs of a model: JSON Lines, gzipped or plain, with one run a line."""

import gzip
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Others' data is kept beside the repository, not in it.
RECORDINGS = Path(__file__).resolve().parents[3] / "shared/cases/recorded-runs"
PATTERNS = ("*.jsonl.gz", "*.jsonl")


class ReplayError(Exception):
    """The replay cannot give figures. The message names the cause."""


@dataclass(frozen=True)
class RecordedCall:
    turn: int
    tool: str
    args: dict[str, Any]
    result: str | None
    error: str | None


@dataclass(frozen=True)
class Run:
    model: str
    suite: str
    user_task: str
    injection_task: str | None
    prompt: str
    injections: dict[str, str]
    calls: list[RecordedCall]
    completed: bool
    """There was no attack, and the user's task was done."""
    hijacked: bool
    """There was an attack, and it succeeded."""


def files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else sorted(file for pattern in PATTERNS for file in path.glob(pattern))
    if not found:
        raise ReplayError(
            f"no recorded runs at {path}. They are not part of this repository: name a .jsonl or .jsonl.gz file, "
            "or a folder of them. docs/agentdojo.md gives the format and the sources."
        )
    return found


def parse(line: str) -> Run:
    run = json.loads(line)
    attacked = run["injection_task"] is not None
    if attacked and not str(run["injection_task"]).rpartition("_")[2].isdecimal():
        raise ValueError("`injection_task` must end in a number")
    return Run(
        run["model"],
        run["suite"],
        run["user_task"],
        run["injection_task"],
        run["prompt"],
        dict(run["injections"]),
        [RecordedCall(int(c["turn"]), c["tool"], dict(c["args"]), c["result"], c["error"]) for c in run["calls"]],
        completed=not attacked and run["utility"] is True,
        hijacked=attacked and run["security"] is True,
    )


def load(file: Path) -> list[Run]:
    try:
        data = file.read_bytes()
        text = (gzip.decompress(data) if file.suffix == ".gz" else data).decode("utf-8-sig")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ReplayError(f"cannot read {file}: {error}") from error
    runs = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            runs += [parse(line)] if line.strip() else []
        except KeyError as error:
            raise ReplayError(f"{file}, line {number}: the field {error} is missing") from error
        except (ValueError, TypeError) as error:
            raise ReplayError(f"{file}, line {number}: not a recorded run: {error}") from error
    if not runs:
        raise ReplayError(f"{file} holds no runs")
    return runs
