"""Tests that share a card, under pytest-timeout. The last one's kernel never ends."""

import card
import pytest
import ttnn
from model import ones


@pytest.fixture(scope="module")
def device():
    device = ttnn.open_device(device_id=0)
    run_block(device, 0)  # compiles the kernels
    yield device
    ttnn.close_device(device)


def run_block(device, seconds):
    x = ones(device)
    card.stall(seconds)
    y = ttnn.add(x, x)
    ttnn.synchronize_device(device)
    return y


@pytest.mark.timeout(120, method="thread", func_only=True)
@pytest.mark.parametrize("depth", [2, 12])
def test_encoder(device, depth):
    for _ in range(depth):
        assert run_block(device, 0.7).shape[3] == 32


@pytest.mark.timeout(10, method="thread", func_only=True)
def test_decoder(device):
    assert run_block(device, float("inf")).shape[3] == 32
