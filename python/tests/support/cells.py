"""What run_code does with and without IPython. The suites core and analysis each import these tests."""

from __future__ import annotations

import base64
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egressbox import Cell, Session
from lab import STUBBORN, eventually, fetch, stubborn_runs

UP_AND_ASLEEP = "import time; x = 1; print('up'); time.sleep(900)"


def test_value_is_the_last_expression(session: Session) -> None:
    cells = [session.run_code(code) for code in ("x = 6", "print(x); 'a' * 2", "x * 7; # a", "None", "", "_")]
    assert [cell.value for cell in cells] == [None, "'aa'", None, None, None, "'aa'"]
    assert [(cell.stdout, cell.stderr, cell.displays, cell.exit_code) for cell in cells[:2]] == [
        ("", "", [], 0),
        ("6\n", "", [], 0),
    ]


@pytest.mark.parametrize(
    ("code", "name", "shown"),
    [
        ("def f():\n    return 1 / 0\nf()", "ZeroDivisionError", "return 1 / 0"),
        ("x = (", "SyntaxError", "x = ("),
        ("import sys; sys.exit(3)", "SystemExit", "3"),
        ("exit(0)", "SystemExit", ""),
        ("input()", "EOFError", "input()"),
        ("import asyncio\nawait asyncio.sleep(0)\n{}['key']", "KeyError", "{}['key']"),
        ("class R:\n    def __repr__(self): raise OSError('no repr')\nR()", "OSError", "no repr"),
    ],
)
def test_an_error_is_named_and_keeps_the_state(session: Session, code: str, name: str, shown: str) -> None:
    session.run_code("kept = 1")
    cell = session.run_code(code)
    assert (cell.error.name, cell.exit_code, cell.died) == (name, 1, False)
    assert shown in cell.error.traceback
    assert "\x1b" not in cell.error.traceback
    assert "<egressbox>" not in cell.error.traceback
    assert session.run_code("kept").value == "1"


def test_displays_are_mime_bundles(session: Session) -> None:
    session.run_code(
        "class P:\n    def _repr_png_(self): return b'\\x89PNG'\n    def _repr_json_(self): return {'a': 1}"
    )
    first, second = session.run_code("display('plain'); display(P())").displays
    assert first == {"text/plain": "'plain'"}
    assert (base64.b64decode(second["image/png"]), second["application/json"]) == (b"\x89PNG", {"a": 1})
    assert session.run_code("P").displays == []

    cell = session.run_code("class B:\n    def _repr_html_(self): raise KeyError('broken')\n1; B()")
    assert (cell.error, "B object" in cell.value, "broken" in cell.stderr) == (None, True, True)


def test_await_shares_one_loop(session: Session) -> None:
    session.run_code("import asyncio\nawait asyncio.sleep(0)\ntask = asyncio.ensure_future(asyncio.sleep(0.01, 5))")
    assert session.run_code("await task").value == "5"
    assert session.run_code("asyncio.run(asyncio.sleep(0, 6))").value == "6"

    assert session.run_code("went_on = False\nawait asyncio.sleep(1)\nwent_on = True", timeout=0.2).timed_out
    assert session.run_code("await asyncio.sleep(1.2)\nwent_on").value == "False"


def test_output_of_children_and_c_code_keeps_its_order(session: Session) -> None:
    code = (
        "import os, subprocess; print(1); subprocess.run('echo 2; echo 3 >&2', shell=True); n = os.write(1, b'4\\xff')"
    )
    assert session.run_code(code, merged=True).stdout_bytes == b"1\n2\n3\n4\xff"


def test_code_is_in_main_and_can_fork(session: Session) -> None:
    session.run_code("import multiprocessing, os, pickle\nclass A: pass\ndef square(x): return x * x")
    assert session.run_code("__name__, type(pickle.loads(pickle.dumps(A()))).__name__").value == "('__main__', 'A')"
    code = "with multiprocessing.get_context('fork').Pool(2) as pool: out = pool.map(square, [2, 3])\nout"
    assert session.run_code(code).value == "[4, 9]"
    assert session.run_code("child = os.fork()\nchild and os.waitpid(child, 0)[1]").value == "0"


