"""Run code in a sandbox, and see what it was refused."""

from egressbox import Sandbox

sandbox = Sandbox(allow=["api.internal:443"], memory="256M", timeout=30)

print(sandbox.run_code("print(6 * 7)").stdout, end="")
print("blocked:", sandbox.run_code("import socket; socket.create_connection(('exfil.test', 443))").blocked)
print("limit:", sandbox.run("sleep 60", timeout=0.5).limit)
