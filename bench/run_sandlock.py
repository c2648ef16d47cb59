"""Run a command under sandlock, which has no command line of its own.

Arguments: HOST READABLE_DIRS run COMMAND..., or HOST READABLE_DIRS time WINDOW_SECONDS.
The second form prints the seconds that a start takes, without Python's own start.
"""

import os
import sys
import time

from sandlock import Sandbox

host, readable, action, *rest = sys.argv[1:]
system = [d for d in ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev") if os.path.exists(d)]


def make() -> Sandbox:
    return Sandbox(
        fs_readable=system + readable.split(":"),
        fs_writable=[os.getcwd(), "/dev/null"],
        net_allow=[f"{host}:80", f"{host}:443"],
    )


if action == "run":
    sys.exit(make().run_interactive(rest))

count, began = 0, time.monotonic()
while count == 0 or time.monotonic() - began < float(rest[0]):
    if make().run(["/bin/true"]).exit_code != 0:
        sys.exit("/bin/true failed")
    count += 1
print((time.monotonic() - began) / count)
