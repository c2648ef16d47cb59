"""A command or a cell in a session, from its request to its last reply."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from io import FileIO
from typing import IO, Any

from . import _pipes
from ._call import CANCEL_INTERVAL, Call, Cancelled
from ._control import Connection, Endpoint, Message, raise_any_error
from ._result import SessionEnded

# Seconds to wait for the end of what was cancelled. The supervisor kills a cell that has not yielded after three.
_CANCEL_PATIENCE = 5


class Exchange:
    """The caller adds pipes in the request's order, opens it, and waits. It must be closed."""

    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._endpoint = endpoint
        self.call = call
        self.pump = _pipes.Pump()
        self._started = False
        self.terminal: IO[bytes] | None = None
        self._ours: list[IO[bytes]] = []
        self._theirs: list[IO[bytes]] = []
        self._connection: Connection | None = None
        self._last: Message | None = None
        self._closing = threading.Lock()  # keeps a signal from going to a descriptor that was closed and reused

    def add_input(self) -> IO[bytes]:
        reader, writer = _pipes.make()
        self._ours.append(writer)
        self._theirs.append(reader)
        return writer

    def add_output(self, sink: _pipes.Sink) -> None:
        reader, writer = _pipes.make()
        self._ours.append(reader)
        self._theirs.append(writer)
        self.pump.read(reader, sink)

    def add_stdout_and_stderr(self) -> None:
        self.add_output(self.call.stdout)
        if self.call.merged:
            self._theirs.append(self._theirs[-1])
        else:
            self.add_output(self.call.stderr)

    def open(self, request: Message) -> None:
        self._connection = self._endpoint.open(request, self._theirs)
        _pipes.close(*self._theirs)
        self.pump.watch(self._connection.socket, self._receive)

    def send(self, message: Message) -> None:
        """It may be called from any thread, and does nothing once the command has ended."""
        with self._closing, contextlib.suppress(SessionEnded):
            if self._connection is not None:
                self._connection.send(message)

    def _receive(self) -> None:
        assert self._connection is not None
        reply, fd = self._connection.receive()
        event = reply.get("event")
        if event is None:
            self._last = reply
        elif event == "started":
            self._started = True
        elif event == "notice":
            self.call.notice(reply["text"])
        elif event == "terminal" and fd is not None:
            with _pipes.lock:
                self.terminal = _pipes.keep(FileIO(fd, "r+"))
            self._ours.append(self.terminal)
            self.pump.read(self.terminal, self.call.stdout)

    def step(self) -> None:
        """Move what can be moved. Raise the error of a request that has failed."""
        if self.call.cancelled():
            raise Cancelled
        self.pump.step(CANCEL_INTERVAL)
        raise_any_error(self._last or {})

    def await_start(self) -> None:
        """Read only the connection, so that no callback runs for the command's output before spawn has returned."""
        while not self._started:
            self._receive()
            raise_any_error(self._last or {})

    def wait(self) -> Message:
        """Return the last reply, once all output until then has been taken."""
        while self._last is None:
            self.step()
        raise_any_error(self._last)
        self.pump.drain()
        return self._last

    def close(self) -> None:
        """If the command still runs, kill its tree, or interrupt the cell, and wait for that."""
        try:
            if self._connection is not None and self._last is None:
                self._cancel()
        finally:
            with self._closing:
                if self._connection is not None:
                    self._connection.close()
                self._connection = None
            _pipes.close(*self._ours, *self._theirs)

    def _cancel(self) -> None:
        assert self._connection is not None
        if self._connection.socket.fileno() < 0:  # this is a fork
            return
        self.call.mute()
        self.send({"op": "signal", "signal": signal.SIGKILL})
        deadline = time.monotonic() + _CANCEL_PATIENCE
        with contextlib.suppress(SessionEnded):
            while self._last is None and time.monotonic() < deadline:
                self.pump.step(CANCEL_INTERVAL)

    def fields(self, exit: Message) -> dict[str, Any]:
        """Return the fields of a Result."""
        return {
            **self.call.collected(),
            "exit_code": exit["code"],
            "blocked": exit.get("blocked", []),
            "limit": exit.get("limit"),
            "run_id": self._endpoint.status.get("run_id", ""),
            "process": exit["process"],
            "cpu_time": exit.get("cpu_time", 0) / 1e9,
            "peak_memory": exit.get("peak_memory", 0),
        }
