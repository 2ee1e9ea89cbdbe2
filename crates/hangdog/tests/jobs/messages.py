"""Rank 0 sends tag 41, and rank 1 waits for tag 42."""

from mpi4py import MPI

world = MPI.COMM_WORLD
assert world.allreduce(1) == 2
if world.rank == 0:
    world.send("halo", dest=1, tag=41)
else:
    world.recv(source=0, tag=42)
