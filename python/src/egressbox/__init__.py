"""Run untrusted code so that it reaches only the hosts you name.

    from egressbox import Sandbox

    result = Sandbox(allow=["api.internal:443"], memory="256M").run_code("print(6 * 7)")

The adapters are in egressbox.autogen, egressbox.autogen_classic, egressbox.ag2 and egressbox.metagpt.
"""

from typing import TYPE_CHECKING

from ._result import Change, Result, SandboxError
from ._sandbox import Sandbox
from ._settings import Settings

__all__ = ["Change", "Result", "Sandbox", "SandboxError", "Settings"]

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
