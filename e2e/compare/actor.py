"""Does the operations that come as JSON lines on standard input, and prints the outcome of each."""

import ctypes
import errno
import fcntl
import hashlib
import json
import mmap
import os
import random
import socket
import sqlite3
import stat
import struct
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import IO

PATIENCE = 90
IN_CHANGES = 0x3C2  # modify, move, create and delete

operations: dict[str, Callable[..., object]] = {}
files: dict[str, IO[bytes]] = {}
servers: dict[int, socket.socket] = {}
libc = ctypes.CDLL(None)
watcher = libc.inotify_init1(os.O_NONBLOCK)


def operation(function: Callable[..., object]) -> Callable[..., object]:
    operations[function.__name__] = function
    return function


for call in (os.rename, os.link, os.symlink, os.mkdir, os.rmdir, os.unlink, os.truncate, os.chmod, os.readlink):
    operation(call)


def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def digest(data: bytes) -> str:
    return f"{len(data)} bytes, {hashlib.sha256(data).hexdigest()[:12]}"


@operation
def write(path: str, size: int) -> None:
    Path(path).write_bytes(noise(size))


@operation
def append(path: str, size: int) -> None:
    with open(path, "ab") as file:
        file.write(noise(size))


@operation
def save(path: str, size: int) -> None:
    """As an editor does, but from the top of the tree."""
    temporary = Path(path.split("/")[0], "saving")
    temporary.write_bytes(noise(size))
    temporary.replace(path)


@operation
def read(path: str) -> str:
    return digest(Path(path).read_bytes())


@operation
def mapped(path: str) -> str:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return digest(view[:])


@operation
def examine(path: str) -> object:
    info = os.lstat(path)
    if stat.S_ISDIR(info.st_mode):
        return stat.filemode(info.st_mode), sorted(os.listdir(path))
    return stat.filemode(info.st_mode), info.st_size, info.st_nlink


@operation
def hold(path: str, how: str) -> None:
    """Keep the file open, with a lock of one of the two kinds or with none."""
    release(path)
    files[path] = file = open(path, "rb" if how != "lockf" or sys.argv[1] == "command" else "r+b")  # noqa: SIM115
    if how != "open":
        shared = sys.argv[1] == "command"
        getattr(fcntl, how)(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


@operation
def reread(path: str) -> str | None:
    return digest(os.pread(files[path].fileno(), 1 << 20, 0)) if path in files else None


@operation
def release(path: str) -> None:
    if path in files:
        files.pop(path).close()


@operation
def watch(path: str) -> bool:
    return bool(libc.inotify_add_watch(watcher, path.encode(), IN_CHANGES) >= 0)


@operation
def changes() -> object:
    data, seen = os.read(watcher, 1 << 20), []
    while data:
        _, mask, _, size = struct.unpack_from("iIII", data)
        seen.append((mask, data[16 : 16 + size].rstrip(b"\0").decode()))
        data = data[16 + size :]
    return seen


@operation
def query(path: str, statement: str) -> object:
    mode = "ro" if statement.startswith("select") else "rwc"
    with closing(sqlite3.connect(f"file:{path}?mode={mode}", timeout=0, uri=True)) as database, database:
        return database.execute(statement).fetchall()


@operation
def listen(port: int) -> None:
    """Open the port on loopback, or close it."""
    if port in servers:
        servers.pop(port).close()
    else:
        servers[port] = socket.create_server(("127.0.0.1", port), backlog=1000)


@operation
def connect(host: str, port: int) -> None:
    socket.create_connection((host, port), PATIENCE).close()


@operation
def upload(host: str, port: int, size: int) -> str:
    with socket.create_connection((host, port), PATIENCE) as connection:
        connection.sendall(b"\0" + noise(size))
        connection.shutdown(socket.SHUT_WR)
        return digest(connection.makefile("rb").read())


@operation
def datagram(host: str, port: int, size: int) -> str:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as sender:
        sender.settimeout(PATIENCE)
        sender.connect(address)
        sender.send(noise(size))
        return digest(sender.recv(1 << 16))


for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        outcome = operations[name](*arguments)
    except OSError as error:
        outcome = errno.errorcode.get(error.errno or 0, repr(error))
    except (ValueError, sqlite3.Error) as error:
        outcome = repr(error)
    print(outcome, flush=True)
