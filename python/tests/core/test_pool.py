"""A pool's sandboxes are fresh, and show and protect what a cold one would."""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egressbox import Pool, Sandbox, SandboxError
from lab import STUBBORN, eventually, fetch, output_of, stubborn_runs, stubborn_started

NAMESPACE = "readlink /proc/self/ns/pid"


@pytest.fixture
def pool() -> Iterator[Pool]:
    with Sandbox(allow="api.internal", timeout=60).pool(2) as pool:
        yield pool


def waiting() -> set[str]:
    """Return the PID namespaces of the sandboxes that exist now."""
    found = set()
    for link in Path("/proc").glob("[0-9]*/ns/pid"):
        try:
            found.add(os.readlink(link))
        except OSError:
            continue
    return found - {os.readlink("/proc/self/ns/pid")}


def test_each_run_gets_an_unused_sandbox_that_was_made_ahead() -> None:
    with Sandbox(allow="api.internal").pool(2) as pool:  # not the fixture, after which pytest changes the environment
        for _ in range(5):
            eventually(lambda: pool.ready == 2)
            ahead = waiting()
            result = pool.run(f"{NAMESPACE}; ls /tmp; touch /tmp/used", env={"A": "1"}, timeout=30)
            assert result.stdout.strip() in ahead


def test_the_pool_follows_the_calls_that_it_gets(pool: Pool) -> None:
    code = "import os; print(os.readlink('/proc/self/ns/pid'), {})"
    for i in range(4):
        before = waiting()
        namespace, printed = pool.run_code(code.format(i)).stdout.split()
        assert printed == str(i)
        eventually(lambda: pool.ready == 2 and len(waiting()) == 2 and waiting() != before)  # noqa: B023
    assert namespace in before


def test_policy_and_timeout_hold(pool: Pool) -> None:
    assert pool.run([sys.executable, "-c", fetch("api.internal")]).stdout == "pong\n"
    assert pool.run([sys.executable, "-c", fetch("forbidden.test")]).blocked == ["forbidden.test"]
    assert pool.run(STUBBORN, timeout=0.3).timed_out
    assert not stubborn_runs()


def test_what_the_host_has_done_since_is_taken_into_account(
    pool: Pool, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def same_as_cold(command: object) -> str:
        result = pool.run(command)
        assert result == Sandbox(allow="api.internal").run(command)
        eventually(lambda: pool.ready == 2)
        return result.stdout

    Path(".env").write_text("KEY=hunter2")
    assert "hunter2" not in same_as_cold("cat .env")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert same_as_cold("echo $TZ") == "Asia/Tokyo\n"
    before = os.umask(0o077)
    try:
        assert same_as_cold("umask") == "0077\n"
    finally:
        os.umask(before)
    same_as_cold("readlink /proc/self/fd/0")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert same_as_cold("pwd") == f"{tmp_path}/other\n"
    (tmp_path / "tool").mkdir()
    shutil.copy("/bin/echo", tmp_path / "tool/say")
    assert same_as_cold([tmp_path / "tool/say", "shown"]) == "shown\n"


def test_an_edited_policy_file_holds(tmp_path: Path) -> None:
    policy = tmp_path / "policy.toml"
    policy.write_text('allow = ["api.internal"]\n')
    with Sandbox(config=policy).pool(1) as pool:
        policy.write_text("")
        assert pool.run([sys.executable, "-c", fetch("api.internal")]).blocked == ["api.internal"]


def test_a_replaced_grant_is_the_new_one(tmp_path: Path) -> None:
    out = tmp_path / "out"
    out.mkdir()
    with Sandbox(rw=out).pool(1) as pool:
        out.rename(tmp_path / "old")
        out.mkdir()
        pool.run(["touch", out / "new"])
    assert (os.listdir(out), os.listdir(tmp_path / "old")) == (["new"], [])


def test_what_a_waiting_sandbox_would_hold_is_left_free() -> None:
    with Sandbox(name=f"pooled{os.getpid()}", publish="18080:80").pool(2) as pool:
        assert [pool.run("echo ok").stdout for _ in range(3)] == ["ok\n"] * 3


def test_errors_are_those_of_a_cold_run() -> None:
    with Sandbox(ro="missing").pool(1) as pool, pytest.raises(SandboxError, match="missing"):
        pool.run("true")
    with pytest.raises(ValueError, match="size"):
        Sandbox().pool(0)


def test_more_callers_than_spares_and_nothing_left(pool: Pool) -> None:
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda i: pool.run("cat", input=str(i)), range(30)))
    assert [result.stdout for result in results] == [str(i) for i in range(30)]
    pool.close()
    assert not waiting()
    with pytest.raises(SandboxError, match="closed"):
        pool.run("true")


def test_cancelling_kills_the_tree(pool: Pool) -> None:
    async def main() -> None:
        task = asyncio.create_task(pool.arun(STUBBORN))
        await stubborn_started()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert not stubborn_runs()


def test_spares_die_with_their_owner() -> None:
    output_of(
        "sh", "-c", '"$0" -c "import egressbox, os; p = egressbox.Sandbox().pool(2); os._exit(0)"', sys.executable
    )
    eventually(lambda: not waiting())
