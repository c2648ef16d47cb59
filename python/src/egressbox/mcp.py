"""The tools of egressbox-mcp, on the official MCP SDK."""

from __future__ import annotations

import base64
import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, TypeVar

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent, ToolAnnotations
from pydantic import Field

from . import __version__
from ._adapters import DEFAULT_TIMEOUT, Picture, cell_text, picture_in, pictures_in
from ._call import IsCancelled, shell_arguments
from ._result import SandboxError, explain
from ._session import Session
from ._threads import in_thread

__all__ = ["make_server"]

T = TypeVar("T")
Timeout = Annotated[float | None, Field(gt=0, description="Seconds after which it is stopped.")]
Encoding = Literal["utf-8", "base64"]

# Bytes of an image file that is sent whole: what the models' APIs commonly take.
_MAX_IMAGE = 5 << 20

_INSTRUCTIONS = """\
These tools work in one Linux sandbox, whose files, background processes and Python variables last between calls. \
It reaches only the network destinations that its owner has allowed, and a result names any that was refused. \
No tool can change that: ask the user."""


def make_server(session: Session, timeout: float | None = None) -> MCPServer:
    """Return a server whose tools use this session. timeout is the most that a call may ask for."""
    tools = _Tools(session, timeout)
    server = MCPServer("egressbox", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")
    for tool in (tools.run_command, tools.run_python, tools.write_file):
        server.add_tool(tool, structured_output=False)
    for reader in (tools.read_file, tools.list_files):
        server.add_tool(reader, structured_output=False, annotations=ToolAnnotations(read_only_hint=True))
    return server


class _Tools:
    """The docstrings of the tools are what the model reads."""

    def __init__(self, session: Session, most: float | None) -> None:
        self._session = session
        self._most = most

    def _limit(self, asked: float | None) -> float:
        if self._most is None:
            return asked or DEFAULT_TIMEOUT
        return min(asked or self._most, self._most)

    def _expanded(self, path: str) -> str:
        """Read ~ as run_command does."""
        if path != "~" and not path.startswith("~/"):
            return path
        return self._session.run("printf %s ~").stdout + path[1:]

    async def run_command(self, command: str, cwd: str | None = None, timeout: Timeout = None) -> CallToolResult:
        """Run a bash command, and return its output and exit status.

        To leave a server running, end the command with & and redirect its output to a file.
        """
        argv, options = shell_arguments("bash", command), {"cwd": cwd, "merged": True}
        result = await _do(lambda cancelled: self._session._run(argv, b"", self._limit(timeout), options, cancelled))
        text = f"{result.stdout}{explain(result)}".removesuffix("\n") + f"\n[exit status {result.exit_code}]"
        return _result(text.removeprefix("\n"), failed=result.exit_code != 0)

    async def run_python(self, code: str, timeout: Timeout = None) -> CallToolResult:
        """Run Python as in a notebook: variables last, and the last expression and any plots are returned."""
        limit, options = self._limit(timeout), {"merged": True}
        cell = await _do(lambda cancelled: self._session._run_code(code, "python", limit, options, cancelled))
        pictures = [picture for bundle in cell.displays for picture in pictures_in(bundle)]
        return _result(cell_text(cell, self._session._cap) or "[no output]", *pictures, failed=cell.exit_code != 0)

    async def read_file(
        self, path: str, offset: Annotated[int, Field(ge=0)] = 0, encoding: Encoding = "utf-8"
    ) -> CallToolResult:
        """Read a file from a byte offset on. A PNG or JPEG comes as an image. A long file comes in parts."""
        return await _do(lambda _: self._read(path, offset, encoding))

    def _read(self, path: str, offset: int, encoding: Encoding) -> CallToolResult:
        with self._session.open_file(self._expanded(path)) as file:
            if offset == 0 and encoding == "utf-8" and picture_in(file.read(8)):
                file.seek(0)
                if len(data := file.read(_MAX_IMAGE + 1)) > _MAX_IMAGE:
                    raise ToolError(f"the image is over {_MAX_IMAGE} bytes; scale it down first")
                return _result(path, *filter(None, [picture_in(data)]))
            file.seek(offset)
            data, more = file.read(self._session._cap), bool(file.read(1))
        if encoding == "base64":
            text, used = base64.b64encode(data).decode(), len(data)
        else:
            try:
                text, used = codecs.utf_8_decode(data, "strict", not more)
            except UnicodeDecodeError:
                raise ToolError("this is not UTF-8 text; read it with the encoding base64") from None
        return _result(f"{text}\n[the file goes on at offset {offset + used}]" if more else text)

    async def write_file(self, path: str, content: str, encoding: Encoding = "utf-8") -> str:
        """Create or replace a file, and the directories above it."""
        with _as_tool_errors():
            data = (
                base64.b64decode("".join(content.split()), validate=True) if encoding == "base64" else content.encode()
            )
        await _do(lambda _: self._session.write_file(self._expanded(path), data))
        return f"wrote {len(data)} bytes"

    async def list_files(self, path: str = ".") -> str:
        """List a directory: each entry's kind, size in bytes and name."""
        entries = await _do(lambda _: self._session.list_dir(self._expanded(path)))
        lines: list[str] = []
        room = self._session._cap
        for entry in entries:
            line = f"{entry.kind} {entry.size} {entry.name if entry.isprintable() else repr(entry.name)}"
            if (room := room - len(line) - 1) < 0:
                lines.append(f"[and {len(entries) - len(lines)} more]")
                break
            lines.append(line)
        return "\n".join(lines) or "[empty]"


@contextlib.contextmanager
def _as_tool_errors() -> Iterator[None]:
    """The SDK shows the model the text of a ToolError only."""
    try:
        yield
    except (OSError, SandboxError, ValueError) as error:
        raise ToolError(str(error)) from error


async def _do(work: Callable[[IsCancelled], T]) -> T:
    with _as_tool_errors():
        return await in_thread(work)


def _result(text: str, *pictures: Picture, failed: bool = False) -> CallToolResult:
    content: list[ContentBlock] = [TextContent(type="text", text=text)]
    for picture in pictures:
        content.append(ImageContent(type="image", data=base64.b64encode(picture.data).decode(), mime_type=picture.kind))
    return CallToolResult(content=content, is_error=failed)
