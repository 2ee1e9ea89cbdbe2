"""Decodes a token, and waits for the card."""

import ttnn
from model import ones


def decode_token(device, x):
    logits = ttnn.matmul(x, x)
    ttnn.synchronize_device(device)
    return logits


device = ttnn.open_device(device_id=0)
decode_token(device, ones(device))
ttnn.close_device(device)
