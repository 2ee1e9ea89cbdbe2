"""Finds the hangdog program."""

import os
import shutil
import sysconfig


def find_program() -> str:
    """The one that was installed with this package, or else the one on PATH."""
    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", f"{os.name}_user"),
        os.path.join(package_parent, "bin"),
    ]
    program = shutil.which("hangdog", path=os.pathsep.join(folders)) or shutil.which("hangdog")
    if program is None:
        raise FileNotFoundError(f"the hangdog program is not on PATH, and in none of {', '.join(folders)}")
    return program
