#!/bin/sh
# Runs {"code": PYTHON, "scratch": DIR} from standard input in a sandbox, and prints
# {"output", "error", "code"}. Arguments are egressbox's flags. See docs/worker.md.

# sudo may keep the invoker's PATH, which must not choose the program that root runs.
if [ -n "${SUDO_UID:-}" ]; then
  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
  PATH=$PATH:$(dirname "$(readlink -f "$0")")
fi
exec egressbox worker --protocol run-secured "$@"
