# shellcheck shell=sh
# For people: reason
# Each run has one flow at most, so its lines have one order.
cp made/log.jsonl . # The release began this log.
logged() { egressbox --quiet --audit log.jsonl "$@" >&2 || true; }
logged --allow api.internal:7000 --name "audit-${LAB##*/}" -- python3 client.py api.internal 7000
logged --allow udp://www.site.test:7001 -- python3 client.py www.site.test 7001 udp
logged --allow api.internal:7000 -- python3 client.py www.site.test 7000
logged --allow api.internal:7000 -- python3 client.py api.internal 7001
logged --allow '*.site.test:7000' --deny ads.site.test -- python3 client.py ads.site.test 7000
logged --timeout 100ms -- sleep 60

request() { logged --allow 'GET http://api.internal/ping' -- curl -4sf -H 'User-Agent:' "$@"; }
request 'http://api.internal/ping?token=not-logged'
request -X DELETE http://api.internal/ping
cat log.jsonl
