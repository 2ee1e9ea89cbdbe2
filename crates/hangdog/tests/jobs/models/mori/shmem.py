import window

MORI_SHMEM_INIT_WITH_UNIQUEID = 1
heap = None


def shmem_get_unique_id():
    return window.create().encode()


def shmem_init_attr(flags, rank, nranks, unique_id):
    global heap
    assert flags == MORI_SHMEM_INIT_WITH_UNIQUEID and heap is None
    heap = window.Window(unique_id.decode(), rank, nranks)


def shmem_finalize():
    assert not heap.is_pending
