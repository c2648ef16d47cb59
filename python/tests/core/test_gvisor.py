"""runtime="gvisor"."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from egressbox import Sandbox, SandboxError, Session
from lab import need

# scripts/runsc builds it.
RUNSC = Path(f"/var/tmp/egressbox-test-{os.geteuid()}/gvisor/runsc")
ON_GVISOR = "import os; print('gvisor' in os.uname().release)"


@pytest.fixture(autouse=True)
def runsc(monkeypatch: pytest.MonkeyPatch) -> None:
    need(str(RUNSC))
    monkeypatch.setenv("EGRESSBOX_RUNSC", str(RUNSC))


def test_runs_and_pools() -> None:
    sandbox = Sandbox(runtime="gvisor")
    assert sandbox.run_code(ON_GVISOR).stdout == "True\n"
    with sandbox.pool(1) as pool:
        assert [pool.run_code(ON_GVISOR).stdout for _ in range(2)] == ["True\n"] * 2


def test_never_falls_back(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("EGRESSBOX_RUNSC", "/absent/runsc")
    with pytest.raises(SandboxError, match="install a gVisor"):
        Session(runtime="gvisor")


def test_session_keeps_files_and_state() -> None:
    with Session(runtime="gvisor") as session:
        session.write_file("in", b"data")
        assert session.run("cat in; echo made >out").stdout == "data"
        assert session.read_file("out") == b"made\n"
        assert session.run_code(f"{ON_GVISOR}; x = 6").stdout == "True\n"
        assert session.run_code("import subprocess; subprocess.run(['sleep', '100'])", timeout=1).exit_code == 124
        assert session.run_code("x * 7").value == "42"
        shell = session.spawn("sh", pty=True)
        shell.write("test -t 0 && echo $((6 * 7)); exit\n")
        assert "42\r\n" in shell.wait().stdout


def test_long_output_of_a_cell_is_whole() -> None:
    with Session(runtime="gvisor") as session:
        for _ in range(3):
            assert session.run_code("print('x' * 300_000)").stdout == "x" * 300_000 + "\n"


def test_memory_kill_ends_one_command() -> None:
    with Session(runtime="gvisor", memory="200M") as session:
        neighbour = session.spawn("cat")
        assert session.run_code("import time; held = b'x' * (400 << 20); time.sleep(60)").limit == "memory"
        neighbour.write("alive\n")
        neighbour.close_stdin()
        assert neighbour.wait().stdout == "alive\n"
