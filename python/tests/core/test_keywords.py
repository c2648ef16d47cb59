"""Sandbox's keywords follow the binary's table of settings, which its help prints row by row."""

from __future__ import annotations

import os
import re
from keyword import iskeyword
from pathlib import Path
from typing import NamedTuple

import pytest

from egressbox import Sandbox, Settings
from egressbox._process import find_binary
from lab import output_of


class Row(NamedTuple):
    key: str
    placeholder: str
    """Empty for a switch."""
    repeats: bool

    @property
    def keyword(self) -> str:
        return self.key.replace("-", "_") + ("_" if iskeyword(self.key) else "")

    @property
    def is_path(self) -> bool:
        return self.placeholder.startswith(("PATH", "FILE", "DIR"))


def table() -> list[Row]:
    # A flag's line is like "  --ro PATH[:DEST]...  show a host path".
    found = re.findall(r"^  --([a-z0-9-]+)(?: (\S+?))?(\.\.\.)?(?:  |$)", output_of(find_binary(), "--help"), re.M)
    return [Row(key, placeholder, bool(dots)) for key, placeholder, dots in found if key != "result-fd"]


def flags_for(row: Row, value: object) -> list[str]:
    return repr(Sandbox(**{row.keyword: value})).rstrip(">").split()[1:]


def test_every_flag_is_a_keyword() -> None:
    assert {row.keyword for row in table()} == set(Settings.__annotations__) - {"python", "max_output"}


@pytest.mark.parametrize("row", table(), ids=lambda row: row.key)
def test_keyword_takes_what_its_flag_does(row: Row) -> None:
    if not row.placeholder:
        assert flags_for(row, True) == [f"--{row.key}=true"]
        return

    start = f"--{row.key}={os.getcwd()}/" if row.is_path else f"--{row.key}="
    assert flags_for(row, "one") == [start + "one"]
    if row.repeats:
        assert flags_for(row, ["one", "two"]) == [start + "one", start + "two"]
    else:
        with pytest.raises(TypeError):
            flags_for(row, ["one", "two"])


@pytest.mark.parametrize("row", [row for row in table() if row.is_path], ids=lambda row: row.key)
def test_a_path_object_is_never_read_as_having_a_destination(row: Row) -> None:
    if row.placeholder.endswith("[:DEST]"):
        with pytest.raises(ValueError, match="PATH:/DEST"):
            flags_for(row, Path("/a:/b"))
    else:
        assert flags_for(row, Path("/a:/b")) == [f"--{row.key}=/a:/b"]
