"""The build backend of the repository's root: hatchling, run in python/."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from hatchling import build


def __getattr__(name: str) -> Any:
    hook = getattr(build, name)

    def in_project(*args: Any, **kwargs: Any) -> Any:
        # A front end runs each hook in a process of its own, and passes absolute paths.
        os.chdir(Path(__file__).parent.parent)
        return hook(*args, **kwargs)

    return in_project
