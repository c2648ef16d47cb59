"""Use the Python package as an orchestrator would.

Arguments: PACKAGE_DIR BINARY HOST MODE run COMMAND..., or PACKAGE_DIR BINARY HOST MODE time WINDOW_SECONDS.
The first form makes one call, and keeps the sandbox up while COMMAND runs beside it.
The second prints the seconds that a call takes.
"""

import contextlib
import os
import subprocess
import sys
import time

package, os.environ["EGRESSBOX_BINARY"], host, mode, action, *rest = sys.argv[1:]
sys.path.insert(0, package)

from egressbox import Result, Sandbox  # noqa: E402

POOL_SIZE = 4
# Seconds for the kernel to finish with the last sandbox, as it would between an agent's turns.
SETTLE = 0.05

under_gvisor, mode = mode.startswith("gvisor-"), mode.removeprefix("gvisor-")

with contextlib.ExitStack() as cleanup:
    sandbox = Sandbox(allow=host, runtime="gvisor" if under_gvisor else None)
    if mode in ("session", "cell"):
        session = cleanup.enter_context(sandbox.session())
    elif mode != "cold":
        sandbox = pool = cleanup.enter_context(sandbox.pool(POOL_SIZE))

    def call() -> Result:
        if mode == "cell":
            return session.run_code("pass")
        return (session if mode == "session" else sandbox).run(["/bin/true"])

    def timed_call() -> float:
        if mode == "pool":
            time.sleep(SETTLE)
            while pool.ready < POOL_SIZE:
                time.sleep(SETTLE)
        began = time.monotonic()
        if call().exit_code != 0:
            sys.exit("the call failed")
        return time.monotonic() - began

    # This starts the interpreter, or uses up the sandboxes that were made before the clock runs.
    for _ in range(POOL_SIZE if mode == "pool-busy" else 1):
        timed_call()
    if action == "run":
        sys.exit(subprocess.call(rest))

    times, start = [timed_call()], time.monotonic()
    while time.monotonic() - start < float(rest[0]):
        times.append(timed_call())
    print(sum(times) / len(times))
