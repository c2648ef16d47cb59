"""A sandbox for Inspect AI. Installing this package registers it, so that ``sandbox="egressbox"`` works."""

from __future__ import annotations

import errno
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, model_validator
from typing_extensions import Self

from ._adapters import ended_as, explained_stderr
from ._async_session import AsyncSession
from ._result import SandboxError
from ._settings import normalise, without_secrets

__all__ = ["EgressboxConfig", "EgressboxSandbox"]


class EgressboxConfig(BaseModel, extra="allow", frozen=True):
    """The keywords of egressbox.Session. Inspect writes them to its log, so they may hold no secret's value."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        settings = normalise(self.model_dump())
        if any(settings.get("secret", {}).values()) or without_secrets(settings).get("proxy") != settings.get("proxy"):
            raise ValueError("Inspect would log this secret; write secret=['NAME@HOST'] or proxy='env', and export it")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@sandboxenv(name="egressbox")
class EgressboxSandbox(SandboxEnvironment):
    """One session for each sample. The configuration is a policy file's path, or an `EgressboxConfig`."""

    def __init__(self, session: AsyncSession) -> None:
        super().__init__()
        self.session = session

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return EgressboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = config.model_dump() if isinstance(config, BaseModel) else {"config": config}
        settings = {"max_output": SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, **settings, "quiet": True}
        return {"default": cls(await AsyncSession(**settings))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).session.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check_user(user)
        try:
            with ended_as(SandboxUnavailableError):
                result = await self.session.run(cmd, input=input, cwd=cwd, env=env, timeout=timeout)
        except SandboxError as error:  # such as a missing directory
            return ExecResult(False, 126, "", str(error))
        if result.timed_out:
            output = result.stdout + explained_stderr(result)
            raise SandboxTimeoutError(f"the command timed out after {timeout} s", output, reason="command")
        if result.exit_code == 126 and result.stderr.startswith(f"egressbox: {cmd[0]}"):
            raise PermissionError(errno.EACCES, result.stderr.strip())
        if result.truncated:
            raise OutputLimitExceededError(self._output_limit(), result.stdout + explained_stderr(result))
        return ExecResult(result.exit_code == 0, result.exit_code, result.stdout, explained_stderr(result))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._check_user(user)
        try:
            with ended_as(SandboxUnavailableError):
                await self.session.write_file(file, contents)
        except OSError as error:
            # Inspect shows the model a PermissionError, and would fail the sample at this one.
            if error.errno == errno.EROFS:
                advice = "write under the working directory, or add its directory with tmpfs (on an image, overlay='/')"
                raise PermissionError(errno.EROFS, f"{file} is read-only; {advice}", file) from None
            raise

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        await self._check_user(user)
        try:
            with ended_as(SandboxUnavailableError):
                data = await self.session.read_file(file, max_size=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        await self._check_user(user)
        return SandboxConnection(type="egressbox", command=f"egressbox exec {self.session.id} -- bash")

    def default_polling_interval(self) -> float:
        return 0.2  # a command takes milliseconds

    def _output_limit(self) -> str:
        cap = self.session._started._cap
        is_default = cap == SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        return SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR if is_default else f"{cap} bytes"

    async def _check_user(self, user: str | None) -> None:
        if user is None:
            return
        with ended_as(SandboxUnavailableError):
            own = (await self.session.run("id -un; id -u", env={"PATH": "/usr/bin:/bin"})).stdout.split()
        if user not in own:
            raise SandboxUserUnsupportedError(f"an egressbox session has one user, and that is not {user!r}")
