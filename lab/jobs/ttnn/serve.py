"""Answers requests that come at a slow pace, so the card is open and mostly idle."""

import time

import ttnn
from model import ones

device = ttnn.open_device(device_id=0)
x = ones(device)
for _ in range(3):
    time.sleep(4)
    ttnn.from_device(ttnn.add(x, x))
ttnn.close_device(device)
