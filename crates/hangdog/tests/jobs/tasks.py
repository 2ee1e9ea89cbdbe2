"""Jobs on asyncio: first those that hang, and then their healthy twins."""

import asyncio
import sys
import threading
import time

SECONDS = 6
kept = []


def start(coroutine, name=None):
    kept.append(asyncio.get_running_loop().create_task(coroutine, name=name))
    return kept[-1]


async def log_backlog(backlog):
    while True:
        await asyncio.sleep(0.3)
        print("waiting:", len(backlog))


async def transfer(source, target):
    async with source:
        await asyncio.sleep(0)
        async with target:
            pass


async def cross_their_locks():
    one, other = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(transfer(one, other), transfer(other, one))


async def answer(backlog):
    backlog.pop("second").set_result(None)


async def request(backlog):
    backlog["first"] = asyncio.get_running_loop().create_future()
    start(answer(backlog), "answerer")
    await backlog["first"]


async def loses_an_answer():
    backlog = {}
    start(log_backlog(backlog))
    await asyncio.wait([start(request(backlog))])


async def loses_a_task():
    asyncio.get_running_loop().create_task(answer({}))
    await asyncio.Event().wait()


async def polls_a_flag():
    state, attempts = {"ready": False}, 0
    while not state["ready"]:
        attempts += 1
        print("attempt", attempts)
        await asyncio.sleep(0.1)


def guilty():
    threading.Event().wait()


async def awaits_a_stuck_thread():
    await asyncio.get_running_loop().run_in_executor(None, guilty)


async def take(items):
    await items.get()


async def has_many_alike(count="1000"):
    items = asyncio.Queue()
    await asyncio.gather(*[take(items) for _ in range(int(count))])


async def paces_itself():
    start(log_backlog([]))
    for _ in range(10 * SECONDS):
        await asyncio.sleep(0.1)


async def tick(items):
    while True:
        await asyncio.sleep(0.1)
        items.put_nowait(None)


async def takes_ticks_until_a_time():
    items, deadline = asyncio.Queue(), time.monotonic() + SECONDS
    start(tick(items))
    while time.monotonic() < deadline:
        await items.get()


async def grow(items):
    while True:
        await asyncio.sleep(0.5)
        items.append(None)


async def polls_a_growing_list():
    items = []
    start(grow(items))
    while len(items) < 2 * SECONDS:
        await asyncio.sleep(0.1)


def check_the_time(state, deadline):
    if time.monotonic() > deadline:
        state["ready"] = True


async def watch_the_time(state, deadline):
    while True:
        await asyncio.sleep(0.1)
        check_the_time(state, deadline)


async def polls_a_flag_that_the_time_sets():
    state = {"ready": False}
    start(watch_the_time(state, time.monotonic() + SECONDS))
    while not state["ready"]:
        await asyncio.sleep(0.1)


async def waits_for_a_callback():
    done = asyncio.Event()
    start(log_backlog([]))
    asyncio.get_running_loop().call_later(SECONDS, done.set)
    await done.wait()


async def backs_out_of_a_cycle():
    try:
        await asyncio.wait_for(cross_their_locks(), SECONDS)
    except asyncio.TimeoutError:
        return


async def sleeps_for_minutes():
    await asyncio.sleep(400)


asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
