"""A suite that seems to hang now and then, on a stand-in board. Any one case passes, however often it is run.

Each case leaves a staging buffer behind. Once there are too many, reading a result back takes STALL seconds of work,
which stands for a host that has begun to swap. With WEDGE=1 the board really does hang there.
"""

import os
import threading
import time

import pytest

staging: dict[str, bytes] = {}


@pytest.fixture(autouse=True)
def stage(request: pytest.FixtureRequest) -> None:
    staging[request.node.name] = b"\1" * (40 << 20)


def read_back() -> None:
    if len(staging) != 5:
        return
    if os.environ.get("WEDGE"):
        threading.Event().wait()
    until = time.process_time() + float(os.environ.get("STALL", "2"))
    while time.process_time() < until:
        sum(buffer.count(0) for buffer in staging.values())


@pytest.mark.parametrize("dtype", ["bf16", "bfp8"])
@pytest.mark.parametrize("layout", ["row", "tile"])
@pytest.mark.parametrize("dim", [0, 3])
def test_all_gather(dim: int, layout: str, dtype: str) -> None:
    read_back()
