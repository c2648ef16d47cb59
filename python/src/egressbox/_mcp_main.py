"""The command egressbox-mcp: its flags, and its one session."""

from __future__ import annotations

import argparse
import importlib
import sys
from typing import Any, NoReturn

from ._result import SandboxError
from ._session import Session
from ._settings import REPEATED, SWITCHES, Settings, flag_for
from ._units import seconds_in

# Bytes of each result: about 12,000 tokens, which most clients take whole.
_MAX_OUTPUT = 50_000
_FAILED = 125

_ABOUT = """\
An MCP server on standard input and output. Its tools run commands and Python, and read, write and list files,
in one egressbox session that lasts as long as the server. No tool can widen the policy.

It takes the flags of egressbox (see egressbox --help), and starts in a private /workspace unless --scratch or
--workdir says otherwise."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message}; see egressbox-mcp --help")


def _fail(message: object) -> NoReturn:
    print(f"egressbox-mcp: {message}", file=sys.stderr)
    sys.exit(_FAILED)


def _parse(arguments: list[str]) -> dict[str, Any]:
    parser = _Parser(
        prog="egressbox-mcp",
        usage="%(prog)s [FLAG...]",
        description=_ABOUT,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--timeout", metavar="TIME", help="the most time that one call may take")
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="the interpreter for run_python (default: the server's own, or an image's python3)",
    )
    parser.add_argument(
        "--max-output", metavar="BYTES", type=int, default=_MAX_OUTPUT, help="kept of each result (default %(default)s)"
    )
    for name in Settings.__annotations__.keys() - {"timeout", "python", "max_output"}:
        flag = flag_for(name)
        if name in SWITCHES:
            parser.add_argument(flag, action="store_const", const=True, help=argparse.SUPPRESS)
        else:
            parser.add_argument(flag, dest=name, action="append", help=argparse.SUPPRESS)
    settings = {name: value for name, value in vars(parser.parse_args(arguments)).items() if value is not None}
    for name, value in settings.items():
        if isinstance(value, list) and name not in REPEATED:
            if len(set(value)) > 1:  # letting the last one win would drop a --seccomp or an --audit in silence
                parser.error(f"{flag_for(name)} is given twice, and takes one value")
            settings[name] = value[0]
    return settings


def main() -> None:
    settings = _parse(sys.argv[1:])
    try:
        server = importlib.import_module("egressbox.mcp")
    except ImportError as error:
        _fail(f"{error}; install the MCP SDK with: pip install 'egressbox[mcp]'")
    try:
        timeout = seconds_in(settings.pop("timeout")) if "timeout" in settings else None
        with Session(**{**settings, "quiet": True}) as session:
            server.make_server(session, timeout).run("stdio")
    except (SandboxError, ValueError) as error:
        _fail(error)
