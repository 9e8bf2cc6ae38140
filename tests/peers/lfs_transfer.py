#!/usr/bin/env python3
"""The upload half of a `git-lfs-transfer` server, which Git LFS itself does not ship. It stores objects beside the repository."""

import sys
from collections.abc import Iterable
from pathlib import Path


def receive() -> tuple[str, list[bytes]]:
    """A request's command, and the packets after its delimiter."""
    sections: list[list[bytes]] = [[]]
    while size := int(sys.stdin.buffer.read(4) or sys.exit(), 16):
        if size == 1:
            sections.append([])
        else:
            sections[-1].append(sys.stdin.buffer.read(size - 4))
    return sections[0][0].decode().strip(), sections[-1]


def packets(lines: Iterable[str]) -> str:
    return "".join(f"{len(line) + 5:04x}{line}\n" for line in lines)


print(packets(["version=1"]), end="0000", flush=True)
while True:
    command, body = receive()
    reply = packets(["status 200"])
    if command == "batch":
        reply += "0001" + packets(" ".join([*line.decode().split()[:2], "upload"]) for line in body)
    elif command.startswith("put-object"):
        Path("/", sys.argv[1]).with_name("uploaded").write_bytes(b"".join(body))
    print(reply, end="0000", flush=True)
    if command == "quit":
        break
