"""Run untrusted code so that it reaches only the hosts you name.

    from egressbox import Sandbox

    result = Sandbox(allow=["api.internal:443"], memory="256M").run_code("print(6 * 7)")

The adapters are in egressbox.autogen, egressbox.autogen_classic, egressbox.ag2 and egressbox.metagpt.
"""

from ._result import Change, Result, SandboxError
from ._sandbox import Sandbox
from ._settings import Settings

__all__ = ["Change", "Result", "Sandbox", "SandboxError", "Settings"]
