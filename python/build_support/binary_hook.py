"""Puts the static binary into the wheel, and its Go sources into the sdist."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}

# Every file of this module that the binary is built from, one a line.
SOURCES = """{{if and .Module .Module.Main}}
{{range .GoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .IgnoredGoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .SFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .IgnoredOtherFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}"""


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary by version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        self.module = root / "go" if (root / "go/go.mod").exists() else root.parent
        self.staging = tempfile.TemporaryDirectory()
        if self.target_name == "sdist":
            self.add_sources(build_data)
        else:
            self.add_binary(build_data)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()

    def add_sources(self, build_data: dict[str, Any]) -> None:
        listed = self.go("list", "-deps", "-f", SOURCES, "./cmd/egressbox").splitlines()
        for name in ["go.mod", "go.sum", "LICENSE", *filter(None, listed)]:
            path = self.module / name
            build_data["force_include"][str(path)] = f"go/{path.relative_to(self.module)}"
        # The package's VERSION is a symlink, which would lead out of the sdist.
        copy = shutil.copy(self.module / "cmd/egressbox/VERSION", self.staging.name)
        build_data["force_include"][str(copy)] = "src/egressbox/VERSION"

    def add_binary(self, build_data: dict[str, Any]) -> None:
        arch = self.go("env", "GOARCH").strip()
        if arch not in MACHINES:
            raise RuntimeError(f"egressbox runs on amd64 and arm64, not {arch}")
        binary = os.path.join(self.staging.name, "egressbox")
        self.go("build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/egressbox")
        build_data["shared_scripts"][binary] = "egressbox"
        build_data["extra_metadata"][str(self.module / "LICENSE")] = "LICENSE"
        build_data["pure_python"] = False
        # The binary is static, so one wheel serves every C library.
        build_data["tag"] = f"py3-none-manylinux_2_17_{MACHINES[arch]}.musllinux_1_1_{MACHINES[arch]}"

    def go(self, *args: str) -> str:
        go = shutil.which("go")
        if go is None:
            raise RuntimeError("building egressbox needs Go on PATH; install Go, or install a built wheel")
        env = {**os.environ, "CGO_ENABLED": "0", "GOOS": "linux"}
        return subprocess.check_output([go, *args], cwd=self.module, env=env, text=True)
