"""A few short operations, and then one that takes the card 35 s."""

import card
import ttnn
from model import ones

device = ttnn.open_device(device_id=0)
x = ones(device)
for seconds in (0.01, 0.01, 0.01, 35):
    card.stall(seconds)
    x = ttnn.add(x, x)
    ttnn.synchronize_device(device)
ttnn.close_device(device)
