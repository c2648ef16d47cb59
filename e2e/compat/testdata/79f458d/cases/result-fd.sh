# shellcheck shell=sh
# For people: error
result() { egressbox --quiet --result-fd 3 "$@" 3>&1 >&2 || true; }
result -- true
result -- sh -c 'exit 7'
result -- sh -c 'kill -TERM $$'
result -- no-such-program
result --timeout 100ms -- sleep 60
result --ro no-such-path -- true
result --allow api.internal:7000 -- python3 client.py www.site.test 7000
result --allow api.internal:7000 -- python3 client.py api.internal 7001
result --allow 'GET http://api.internal/ping' -- curl -4sf -X DELETE http://api.internal/ping

mkdir tree
touch tree/changed tree/deleted
result --overlay tree -- sh -c 'touch tree/added; echo new >tree/changed; rm tree/deleted'
