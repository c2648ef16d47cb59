"""A data analysis over several turns, as an agent would do it. Needs pandas and matplotlib.

Usage: data_analysis.py INDEX_URL [HOST...]

INDEX_URL is your package index, and each HOST is another that it serves files from. The plot goes to revenue.png.
"""

import sys
from pathlib import Path
from urllib.parse import urlsplit

from egressbox import Session

SALES = """\
month,region,units,price
2026-01,north,120,9.50
2026-01,south,80,9.50
2026-02,north,135,9.75
2026-02,south,95,9.75
2026-03,north,160,9.25
2026-03,south,70,9.25
"""

if len(sys.argv) < 2:
    sys.exit(__doc__)
index, *more_hosts = sys.argv[1:]

with Session(memory="1G", env={"PIP_INDEX_URL": index}) as session:
    # Turn 1: load the data. The variables stay for the later turns.
    session.write_file("sales.csv", SALES)
    cell = session.run_code("""
import pandas as pd
sales = pd.read_csv("sales.csv")
sales["revenue"] = sales.units * sales.price
sales.head()
""")
    print("the table comes as:", sorted(cell.displays[-1]))

    # Turn 2: a package is missing, and the network is closed until the owner opens it.
    print("blocked:", session.run("pip install humanize").blocked)
    session.allow(urlsplit(index).netloc, more_hosts)
    print("pip exits with:", session.run("pip install humanize").exit_code)
    print("total:", session.run_code("import humanize; humanize.intcomma(int(sales.revenue.sum()))").value)

    # Turn 3: a cell runs away. It is interrupted, and the state is kept.
    cell = session.run_code("while True: sales.describe()", timeout=1)
    print("timed out:", cell.timed_out, "- rows still loaded:", session.run_code("len(sales)").value)

    # Turn 4: plot. The figure comes back as a display, and as a file.
    cell = session.run_code("""
import matplotlib.pyplot as plt
sales.pivot(index="month", columns="region", values="revenue").plot.bar(rot=0, ylabel="revenue")
plt.savefig("revenue.png")
plt.show()
""")
    print("the plot comes as:", sorted(cell.displays[-1]))
    Path("revenue.png").write_bytes(session.read_file("revenue.png"))
