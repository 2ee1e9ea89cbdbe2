"""A copy of the JAX adapter with a real mistake: on the processor, `device_put` does not copy an aligned array."""

import numpy as np
from jax_adapter import Jax


class ReusesItsStaging(Jax):
    staging = None

    def upload(self, shards, case):
        if self.staging is None:
            memory = np.empty(len(shards) * shards[0].nbytes + 64, np.uint8)
            aligned = memory[-memory.ctypes.data % 64 :][: len(memory) - 64]
            self.staging = aligned.view(shards[0].dtype).reshape(len(shards), -1)
        self.staging[:] = shards
        return super().upload(list(self.staging), case)
