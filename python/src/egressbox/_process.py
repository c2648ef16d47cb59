"""Runs the binary: its pipes, its result and its end."""

from __future__ import annotations

import asyncio
import contextlib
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

from ._result import Change, Result, SandboxError

T = TypeVar("T")
IsCancelled = Callable[[], bool]

# Seconds between looks at whether the run was cancelled.
_CANCEL_INTERVAL = 0.05
# Seconds that the binary gets to kill the tree and tidy up. After SIGKILL the tree dies all the same.
_GRACE = 5
_CHUNK = 1 << 16  # a pipe's capacity

# The binary ends the run when the last reader of its result pipe is gone. A forked copy of the
# caller must not count as one, or the run would outlive both cancellation and the caller.
_result_pipes: set[FileIO] = set()


def _close_result_pipes() -> None:
    while _result_pipes:
        _result_pipes.pop().close()


os.register_at_fork(after_in_child=_close_result_pipes)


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
    reader, writer = os.pipe()
    report = FileIO(reader)
    _result_pipes.add(report)
    process = None
    try:
        try:
            process = subprocess.Popen(
                [binary, "run", f"--result-fd={writer}", *arguments],
                env=environ,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=[writer],
                start_new_session=True,  # keeps the caller's terminal, and its Ctrl-C, with the caller
            )
        except OSError as error:
            raise SandboxError(f"cannot start {binary}: {error.strerror}") from error
        finally:
            os.close(writer)
        stdout, stderr, summary = _exchange(process, report, stdin, cap, cancelled)
    finally:
        report.close()
        _result_pipes.discard(report)
        if process is not None:
            _reap(process)
    return _result(stdout, stderr, summary, cap, process.returncode)


def _exchange(
    process: subprocess.Popen[bytes], report: FileIO, stdin: bytes, cap: int, cancelled: IsCancelled
) -> tuple[bytearray, bytearray, bytearray]:
    """Feed stdin and read stdout, stderr and the report. Of an output, one byte past cap is kept."""
    assert process.stdout is not None
    assert process.stderr is not None
    stdout, stderr, summary = bytearray(), bytearray(), bytearray()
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
                break  # a fork of the caller holds a copy of some pipe
            for key, _ in ready:
                if process.stdin is not None and key.fileobj is process.stdin:
                    pending = _feed(process.stdin, pending)
                    if not pending:
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(key.fd, _CHUNK):
                    key.data.extend(chunk if key.data is summary else chunk[: cap + 1 - len(key.data)])
                else:
                    selector.unregister(key.fileobj)
    return stdout, stderr, summary


def _feed(pipe: IO[bytes], pending: memoryview) -> memoryview:
    """Write as much as cannot block, and return the rest."""
    try:
        return pending[pipe.write(pending[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return pending[:0]


def _reap(process: subprocess.Popen[bytes]) -> None:
    with process:  # closes the pipes, then waits
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()
        try:
            process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            process.kill()


def _result(stdout: bytearray, stderr: bytearray, summary: bytearray, cap: int, status: int) -> Result:
    errors = stderr[:cap].decode(errors="replace")
    try:
        report = json.loads(summary)
    except ValueError:
        # It refused its arguments, or was killed.
        cause = errors.strip() if status == 125 else ""
        raise SandboxError(cause or f"egressbox ended with status {status} and gave no result") from None
    if report.get("error"):
        raise SandboxError(report["error"])
    return Result(
        stdout=stdout[:cap].decode(errors="replace"),
        stderr=errors,
        exit_code=report["exit_code"],
        blocked=report.get("blocked") or [],
        limit=report.get("limit") or None,
        truncated=max(len(stdout), len(stderr)) > cap,
        changes=[Change(change["path"], change["kind"]) for change in report.get("changes") or []],
    )


async def in_thread(work: Callable[[IsCancelled], T]) -> T:
    """Await blocking work. A cancelled task tells the work so, and waits until it has stopped.

    Each call has a thread of its own: the loop's shared pool would cap how many sandboxes run at once.
    """
    stop = threading.Event()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(stop.is_set))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="egressbox", daemon=True).start()
    waiting = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        stop.set()
        with contextlib.suppress(Exception):
            await asyncio.shield(waiting)
        raise
