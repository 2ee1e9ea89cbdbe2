import time


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.left < 0


class Bucket:
    """A rate limiter that starts empty."""

    def __init__(self, seconds_per_token: float) -> None:
        self.refill = Deadline(seconds_per_token)

    def acquire(self) -> bool:
        return self.refill.has_passed