def test_workspace_modules_are_importable_and_cannot_break_the_start(session: Session) -> None:
    session.write_file("json.py", "raise SystemError")
    session.write_file("mine.py", "A = 1")
    assert session.run_code("import mine; mine.A").value == "1"


def test_timeout_ends_the_cells_own_children_only(session: Session) -> None:
    session.run_code("import subprocess; earlier = subprocess.Popen(['sleep', '900'])")
    cell = session.run_code(f"print('before'); subprocess.run({STUBBORN!r}, shell=True)", timeout=1)
    assert (cell.timed_out, cell.exit_code, cell.stdout, cell.died) == (True, 124, "before\n", False)
    assert not stubborn_runs()
    assert session.run_code("earlier.poll() is None").value == "True"


def test_code_that_does_not_yield_is_killed(session: Session) -> None:
    session.run_code("import signal; lost = 1")
    cell = session.run_code("signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass", timeout=0.3)
    assert (cell.timed_out, cell.died, cell.error.name) == (True, True, "InterpreterDied")
    cell = session.run_code("lost")
    assert (cell.restarted, cell.error.name) == (True, "NameError")
    assert not session.run_code("1").restarted


@pytest.mark.parametrize(("code", "status"), [("os._exit(0)", 1), ("os._exit(9)", 9), ("os.abort()", 134)])
def test_death_is_reported(session: Session, code: str, status: int) -> None:
    cell = session.run_code(f"import os; print('last words'); {code}")
    assert (cell.died, cell.exit_code, cell.stdout) == (True, status, "last words\n")
    assert session.run_code("2").value == "2"


def test_interrupt_from_another_client(session: Session) -> None:
    session.interrupt()  # with no cell it does nothing, now or later
    other = Session.attach(session.id)
    cell = session.run_code(UP_AND_ASLEEP, on_stdout=lambda _: other.interrupt())
    assert (cell.error.name, cell.timed_out) == ("KeyboardInterrupt", False)
    other.interrupt()
    assert other.run_code("time.sleep(0.1); x").value == "1"
    other.reset()
    cell = session.run_code("x")
    assert (cell.error.name, cell.restarted) == ("NameError", False)


def test_an_exception_in_the_caller_interrupts_the_cell(session: Session) -> None:
    with pytest.raises(ZeroDivisionError):
        session.run_code(UP_AND_ASLEEP, on_stdout=lambda _: 1 / 0)
    assert session.run_code("x").value == "1"


def test_an_interrupt_just_before_a_blocking_call_is_raised_once(session: Session) -> None:
    # No bytecode runs between these calls, so Python has only noted the signal that ends pause when it goes to sleep.
    code = """import ctypes, functools, operator, os, time
calls = [functools.partial(os.write, 1, b'up'), ctypes.CDLL(None).pause, functools.partial(time.sleep, 900)]
try:
    list(map(operator.methodcaller('__call__'), calls))
finally:
    time.sleep(0.6)
    cleaned_up = True"""
    cell = session.run_code(code, on_stdout=lambda _: session.interrupt())
    assert (cell.error.name, cell.died) == ("KeyboardInterrupt", False)
    assert session.run_code("cleaned_up").value == "True"


def test_an_interrupt_before_the_first_line_keeps_the_code_from_running(session: Session) -> None:
    # The interpreter looks at this setting before each cell.
    session.run_code("""import signal, site
class Interrupts:
    def __bool__(self):
        site.ENABLE_USER_SITE = False
        signal.raise_signal(signal.SIGINT)
site.ENABLE_USER_SITE = Interrupts()""")
    cell = session.run_code("print('ran')")
    assert (cell.error.name, cell.stdout) == ("KeyboardInterrupt", "")


def test_cells_take_turns(session: Session) -> None:
    session.run_code("import time; n = 0")
    with ThreadPoolExecutor(8) as threads:
        code = "m = n; time.sleep(0.01); n = m + 1; print({0}); {0}"
        cells = list(threads.map(lambda i: session.run_code(code.format(i)), range(24)))
    assert [(cell.stdout, cell.value) for cell in cells] == [(f"{i}\n", str(i)) for i in range(24)]
    assert session.run_code("n").value == "24"


