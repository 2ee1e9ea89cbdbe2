"""`python -m hangdog` runs the program that was installed with this package."""

import os
import sys
import sysconfig


def main() -> None:
    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", f"{os.name}_user"),
        os.path.join(package_parent, "bin"),
    ]
    for folder in folders:
        program = os.path.join(folder, "hangdog")
        if os.path.isfile(program):
            os.execv(program, [program, *sys.argv[1:]])
    sys.exit(f"error: the hangdog program is in none of {', '.join(folders)}")


if __name__ == "__main__":
    main()
