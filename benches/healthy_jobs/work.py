"""Everyday Python that keeps quiet for seconds. The argument chooses which."""

import asyncio
import os
import queue
import sqlite3
import sys
import threading
import time
import unittest
import urllib.request
from concurrent.futures import ProcessPoolExecutor


def count_primes(below: int) -> int:
    return sum(all(number % factor for factor in range(2, int(number**0.5) + 1)) for number in range(2, below))


class Primes(unittest.TestCase):
    def test_count(self) -> None:
        self.assertEqual(count_primes(1_000_000), 78_498)


def sqlite() -> None:
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000000)"
    sqlite3.connect("numbers.db").execute(f"{numbers} select sum(i) from n").fetchall()


def pool() -> None:
    with ProcessPoolExecutor(2) as workers:
        list(workers.map(count_primes, [1000, 1_000_000]))


async def tasks() -> None:
    child = await asyncio.create_subprocess_exec("sleep", "4")
    await asyncio.gather(child.wait(), asyncio.to_thread(count_primes, 500_000))
    await asyncio.sleep(4)


def threads() -> None:
    results: queue.Queue[int] = queue.Queue()

    def produce() -> None:
        for number in range(6):
            time.sleep(1)
            results.put(number)

    threading.Thread(target=produce).start()
    while results.get() < 5:
        pass


def download() -> None:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(os.environ["URL"]).read()


if __name__ == "__main__":
    if sys.argv[1] == "unittest":
        unittest.main(argv=["primes"])
    elif sys.argv[1] == "asyncio":
        asyncio.run(tasks())
    else:
        globals()[sys.argv[1]]()
