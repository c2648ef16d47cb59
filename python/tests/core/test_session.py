"""Commands in a Session, and its lifetime."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import gc
import json
import os
import pickle
import signal
import sys
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

import egressbox
from egressbox import AsyncSession, Change, Result, Sandbox, SandboxError, Session
from egressbox._process import find_binary
from lab import STUBBORN, eventually, fetch, output_of, stubborn_runs, stubborn_started

HOG = [sys.executable, "-c", "import time; held = [b'x' * (10 << 20) for _ in range(60)]; time.sleep(60)"]
BACKGROUND = f"({STUBBORN}) >/dev/null 2>&1 &"


@pytest.fixture(params=["session", "sandbox", "pool"])
def runner(request: pytest.FixtureRequest) -> Iterator[Any]:
    sandbox = Sandbox(env={"A": "0", "B": "0"})
    if request.param == "sandbox":
        yield sandbox
        return
    with sandbox.session() if request.param == "session" else sandbox.pool(1) as runner:
        yield runner


def test_env_and_cwd_are_for_one_call(runner: Any) -> None:
    env = {"A": "a=\udcff", "HOST_SECRET": None, "UNSET_HERE": None}
    result = runner.run('echo "$A $B $HOST_SECRET ${UNSET_HERE-unset} $PWD"', env=env, cwd="/tmp")
    assert result.stdout_bytes == b"a=\xff 0 hunter2 unset /tmp\n"
    assert runner.run("echo $A $HOST_SECRET").stdout == "0\n"
    with pytest.raises(SandboxError, match="/nowhere"):
        runner.run("true", cwd="/nowhere")
    with pytest.raises(TypeError, match="cdw"):
        runner.run("true", cdw="/tmp")


def test_bytes_cross_whole(runner: Any) -> None:
    data = bytes(range(256)) * 2048
    result = runner.run("tee /dev/stderr", input=data)
    assert result.stdout_bytes == result.stderr_bytes == pickle.loads(pickle.dumps(result)).stdout_bytes == data
    assert json.loads(json.dumps(dataclasses.asdict(result)))["stdout"] == result.stdout
    assert type(result.stdout) is str
    assert runner.run("echo a") == Result("a\n", "", 0)


def test_callbacks_get_whole_characters_past_the_cap(runner: Any) -> None:
    out, err = [], []
    script = r"printf '\342'; sleep .1; printf '\202\254'; head -c 2000000 /dev/zero; echo e >&2"
    result = runner.run(script, on_stdout=out.append, on_stderr=err.append)
    assert ("".join(out), err, result.truncated) == ("€" + "\0" * 2000000, ["e\n"], True)


def test_merged_output_keeps_its_order(runner: Any) -> None:
    result = runner.run("for i in 1 2 3; do echo o$i; echo e$i >&2; done", merged=True)
    assert (result.stdout.split(), result.stderr) == (["o1", "e1", "o2", "e2", "o3", "e3"], "")


def test_a_callbacks_exception_kills_the_tree(runner: Any) -> None:
    def fail(_: str) -> None:
        eventually(stubborn_runs)
        raise KeyError

    with pytest.raises(KeyError):
        runner.run(f"echo up; {STUBBORN}", on_stdout=fail)
    assert not stubborn_runs()


def test_usage_is_reported(runner: Any) -> None:
    code = "import time; held = b'x' * (80 << 20)\nwhile time.process_time() < .3: pass"
    result = runner.run([sys.executable, "-c", code])
    assert result.duration >= 0.25
    assert result.cpu_time >= 0.25
    assert 80 << 20 < result.peak_memory < 200 << 20


def test_a_long_script_runs(runner: Any) -> None:
    assert runner.run("x='" + "é" * 150_000 + "'; echo $# $0; printf %s $x | wc -c").stdout == "0 sh\n300000\n"


def test_results_join_the_audit_log(tmp_path: Path) -> None:
    sandbox = Sandbox(audit=tmp_path / "log")
    alone = sandbox.run("exit 3")
    with sandbox.session() as session:
        session.run("true")
        session.allow("api.internal")
        inside = session.run("exit 4")
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    seen = {(event["event"], event["run"], event.get("process"), event.get("exit_code")) for event in events}
    assert {("exit", alone.run_id, None, 3), ("done", inside.run_id, inside.process, 4)} <= seen
    assert ("allow-added", session.run_id, None, None) in seen


def test_it_starts_in_a_private_workspace(tmp_path: Path) -> None:
    Path("mine").write_text("")
    with Session() as session:
        assert session.run(f"pwd; touch new; ls; ls {os.getcwd()}").stdout == "/workspace\nnew\n"
    assert os.listdir() == ["mine"]
    with Session(scratch=tmp_path / "out") as session:
        session.write_file("kept", "1")
    assert (tmp_path / "out/kept").read_text() == "1"


def test_a_background_writer_neither_holds_the_call_nor_dies(session: Session) -> None:
    assert session.run("(until [ -e go ]; do sleep .01; done; echo late; touch lived) & echo now").stdout == "now\n"
    said = [session.run("touch go; until [ -e lived ]; do sleep .01; done").stderr]
    eventually(lambda: said.append(session.run("true").stderr) or "redirect its output" in "".join(said))


# Holds the lock of the pipe at this descriptor, for as long as it lives.
LOCK = """
import ctypes, signal, socket, sys
signal.alarm(60)
server = socket.create_server(("127.0.0.1", 0))
idle = socket.create_connection(server.getsockname())
open("locking", "w").close()
ctypes.CDLL(None).splice(idle.fileno(), None, int(sys.argv[1]), None, ctypes.c_size_t(100), 0)
"""


def test_a_locked_pipe_does_not_hold_the_caller(session: Session) -> None:
    session.write_file("lock.py", LOCK)
    wait = "until [ -e locking ] && ! grep -q '^State:.R' /proc/$!/status; do sleep .01; done; sleep .1"
    with contextlib.suppress(SandboxError):  # which it is if the supervisor has tried to read
        session.run(f"python lock.py 1 & {wait}")
    assert session.run(["pgrep", "-f", "lock.py"]).exit_code == 0


def test_calls_from_many_threads(session: Session) -> None:
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(lambda i: session.run("cat", input=str(i)), range(100)))
    assert [result.stdout for result in results] == [str(i) for i in range(100)]
    assert len({result.process for result in results}) == 100


def test_calls_leave_no_descriptor(session: Session) -> None:
    def use() -> int:
        session.run("cat", input="x")
        session.run_code("1")
        session.spawn("true", pty=True).wait()
        session.write_file("f", "x")
        session.list_dir()
        return len(os.listdir("/proc/self/fd"))

    gc.collect()
    assert use() == use()


def test_a_memory_kill_ends_one_command() -> None:
    with Session(memory="200M") as session:
        other = session.spawn("cat")
        result = session.run(HOG)
        assert (result.limit, result.exit_code) == ("memory", 137)
        other.write("alive")
        other.close_stdin()
        assert other.wait().stdout == "alive"
        assert session.run("true").limit is None


def test_deny_cuts_and_allow_reopens() -> None:
    with Session(allow="api.internal") as session:
        get = [sys.executable, "-c", fetch("api.internal")]
        session.deny("api.internal")
        assert session.run(get).blocked == ["api.internal"]
        session.allow(["api.internal"])
        assert session.run(get).stdout == "pong\n"
        with pytest.raises(SandboxError, match="99999"):
            session.allow("site.test", "site.test:99999")
        assert session.run([sys.executable, "-c", fetch("site.test")]).blocked == ["site.test"]


def test_a_secret_cannot_be_set_for_a_call() -> None:
    with Session(allow="api.internal", secret={"KEY@api.internal": "s3cr3t-value"}) as session:
        assert "s3cr3t" not in session.run("env").stdout
        with pytest.raises(SandboxError, match="KEY"):
            session.run("env", env={"KEY": "s3cr3t-value"})


def test_a_spawned_server_is_published_on_a_free_port() -> None:
    with Session(publish="0:8000") as session:
        session.write_file("page", "served")
        server = session.spawn([sys.executable, "-u", "-m", "http.server", "8000"])
        eventually(lambda: "Serving" in server.stdout)
        assert urllib.request.urlopen(f"http://127.0.0.1:{session.ports[8000]}/page").read() == b"served"
        with pytest.raises(TimeoutError):
            server.wait(0.01)
        assert server.poll() is None
        server.signal(signal.SIGTERM)
        assert server.wait().exit_code == 143
        with pytest.raises(BrokenPipeError):
            server.write("x")


def test_spawn_takes_more_input_than_a_pipe_holds_and_is_killed_whole(session: Session) -> None:
    counter = session.spawn("wc -c")
    counter.write(b"x" * 5_000_000)
    counter.close_stdin()
    assert counter.wait().stdout == "5000000\n"
    with session.spawn(STUBBORN) as stubborn:
        eventually(stubborn_runs)
    assert (stubborn.poll().exit_code, stubborn_runs()) == (137, False)
    assert session.spawn(["no-such-program"]).wait().exit_code == 127


def test_a_pty_has_a_size_and_takes_keys(session: Session) -> None:
    shell = session.spawn(["bash", "--norc"], pty=(30, 100))
    shell.write("stty size; sh -c 'echo sleep$((1+1)); exec sleep 900'\n")
    eventually(lambda: "sleep2" in shell.stdout)
    shell.resize(40, 120)
    shell.write("\x03")
    eventually(lambda: "^C" in shell.stdout)
    shell.write("stty size; exit 5\n")
    result = shell.wait()
    assert (result.exit_code, "30 100\r\n" in result.stdout, "40 120\r\n" in result.stdout) == (5, True, True)


def test_pip_installs_and_upgrades_inside_only(index: dict[str, Any]) -> None:
    with Session(**index) as session:
        session.run_code("import importlib")
        assert session.run("pip install labpkg iniconfig==0.1").exit_code == 0
        assert session.run_code("import labpkg, iniconfig; labpkg.ANSWER, iniconfig.V").value == "(42, 1)"
        assert session.run("python -m pip install --upgrade iniconfig").exit_code == 0
        assert session.run("python -c 'import iniconfig; print(iniconfig.V); import only_in_the_first'").stdout == "2\n"
        assert session.run_code("import only_in_the_first").error.name == "ModuleNotFoundError"
    assert Sandbox().run_code("import labpkg").exit_code == 1


def test_pip_goes_where_it_is_told(index: dict[str, Any]) -> None:
    with Session(**index) as session:
        script = (
            "pip install -q --target t labpkg; python -m venv v; v/bin/pip install -q labpkg; find . -name labpkg.py"
        )
        result = session.run(script)
        assert sorted(path[:4] for path in result.stdout.split()) == ["./t/", "./v/"], result.stderr
        assert session.run_code("import labpkg").error.name == "ModuleNotFoundError"


def test_a_moved_virtual_environment_works(index: dict[str, Any], tmp_path: Path) -> None:
    output_of(sys.executable, "-m", "venv", tmp_path / "covered/venv")
    (tmp_path / "t").mkdir()
    with Session(
        python=tmp_path / "covered/venv/bin/python", rw=f"{tmp_path}/t:{tmp_path}/covered", **index
    ) as session:
        assert session.run("pip install labpkg").exit_code == 0
        assert session.run_code("import labpkg; labpkg.ANSWER").value == "42"


def test_under_sudo(sudo: dict[str, Any]) -> None:
    with Session(**sudo) as session:
        session.write_file("f", "1")
        assert Session.attach(session.id).run("id -u; echo 2 >>f; cat f >/dev/stdout").stdout == "4242\n12\n"
        assert session.run_code("6 * 7").value == "42"


def test_a_failed_start_names_its_cause() -> None:
    with pytest.raises(SandboxError, match="99999"):
        Session(allow="site.test:99999")
    with Session() as first, pytest.raises(SandboxError, match="exists already"):
        Session(name=first.id)
    with pytest.raises(SandboxError, match="no session is named"):
        Session.attach("nobody")


def test_close_ends_everything_and_lists_the_changes() -> None:
    session = Session(overlay=".", workdir=".")
    session.run(f"touch new; {BACKGROUND}")
    eventually(stubborn_runs)
    session.close(grace=0)
    session.close()
    assert (stubborn_runs(), session.changes) == (False, [Change(f"{os.getcwd()}/new", "added")])
    with pytest.raises(SandboxError, match="is closed"):
        session.run("true")


@pytest.mark.parametrize("limit", ["timeout", "idle_timeout"])
def test_a_session_that_has_ended_says_why(limit: str) -> None:
    with Session(**{limit: 2}) as session:
        session.run(BACKGROUND.replace("trap '' TERM;", ""))
        eventually(stubborn_runs)
        eventually(lambda: not stubborn_runs())
        with pytest.raises(SandboxError, match=f"at its {limit.replace('_', '-')} limit"):
            session.read_file("x")


def test_it_dies_with_its_object() -> None:
    session = Session()
    session.run(BACKGROUND)
    eventually(stubborn_runs)
    del session
    assert not stubborn_runs()


def test_a_fork_can_use_it_and_cannot_end_it_by_leaving() -> None:
    code = """
