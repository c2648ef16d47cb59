"""Prepare a repository in an image once, then run its tests against each patch, in parallel forks.

    python try_patches.py IMAGE REPOSITORY fixes/*.patch --allow YOUR_PACKAGE_INDEX

The image needs ``patch``, unless --setup installs it. Only the set-up has a network.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from egressbox import Session, remove_snapshots

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("image")
parser.add_argument("repository")
parser.add_argument("patches", nargs="+", type=Path)
parser.add_argument("--setup", default="pip install -r requirements.txt", help="default: %(default)s")
parser.add_argument("--test", default="python3 -m pytest", help="default: %(default)s")
parser.add_argument("--allow", action="append", help="a destination that the set-up may reach")
parser.add_argument("--jobs", type=int, default=20, help="forks at a time; default: %(default)s")
args = parser.parse_args()


def prepare() -> str:
    """Copy the repository into the image, install what it needs, and return a snapshot's tag."""
    source = f"{args.repository}:/source"
    with Session(image=args.image, overlay="/", fake_root=True, ro=source, allow=args.allow) as session:
        result = session.run(f"cp -R /source/. /repo && cd /repo && {args.setup}", merged=True)
        if result.exit_code != 0:
            # Not as it is: the repository's code could have written control characters for your terminal.
            sys.exit("the set-up failed:\n" + "\n".join(map(ascii, result.stdout.splitlines())))
        return session.snapshot()


def verdict(tag: str, patch: Path) -> str:
    """Test one patch in a fork of its own. Nothing that it does there reaches another."""
    with Session(from_=tag, overlay="/", workdir="/repo", disk_size="1G") as fork:
        if fork.run("patch -f -p1", input=patch.read_bytes()).exit_code != 0:
            return "does not apply"
        result = fork.run(args.test, timeout=600)
        if result.limit:
            return f"hits the {result.limit} limit"
        return "passes" if result.exit_code == 0 else "fails"


tag = prepare()
try:
    with ThreadPoolExecutor(args.jobs) as threads:
        for patch, text in zip(args.patches, threads.map(lambda patch: verdict(tag, patch), args.patches)):
            print(f"{patch.name}: {text}")
finally:
    remove_snapshots(tag)
