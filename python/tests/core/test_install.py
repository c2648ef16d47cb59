"""Each way to install gives a package that works, away from the checkout."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

import egressbox
from lab import PROJECT, need, output_of, run_example

PIP = [sys.executable, "-m", "pip"]
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1", "PIP_FIND_LINKS": os.environ.get("BUILD_WHEELS", "")}
USE = "import egressbox; print(egressbox.Sandbox().run_code('print(42)').stdout, end='')"
VERSIONS = "import egressbox, importlib.metadata as m; print(egressbox.__version__, m.version('egressbox'))"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A repository of the working tree as it is now."""
    need("git")
    copy = tmp_path_factory.mktemp("checkout") / "egressbox"
    shutil.copytree(PROJECT.parent, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "dist"))
    script = "git init -q && git add -A && git -c user.name=t -c user.email=t@site.test commit -qm all"
    output_of("sh", "-c", script, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


def check_install(source: str | Path, prefix: Path) -> None:
    venv.create(prefix, symlinks=True)
    output_of(*PIP, "--python", prefix / "bin/python", "install", source, **OFFLINE)
    assert output_of(prefix / "bin/python", "-c", USE, PATH="/usr/bin:/bin") == "42\n"
    assert output_of("sh", "-c", "egressbox -- echo 42", PATH=f"{prefix}/bin:/usr/bin:/bin") == "42\n"
    check_versions(prefix)


def check_versions(prefix: Path) -> None:
    """The package, its metadata and its binary all have the source's version."""
    version = (PROJECT.parent / "cmd/egressbox/VERSION").read_text().strip()
    assert output_of(prefix / "bin/python", "-c", VERSIONS).split() == [version, version]
    assert output_of(prefix / "bin/egressbox", "version").splitlines()[0] == f"egressbox {version}"


def test_one_version() -> None:
    check_versions(Path(sys.prefix))


def test_the_wheel_under_test() -> None:
    assert Path(egressbox.__file__).is_relative_to(sys.prefix)
    assert (Path(egressbox.__file__).parent / "py.typed").exists()
    wheel = importlib.metadata.distribution("egressbox")
    assert "Tag: py3-none-manylinux" in wheel.read_text("WHEEL")
    assert all("extra ==" in requirement for requirement in wheel.requires)
    assert Path(sys.prefix, "bin/egressbox").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("source", ["git+file://{}", "git+file://{}#subdirectory=python"])
def test_from_git(source: str, checkout: Path, tmp_path: Path) -> None:
    check_install(source.format(checkout), tmp_path / "venv")


def test_from_an_sdist_by_way_of_a_wheel(checkout: Path, tmp_path: Path) -> None:
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=checkout / "python")
    (sdist,) = tmp_path.glob("*.tar.gz")
    output_of(*PIP, "wheel", "-w", tmp_path, sdist, **OFFLINE)
    (wheel,) = tmp_path.glob("*.whl")
    check_install(wheel, tmp_path / "venv")

    python = Path(sys.base_prefix, "bin/python3")
    for target in (tmp_path / "target", tmp_path / "site-packages"):
        output_of(*PIP, "install", "--target", target, wheel, **OFFLINE)
        assert output_of(python, "-c", USE, PYTHONPATH=str(target), PATH="/usr/bin:/bin") == "42\n"


def test_example() -> None:
    assert run_example("basic.py").splitlines() == ["42", "blocked: ['exfil.test']", "limit: timeout"]
