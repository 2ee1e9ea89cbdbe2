/* A wrapper around a real MPI, with one fault chosen by -D. It serves ranks on one host. */
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 20 };

static int rank, ranks;

static inline size_t bytes_of(int count, MPI_Datatype type, MPI_Comm comm) {
    int size;
    PMPI_Type_size(type, &size);
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    return (size_t)count * size;
}

#define ALL_GATHER                                                                                       \
    int MPI_Allgather(const void *in, int count, MPI_Datatype type, void *out, int out_count, MPI_Datatype out_type, \
                      MPI_Comm comm)
#define ALL_REDUCE int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)

#if defined REUSED_SLOT
/* Each rank has one staging slot, and refills it without knowing that the others have read it. */
ALL_GATHER {
    static struct slot {
        atomic_long generation;
        char data[MOST_BYTES];
    } *slots;
    static long generation;
    size_t bytes = bytes_of(count, type, comm);
    if (!slots) {
        MPI_Win window;
        MPI_Aint size;
        int unit;
        PMPI_Win_allocate_shared(sizeof *slots, 1, MPI_INFO_NULL, comm, &slots, &window);
        PMPI_Win_shared_query(window, 0, &size, &unit, &slots);
        slots[rank].generation = 0;
        PMPI_Barrier(comm);
    }
    memcpy(slots[rank].data, in, bytes);
    slots[rank].generation = ++generation;
    for (int peer = 0; peer < ranks; peer++) {
        while (slots[peer].generation < generation) sched_yield();
        memcpy((char *)out + peer * bytes, slots[peer].data, bytes);
    }
    return MPI_SUCCESS;
}
#elif defined PREVIOUS_DATA
ALL_GATHER {
    static char previous[MOST_BYTES];
    size_t bytes = bytes_of(count, type, comm);
    int code = PMPI_Allgather(previous, count, type, out, out_count, out_type, comm);
    memcpy((char *)out + rank * bytes, in, bytes);
    memcpy(previous, in, bytes);
    return code;
}
#elif defined SWAPPED_HALVES
ALL_GATHER {
    static char swapped[MOST_BYTES];
    size_t half = bytes_of(count, type, comm) / 2;
    memcpy(swapped, (const char *)in + half, half);
    memcpy(swapped + half, in, half);
    return PMPI_Allgather(swapped, count, type, out, out_count, out_type, comm);
}
#elif defined NO_COMMUNICATION
ALL_REDUCE {
    memcpy(out, in, bytes_of(count, type, comm));
    for (int peer = 1; peer < ranks; peer++) PMPI_Reduce_local(in, out, count, type, op);
    return MPI_SUCCESS;
}
#elif defined LOST_WAKE_UP
static void await_credit(void) {
    for (;;) pause();
}

ALL_REDUCE {
    static int calls;
    bytes_of(count, type, comm);
    if (++calls == 20 && rank == 1) await_credit();
    return PMPI_Allreduce(in, out, count, type, op, comm);
}
#elif defined CRASH
ALL_REDUCE {
    static int calls;
    bytes_of(count, type, comm);
    if (++calls == 3 && rank == atoi(getenv("VICTIM"))) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    return PMPI_Allreduce(in, out, count, type, op, comm);
}
#elif defined LAZY_BUT_CORRECT
/* No fault: the standard lets a root return once it has buffered its data, and send that during any later call. */
static struct {
    char data[MOST_BYTES];
    int bytes;
} buffered;

static void make_progress(void) {
    if (buffered.bytes) PMPI_Bcast(buffered.data, buffered.bytes, MPI_BYTE, rank, MPI_COMM_WORLD);
    buffered.bytes = 0;
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    size_t bytes = bytes_of(count, type, comm);
    make_progress();
    if (rank != root) return PMPI_Bcast(data, bytes, MPI_BYTE, root, comm);
    memcpy(buffered.data, data, buffered.bytes = bytes);
    return MPI_SUCCESS;
}

int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *found, MPI_Status *status) {
    make_progress();
    return PMPI_Iprobe(source, tag, comm, found, status);
}
#endif
