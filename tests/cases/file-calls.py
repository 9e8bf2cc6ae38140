"""Makes many kinds of change in the folder that is named, and prints how each ended and what is left."""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import stat
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

os.chdir(sys.argv[1])
libc = ctypes.CDLL(None, use_errno=True)


def touch(path: str, flags: int = os.O_WRONLY | os.O_CREAT, mode: int = 0o666) -> int:
    descriptor = os.open(path, flags, mode)
    status = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)
    os.close(descriptor)
    return int(status)


def rename(old: str, new: str, flags: int) -> None:
    if libc.renameat2(-100, old.encode(), -100, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "")


def bind(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        return bool(listener.getsockname() == path)


def write_mapped() -> None:
    with open("a", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:1] = b"M"


def run_new_program() -> bytes:
    descriptor = os.open("program", os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(descriptor, b"#!/bin/sh\necho ran\n")
    os.close(descriptor)
    return subprocess.check_output("./program")


def through(path: str, flags: int, act: Callable[[int], object]) -> None:
    descriptor = os.open(path, flags)
    try:
        act(descriptor)
    finally:
        os.close(descriptor)


CALLS: list[Callable[[], object]] = [
    lambda: Path("a").write_text("content"),
    lambda: touch("a", os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    lambda: touch("a", os.O_RDWR | os.O_APPEND),
    lambda: touch("a", os.O_WRONLY | os.O_NONBLOCK),
    lambda: touch("a", os.O_RDONLY | os.O_CREAT),
    lambda: touch("a/"),
    lambda: touch("a/b"),
    lambda: touch("missing", os.O_WRONLY),
    lambda: touch("missing/b"),
    lambda: touch("x" * 300),
    lambda: touch("."),
    lambda: touch(os.fsdecode(b"\xff\n%41")),
    write_mapped,
    run_new_program,
    lambda: os.umask(0o027) and None,
    lambda: touch("masked"),
    lambda: os.mkdir("d"),
    lambda: os.mkdir("d"),
    lambda: os.mkdir("d/e/"),
    lambda: os.mkdir("d/."),
    lambda: os.mkdir("d/e/../f"),
    lambda: os.mkdir("missing/../g"),
    lambda: touch("d"),
    lambda: os.symlink("nowhere", "dangling"),
    lambda: os.symlink("a", "dangling"),
    lambda: touch("dangling", os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    lambda: touch("dangling", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW),
    lambda: touch("dangling"),
    lambda: os.symlink("loop", "loop"),
    lambda: touch("loop"),
    lambda: os.symlink("d/e", "deep"),
    lambda: touch("deep/../h"),
    lambda: os.rmdir("deep"),
    lambda: os.rmdir("deep/"),
    lambda: os.rmdir("d"),
    lambda: os.rmdir("d/e/."),
    lambda: os.rmdir("a"),
    lambda: os.unlink("d"),
    lambda: os.unlink("a/"),
    lambda: os.unlink("missing"),
    lambda: os.link("a", "twin"),
    lambda: os.link("a", "twin"),
    lambda: os.link("d", "folder-twin"),
    lambda: os.link("dangling", "link-twin", follow_symlinks=False),
    lambda: Path("twin").write_text("through the twin"),
    lambda: os.rename("a", "twin"),
    lambda: os.rename("a", "d"),
    lambda: os.rename("d", "a"),
    lambda: os.rename("d", "d/e/inside"),
    lambda: os.rename("d/f", "d"),
    lambda: os.rename("a", "b/"),
    lambda: os.rename("missing", "b"),
    lambda: os.rename("d/f/", "d/e"),
    lambda: rename("masked", "a", 1),
    lambda: rename("masked", "d", 2),
    lambda: rename("masked", "missing", 2),
    lambda: os.chmod("a", 0o4751),
    lambda: os.chmod("missing", 0o600),
    lambda: os.chmod("dangling", 0o600),
    lambda: through("program", os.O_RDONLY, lambda descriptor: os.fchmod(descriptor, 0o500)),
    lambda: touch("program"),
    lambda: os.access("program", os.W_OK),
    lambda: os.access("a", os.W_OK),
    lambda: os.access(".", os.W_OK),
    lambda: os.access("missing", os.W_OK),
    lambda: os.chown("nowhere", os.getuid(), os.getgid()),
    lambda: os.chown("missing", -1, -1),
    lambda: os.chown("nowhere", os.getuid() + 1, -1),
    lambda: os.truncate("nowhere", 5),
    lambda: os.truncate("masked", 5),
    lambda: os.utime("nowhere", ns=(1, 2_000_000_003)),
    lambda: os.stat("nowhere").st_mtime_ns,
    lambda: os.utime("dangling", (4, 5), follow_symlinks=False),
    lambda: os.lstat("dangling").st_mtime,
    lambda: through("masked", os.O_RDONLY, lambda folder: os.mkdir("by-descriptor", dir_fd=folder)),
    lambda: through("masked", os.O_RDONLY, lambda folder: os.utime(folder, (6, 7))),
    lambda: os.stat("masked").st_mtime,
    lambda: os.setxattr("nowhere", "user.a", b"b"),
    lambda: os.getxattr("nowhere", "user.a"),
    lambda: os.removexattr("nowhere", "user.missing"),
    lambda: os.mkfifo("pipe"),
    lambda: touch("pipe", os.O_WRONLY | os.O_NONBLOCK),
    lambda: bind("socket"),
    lambda: bind("socket"),
    lambda: bind("masked/socket"),
    lambda: bind(os.path.abspath("absolute")),
]

for number, call in enumerate(CALLS):
    try:
        print(number, call())
    except OSError as error:
        print(number, errno.errorcode[error.errno or 0])

for path in sorted(Path().rglob("*")):
    found = path.lstat()
    content = path.read_bytes() if stat.S_ISREG(found.st_mode) else b""
    print(ascii(str(path)), stat.filemode(found.st_mode), stat.S_ISDIR(found.st_mode) or found.st_nlink, content)
