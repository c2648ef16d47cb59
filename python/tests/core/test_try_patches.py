"""examples/try_patches.py, on a real Debian with apt and pip."""

from __future__ import annotations

import difflib
import shutil
import sys
from pathlib import Path
from typing import Any

from egressbox import snapshots
from images import DEBIAN
from lab import PROJECT, output_of

SOURCE = "import labpkg\n\n\ndef answer():\n    return None\n"
TEST = """\
import os, subprocess, unittest
import calc

class Test(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(calc.answer(), 42)

    def test_what_apt_has_installed(self):
        subprocess.run(["redis-cli", "--version"], check=True)

    def test_no_other_fork_has_been_here(self):
        for directory in ("/repo", "/etc", "/tmp", "/root"):
            open(directory + "/mark", "x").close()
        os.remove(calc.labpkg.__file__)
"""


def write_patch(name: str, old: str, value: str) -> Path:
    lines = difflib.unified_diff(
        old.splitlines(True), old.replace("None", value).splitlines(True), "a/calc.py", "b/calc.py"
    )
    Path(name).write_text("".join(lines))
    return Path(name)


def test_twenty_patches(debian: str, index: dict[str, Any], tmp_path: Path) -> None:
    Path("project").mkdir()
    for name, text in {"calc.py": SOURCE, "test_calc.py": TEST, "requirements.txt": "labpkg\n"}.items():
        Path("project", name).write_text(text)
    expected = {}
    for i in range(20):
        if i % 5 == 4:
            expected[write_patch(f"{i}.patch", SOURCE.replace("return", f"yield {i},"), "42")] = "does not apply"
        elif i % 2:
            expected[write_patch(f"{i}.patch", SOURCE, f"labpkg.ANSWER + {i}")] = "fails"
        else:
            expected[write_patch(f"{i}.patch", SOURCE, f"labpkg.ANSWER + {i} - {i}")] = "passes"

    shutil.copytree(DEBIAN / "repository", tmp_path / "index/apt")
    url = index["env"]["PIP_INDEX_URL"]
    setup = (
        f"echo 'deb [trusted=yes] {url}apt ./' >/etc/apt/sources.list && apt-get update && "
        f"apt-get install -y redis-tools && pip install -i {url} -r requirements.txt"
    )
    options = ["--setup", setup, "--test", "python3 -m unittest", "--allow", *index["allow"]]
    before = snapshots()
    output = output_of(sys.executable, PROJECT / "examples/try_patches.py", debian, "project", *expected, *options)
    assert output.splitlines() == [f"{patch}: {verdict}" for patch, verdict in expected.items()]
    assert Path("project/calc.py").read_text() == SOURCE
    assert snapshots() == before
