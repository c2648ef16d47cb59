"""A run ends with whoever waits for it, and leaves nothing behind."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egressbox import Sandbox
from lab import PATIENCE, STUBBORN, eventually, output_of, stubborn_runs, stubborn_started


def test_cancelling_kills_the_tree_before_it_returns() -> None:
    async def cancel() -> None:
        task = asyncio.create_task(Sandbox().arun_code(STUBBORN, "sh"))
        await stubborn_started()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not stubborn_runs()

    asyncio.run(cancel())


def test_cancelling_again_and_again_still_waits_and_logs_nothing(caplog: pytest.LogCaptureFixture) -> None:
    async def cancel() -> None:
        task = asyncio.create_task(Sandbox().arun(STUBBORN))
        await stubborn_started()
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled()
        assert not stubborn_runs()

    asyncio.run(cancel())
    gc.collect()
    assert caplog.text == ""


def test_a_signal_to_the_binary_is_an_exit_code() -> None:
    with ThreadPoolExecutor() as pool:
        run = pool.submit(Sandbox(timeout=PATIENCE).run, ["sleep", "987"])
        eventually(stubborn_runs)
        children = output_of("ps", "-o", "pid=,comm=", "--ppid", str(os.getpid())).splitlines()
        (binary,) = (int(line.split()[0]) for line in children if "egressbox" in line)
        os.kill(binary, signal.SIGTERM)
    assert run.result().exit_code == 128 + signal.SIGTERM


def test_a_fork_neither_holds_the_input_open_nor_removes_the_code() -> None:
    caller = f"""
import os, sys, time, concurrent.futures, egressbox
sandbox = egressbox.Sandbox(scratch=".", timeout={PATIENCE})
code = "touch started; until [ -e forked ]; do sleep 0.02; done; wc -c; test -e $0"
run = concurrent.futures.ThreadPoolExecutor().submit(sandbox.run_code, code, "sh", input=b"x" * 5_000_000)
while not os.path.exists("started") and not run.done():
    time.sleep(0.02)
reader, writer = os.pipe()
if os.fork() == 0:  # lives as long as the caller
    os.close(writer)
    os.read(reader, 1)
    os._exit(0)
if (child := os.fork()) == 0:
    import atexit
    atexit._run_exitfuncs()
    os._exit(0)
os.waitpid(child, 0)
open("forked", "w")
print(run.result().exit_code, run.result().stdout, end="")
"""
    assert output_of(sys.executable, "-c", caller) == "0 5000000\n"


def test_forks_at_any_moment_get_no_pipe_of_a_run() -> None:
    caller = """
import concurrent.futures, os, stat, egressbox
def pipes():
    paths = [f"/proc/self/fd/{fd}" for fd in range(3, 200)]
    return sum(os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode) for path in paths)
pool = concurrent.futures.ThreadPoolExecutor(4)
runs = [pool.submit(egressbox.Sandbox().run, "cat", input="x") for _ in range(24)]
held = 0
for _ in range(2000):
    if (child := os.fork()) == 0:
        os._exit(pipes())
    held += os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if runs[-1].done():
        break
print(held, "".join(run.result().stdout for run in runs))
"""
    assert output_of(sys.executable, "-c", caller) == f"0 {'x' * 24}\n"


def test_a_caller_without_standard_streams() -> None:
    caller = (
        "import os, egressbox; os.closerange(0, 3); os._exit(egressbox.Sandbox().run('cat', input='x').stdout != 'x')"
    )
    output_of(sys.executable, "-c", caller)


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
