"""A device that is busy for a while, in a module apart from the loop that polls it."""

import time


class Device:
    def __init__(self, seconds):
        self.done_at = time.monotonic() + seconds

    def is_idle(self):
        return time.monotonic() > self.done_at
