from __future__ import annotations

import json
import os
import pickle
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from egressbox import Change, Result, Sandbox, SandboxError
from lab import NOISY, SYSTEM_PYTHON, USER, eventually, far_side, fetch, need, output_of


def test_result() -> None:
    result = Sandbox().run(["sh", "-c", "cat; echo err >&2; exit 3"], input="in")
    assert result == Result(stdout="in", stderr="err\n", exit_code=3)


@pytest.mark.parametrize("status", [124, 125])
def test_the_commands_own_status_is_not_taken_for_ours(status: int) -> None:
    assert Sandbox().run(f"exit {status}") == Result("", "", status)


def test_missing_program_is_a_result() -> None:
    result = Sandbox().run(["no-such-program"])
    assert result.exit_code == 127
    assert "no-such-program" in result.stderr


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print(6 * 7)\n#" + "x" * 300_000),
        ("bash", "[[ a ]] && echo 42"),
        ("sh", "echo 42"),
        ("py", "print(42)"),
        ("Python", "print(42)"),
        ("Shell", "echo 42"),
        ("javascript", "console.log(42)"),
    ],
    ids=["python", "bash", "sh", "py", "Python", "Shell", "javascript"],
)
def test_run_code(language: str, code: str) -> None:
    need("node" if language == "javascript" else "sh")
    assert Sandbox().run_code(code, language) == Result("42\n", "", 0)


def test_code_imports_from_the_working_directory_and_reads_input() -> None:
    Path("helper.py").write_text("X = 7")
    assert Sandbox().run_code("import helper; print(helper.X * int(input()))", input="6").stdout == "42\n"


