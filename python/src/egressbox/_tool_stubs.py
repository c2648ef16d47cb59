"""Stand-ins for the host's tools. It runs inside, in a session's interpreter, and the caller never imports it.

A call is a file in DIRECTORY, and a NUL on standard output to wake the host. Its answer is a file too.
Like _kernel.py, it must suit Python 3.6.
"""

import builtins
import contextlib
import json
import os
import time
from typing import Any, Callable

DIRECTORY = "/dev/shm/.egressbox-tools"
# Seconds between looks for an answer.
_PAUSE = 0.002


class FinalAnswer(BaseException):
    """Ends the step, past any ``except Exception``."""


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's
        return value.tolist()
    raise TypeError(f"a tool takes only JSON values, and no {type(value).__name__}; convert it first, as with str()")


def _call(name: str, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> Any:
    request = json.dumps([name, args, kwargs], default=_plain)
    os.makedirs(DIRECTORY, exist_ok=True)
    path = f"{DIRECTORY}/{os.urandom(8).hex()}"
    try:
        with open(path, "w") as file:
            file.write(request)
        os.rename(path, f"{path}.call")
        os.write(1, b"\0")
        while not os.path.exists(f"{path}.done"):
            time.sleep(_PAUSE)
        with open(f"{path}.answer") as file:
            value, error = json.load(file)
    finally:
        for suffix in ("call", "answer", "done"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{path}.{suffix}")
    if error:
        raise getattr(builtins, error[0])(error[1])
    if name == "final_answer":
        raise FinalAnswer
    return value


def stub(name: str) -> "Callable[..., Any]":
    def tool(*args: Any, **kwargs: Any) -> Any:
        return _call(name, args, kwargs)

    tool.__name__ = tool.__qualname__ = name
    return tool


def print_as_json(value: Any) -> None:
    print(json.dumps(value), end="")
