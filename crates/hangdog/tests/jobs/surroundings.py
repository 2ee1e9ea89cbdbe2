"""Prints all that a job can tell about its surroundings, one fact on a line."""

import atexit
import os
import resource
import subprocess
import sys
import threading


def facts():
    yield from ((f"variable {name}", value) for name, value in os.environ.items())
    yield from (
        (f"limit {name}", resource.getrlimit(getattr(resource, name))) for name in dir(resource) if "RLIMIT_" in name
    )
    with open("/proc/self/status") as status:
        fields = dict(line.split(":", 1) for line in status)
    names = "Umask TracerPid Threads NoNewPrivs Seccomp CapEff Cpus_allowed Uid Gid Groups"
    yield from ((name, fields[name].strip()) for name in names.split())
    # Signals 32 and 33 are the C library's own, which any launcher with threads leaves otherwise than a shell does.
    yield from ((name, int(fields[name], 16) & ~(3 << 31)) for name in ["SigBlk", "SigIgn", "SigCgt"])
    for name in ["cgroup", "oom_score_adj", "personality", "timerslack_ns"]:
        with open(f"/proc/self/{name}") as file:
            yield name, file.read()
    yield "descriptors", sorted(os.listdir("/proc/self/fd"))
    yield "standard input", os.readlink("/proc/self/fd/0").split(":")[0]
    yield "folder", os.getcwd()
    yield "arguments", sys.argv
    yield "priority", (os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0))
    yield "parent", os.getppid()
    yield "process group", os.getpgrp()
    yield "session", os.getsid(0)
    yield "flags", sys.flags
    yield "hooks", (sys.gettrace(), sys.getprofile(), sys.excepthook, threading.active_count())
    yield "sys.path", sys.path
    yield "sys.meta_path", len(sys.meta_path)
    yield "sys.modules", sorted(sys.modules)
    yield "atexit", atexit._ncallbacks()
    yield "line buffering", sys.stdout.line_buffering
    child = "import sys; print(sys.stdout.line_buffering, sys.stdout.write_through)"
    yield "buffering on its own pipes", subprocess.check_output([sys.executable, "-c", child])


for name, value in facts():
    print(f"{name}={value!r}")
