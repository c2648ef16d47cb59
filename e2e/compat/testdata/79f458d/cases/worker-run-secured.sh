# shellcheck shell=sh
ask() { egressbox worker --protocol run-secured --memory 1G --cpu-time 60s "$@"; }
ask --timeout 60s <<'END'
{
  "code": "import os; open('kept', 'w').write('42'); print(os.path.basename(os.getcwd()))",
  "scratch": "job"
}
END
ask --timeout 60s <<'END'
{"code": "import sys; print(open('kept').read()); print('err', file=sys.stderr); sys.exit(3)", "scratch": "job"}
END
ask --timeout 60s <<'END'
{"code": "import socket; socket.socket().connect_ex(('203.0.113.10', 7000))", "scratch": "job"}
END
ask --timeout 100ms <<'END'
{"code": "import time; time.sleep(60)", "scratch": "job"}
END
echo '{"scratch": "job"}' | ask
echo '{"code": "print(1)", "scratch": "/etc"}' | ask
