"""One test that hangs, and one that comes after it."""

import pathlib
import runpy


def test_all_images():
    runpy.run_path(str(pathlib.Path(__file__).with_name("thumbnails.py")))


def test_scale():
    assert 128 / 640 == 0.2
