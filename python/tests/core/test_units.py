from __future__ import annotations

import pytest

from egressbox import Sandbox, SandboxError
from egressbox._units import seconds_in


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 30), ("30S", 30), (" 30 seconds ", 30), (".5min", 30), ("30000ms", 30), ("1h 30m", 5400), ("1d", 86400)],
)
def test_a_time_that_the_binary_takes(text: str, seconds: float) -> None:
    assert (seconds_in(text), Sandbox(timeout=text).run("true").exit_code) == (seconds, 0)


@pytest.mark.parametrize("text", ["soon", "0", "-1s", "1h30", "2 weeks", "1s!"])
def test_a_time_that_the_binary_refuses(text: str) -> None:
    with pytest.raises(ValueError, match="is not a time"):
        seconds_in(text)
    with pytest.raises(SandboxError):
        Sandbox(timeout=text).run("true")
