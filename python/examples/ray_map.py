"""Ray. Without RAY_ADDRESS, this starts a cluster of one node."""

import ray

import egressbox.ray
from egressbox.ray import Task

ray.init()

session = egressbox.ray.session(memory="256M")
ray.get(session.run_code.remote("x = 6"))
print(ray.get(session.run_code.remote("x * 7")).value)

tasks = [f"echo $(({n} * {n}))" for n in range(20)]
tasks.append(Task("getent hosts exfil.test", settings={"allow": ["api.internal:443"]}))
*squares, last = egressbox.ray.map(tasks, timeout=30)
print(sum(int(result.stdout) for result in squares), last.blocked)
