"""Two processes make one folder with an installed function, which looks for it and then makes it."""

import os
import sys
import time

sys.path.append("site-packages")
ensure = __import__("folders").ensure
folder, child = f"cache-{os.getpid()}", os.fork()
time.sleep(0.2 if child else 0.1)
ensure(folder)
if child:
    assert os.wait()[1] == 0
