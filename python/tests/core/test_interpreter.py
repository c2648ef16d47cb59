"""The caller's interpreter and packages are inside, read-only; what lies beside them is not."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

import pytest

import egressbox
from egressbox import Result, Sandbox, SandboxError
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


def test_python_started_through_a_directory_that_is_not_shown(tmp_path: Path) -> None:
    venv.create(tmp_path / "venv", symlinks=True)
    site = tmp_path / "venv/lib" / VERSION / "site-packages"
    shutil.copytree(Path(egressbox.__file__).parent, site / "egressbox")
    caller = """
import sys, egressbox
sandbox = egressbox.Sandbox(scratch="../out")
code = "import sys, egressbox; print(sys.prefix)"
for result in sandbox.run_code(code), sandbox.run([sys.executable, "-c", code]), sandbox.run(f"python -c '{code}'"):
    print(result.stdout + result.stderr, end="")
"""
    for python in ("../venv/bin/python", f"{tmp_path}/cwd/../venv/bin/python"):
        assert output_of(python, "-c", caller, EGRESSBOX_BINARY=find_binary()) == f"{tmp_path}/venv\n" * 3


def test_dot_dot_after_a_link_in_the_interpreters_path(tmp_path: Path) -> None:
    venv.create(tmp_path / "far/venv", symlinks=True)
    Path("link").symlink_to(write(tmp_path / "far/sub/file").parent)
    result = Sandbox(python="link/../venv/bin/python").run_code("import sys; print(sys.prefix)")
    assert result == Result(f"{tmp_path}/far/venv\n", "", 0)


@pytest.fixture
def under_tmp() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory)


@pytest.mark.parametrize("grant", ["rw", "ro", "scratch"])
def test_venv_under_a_dest(under_tmp: Path, grant: str) -> None:
    venv.create(under_tmp, symlinks=True)
    python = under_tmp / "bin/python"
    write(under_tmp / "lib" / VERSION / "site-packages/installed.py", "X = 42")
    write(under_tmp / "bin/tool", f"#!{python}\nimport installed; print(installed.X)").chmod(0o755)
    write(Path("t/given"), "given\n")
    sandbox = Sandbox(python=python, **{grant: "t:/tmp"})
    code = "import installed; print(installed.X)"
    assert sandbox.run_code(code) == Result("42\n", "", 0)
    assert sandbox.run([python, "-c", code]) == Result("42\n", "", 0)
    assert sandbox.run(f"python -c '{code}'; tool; cat /tmp/given") == Result("42\n42\ngiven\n", "", 0)
    assert os.listdir("t") == ["given"]
    write(under_tmp / "bin/postactivate", "export TOKEN=s3cret")
    assert "s3cret" not in sandbox.run("cat $(dirname $(command -v python))/postactivate").stdout


def test_an_editable_install_under_a_dest_is_explained(under_tmp: Path, tmp_path: Path) -> None:
    venv.create(tmp_path / "venv", symlinks=True)
    write(tmp_path / "venv/lib" / VERSION / "site-packages/project.pth", str(under_tmp))
    write(under_tmp / "module.py")
    os.mkdir("t")
    with pytest.raises(SandboxError, match=r"Python needs .*module\.py, but .*/t is shown at /tmp"):
        Sandbox(python=tmp_path / "venv/bin/python", rw="t:/tmp").run("true")


@pytest.mark.parametrize("pattern", ["../**/private", "../{private,other}", "../p[^x]iv*", "../**/keys.py"])
def test_a_pattern_hides_what_python_would_be_shown(tmp_path: Path, pattern: str) -> None:
    venv.create(tmp_path / "venv", symlinks=True)
    keys, public = write(tmp_path / "private/keys.py", "s3cret"), write(tmp_path / "public/shown.py", "shown")
    write(tmp_path / "venv/lib" / VERSION / "site-packages/trees.pth", f"{keys.parent}\n{public.parent}\n")
    assert Sandbox(python=tmp_path / "venv/bin/python", hide=pattern).run(["cat", keys, public]).stdout == "shown"
