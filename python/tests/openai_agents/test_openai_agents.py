from __future__ import annotations

import asyncio
import io
import re
import shlex
import urllib.request
from pathlib import Path
from typing import Any

import pytest
from agents import Agent, RunConfig, Runner, ShellTool
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxPathGrant, SandboxRunConfig, User, errors
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall

from egressbox.openai_agents import EgressboxSandboxClient, EgressboxShellExecutor
from images import IN_THE_IMAGE, PROBE, busybox_image
from lab import STUBBORN, fetch, run_example, stubborn_runs

PATCH = f"""\
*** Begin Patch
*** Update File: get.py
@@
-{fetch("forbidden.test")}
+{fetch("api.internal")}
*** End Patch
"""


@pytest.fixture(autouse=True)
def fresh_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))


def outputs(result: Any) -> list[str]:
    return [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]


def test_an_agent_edits_and_runs_a_file(victim: Path, index: dict[str, Any]) -> None:
    commands = [
        f"echo [$HOST_SECRET] $GIVEN; cat {victim}",
        "pip install -q labpkg; python -c 'import labpkg; print(42)'",
    ]
    steps = [
        function_call("exec_command", {"cmd": "python get.py"}, call_id="a"),
        ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=PATCH, call_id="b"),
        function_call("exec_command", {"cmd": "python get.py"}, call_id="c"),
        *(function_call("exec_command", {"cmd": cmd, "yield_time_ms": 30000}, call_id=cmd) for cmd in commands),
        assistant_message("done"),
    ]
    manifest = Manifest(
        entries={"get.py": File(content=fetch("forbidden.test").encode() + b"\n")},
        environment={"value": {"GIVEN": "given"}},
    )
    agent = SandboxAgent(name="coder", model=ScriptedModel([[step] for step in steps]), default_manifest=manifest)
    client = EgressboxSandboxClient(allow=["api.internal", *index["allow"]], env=index["env"])
    config = RunConfig(sandbox=SandboxRunConfig(client=client), tracing_disabled=True)
    heard = outputs(asyncio.run(Runner.run(agent, "Fetch it.", run_config=config)))
    assert "egressbox: blocked forbidden.test" in heard[0]
    assert heard[2].endswith("pong\n")
    assert ("[] given" in heard[3], "untouched" in heard[3]) == (True, False)
    assert heard[4].endswith("42\n")


def test_shell_tool() -> None:
    def call(*commands: str, **limits: int) -> list[Any]:
        action = {"commands": commands, **limits}
        return [
            ResponseFunctionShellToolCall(
                id="i", call_id=commands[0], type="shell_call", status="completed", action=action
            )
        ]

    async def main() -> list[Any]:
        model = ScriptedModel(
            [
                call("echo kept >note", f"python -c {shlex.quote(fetch('forbidden.test'))}"),
                call("cat note", STUBBORN, "echo never", timeout_ms=1000),
                [assistant_message("done")],
            ]
        )
        async with EgressboxShellExecutor() as executor:
            agent = Agent(name="shell", model=model, tools=[ShellTool(executor=executor)])
            result = await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))
        return [item.raw_item["output"] for item in result.new_items if item.type == "tool_call_output_item"]

    first, second = asyncio.run(main())
    assert "egressbox: blocked forbidden.test" in first[1]["stderr"]
    assert [(part["stdout"], part["outcome"]["type"]) for part in second] == [("kept\n", "exit"), ("", "timeout")]
    assert not stubborn_runs()


def test_a_stored_state_is_resumed_from_its_snapshot(tmp_path: Path) -> None:
    async def main() -> None:
        client = EgressboxSandboxClient(allow="api.internal")
        async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
            await first.write(Path("d/f"), io.BytesIO(b"\xff"))
            await first.exec("chmod +x d/f; ln -s d/f link")
            with pytest.raises(errors.WorkspaceReadNotFoundError):
                await first.read(Path("missing"))
        assert not await first.running()
        stored = client.serialize_session_state(first.state)

        closed = EgressboxSandboxClient()
        async with await closed.resume(closed.deserialize_session_state(stored)) as second:
            assert (await second.read(Path("link"))).read() == b"\xff"
            assert (await second.exec("test -x d/f")).ok()
            assert b"blocked api.internal" in (await second.exec("getent hosts api.internal")).stderr
            with pytest.raises(errors.ExecTimeoutError):
                await second.exec("sleep 900", timeout=0.2)
        await closed.delete(second)

    asyncio.run(main())


