"""Makes ``$PIP_PREFIX`` behave like a virtual environment on top of the read-only interpreter.

The caller never imports this file. It is shown inside as ``sitecustomize``, which Python runs at its start.
"""

import os
import site
import sys

_OTHER_PLACES = ("--target", "-t", "--user", "--prefix")
_LAYOUTS = ("lib/{}/site-packages", "lib64/{}/site-packages", "local/lib/{}/dist-packages")  # as in _interpreter.py


def _add_site_directories(prefix: str) -> None:
    """PYTHONPATH alone ignores .pth files, and any directory that pip creates after Python has started."""
    if not any(entry.startswith(prefix) for entry in sys.path):  # the caller cannot know an image's version
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        after_this = sys.path.index(os.path.dirname(__file__)) + 1
        sys.path[after_this:after_this] = [prefix + layout.format(version) for layout in _LAYOUTS]
    for directory in [entry for entry in sys.path if entry.startswith(prefix)]:
        if os.access(prefix, os.W_OK):
            os.makedirs(directory, exist_ok=True)
        sys.path_importer_cache.pop(directory, None)
        site.addsitedir(directory)


class _AdjustPip:
    """An import hook that finds nothing. It is here to learn that this process is about to run pip."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "pip._internal.cli.main":
            return
        if any(argument.partition("=")[0] in _OTHER_PLACES for argument in sys.argv):
            os.environ.pop("PIP_PREFIX", None)  # pip takes only one place
            return
        # AutoGen adds -qqq to keep progress from the model, but that silences most errors too.
        sys.argv[:] = ["-qq" if argument == "-qqq" else argument for argument in sys.argv]
        # pip uninstalls an old version only if that lies under sys.prefix, and leaves any other to be shadowed.
        # It has no option for this: --ignore-installed would download again all that is already there.
        sys.prefix = os.path.dirname(self._prefix)


def _run_the_interpreters_own() -> None:
    """This file shadows any other sitecustomize. If there is none, site expects the ImportError."""
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules[__name__]
    __import__(__name__)


if __name__ == "sitecustomize":
    if os.environ.get("PIP_PREFIX"):
        _prefix = os.path.join(os.path.realpath(os.environ["PIP_PREFIX"]), "")
        if sys.prefix != sys.base_prefix and os.access(os.path.join(sys.prefix, "lib"), os.W_OK):
            # A virtual environment that was made inside stands alone. The caller's lib is read-only,
            # though its top is not if it lies in the private /tmp.
            del os.environ["PIP_PREFIX"]
            sys.path[:] = [entry for entry in sys.path if not entry.startswith(_prefix)]
        else:
            _add_site_directories(_prefix)
            sys.meta_path.insert(0, _AdjustPip(_prefix))
    _run_the_interpreters_own()
