"""Jobs for `hangdog watch`. Each makes the file `ready` once it can be acted on. The argument names one."""

import os
import pathlib
import signal
import sys
import threading
import time

import hangdog

COUNTED = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH]


def say(text):
    os.write(1, f"{text}\n".encode())


def be_ready():
    pathlib.Path("ready.new").write_text(str(os.getpid()))
    os.rename("ready.new", "ready")


def work_until(name, step_seconds=0.05):
    while not os.path.exists(name):
        time.sleep(step_seconds)
        hangdog.beat()


def checkpoints():
    def save(number, _frame):
        time.sleep(5)
        pathlib.Path("checkpoint").write_text(signal.Signals(number).name)
        sys.exit(75)

    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGUSR1, save)
    be_ready()
    work_until("never")


def tells_its_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, [*COUNTED, signal.SIGRTMAX])
    be_ready()
    with open("signals", "w", buffering=1) as log:
        while (number := signal.sigwait([*COUNTED, signal.SIGRTMAX])) != signal.SIGRTMAX:
            print(signal.Signals(number).name, file=log)


def works_until_told():
    be_ready()
    work_until("go")
    say("still here")


def tell_of_keys_and_sizes(signals):
    while True:
        is_resized = signal.sigwait(signals) == signal.SIGWINCH
        say(f"columns={os.get_terminal_size().columns}" if is_resized else "interrupted")


def talks():
    # Python would not run a handler for a signal that came just before its read began.
    signals = [signal.SIGWINCH, signal.SIGINT]
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    threading.Thread(target=tell_of_keys_and_sizes, args=[signals], daemon=True).start()
    say(f"terminal={os.isatty(0) and os.isatty(1) and os.isatty(2)}")
    while (line := input()) != "debug":
        say(f"heard {line}")
    breakpoint()
    sys.exit(42)


def stalls_twice():
    """SIGUSR1 frees it."""
    released = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: released.set())
    for _ in range(2):
        hangdog.beat()
        released.wait()
        released.clear()
    work_until("go")


def stalls_after_a_while():
    for _ in range(120):
        time.sleep(0.1)
        hangdog.beat()
    threading.Event().wait()


def hangs_and_checkpoints():
    def save(_number, _frame):
        time.sleep(3)
        pathlib.Path("checkpoint").touch()
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    threading.Event().wait()


def slows_down():
    fast_until = time.monotonic() + 10
    while not os.path.exists("go"):
        began = time.monotonic()
        time.sleep(0.1 if began < fast_until else 0.3)
        hangdog.beat()
        # A stall of the machine counts as the usual pace, until enough steady steps outweigh it.
        if began < fast_until and time.monotonic() > began + 1:
            fast_until = time.monotonic() + 50


def load_batch(seconds):
    time.sleep(seconds)


def compute():
    time.sleep(0.05)


def trains():
    """Rank 1 adds the share of a step that the next argument gives."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    extra = 0.1 * float(sys.argv[2]) * (dist.get_rank() == 1)
    steps, is_told = 0, torch.zeros(1)
    while not is_told.item() and steps < int(sys.argv[3]):
        load_batch(0.05 + extra)
        compute()
        steps, is_told[0] = steps + 1, os.path.exists("go")
        dist.all_reduce(is_told)
    dist.destroy_process_group()


globals()[sys.argv[1]]()