def test_each_cell_gets_its_own_refusals(session: Session) -> None:
    for _ in range(2):
        cell = session.run_code(fetch("api.internal"))
        assert (cell.blocked, "egressbox: blocked api.internal" in cell.stderr) == (["api.internal"], True)
    session.allow("api.internal")
    cell = session.run_code(fetch("api.internal"))
    assert (cell.stdout, cell.blocked) == ("pong\n", [])


def test_output_between_cells_is_not_lost_in_silence(session: Session) -> None:
    session.run_code("""import os, threading, time
def late():
    while not os.path.exists('go'): time.sleep(0.01)
    print('from a thread'); open('done', 'w').close()
threading.Thread(target=late).start()""")
    session.run("touch go; until [ -e done ]; do sleep .01; done")
    eventually(lambda: "from a thread" in session.run_code("pass").stderr)


def test_replies_are_capped() -> None:
    with Session(max_output=1000) as session:
        cell = session.run_code("'x' * 10**7")
        assert (len(cell.value) < 1100, cell.truncated) == (True, True)
        session.run_code("class H:\n    def _repr_html_(self): return 'x' * (5 << 20)")
        cell = session.run_code("for _ in range(5): display(H())\n7")
        assert (len(cell.displays), cell.truncated, cell.value) == (3, True, "7")
        assert session.run_code("raise ValueError('\\ud800' * 5000)").error.value.encode()


def forge(session: Session, reply: str) -> Cell:
    return session.run_code(f"import sys; sys.modules['_egressbox._kernel_reply'].Reply.encode = lambda *_: {reply}")


@pytest.mark.parametrize(
    "forged",
    [
        r"b'\x80\x04cos\nsystem\n'",
        r"b'\xff' * 10**7 + b'end'",
        r"b' ' * (40 << 20)",
        r"b'end'",
        r"b'memory\xff1\xffmicroseconds\xffnan\xffend'",
        r"b'memory\xff1\xffmicroseconds\xff1\xfferror\xffA\xffend'",
    ],
    ids=range(6),
)
def test_a_forged_reply_is_an_error(session: Session, forged: str) -> None:
    cell = forge(session, forged)
    assert (cell.error.name, cell.value, cell.exit_code) == ("BadReply", None, 1)


@pytest.mark.parametrize(
    "costly", [r"b'[' * 700 + b']' * 700", r"b'[' + b'[],' * 10**6 + b'0]'", r"b'9' * 10**7", r"""b'["\\ud800"]'"""]
)
def test_json_that_would_harm_the_caller_is_left_out(session: Session, costly: str) -> None:
    start = rb"b'memory\xff1\xffmicroseconds\xff1\xffdisplay\xff\xfftext/plain\xffa\xffapplication/json\xff'".decode()
    cell = forge(session, rf"{start} + {costly} + b'\xffend'")
    assert (cell.displays, cell.truncated, cell.error) == ([{"text/plain": "a"}], True, None)


def test_a_memory_kill_ends_the_interpreter_and_not_the_session() -> None:
    with Session(memory="300M") as session:
        session.write_file("kept", "1")
        cell = session.run_code("import time; held = [b'x' * (10 << 20) for _ in range(60)]; time.sleep(60)")
        assert (cell.limit, cell.died, cell.exit_code) == ("memory", True, 137)
        assert session.run_code("open('kept').read()").value == "'1'"


def test_reset_and_close_flush_the_files_left_open(tmp_path: Path) -> None:
    session = Session(scratch=tmp_path / "out")
    session.run_code("import subprocess, threading; f = open('early', 'w'); f.write('buffered')")
    session.run_code(
        f"subprocess.Popen({STUBBORN!r}, shell=True); threading.Thread(target=threading.Event().wait).start()"
    )
    eventually(stubborn_runs)
    session.reset()
    assert not stubborn_runs()
    session.run_code("f = open('late', 'w'); f.write('buffered')")
    session.close(grace=60)
    assert [(tmp_path / "out" / name).read_text() for name in ("early", "late")] == ["buffered"] * 2


def test_an_interrupt_that_the_code_swallows_is_reported(session: Session) -> None:
    cell = session.run_code("import os; os.system('echo up; sleep 900')", on_stdout=lambda _: session.interrupt())
    assert cell.interrupted
