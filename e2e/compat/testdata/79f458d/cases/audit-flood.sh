# shellcheck shell=sh
# For people: reason
egressbox --quiet --allow api.internal --audit log.jsonl -- python3 -c '
import contextlib, socket
for _ in range(1500):
    with contextlib.suppress(OSError):
        socket.gethostbyname("flood.site.test")
'
# How the events fall into summary lines depends on the clock. Their total does not.
python3 -c '
import json
lookups = [event for event in map(json.loads, open("log.jsonl")) if event["event"] == "dns"]
summary = next(event for event in lookups if "count" in event)
print(json.dumps({**summary, "count": sum(event.get("count", 1) for event in lookups)}))
'
