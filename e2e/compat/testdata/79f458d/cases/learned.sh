# shellcheck shell=sh
# The policy that the release learned lets the same traffic pass, and no other.
run() { egressbox --quiet --config made/learned.toml --result-fd 1 -- python3 client.py "$@" || true; }
run api.internal 7000
run www.site.test 7001 udp
run www.site.test 7001
