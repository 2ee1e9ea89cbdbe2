"""What the loops in `lookalikes.py` poll, two imports away from them."""

from .clocks import Bucket, Deadline

__all__ = ["Bucket", "Deadline"]
