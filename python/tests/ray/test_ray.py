"""Two Ray nodes on the lab's host, under a head that runs no task."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import ray
from ray.cluster_utils import Cluster

import egressbox.ray
from egressbox import Result, SandboxError
from egressbox.ray import Lost, Task
from images import IN_THE_IMAGE, PROBE
from lab import STUBBORN, eventually, run_example, stubborn_runs

GIB = 1 << 30
SMALL = {"object_store_memory": 100 << 20}


@pytest.fixture(autouse=True)
def no_statistics(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    short = tempfile.mkdtemp(dir="/tmp")  # Ray's sockets need a short path
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": short, "HOME": short}.items():
        monkeypatch.setenv(name, value)
    yield
    shutil.rmtree(short)


@pytest.fixture
def cluster(no_statistics: None) -> Iterator[Cluster]:
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    head = {"num_cpus": 0, "memory": 1 << 20, "include_dashboard": False, "_system_config": quick, **SMALL}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=2, memory=GIB, **SMALL)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def sandboxes() -> list[str]:
    """Return the processes of the binary, and those in any PID namespace but ours."""
    own, found = os.readlink("/proc/self/ns/pid"), []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "ns/pid") != own or (process / "exe").readlink().name == "egressbox":
                found.append(process.name)
        except OSError:
            continue
    return found


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(word) for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return []


def kill_if_busy(node: Any) -> bool:
    """Kill all of Ray's processes on a node, while it runs a sandbox. That is left to notice by itself."""
    raylet = node.all_processes["raylet"][0].process.pid
    workers = children(raylet)
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    busy = {str(child) for pid in workers for child in children(pid)} & set(sandboxes())
    for pid in (raylet, *workers):
        os.kill(pid, signal.SIGKILL if busy else signal.SIGCONT)
    return bool(busy)


def test_sessions_are_actors_that_ray_places_by_their_limits(cluster: Cluster) -> None:
    first, second, third = (egressbox.ray.session(memory="600M", allow="api.internal") for _ in range(3))
    described = {session.describe.remote(): session for session in (first, second, third)}
    placed, [waiting] = ray.wait(list(described), num_returns=2, timeout=90)
    assert len({description["node"] for description in ray.get(placed)}) == 2
    assert ray.wait([waiting], timeout=1)[0] == []  # each node has room for one

    one, other = (described[reference] for reference in placed)
    ray.get(one.write_file.remote("f", b"6"))
    assert ray.get(one.run_code.remote("x = int(open('f').read()); x * 7")).value == "42"
    assert ray.get(one.run.remote("getent hosts forbidden.test")).blocked == ["forbidden.test"]
    with pytest.raises(FileNotFoundError):
        ray.get(other.read_file.remote("f"))

    cell = one.run_code.remote("import time; open('up', 'w'); time.sleep(900)")
    eventually(lambda: "up" in ray.get(one.list_dir.options(concurrency_group="at_once").remote()))
    ray.get(one.interrupt.remote())
    assert ray.get(cell).error.name == "KeyboardInterrupt"

    sizes = range(5_000_000, 5_000_010)
    counts = [(one.write_file.remote("f", bytes(size)), one.run.remote("wc -c <f"))[1] for size in sizes]
    assert [int(result.stdout) for result in ray.get(counts)] == list(sizes)

    with ray.get(one.spawn.remote(STUBBORN)):
        eventually(stubborn_runs)
    assert not stubborn_runs()

    process = ray.get(one.spawn.remote("cat"))
    process.write("ping")
    eventually(lambda: process.stdout == "ping")
    process.close_stdin()
    assert process.wait(timeout=90).exit_code == 0

    ray.get(other.spawn.remote(STUBBORN))
    eventually(stubborn_runs)
    ray.kill(other)
    eventually(lambda: not stubborn_runs())
    assert ray.get(described[waiting].close.remote()) == []  # it has found room now


def test_limits_are_declared() -> None:
    resources = egressbox.ray._resources
    assert resources({"memory": "1.5GiB", "cpus": 0.5}) == {"memory": 1.5 * GIB, "num_cpus": 0.5}
    assert resources({"memory": 1000, "cpus": 1.5}) == {"memory": 1000, "num_cpus": 2}


