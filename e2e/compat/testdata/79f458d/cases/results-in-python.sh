# shellcheck shell=sh
# The Python package reads the release's --result-fd messages, which a stand-in for the binary repeats.
cat >"$HOME/repeat" <<'END'
#!/bin/bash
for flag; do
  [[ $flag != --result-fd=* ]] || printf '%s' "$MESSAGE" >&"${flag#*=}"
done
END
chmod +x "$HOME/repeat"

EGRESSBOX_BINARY=$HOME/repeat python3 - <<'END'
import dataclasses
import json
import os
from pathlib import Path

from egressbox import Sandbox, SandboxError

for message in Path("made/results.jsonl").read_text().splitlines(keepends=True):
    os.environ["MESSAGE"] = message
    try:
        print(json.dumps(dataclasses.asdict(Sandbox().run(["true"]))))
    except SandboxError as error:
        print(json.dumps({"raised": str(error)}))
END
