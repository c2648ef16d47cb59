"""A run ends with whoever waits for it, and leaves nothing behind."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egressbox import Sandbox
from lab import PATIENCE, STUBBORN, eventually, stubborn_runs, stubborn_started


def test_cancelling_kills_the_tree_before_it_returns() -> None:
    async def cancel() -> None:
        task = asyncio.create_task(Sandbox().arun_code(STUBBORN, "sh"))
        await stubborn_started()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not stubborn_runs()

    asyncio.run(cancel())


def test_timeout_kills_the_tree() -> None:
    assert Sandbox(timeout=1).run(STUBBORN).timed_out
    assert not stubborn_runs()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_callers_death_kills_the_tree_though_a_fork_lives_on(how: signal.Signals) -> None:
    caller = f"""
import os, signal, sys, threading, egressbox
def fork():
    input()
    if os.fork() == 0:
        os.read(0, 1)
        os._exit(0)
    print("forked", flush=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=fork).start()
egressbox.Sandbox().run({STUBBORN!r})
"""
    with subprocess.Popen([sys.executable, "-c", caller], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        eventually(stubborn_runs)
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"forked\n"
        process.send_signal(how)
        process.wait(PATIENCE)
        eventually(lambda: not stubborn_runs())


def test_threads_share_a_sandbox_and_leak_no_descriptor() -> None:
    sandbox = Sandbox()
    before = os.listdir("/proc/self/fd")
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda n: sandbox.run("cat", input=str(n)).stdout, range(24)))
    assert outputs == [str(n) for n in range(24)]
    assert os.listdir("/proc/self/fd") == before


def test_async_runs_overlap(tmp_path: Path) -> None:
    sandbox = Sandbox(scratch=tmp_path / "s", timeout=PATIENCE)

    async def meet() -> list[int]:
        runs = (sandbox.arun(f"touch {n}; until [ $(ls | wc -l) = 12 ]; do sleep 0.1; done") for n in range(12))
        return [result.exit_code for result in await asyncio.gather(*runs)]

    assert asyncio.run(meet()) == [0] * 12