@pytest.mark.parametrize("retries", [2, 0])
def test_500_tasks_and_a_node_that_dies(cluster: Cluster, tmp_path: Path, retries: int, capfd: Any) -> None:
    policies = [{"allow": "api.internal"}, {"allow": "site.test", "memory": "100M"}, {"net": "none"}, {}]
    script = (
        "echo {}; for host in api.internal site.test forbidden.test 203.0.113.20; do curl -s $host/ping; done; true"
    )
    tasks = [Task(script.format(i), settings=policies[i % 4]) for i in range(500)]
    log = tmp_path / "audit.jsonl"

    def ended() -> int:
        return log.read_text().count('"event":"exit"') if log.exists() else 0

    def kill_a_node() -> None:
        for count in range(25, 251, 25):
            eventually(lambda count=count: ended() >= count)
        eventually(lambda: any(map(kill_if_busy, list(cluster.worker_nodes))))

    with ThreadPoolExecutor() as threads:
        killing = threads.submit(kill_a_node)
        outcomes = egressbox.ray.map(tasks, retries=retries, audit=log, timeout=60)
        killing.result()

    lost = [outcome for outcome in outcomes if isinstance(outcome, Lost)]
    starts = sum(json.loads(line)["event"] == "start" for line in log.read_text().splitlines())
    assert retries or starts <= 500
    assert (len(outcomes), bool(lost)) == (500, retries == 0), lost[:1]
    for i, outcome in enumerate(outcomes):
        if not isinstance(outcome, Lost):
            assert outcome.stdout == f"{i}\n" + ("pong\n" if i % 4 < 2 else ""), outcome
            assert "forbidden.test" in outcome.blocked or i % 4 == 2
    assert "500/500" in capfd.readouterr().err
    eventually(lambda: not sandboxes())  # and the fixture `contained` counts the forbidden packets


def test_a_bad_task_costs_no_other(cluster: Cluster) -> None:
    tasks = [["echo", "a"], Task("true", settings={"ro": "/missing"}), Task(code="print(input())", input="b"), []]
    first, second, third, fourth = egressbox.ray.map(tasks, progress=False)
    assert (first, third) == (Result("a\n", "", 0), Result("b\n", "", 0))
    assert (type(second), "/missing" in str(second), type(fourth)) == (SandboxError, True, SandboxError)


def test_a_task_sees_only_what_its_settings_say(cluster: Cluster) -> None:
    Path("given").write_text("a\n")
    both = Task("echo ${A:+a}${B:+b}", settings={"secret": {"B@api.internal": "made-up-key-b"}})
    tasks = ["pwd; ls -A", Task("cat given", settings={"workdir": "."}), both]
    outcomes = egressbox.ray.map(tasks, allow="api.internal", secret={"A@api.internal": "made-up-key-a"})
    assert [outcome.stdout for outcome in outcomes] == ["/workspace\n", "a\n", "ab\n"]
    with pytest.raises(TypeError, match="in a list"):
        egressbox.ray.map("ls")
    with pytest.raises(ray.exceptions.ActorDiedError, match=r"SandboxError.*/missing"):
        ray.get(egressbox.ray.session(ro="/missing").run.remote("true"))


def test_example() -> None:
    assert run_example("ray_map.py").splitlines() == ["42", "2470 ['exfil.test']"]


@pytest.mark.usefixtures("cluster")
def test_tasks_fork_an_actors_snapshot_of_an_image(debian: str) -> None:
    session = egressbox.ray.session(image=debian, overlay="/")
    session.write_file.remote("/etc/note", "ready")
    tag = ray.get(session.snapshot.remote())
    ray.get(session.close.remote())
    tasks = [Task(code=PROBE), "cat /etc/note; pwd", ["greet"]]
    outcomes = egressbox.ray.map(tasks, from_=tag, progress=False)
    assert [each.stdout for each in outcomes] == [IN_THE_IMAGE + "\n", "ready/testbed\n", "entrypoint: greet\n"]
