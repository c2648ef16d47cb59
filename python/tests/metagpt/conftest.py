"""MetaGPT reads its configuration, and opens its logs, when it is imported."""

import os
import tempfile
from pathlib import Path

root = Path(tempfile.mkdtemp(dir=os.environ["LAB"]))
(root / "config").mkdir()
(root / "config/config2.yaml").write_text("llm:\n  api_key: scripted\n")
os.environ.update(METAGPT_PROJECT_ROOT=str(root), HOME=str(root))
