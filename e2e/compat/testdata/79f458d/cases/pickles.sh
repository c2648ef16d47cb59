# shellcheck shell=sh
python3 - <<'END'
import dataclasses
import json
import pickle
from pathlib import Path
from typing import Any


def load(name: str) -> Any:
    return pickle.loads(Path(f"made/{name}.pickle").read_bytes())


def show(result: Any) -> None:
    print(json.dumps({**dataclasses.asdict(result), "timed_out": result.timed_out}))


sandbox = load("runnable")
show(sandbox.run("echo $MODE; ulimit -n; test -d /shared && curl -4sf https://api.internal/ping"))
show(sandbox.run(["python3", "client.py", "www.site.test", "7000"]))
show(sandbox.run_code("import sys; print(sys.executable, 'x' * 100)"))
show(load("result"))
print(json.dumps({"flags": sorted(repr(load("every-keyword")).strip("<>").split()[1:])}))
END
