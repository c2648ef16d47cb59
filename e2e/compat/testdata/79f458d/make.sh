# shellcheck shell=sh
# What the release itself writes for later versions to open.
egressbox learn --output made/learned.toml --preset anthropic --memory 1G --env MODE=test -- \
  sh -c 'python3 client.py api.internal 7000 && python3 client.py www.site.test 7001 udp'

result() { egressbox --quiet --result-fd 3 "$@" 3>&1 >&2 || true; }
mkdir tree
{
  result --audit made/log.jsonl -- python3 client.py www.site.test 7000
  result --timeout 100ms -- sleep 60
  result --overlay tree -- touch tree/added
  result --ro no-such-path -- true
} | sed "s|$PWD|/srv|" >made/results.jsonl

python3 - <<'END'
import pickle
from pathlib import Path

from egressbox import Change, Result, Sandbox

runnable = Sandbox(
    allow="api.internal:443",
    ro="/usr/share:/shared",
    env={"MODE": "test"},
    open_files=77,
    timeout=60.5,
    quiet=True,
    python="/usr/bin/python3",
    max_output=40,
)
every_keyword = Sandbox(
    allow=["api.internal:443", "*.site.test"],
    deny="ads.site.test",
    allow_private="10.20.0.0/16",
    allow_file="/srv/hosts.txt",
    preset="github",
    net="relay",
    proxy="http://proxy.site.test:3128",
    publish="8080:8000",
    max_upload="1G",
    secret={"TOKEN@api.internal": "not-a-real-token"},
    ro="/srv/data:/data",
    rw=["/srv/out"],
    hide="/srv/data/private",
    overlay="/srv/tree",
    overlay_save="/srv/saved",
    workdir="/srv/out",
    scratch="/srv/scratch",
    env={"MODE": "test", "LANG": None},
    user=1234,
    seccomp="/srv/profile.json",
    timeout=1.5,
    cpu_time="2m",
    memory=1 << 28,
    cpus=0.5,
    pids=64,
    open_files=256,
    tmp_size="64M",
    config="/srv/policy.toml",
    name="pickled",
    audit="journal",
    quiet=False,
    python="/srv/venv/bin/python",
    max_output=1000,
)
result = Result("out", "err", 124, ["www.site.test"], "timeout", True, [Change("/srv/tree/file", "added")])
for name, value in {"runnable": runnable, "every-keyword": every_keyword, "result": result}.items():
    Path(f"made/{name}.pickle").write_bytes(pickle.dumps(value))
END
