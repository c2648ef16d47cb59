"""Images for tests, as OCI layouts."""

from __future__ import annotations

import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from lab import need

# test_debian in scripts/lib.sh builds it.
DEBIAN = Path(f"/var/tmp/egressbox-test-{os.geteuid()}/debian")
MANIFEST = "application/vnd.oci.image.manifest.v1+json"

# It prints IN_THE_IMAGE only with the Python, PATH and PYTHONPATH of debian_image, and none of the caller's packages.
PROBE = (
    "import importlib.util, shutil, sys, of_the_image; "
    "print(sys.executable, shutil.which('greet'), importlib.util.find_spec('pytest'))"
)
IN_THE_IMAGE = "/usr/bin/python3 /opt/bin/greet None"


def layer(files: Mapping[str, bytes | Path]) -> bytes:
    """A Path is a symlink's target. Every file can be run."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, Path):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def write_layout(directory: Path, layers: list[bytes], **config: Any) -> str:
    """Return the value for ``image``."""
    blobs = directory / "blobs/sha256"
    blobs.mkdir(parents=True)

    def add(kind: str, content: Any) -> dict[str, Any]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        (blobs / digest).write_bytes(data)
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}

    added = [add("application/vnd.oci.image.layer.v1.tar", data) for data in layers]
    description = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in added]},
    }
    described = add("application/vnd.oci.image.config.v1+json", description)
    manifest = add(MANIFEST, {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": added})
    (directory / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{directory}"


def busybox() -> bytes:
    need("busybox")
    return Path(shutil.which("busybox") or "").read_bytes()


def busybox_image(directory: Path) -> str:
    """It has neither Python nor bash."""
    programs = ("sh", "cat", "echo", "head", "mkdir", "rm", "tar", "true", "test", "ls", "readlink", "chmod", "mv")
    links = {f"bin/{name}": Path("busybox") for name in programs}
    return write_layout(directory, [layer({"bin/busybox": busybox(), **links})])


def debian_image(directory: Path) -> str:
    """A real Debian, with an entrypoint that runs nothing, and its own PATH, PYTHONPATH and working directory."""
    if not (DEBIAN / "requirements").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no Debian root in {DEBIAN}")
    files: dict[str, bytes | Path] = {
        "testbed/given": b"from the image\n",
        "opt/bin/greet": b"#!/bin/sh\necho hello\n",
        "opt/bin/busybox": busybox(),
        "opt/bin/patch": Path("busybox"),
        "opt/lib/of_the_image.py": b"",
    }
    return write_layout(
        directory,
        [(DEBIAN / "root.tar").read_bytes(), layer(files)],
        Env=["PATH=/opt/bin:/usr/local/bin:/usr/bin:/usr/sbin", "PYTHONPATH=/opt/lib"],
        WorkingDir="/testbed",
        Entrypoint=["echo", "entrypoint:"],
        Cmd=["default"],
    )
