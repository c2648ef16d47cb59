"""The keywords that a CI job uses."""

from __future__ import annotations

from pathlib import Path

import pytest

from egressbox import Sandbox, Session

SHRUG_OFF = "import os; os.system('getent hosts forbidden.test')"


def test_fail_on_block_in_a_run() -> None:
    box = Sandbox(fail_on_block=True)
    result = box.run(["sh", "-c", "getent hosts forbidden.test; true"])
    assert (result.exit_code, result.blocked) == (123, ["forbidden.test"])
    assert box.run(["true"]).exit_code == 0


def test_fail_on_block_changes_only_a_cells_success() -> None:
    with Session(fail_on_block=True) as session:
        assert session.run("getent hosts forbidden.test; true").exit_code == 123
        cells = [SHRUG_OFF, "pass", f"{SHRUG_OFF}; 1 / 0", f"{SHRUG_OFF}; os._exit(7)"]
        assert [session.run_code(code).exit_code for code in cells] == [123, 0, 1, 7]


def test_env_overrides_env_file(tmp_path: Path) -> None:
    file = tmp_path / "ci.env"
    file.write_text("A=file\nB=file\n")
    assert Sandbox(env={"B": "keyword"}, env_file=file).run(["printenv", "A", "B"]).stdout == "file\nkeyword\n"


def test_audit_cannot_take_stdout() -> None:
    with pytest.raises(ValueError, match="name a file"):
        Sandbox(audit="-")
