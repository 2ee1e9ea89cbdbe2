"""Runs real, healthy programs under `--patience 2s`, and counts false alarms.

Usage: healthy.py HANGDOG [--loaded] [NAME...]

With --loaded, two busy loops compete for each core. A program that is not installed is listed as not run.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HANGDOG = str(Path(sys.argv[1]).resolve())
JOBS = Path(__file__).resolve().parent / "healthy_jobs"
MPIRUN = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo -n 3"
TORCHRUN = (
    "python3 -m torch.distributed.run --nnodes 1 --nproc-per-node 2 "
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)
NOISE = "head -c 24000000 /dev/urandom | base64"
# Each is silent, or nearly so, for longer than the patience. The first word is what it needs.
PROGRAMS = {
    "gcc": "gcc; python3 $JOBS/sources.py c > big.c; gcc -O2 -c big.c",
    "g++": "g++; g++ -O2 -c $JOBS/patterns.cpp",
    "rustc": "rustc; python3 $JOBS/sources.py rust > big.rs; rustc -O big.rs",
    "make": "make; python3 $JOBS/sources.py c > a.c; cp a.c b.c; make -s -j2 CFLAGS=-O1 a.o b.o",
    "java": "java; java $JOBS/Pool.java",
    "node": "node; node $JOBS/timers.js",
    "perl": "perl; perl -e '$h{$_ % 1e6} .= 1 for 1..2e7'",
    "awk": "awk; seq 30000000 | awk '{s += $1 % 7} END {print s}'",
    "xz": f"xz; {NOISE} | head -c 12000000 | xz -T2 > /dev/null",
    "bzip2": f"bzip2; {NOISE} | bzip2 | bunzip2 | sha256sum",
    "tar and gzip": f"gzip; {NOISE} > noise; tar czf noise.tgz noise noise noise; tar cf - noise* | gzip -9 | wc -c",
    "sort": "sort; seq 1500000 | sort -R -S 20M -T . > /dev/null",
    "git": f"git; git init -q; {NOISE} | split -b 400k; git add .; git commit -qm all; git gc -q",
    "sqlite": "python3; python3 $JOBS/work.py sqlite",
    "unittest": "python3; python3 $JOBS/work.py unittest",
    "pytest": "pytest; pytest -q -p no:cacheprovider $JOBS/suite.py",
    "pytest-xdist": "pytest; pytest -q -p no:cacheprovider -n 2 $JOBS/suite.py",
    "process pool": "python3; python3 $JOBS/work.py pool",
    "asyncio": "python3; python3 $JOBS/work.py asyncio",
    "threads and a queue": "python3; python3 $JOBS/work.py threads",
    "torch training": "torchrun; python3 $JOBS/train.py",
    "torch, two ranks": f"torchrun; {TORCHRUN} $JOBS/train.py",
    "MPI, uneven ranks": f"mpirun.openmpi; mpicc.openmpi -O1 -o uneven $JOBS/uneven.c; {MPIRUN} ./uneven",
    "MPICH, uneven ranks": "mpirun.mpich; mpicc.mpich -O1 -o uneven $JOBS/uneven.c; mpirun.mpich -n 3 ./uneven",
    "go": "go; go run $JOBS/ticker.go",
}
# These mostly sleep, and so run side by side.
SLEEPERS = {
    "ruby": "ruby; ruby -e 'Thread.new { sleep 7 }.join'",
    "node worker": "node; node -e 'new worker_threads.Worker(`setTimeout(Date, 7000)`, {eval: true})'",
    "redis": "redis-server; redis-server --port 0 --unixsocket s & sleep 3; redis-cli -s s blpop q 7; kill $!",
    "timeout": "timeout; mkfifo never; timeout 7 cat never || true",
    "flock": "flock; exec 9> lock; flock 9; flock -w 7 lock true || true",
    "xargs": "xargs; seq 4 | xargs -P2 -I{} sleep 4",
    "curl, slow server": "curl; curl -s --noproxy '*' -o file $URL",
    "wget, slow server": "wget; wget -q --no-proxy -O file $URL",
    "urllib, slow server": "python3; python3 $JOBS/work.py download",
}
for lookalike in subprocess.check_output([sys.executable, "-B", JOBS / "lookalikes.py"], text=True).split():
    SLEEPERS[lookalike] = f"python3; python3 $JOBS/lookalikes.py {lookalike}"


class SlowServer(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", "800")
        self.end_headers()
        for _ in range(8):
            time.sleep(1)
            self.wfile.write(b"x" * 100)

    def log_message(self, *_: object) -> None:
        pass


def judge(name: str, url: str) -> str:
    needed, script = (PROGRAMS | SLEEPERS)[name].split("; ", 1)
    if not shutil.which(needed):
        return "not run"
    identity = {f"GIT_{role}_{part}": "x" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    environment = dict(os.environ, JOBS=str(JOBS), URL=url, GLOO_SOCKET_IFNAME="lo", PYTHONDONTWRITEBYTECODE="1")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as records:
        command = [HANGDOG, "run", "--json", "--patience", "2s", "--dir", records, "--", "sh", "-ec", script]
        start = time.monotonic()
        ran = subprocess.run(command, cwd=folder, env=environment | identity, capture_output=True, check=False)
        findings = json.loads(ran.stdout)["findings"]
    verdict = findings[0]["verdict"] if findings else "pass"
    why = f"{findings[0]['summary']}\n  {shlex.join(command)}" if findings else ""
    print(f"{name:30}{verdict:6}{time.monotonic() - start:5.0f} s  {why}", flush=True)
    return verdict


def main() -> None:
    names = [name for name in sys.argv[2:] if name != "--loaded"] or [*PROGRAMS, *SLEEPERS]
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    loops = 2 * (os.cpu_count() or 1) if "--loaded" in sys.argv else 0
    load = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(loops)]
    url, verdicts = f"http://127.0.0.1:{server.server_port}/", list[str]()
    try:
        for group, at_once in [(PROGRAMS, 4 if loops else 1), (SLEEPERS, 8)]:
            with ThreadPoolExecutor(at_once) as pool:
                verdicts += pool.map(lambda name: judge(name, url), [name for name in names if name in group])
    finally:
        for loop in load:
            loop.kill()
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))))
    sys.exit(bool(set(verdicts) - {"pass", "not run"}))


main()
