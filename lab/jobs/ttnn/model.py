"""What the ttnn jobs share."""

import ttnn


def ones(device):
    return ttnn.to_device(ttnn.Tensor([1.0] * 1024, [1, 1, 32, 32], ttnn.bfloat16, ttnn.TILE_LAYOUT), device)