import egressbox, os, sys
with egressbox.Session() as session:
    running = session.spawn("cat")
    if not os.fork():
        session.write_file("f", "from the fork")
        sys.exit()
    os.wait()
    running.close_stdin()
    print(session.run("cat f").stdout, running.wait().exit_code)
"""
    assert output_of(sys.executable, "-c", code) == "from the fork 0\n"


def test_a_detached_session_outlives_its_maker() -> None:
    code = "import egressbox\nwith egressbox.Session(detach=True) as s: s.run_code('x = 42'); print(s.id, end='')"
    name = output_of(sys.executable, "-c", code)
    try:
        with Session.attach(name) as attached:
            assert pickle.loads(pickle.dumps(attached)).run_code("x").value == "42"
        assert output_of(find_binary(), "exec", name, "pwd") == "/workspace\n"
    finally:
        Session.attach(name).close()
    with Session(name=name), pytest.raises(SandboxError, match="has ended"):
        attached.run("echo this is another session")


def test_a_session_from_the_shell_runs_cells() -> None:
    name = f"shell{os.getpid()}"
    output_of(find_binary(), "start", "--name", name, "--idle-timeout", "1m")
    session = Session.attach(name)
    assert session.run_code("6 * 7").value == "42"
    session.close()


def test_async_session() -> None:
    async def main() -> None:
        lines: asyncio.Queue[str] = asyncio.Queue()
        async with AsyncSession() as session:
            await session.write_file("f", "1")
            first, second = await asyncio.gather(session.run("cat f"), session.run_code("x = 2; x"))
            assert (first.stdout, second.value, await session.list_dir()) == ("1", "2", ["f"])

            task = asyncio.create_task(session.run(STUBBORN))
            await stubborn_started()
            task.cancel()
            await asyncio.wait([task])
            assert not stubborn_runs()

            task = asyncio.create_task(session.run_code("print('up')\nwhile True: pass", on_stdout=lines.put))
            assert (await lines.get()).startswith("up")
            task.cancel()
            await asyncio.wait([task])
            assert (await (await AsyncSession.attach(session.id)).run_code("x")).value == "2"

            echoed: asyncio.Queue[str] = asyncio.Queue()
            process = await session.spawn("cat", on_stdout=echoed.put_nowait)
            await process.write("ping")
            assert await echoed.get() == "ping"
            with pytest.raises(TimeoutError):
                await process.wait(0.01)
            await process.kill()
            assert (await process.wait()).exit_code == 137
        with pytest.raises(SandboxError, match="is closed"):
            await session.run("true")

    asyncio.run(main())


def test_close_ends_an_attached_session_that_was_never_awaited(session: Session) -> None:
    for _ in range(2):  # the second finds it gone, which is no error
        asyncio.run(AsyncSession.attach(session.id).close())
    with pytest.raises(SandboxError, match="has ended"):
        session.run("true")


def test_an_async_wait_that_runs_out_names_its_time_and_leaves_nothing(caplog: pytest.LogCaptureFixture) -> None:
    session = AsyncSession()
    process = asyncio.run(session.spawn("cat"))
    with pytest.raises(TimeoutError, match=r"after 0\.01 s"):
        asyncio.run(process.wait(0.01))
    asyncio.run(process.close_stdin())  # so it ends after the loop of that wait has closed
    assert asyncio.run(process.wait()).exit_code == 0
    asyncio.run(session.close())
    assert caplog.text == ""


def test_doctor() -> None:
    diagnosis = egressbox.doctor()
    assert diagnosis
    assert ("network", "ok") in [(check.name, check.verdict) for check in diagnosis.checks]
    assert "ok      sandbox" in str(diagnosis)
