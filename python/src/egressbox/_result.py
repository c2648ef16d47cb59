"""What a run gives back."""

from __future__ import annotations

from dataclasses import dataclass, field


class SandboxError(RuntimeError):
    """egressbox itself failed: a bad setting, or a protection that could not be set up."""


@dataclass(frozen=True)
class Change:
    """One difference that the command made under an ``overlay`` path."""

    path: str
    kind: str
    """``added``, ``changed`` or ``deleted``."""


@dataclass(frozen=True)
class Result:
    """A finished run. Bytes that are not UTF-8 read as U+FFFD."""

    stdout: str
    stderr: str
    exit_code: int
    """The command's own; 128+N for signal N, 124 timeout, 125 undelivered data, 126 not executable, 127 not found."""
    blocked: list[str] = field(default_factory=list)
    """The destinations that were refused."""
    limit: str | None = None
    """The limit that was hit, by its flag's name: ``timeout``, ``memory``, ``cpu-time``..."""
    truncated: bool = False
    """Whether stdout or stderr was cut at ``max_output``. Of stdout the start is kept, of stderr both ends."""
    changes: list[Change] = field(default_factory=list)

    @property
    def timed_out(self) -> bool:
        return self.limit == "timeout"


def explain(result: Result) -> str:
    """Tell a model what the sandbox did to its code. The text is to be appended to the output."""
    lines = [f"blocked {dest}: the sandbox's network policy does not allow it" for dest in result.blocked]
    if result.limit:
        lines.append(f"the code hit the sandbox's {result.limit} limit")
    if result.truncated:
        lines.append("the output was too long and has been cut")
    return "".join(f"\negressbox: {line}" for line in lines)
