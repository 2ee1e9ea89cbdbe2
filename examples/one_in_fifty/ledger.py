"""Two threads move money between two accounts. They seldom overlap, and then each waits for the other's lock."""

import os
import random
import threading
import time

cash, savings = threading.Lock(), threading.Lock()
chance = random.Random(os.environ.get("HANGDOG_SEED"))


def save() -> None:
    with cash:
        time.sleep(0.2 if chance.random() < 0.02 else 0)
        with savings:
            pass


def spend() -> None:
    if os.environ.get("LOCK_ORDER") == "same":
        with cash, savings:
            return
    with savings, cash:
        return


saver = threading.Thread(target=save)
saver.start()
saver.join(0.1)
spend()
saver.join()
