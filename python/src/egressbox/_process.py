"""Runs the binary: its pipes, its result and its end."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import json
import os
import select
import selectors
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from io import FileIO
from pathlib import Path
from typing import IO, Callable, TypeVar

from ._output import Head, HeadAndTail
from ._result import Change, Result, SandboxError

T = TypeVar("T")
IsCancelled = Callable[[], bool]

# Seconds between looks at whether the run was cancelled.
_CANCEL_INTERVAL = 0.05
# Seconds that the binary gets to kill the tree and tidy up. After SIGKILL the tree dies all the same.
_GRACE = 5
_CHUNK = 1 << 16  # a pipe's capacity

# Our ends of the pipes of every run. A fork of the caller closes its copies of them. With a copy of stdin,
# the command would never see the end of its input. With one of the result pipe, the run would outlive both
# cancellation and the caller, because the binary ends the run when that pipe's last reader is gone.
_pipes: set[IO[bytes]] = set()
# Held while pipes are made or closed, and by os.fork, so that a fork has no pipe that is not in _pipes.
_pipes_lock = threading.RLock()


def _close(pipe: IO[bytes]) -> None:
    with _pipes_lock:
        _pipes.discard(pipe)
        pipe.close()


def _close_all_in_fork() -> None:
    _pipes_lock.release()
    for pipe in list(_pipes):
        _close(pipe)


os.register_at_fork(before=_pipes_lock.acquire, after_in_parent=_pipes_lock.release, after_in_child=_close_all_in_fork)


class Cancelled(Exception):
    """The run was cancelled, and its processes are dead."""


def find_binary() -> str:
    """Return $EGRESSBOX_BINARY, else the binary installed with this package, else the one on PATH."""
    if os.environ.get("EGRESSBOX_BINARY"):
        return os.environ["EGRESSBOX_BINARY"]
    site = Path(__file__).parent.parent
    directories = [str(site / "bin")]  # after pip install --target
    if site.name in ("site-packages", "dist-packages"):
        directories.append(str(site.parent.parent.parent / "bin"))
    # A relative entry of PATH could lead to a directory that sandboxed code has written.
    directories += filter(os.path.isabs, os.get_exec_path())
    binary = shutil.which("egressbox", path=os.pathsep.join(directories))
    if binary is None:
        raise SandboxError("the egressbox binary was not found; install the wheel, or set EGRESSBOX_BINARY")
    return binary


def execute(
    arguments: Sequence[str], environ: Mapping[str, str], stdin: bytes, cap: int, cancelled: IsCancelled
) -> Result:
    """Run ``egressbox run ARGUMENTS``. However this returns or raises, the command's tree is dead."""
    if cancelled():
        raise Cancelled
    binary = find_binary()
    stdout, stderr = Head(cap), HeadAndTail(cap)
    with contextlib.ExitStack() as cleanup:
        with _pipes_lock:
            report, writer = _result_pipe()
            _pipes.add(report)
            cleanup.callback(_close, report)
            try:
                process = _start([binary, "run", f"--result-fd={writer}", *arguments], environ, bool(stdin), writer)
            finally:
                os.close(writer)
            cleanup.callback(_end, process, report)
            _pipes.update(filter(None, (process.stdin, process.stdout, process.stderr)))
        summary = _exchange(process, report, stdin, stdout, stderr, cancelled)
    return _result(stdout, stderr, summary, process.returncode)


def _result_pipe() -> tuple[FileIO, int]:
    reader, writer = os.pipe()
    try:
        # A caller that has closed its standard streams gets their numbers, which the binary needs for its own.
        return FileIO(reader), fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(writer)


def _start(argv: list[str], environ: Mapping[str, str], has_input: bool, result_fd: int) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            env=environ,
            stdin=subprocess.PIPE if has_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=[result_fd],
            start_new_session=True,  # keeps the caller's terminal, and its Ctrl-C, with the caller
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise SandboxError(
                "the arguments or variables are too long for Linux, which takes 128 KiB for each; "
                "pass code to run_code, and data as input= or in a file"
            ) from error
        raise SandboxError(f"cannot start {argv[0]}: {error.strerror}") from error


def _exchange(
    process: subprocess.Popen[bytes], report: FileIO, stdin: bytes, stdout: Head, stderr: Head, cancelled: IsCancelled
) -> bytearray:
    """Feed stdin, fill stdout and stderr, and return what the report holds."""
    assert process.stdout is not None
    assert process.stderr is not None
    summary = bytearray()
    pending = memoryview(stdin)
    with selectors.PollSelector() as selector:
        for pipe, kept in ((process.stdout, stdout), (process.stderr, stderr), (report, summary)):
            selector.register(pipe, selectors.EVENT_READ, kept)
        if process.stdin is not None:
            selector.register(process.stdin, selectors.EVENT_WRITE)
        while selector.get_map():
            if cancelled():
                raise Cancelled
            ready = selector.select(_CANCEL_INTERVAL)
            if not ready and process.poll() is not None and not selector.select(0):
                break  # a fork made by C code, which runs no hook of ours, holds a copy of some pipe
            for key, _ in ready:
                if process.stdin is not None and key.fileobj is process.stdin:
                    pending = _feed(process.stdin, pending)
                    if not pending:
                        selector.unregister(process.stdin)
                        _close(process.stdin)
                elif chunk := os.read(key.fd, _CHUNK):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
    return summary


def _feed(pipe: IO[bytes], pending: memoryview) -> memoryview:
    """Write as much as cannot block, and return the rest."""
    try:
        return pending[pipe.write(pending[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return pending[:0]


def _end(process: subprocess.Popen[bytes], report: FileIO) -> None:
    """End the run, if it has not ended, and wait until its tree is dead."""
    for pipe in filter(None, (report, process.stdout, process.stderr)):
        _close(pipe)
    try:
        process.wait(_GRACE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    finally:
        # Last, or the command could take a part of its input for the whole.
        if process.stdin is not None:
            _close(process.stdin)


def _result(stdout: Head, stderr: Head, summary: bytearray, status: int) -> Result:
    errors = stderr.text()
    try:
        report = json.loads(summary)
    except ValueError:
        # It refused its arguments, or was killed.
        cause = errors.strip() if status == 125 else ""
        raise SandboxError(cause or f"egressbox ended with status {status} and gave no result") from None
    if report.get("error"):
        raise SandboxError(report["error"])
    return Result(
        stdout=stdout.text(),
        stderr=errors,
        exit_code=report["exit_code"],
        blocked=report.get("blocked") or [],
        limit=report.get("limit") or None,
        truncated=stdout.truncated or stderr.truncated,
        changes=[Change(change["path"], change["kind"]) for change in report.get("changes") or []],
    )


async def in_thread(work: Callable[[IsCancelled], T]) -> T:
    """Await blocking work. A cancelled task tells the work so, and waits until it has stopped.

    Each call has a thread of its own: the loop's shared pool would cap how many sandboxes run at once.
    """
    loop = asyncio.get_running_loop()
    stop, stopped = threading.Event(), asyncio.Event()
    outcome: Future[T] = Future()  # not asyncio's, which logs an exception that nobody has asked for

    def run() -> None:
        try:
            outcome.set_result(work(stop.is_set))
        except BaseException as error:
            outcome.set_exception(error)
        with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
            loop.call_soon_threadsafe(stopped.set)

    threading.Thread(target=run, name="egressbox", daemon=True).start()
    try:
        await stopped.wait()
    except asyncio.CancelledError:
        stop.set()
        while not stopped.is_set():
            with contextlib.suppress(asyncio.CancelledError):  # cancelled again
                await stopped.wait()
        raise
    return outcome.result()
