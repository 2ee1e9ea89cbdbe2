"""A server of three ranks. Rank 0 takes requests with asyncio, and all ranks work on each, with gloo.

A request is a line. One that says `lose` is never answered. The port is written to the file `port`.
"""

import asyncio
import concurrent.futures
import datetime
import os
import pathlib
import time

import torch
import torch.distributed as dist


def infer():
    batch = torch.ones(4)
    dist.broadcast(batch, 0)
    time.sleep(0.05)
    dist.all_reduce(batch)
    return batch


async def serve():
    engine, forgotten = concurrent.futures.ThreadPoolExecutor(1), []

    async def handle(reader, writer):
        while line := await reader.readline():
            if line == b"lose\n":
                forgotten.append(asyncio.Future())
                await forgotten[-1]
            await asyncio.get_running_loop().run_in_executor(engine, infer)
            writer.write(b"done\n")
        writer.close()

    server = await asyncio.start_server(handle, "127.0.0.1", 0, backlog=1024)
    pathlib.Path("port").write_text(str(server.sockets[0].getsockname()[1]))
    await server.serve_forever()


dist.init_process_group("gloo", timeout=datetime.timedelta(days=1))
pathlib.Path(f"rank{dist.get_rank()}").write_text(str(os.getpid()))
dist.barrier()
if dist.get_rank() == 0:
    asyncio.run(serve())
while True:
    infer()
