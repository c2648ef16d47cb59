"""Print how many tasks a second egressbox.ray.map does on one Ray node, and on two. scripts/bench-ray runs it in the lab."""

import os
import statistics
import time

import ray
from ray.cluster_utils import Cluster

import egressbox.ray

TASKS = 500
ROUNDS = 5
SMALL = {"object_store_memory": 100 << 20}


def rate(command: list[str]) -> float:
    began = time.monotonic()
    outcomes = egressbox.ray.map([command] * TASKS, allow="site.test", progress=False)
    assert all(isinstance(outcome, egressbox.Result) and outcome.exit_code == 0 for outcome in outcomes)
    return TASKS / (time.monotonic() - began)


@ray.remote
def nothing() -> None:
    pass


def rate_of_ray() -> float:
    began = time.monotonic()
    ray.get([nothing.remote() for _ in range(TASKS)])
    return TASKS / (time.monotonic() - began)


os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **SMALL})
try:
    ray.init(address=cluster.address, logging_level="ERROR")
    for nodes in (1, 2):
        cluster.add_node(num_cpus=1, **SMALL)
        # The median leaves out the first round, in which the workers start.
        rates = [statistics.median(rate(["/bin/true"]) for _ in range(ROUNDS)), rate(["sleep", "0.1"])]
        empty = statistics.median(rate_of_ray() for _ in range(ROUNDS))
        print(f"nodes: {nodes}; /bin/true: {rates[0]:.0f}/s; sleep 0.1: {rates[1]:.1f}/s; empty Ray task: {empty:.0f}/s")
finally:
    ray.shutdown()
    cluster.shutdown()