def test_run_code_under_sudo(sudo: dict[str, Any]) -> None:
    assert Sandbox(**sudo).run_code("import os; print(os.getuid())") == Result(f"{USER}\n", "", 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_run_code_as_another_user_under_a_strict_umask() -> None:
    sandbox = Sandbox(user=USER, python=SYSTEM_PYTHON, workdir="/usr")
    umask = os.umask(0o077)
    try:
        assert sandbox.run_code("print(42)") == Result("42\n", "", 0)
    finally:
        os.umask(umask)


def test_policy_files_stack() -> None:
    Path("a.toml").write_text('env = ["A=1"]')
    Path("b.toml").write_text('env = ["B=2"]')
    assert Sandbox(config="a.toml").run("echo $A$B").stdout == "1\n"
    assert Sandbox(config=["a.toml", Path("b.toml")]).run("echo $A$B").stdout == "12\n"


def test_network() -> None:
    sandbox = Sandbox(allow="api.internal:443")
    assert sandbox.run_code(fetch("api.internal")) == Result("pong\n", "", 0)
    refused = sandbox.run_code(fetch("forbidden.test"))
    assert refused.exit_code == 1
    assert any(dest.startswith("forbidden.test") for dest in refused.blocked)


def test_undelivered_data_is_a_result_with_the_output_kept() -> None:
    with socket.create_server(("127.0.0.1", 0)) as never_reads:
        port = never_reads.getsockname()[1]
        code = f"""
import contextlib, socket
with socket.create_connection(("localhost", {port})) as peer, contextlib.suppress(socket.timeout):
    peer.settimeout(1)
    peer.sendall(bytes(64 << 20))
print("done")
"""
        result = Sandbox(allow=f"localhost:{port}", quiet=True).run_code(code)
    assert (result.exit_code, result.stdout) == (125, "done\n")
    assert "lost at least" in result.stderr


def test_files(tmp_path: Path, victim: Path) -> None:
    for name in ("ro", "rw"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").write_text(name)
    sandbox = Sandbox(ro=tmp_path / "ro", rw=["../rw"])
    os.chdir(tmp_path / "ro")  # relative paths were resolved when it was made
    result = sandbox.run(f"cat f; echo x > f; echo y > ../rw/f; cat {victim}; echo z > {victim}")
    assert result.stdout == "ro"
    assert [(tmp_path / name / "f").read_text() for name in ("ro", "rw")] == ["ro", "y\n"]


def test_overlay_lists_changes(tmp_path: Path) -> None:
    for name in ("changed", "deleted"):
        Path(name).write_text("old")
    sandbox = Sandbox(overlay=".", overlay_save=tmp_path / "saved")
    result = sandbox.run("echo new > added; echo new > changed; rm deleted")
    assert set(result.changes) == {Change(os.path.abspath(kind), kind) for kind in ("added", "changed", "deleted")}
    assert sorted(os.listdir()) == ["changed", "deleted"]
    assert next((tmp_path / "saved").rglob("added")).read_text() == "new\n"


def test_http_rule_and_secret() -> None:
    sandbox = Sandbox(allow="GET https://api.internal/v1/*", secret={"KEY@api.internal": "s3cret-value"})
    code = """
import os, urllib.error, urllib.request as u
print(os.environ["KEY"])
for path in "v1/ok", "admin":
    try:
        print(u.urlopen(u.Request("https://api.internal/" + path, headers={"X-Key": os.environ["KEY"]})).status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""
    placeholder, *statuses = sandbox.run_code(code).stdout.split()
    assert statuses == ["200", "403"]
    assert "s3cret-value" not in placeholder + repr(sandbox)
    assert "s3cret-value" in far_side("http.log")
    assert "/admin" not in far_side("http.log")


def test_a_secrets_file_is_found_when_the_sandbox_is_made(tmp_path: Path) -> None:
    need("curl")
    Path("key").write_text("the-right-key")
    sandbox = Sandbox(allow="api.internal", secret="KEY@api.internal=key")
    (tmp_path / "key").write_text("the-wrong-key")
    os.chdir(tmp_path)
    assert sandbox.run('curl -sS -H "X-Key: $KEY" https://api.internal/ping').stdout == "pong\n"
    assert "the-right-key" in far_side("http.log")


def test_environment_is_only_what_was_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PASSED", "on")
    sandbox = Sandbox(env={"GIVEN": "a=b\n--c", "EMPTY": "", "PASSED": None, "HOME": "/tmp"})
    inside = json.loads(sandbox.run_code("import json, os; print(json.dumps(dict(os.environ)))").stdout)
    assert [inside[name] for name in ("GIVEN", "EMPTY", "PASSED", "HOME")] == ["a=b\n--c", "", "on", "/tmp"]
    assert not [name for name in inside if name.startswith(("HOST_SECRET", "EGRESSBOX_ENV"))]


def test_values_stay_off_the_command_line(tmp_path: Path) -> None:
    sandbox = Sandbox(
        scratch=tmp_path / "s",
        allow="api.internal",
        env=["GIVEN=private-1"],
        secret={"KEY@api.internal": "private-2"},
        proxy="http://user:private-3@spare.test:3128",
        timeout=90,
    )
    with ThreadPoolExecutor() as pool:
        run = pool.submit(sandbox.run, "touch started; until [ -e seen ]; do sleep 0.02; done; echo $GIVEN")
        eventually(lambda: run.done() or (tmp_path / "s/started").exists())
        listing = output_of("ps", "-ewwo", "args")
        (tmp_path / "s/seen").touch()
    assert run.result().stdout == "private-1\n"
    assert "--env=GIVEN" in listing
    assert "private-" not in listing


def test_limits() -> None:
    timed = Sandbox(timeout=600).run_code("print('so far'); import time; time.sleep(600)", timeout=3)
    assert (timed.stdout, timed.exit_code, timed.limit, timed.timed_out) == ("so far\n", 124, "timeout", True)
    sandbox = Sandbox(memory="64M", timeout=90)
    assert sandbox.run_code("x = b'x' * 2**20").limit is None
    assert sandbox.run_code("x = b'x' * 2**28; import time; time.sleep(90)").limit == "memory"


def test_output_is_capped_and_always_text() -> None:
    result = Sandbox(max_output=4).run(r"printf 'a\377'; head -c 5000000 /dev/zero; printf done >&2")
    assert result == Result("a\ufffd\0\0", "done", 0, truncated=True)
    assert not Sandbox(max_output=4).run("printf 1234").truncated


def test_both_ends_of_stderr_are_kept() -> None:
    result = Sandbox().run_code(NOISY)
    assert result.truncated
    assert result.stderr.startswith("first xxx")
    assert result.stderr.endswith("KeyError: 'the cause'\n")
    assert len(result.stderr) <= 1 << 20


@pytest.mark.parametrize("cap", [200, 201, 202, 203])
def test_a_cut_is_marked_and_splits_no_character(cap: int) -> None:
    result = Sandbox(max_output=cap).run("tee /dev/stderr", input="€" * 1000)
    assert result.stdout == "€" * (cap // 3)
    assert re.fullmatch(r"€+\n\[\.\.\. \d+ bytes cut \.\.\.\]\n€+", result.stderr)
    assert cap - 6 <= len(result.stderr.encode()) <= cap


def test_a_long_shell_string_runs_as_a_short_one_does() -> None:
    text = "x" * 140_000
    result = Sandbox().run(f"echo $0 $#; cat; echo {text}; exit 3", input="in\n")
    assert result == Result(f"sh 0\nin\n{text}\n", "", 3)
    with pytest.raises(ValueError, match="NUL"):
        Sandbox().run(f"echo a\0b {text}")


def test_what_linux_cannot_pass_is_explained() -> None:
    with pytest.raises(SandboxError, match="128 KiB"):
        Sandbox().run(["echo", "x" * 140_000])
    with pytest.raises(SandboxError, match="128 KiB"):
        Sandbox(env={"A": "x" * 140_000}).run("true")


def test_kinds_of_input() -> None:
    assert Sandbox().run("cat", input=None) == Result("", "", 0)
    assert Sandbox().run_code("cat", "sh", input=None) == Result("", "", 0)
    assert Sandbox().run("cat", input=bytearray(b"a")).stdout == "a"
    assert Sandbox().run("cat", input=memoryview(b"a")).stdout == "a"
    with pytest.raises(TypeError, match="not int"):
        Sandbox().run("cat", input=3)


def test_scratch_at_another_place() -> None:
    result = Sandbox(scratch="w:/workspace").run_code("import os; print(os.getcwd()); open('made', 'w')")
    assert result == Result("/workspace\n", "", 0)
    assert [str(path) for path in sorted(Path().rglob("*"))] == ["w", "w/made"]


def test_live(tmp_path: Path) -> None:
    (tmp_path / "data").mkdir()
    (tmp_path / "data/f").write_text("42")
    result = Sandbox(live="../data:/data").run("cat /data/f; echo > /data/f")
    assert (result.stdout, "Read-only" in result.stderr) == ("42", True)


def test_large_input_whether_read_or_not() -> None:
    assert Sandbox().run("cat", input=b"x" * 500_000).stdout == "x" * 500_000
    assert Sandbox().run("true", input=b"x" * 500_000).exit_code == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"allow": "*.com"}, r"\*\.com"),
        ({"allow": "--rw=/"}, "allow"),
        ({"ro": "missing"}, "missing"),
        ({"memory": "lots"}, "lots"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_value_raises_and_nothing_runs(settings: dict[str, Any], cause: str) -> None:
    with pytest.raises(SandboxError, match=cause):
        Sandbox(rw=".", **settings).run("touch ran")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alow": []}, "did you mean 'allow'"),
        ({"allow": [443]}, "expected a string"),
        ({"rw": ""}, "empty"),
        ({"rw": Path("a:/etc")}, "PATH:/DEST"),
        ({"scratch": Path("a:/etc")}, "PATH:/DEST"),
        ({"env": {"A=B": "c"}}, "contains '='"),
        ({"max_output": 0}, "positive"),
    ],
)
def test_bad_setting_raises_at_once(settings: dict[str, Any], cause: str) -> None:
    with pytest.raises((TypeError, ValueError), match=cause):
        Sandbox(**settings)


def test_a_command_is_never_a_flag() -> None:
    assert Sandbox().run(["--rw=.", "touch", "ran"]).exit_code == 127
    assert os.listdir() == []


def test_missing_binary(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("EGRESSBOX_BINARY", "/nowhere/egressbox")
    with pytest.raises(SandboxError, match="/nowhere/egressbox"):
        Sandbox().run("true")


def test_pickle() -> None:
    sandbox = pickle.loads(pickle.dumps(Sandbox(allow=(rule for rule in ["api.internal"]))))
    result = sandbox.run_code(fetch("api.internal"))
    assert pickle.loads(pickle.dumps(result)) == Result("pong\n", "", 0)