def test_a_snapshot_needs_no_room_inside_and_skips_what_cannot_be_read(tmp_path: Path, caplog: Any) -> None:
    async def main() -> None:
        client = EgressboxSandboxClient(tmp_size="30M")
        async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
            await first.exec("head -c 20M /dev/urandom >big; cksum big >sum; mkdir -m 0 closed")
        async with await client.resume(first.state) as second:
            assert (await second.exec("test -s big && cksum big | cmp - sum")).ok()

    asyncio.run(main())
    assert "./closed" in caplog.text


def test_a_resume_never_replaces_the_hosts_files(tmp_path: Path) -> None:
    async def main() -> None:
        client = EgressboxSandboxClient(scratch="out")
        manifest = Manifest(entries={"given": File(content=b"a")})
        snapshot = LocalSnapshotSpec(base_path=tmp_path / "snapshots")
        async with await client.create(snapshot=snapshot, manifest=manifest) as first:
            await first.exec("printf b >>given")
        Path("out/mine").write_text("c")
        async with await client.resume(first.state) as second:
            assert (await second.exec("cat given mine")).stdout == b"abc"
        with pytest.raises(errors.WorkspaceStartError, match="files of the host's"):
            await (await EgressboxSandboxClient(rw="out:/workspace/sub").resume(first.state)).start()

    asyncio.run(main())
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"given": "ab", "mine": "c"}


def test_a_command_runs_on_and_takes_keys() -> None:
    async def until(session: Any, update: Any, pattern: str, chars: str = "") -> Any:
        seen = update.output
        while not re.search(pattern, seen.decode()):
            update = await session.pty_write_stdin(session_id=update.process_id, chars=chars or " ", yield_time_s=0)
            seen, chars = seen + update.output, ""
        return update

    async def main() -> None:
        async with await EgressboxSandboxClient(publish="0:8000").create() as session:
            server = await session.pty_exec_start("exec python -u -m http.server 8000", tty=True, yield_time_s=0)
            await until(session, server, "Serving")
            url = (await session.resolve_exposed_port(8000)).url_for("http")
            assert (await asyncio.to_thread(urllib.request.urlopen, url)).status == 200
            ended = await session.pty_write_stdin(session_id=server.process_id, chars="\x03", yield_time_s=30)
            assert (ended.process_id, ended.exit_code) == (None, 0)
            await session.pty_exec_start(STUBBORN, yield_time_s=0)
        assert not stubborn_runs()

    asyncio.run(asyncio.wait_for(main(), 90))


@pytest.mark.parametrize(
    "manifest",
    [Manifest(users=[User(name="a")]), Manifest(extra_path_grants=[SandboxPathGrant(path="/mnt", host_path="/etc")])],
)
def test_a_manifest_cannot_widen_the_policy(manifest: Manifest) -> None:
    with pytest.raises(ValueError, match="egressbox session"):
        asyncio.run(EgressboxSandboxClient().create(manifest=manifest))


def test_example() -> None:
    output = run_example("openai_agents_sandbox.py")
    assert ("42\n" in output, "egressbox: blocked exfil.test" in output) == (True, True)


def test_on_an_image(debian: str, tmp_path: Path) -> None:
    command = f"python3 -c {shlex.quote(PROBE)}; cat given probe"
    steps = [function_call("exec_command", {"cmd": command, "login": False}, call_id="a"), assistant_message("done")]
    manifest = Manifest(root="/testbed", entries={"probe": File(content=b"from the manifest")})
    agent = SandboxAgent(name="coder", model=ScriptedModel([[step] for step in steps]), default_manifest=manifest)
    client = EgressboxSandboxClient(image=debian)
    config = RunConfig(sandbox=SandboxRunConfig(client=client), tracing_disabled=True)
    [heard] = outputs(asyncio.run(Runner.run(agent, "Go.", run_config=config)))
    assert heard.endswith(f"{IN_THE_IMAGE}\nfrom the image\nfrom the manifest")

    async def resume() -> None:
        snapshot = LocalSnapshotSpec(base_path=tmp_path / "snapshots")
        async with await client.create(snapshot=snapshot, manifest=Manifest(root="/testbed")) as first:
            await first.exec("mv given moved")
        async with await client.resume(first.state) as second:
            assert (await second.exec("ls")).stdout == b"moved\n"
        Path("mine").mkdir()
        with pytest.raises(errors.WorkspaceStartError, match="files of the host's"):
            await (await EgressboxSandboxClient(image=debian, rw="mine:/testbed/sub").resume(first.state)).start()

    asyncio.run(resume())


def test_a_snapshot_with_the_tar_of_busybox(tmp_path: Path) -> None:
    async def main() -> None:
        client = EgressboxSandboxClient(image=busybox_image(tmp_path / "image"))
        async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
            await first.exec("echo kept >note")
        async with await client.resume(first.state) as second:
            assert (await second.exec("cat note")).stdout == b"kept\n"

    asyncio.run(main())
