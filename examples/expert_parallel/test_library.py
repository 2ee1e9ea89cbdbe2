"""The usual test passes the broken library; a burst does not."""

import hangdog
import pytest
from adapter import Original, Repaired


def test_one_synchronised_round_at_a_time_sees_nothing() -> None:
    hangdog.stress(Original, ranks=4, synchronised=True, duration="1s")


def test_a_burst_says_whose_round_overwrote_whose() -> None:
    with pytest.raises(hangdog.StressFailure, match=r"holds rank \d's bytes from epoch") as failure:
        hangdog.stress(Original, ranks=4, duration="10s")
    mismatch = failure.value.report["findings"][0]["mismatch"]
    assert (mismatch["kind"], mismatch["operation"]) == ("early", "combine")
    assert mismatch["source_epoch"] == mismatch["epoch"] + 1
    assert mismatch["source_rank"] == (mismatch["rank"] + 1) % 4


def test_the_repaired_library_passes() -> None:
    report = hangdog.stress(Repaired, ranks=4, duration="2s")
    assert report["cases"][0]["verified_ops"] > 0
