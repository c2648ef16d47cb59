"""run_code with IPython, pandas and matplotlib."""

from __future__ import annotations

import base64
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from egressbox import Session
from lab import PROJECT, output_of, write_wheel

pytest.register_assert_rewrite("cells")
from cells import *  # noqa: E402, F403

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(params=["IPython", "plain"], scope="module")
def either(request: pytest.FixtureRequest) -> Iterator[Session]:
    hidden = list(Path(sys.prefix).glob("lib/*/site-packages/IPython")) if request.param == "plain" else []
    with Session(hide=hidden) as session:
        assert session.run_code("'get_ipython' in dir()").value == str(request.param == "IPython")
        yield session


def test_magics_and_shell_escapes(session: Session) -> None:
    assert session.run_code("!echo hi").stdout == "hi\n"
    assert session.run_code("lines = !echo a\nlines").value == "['a']"
    assert "Wall time" in session.run_code("%time 1 + 1").stdout
    session.write_file("bad.py", "1 / 0")
    assert session.run_code("%run bad.py").error.name == "ZeroDivisionError"
    cell = session.run_code("kept = 1\nfor _ in range(9):\n    !sleep 900", timeout=0.5)
    assert (cell.error.name, session.run_code("kept").value) == ("KeyboardInterrupt", "1")
    assert session.run_code("%nonsense").error.name == "UsageError"
    cell = session.run_code("%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);")
    assert (cell.error, ["image/png" in bundle for bundle in cell.displays]) == (None, [True])


def test_a_table_comes_as_html(either: Session) -> None:
    cell = either.run_code("import pandas as pd; pd.DataFrame({'a': [1]})")
    assert (cell.value, "<table" in cell.displays[0]["text/html"]) == ("   a\n0  1", True)


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.plot([1, 2]); plt.show(); plt.bar([1], [2]); plt.show()", 2),
        ("plt.plot([1, 2]); 5", 1),
        ("figure, axes = plt.subplots(); axes.plot([1]); figure", 1),
        ("import matplotlib; matplotlib.use('svg'); plt.plot([1]); plt.show()", 1),
    ],
)
def test_each_figure_comes_once(either: Session, code: str, count: int) -> None:
    cell = either.run_code(f"import matplotlib.pyplot as plt\n{code}")
    assert (cell.error, cell.stderr) == (None, "")
    assert [base64.b64decode(bundle["image/png"])[:8] for bundle in cell.displays] == [PNG] * count
    assert either.run_code("1").displays == []


def test_a_figure_that_cannot_be_drawn_spoils_no_later_cell(either: Session) -> None:
    assert either.run_code("import matplotlib.pyplot as plt; plt.title('$\\\\nosuch$');").error.name == "ValueError"
    cell = either.run_code("plt.title('$\\\\nosuch$'); plt.figure(); plt.plot([1]); 1 / 0")
    assert cell.error.name == "ZeroDivisionError"
    cell = either.run_code("1")
    assert (cell.error, cell.displays) == (None, [])


def test_a_displayed_figure_can_still_be_saved(either: Session) -> None:
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); display(plt.gcf()); len(plt.gca().lines)"
    cell = either.run_code(code)
    assert (cell.value, len(cell.displays)) == ("1", 1)


def test_example(index: dict[str, Any], tmp_path: Path) -> None:
    write_wheel(tmp_path / "index", "humanize", "1.0", {"humanize.py": "def intcomma(n): return f'{n:,}'\n"})
    output = output_of(sys.executable, PROJECT / "examples/data_analysis.py", index["env"]["PIP_INDEX_URL"])
    assert output.splitlines()[0] == "the table comes as: ['text/html', 'text/plain']"
    assert output.splitlines()[2:] == [
        "pip exits with: 0",
        "total: '6,270'",
        "timed out: True - rows still loaded: 6",
        "the plot comes as: ['image/png', 'text/plain']",
    ]
    assert Path("revenue.png").read_bytes().startswith(PNG)
