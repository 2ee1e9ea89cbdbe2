"""Two processes make one folder with a library's function, which looks for it and then makes it."""

import os
import sys
import tempfile
import time
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "site-packages")
    library.mkdir()
    (library / "folders.py").write_text(
        "import os\ndef ensure(path):\n    if not os.path.exists(path):\n        os.mkdir(path)\n"
    )
    sys.path.append(str(library))
    ensure = __import__("folders").ensure
    child = os.fork()
    time.sleep(0.2 if child else 0.1)
    ensure(os.path.join(folder, "cache"))
    if child == 0:
        os._exit(0)
    assert os.wait()[1] == 0
