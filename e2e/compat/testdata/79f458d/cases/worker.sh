# shellcheck shell=sh
egressbox worker --allow api.internal:7000 --timeout 60s <requests.jsonl >"$HOME/replies"
# The length of a megabyte of output says as much as the output.
python3 -c '
import json, sys
for reply in map(json.loads, sys.stdin):
    if len(reply["stdout"]) > 1000:
        reply["stdout"] = "%d characters" % len(reply["stdout"])
    print(json.dumps(reply))
' <"$HOME/replies"
