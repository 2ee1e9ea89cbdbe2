"""A model of mori's documented contract, on the processor. `signatures.py` holds it to the real package."""

from . import ops, shmem

__all__ = ["ops", "shmem"]
__version__ = "model"
