"""Run untrusted code so that it reaches only the hosts you name.

    from egressbox import Sandbox, Session

    result = Sandbox(allow=["api.internal:443"], memory="256M").run_code("print(6 * 7)")

    with Session(memory="1G") as session:  # one sandbox, whose files and variables last
        session.run_code("x = 6")
        session.run_code("x * 7").value

Each adapter is a module with its framework's name, such as egressbox.autogen, egressbox.inspect or egressbox.ray.
"""

from typing import TYPE_CHECKING

from ._async_session import AsyncProcess, AsyncSession
from ._doctor import Check, Diagnosis, doctor
from ._files import Entry
from ._pool import Pool
from ._questions import Answer, Question
from ._result import Cell, CellError, Change, Result, SandboxError, SessionEnded
from ._sandbox import Sandbox
from ._session import Session
from ._settings import Settings
from ._spawned import Process
from ._store import Snapshot, remove_snapshots, snapshots

__all__ = [
    "Answer",
    "AsyncProcess",
    "AsyncSession",
    "Cell",
    "CellError",
    "Change",
    "Check",
    "Diagnosis",
    "Entry",
    "Pool",
    "Process",
    "Question",
    "Result",
    "Sandbox",
    "SandboxError",
    "Session",
    "SessionEnded",
    "Settings",
    "Snapshot",
    "doctor",
    "remove_snapshots",
    "snapshots",
]

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> str:
        """Read ``__version__`` on demand, so that a bundle of the .py files alone can still be imported."""
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import pkgutil

        # In a checkout, VERSION is a symlink to the file that the binary embeds. A wheel has a copy.
        return pkgutil.get_data(__name__, "VERSION").decode().strip()
