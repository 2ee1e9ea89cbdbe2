"""Builds a stand-in for each NVIDIA library that the installed torch links to.

Usage: build.py HEADERS OUT, with the Python that has torch. Whatever torch imports and src/ does
not define becomes a generated stub.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

SRC = Path(__file__).resolve().parent / "src"
TORCH = Path(sysconfig.get_path("platlib")) / "torch"
# No debug information and no tail calls, so that stacks have the frames of the real libraries.
CFLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-fno-optimize-sibling-calls", "-Wall", "-shared", "-fPIC",
          "-pthread", "-fvisibility=hidden"]  # fmt: skip
IS_NVIDIA = re.compile(r"lib(cu|nv|nccl)")
# Whose symbols are whose, where they carry no version that tells. The first match counts.
OWNERS = {"nccl": "libnccl", "cuFile": "libcufile", "cusparseLt": "libcusparseLt", "nvshmem": "libnvshmem_host",
          "cu[A-Z]": "libcuda"}  # fmt: skip


@dataclass
class Library:
    sources: tuple[str, ...] = ()
    # What a stub returns. Any but 0 is an error, which the stub also prints.
    stub_result: int = 0
    stripped: bool = True
    needs_driver: bool = False


LIBRARIES = {
    "libcuda": Library(("cuda/*.c", "device/*.c"), stub_result=801),
    "libcudart": Library(("cudart/*.c",), stub_result=801, needs_driver=True),
    "libnccl": Library(("nccl/*.c",), stub_result=5, stripped=False, needs_driver=True),
    "libnvidia-ml": Library(("nvml/*.c", "device/machine.c")),
    "libcublas": Library(("cublas/*.c",)),
    "libcublasLt": Library(("cublas/*.c",)),
    "libnvrtc": Library(stub_result=11),
}


def output(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env={**os.environ, "LC_ALL": "C"}
    ).stdout


def stem(soname: str) -> str:
    return soname.partition(".so")[0]


def survey() -> tuple[list[str], dict[str, set[str]], dict[str, str]]:
    """The NVIDIA libraries that torch needs; and by their stems, its imports and their version."""
    sonames, imports, versions = {"libcuda.so.1", "libnvidia-ml.so.1"}, defaultdict(set), {}
    for binary in (TORCH / "lib").glob("*.so"):
        sonames.update(filter(IS_NVIDIA.match, re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", binary))))
        for line in output("nm", "-D", "-u", binary).splitlines():
            name, _, version = line.split()[-1].partition("@")
            by_prefix = (owner for prefix, owner in OWNERS.items() if re.match(prefix, name))
            if owner := stem(version) if IS_NVIDIA.match(version) else next(by_prefix, None):
                imports[owner].add(name)
                if version:
                    versions[owner] = version
    # The driver comes first, since others link to it.
    return sorted(sonames, key=lambda soname: stem(soname) != "libcuda"), imports, versions


def stubs(names: set[str], result: int) -> str:
    lines = ["#include <stdio.h>"]
    for name in sorted(names):
        complaint = f'fputs("gpu-lab: {name} is not supported\\n", stderr); ' if result else ""
        lines.append(
            f'__attribute__((weak, visibility("default"))) long {name}(void) {{ {complaint}return {result}; }}'
        )
    return "\n".join(lines) + "\n"


def version_flags() -> list[str]:
    """The stand-ins claim to be the versions that this torch was built for."""
    cuda = re.search(r"^cuda\b.*'(\d+)\.(\d+)'", (TORCH / "version.py").read_text(), re.MULTILINE)
    nccl = re.search(
        r"nvidia-nccl-cu\d+ ?\(?==(\d+)\.(\d+)\.(\d+)", " ".join(importlib.metadata.requires("torch") or [])
    )
    if not cuda or not nccl:
        sys.exit("gpu-lab: this is not a CUDA build of torch")
    return [
        f"-DLAB_CUDA_VERSION={int(cuda[1]) * 1000 + int(cuda[2]) * 10}",
        f"-DLAB_NCCL_VERSION={int(nccl[1]) * 10000 + int(nccl[2]) * 100 + int(nccl[3])}",
    ]


def main(headers: Path, out: Path) -> None:
    flags = CFLAGS + version_flags() + [f"-isystem{folder}" for folder in headers.glob("nvidia/*/include")]
    sonames, imports, versions = survey()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        generated, script = Path(scratch, "stubs.c"), Path(scratch, "versions")
        for soname in sonames:
            library = LIBRARIES.get(stem(soname), Library())
            generated.write_text(stubs(imports[stem(soname)], library.stub_result))
            script.write_text(f"{versions.get(stem(soname), '')} {{ global: *; }};\n")
            sources = [path for pattern in library.sources for path in sorted(SRC.glob(pattern))]
            command = [os.environ.get("CC", "cc"), *flags, *sources, generated, "-o", out / soname]
            command += [f"-Wl,-soname,{soname}", f"-Wl,--version-script,{script}", "-Wl,-z,defs", "-ldl", "-lm"]
            command += ["-s"] * library.stripped + [out / "libcuda.so.1"] * library.needs_driver
            if subprocess.run(command, check=False).returncode:
                sys.exit(f"gpu-lab: cannot build {soname}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
