"""The caller's interpreter and packages are inside, read-only; what lies beside them is not."""

from __future__ import annotations

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import egressbox
from egressbox import Sandbox
from egressbox._process import find_binary
from lab import output_of

VERSION = f"python{sysconfig.get_python_version()}"


def write(path: Path, text: str = "") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def call_from(python: Path | str, site: Path, code: str, **env: str) -> str:
    """Run code in a Sandbox made by another interpreter, into whose site the package is copied."""
    shutil.copytree(Path(egressbox.__file__).parent, site / "egressbox", dirs_exist_ok=True)
    caller = f"import egressbox; r = egressbox.Sandbox().run_code({code!r}); print(r.stdout + r.stderr, end='')"
    return output_of(python, "-c", caller, EGRESSBOX_BINARY=find_binary(), **env)


def visible(*paths: Path) -> str:
    return f"import os; print([p for p in {[str(path) for path in paths]} if os.path.exists(p)])"


def test_same_interpreter_from_python_and_from_a_shell() -> None:
    code = "import sys, pytest; print(sys.prefix, pytest.__file__)"
    expected = f"{sys.prefix} {pytest.__file__}\n"
    assert Sandbox().run_code(code).stdout == expected
    assert Sandbox().run(f"python -c '{code}'").stdout == expected


@pytest.mark.parametrize("symlinks", [True, False])
@pytest.mark.parametrize("where", [".venv", "."])
def test_venv_stays_read_only_under_a_writable_grant(tmp_path: Path, where: str, symlinks: bool) -> None:
    project = tmp_path / "project"
    venv.create(project / where, symlinks=symlinks)
    site = project / where / "lib" / VERSION / "site-packages"
    sandbox = Sandbox(scratch=project, python=project / where / "bin/python")
    result = sandbox.run_code(f"open('made', 'w'); open('{site}/planted.pth', 'w')")
    assert "Read-only file system" in result.stderr
    assert (project / "made").exists()
    assert not (site / "planted.pth").exists()


def test_only_the_venv_of_a_project_is_shown(tmp_path: Path) -> None:
    project = tmp_path / "project"
    venv.create(project, symlinks=True)
    private = [write(project / name) for name in (".env", "pip.conf", "notes")]
    result = Sandbox(python=project / "bin/python").run(["sh", "-c", 'python -c "$0"', visible(project, *private)])
    assert result.stdout == f"{[str(project)]}\n"


def test_editable_installs_and_pythonpath(tmp_path: Path, victim: Path) -> None:
    venv.create(tmp_path / "venv", symlinks=True)
    site = tmp_path / "venv/lib" / VERSION / "site-packages"
    write(tmp_path / "flat/by_pth/__init__.py")
    write(site / "flat.pth", f"{tmp_path}/flat\n")
    mapped = write(tmp_path / "mapped/by_finder/__init__.py")
    write(site / "__editable___m_1_finder.py", f"MAPPING: dict[str, str] = {{'by_finder': '{mapped.parent}'}}\n")
    write(tmp_path / "path/by_path.py")
    write(tmp_path / "path/namespace/inner/__init__.py")
    (tmp_path / "path/planted.py").symlink_to(victim)
    private = [write(tmp_path / name) for name in ("flat/.env", "flat/data/keys.json", "mapped/.env", "path/notes")]

    code = "import by_pth, by_path, namespace.inner\n" + visible(mapped, victim, *private)
    output = call_from(tmp_path / "venv/bin/python", site, code, PYTHONPATH=str(tmp_path / "path"))
    assert output == f"{[str(mapped)]}\n"


def test_user_site_but_never_the_home(tmp_path: Path) -> None:
    home = tmp_path / "home"
    site = home / ".local/lib" / VERSION / "site-packages"
    write(site / "by_user_site.py")
    private = [write(home / name) for name in (".ssh/id", ".local/share/keyring", "settings.py")]
    code = "import by_user_site\n" + visible(*private)
    python = Path(sys.base_prefix, "bin", VERSION)
    assert call_from(python, site, code, HOME=str(home), PYTHONPATH=str(home)) == "[]\n"
